"""The hyperparameters of Maqsood's pipelines."""

from typing import Literal

from pydantic import Field

from brainmri_lib.training.settings import TrainingSettings


class ClassifierSettings(TrainingSettings):
    """The hyperparameters of `TumourClassifier`. `epochs=0` freezes the backbone.

    Attributes
    ----------
    size : int
        The height and width of the network's input, in pixels.
    backbone : str
        The name of a convolutional timm model.
    pretrained : bool
        Whether the backbone is initialised with its ImageNet weights.
    pooling : {"average", "lstm"}
        How the last feature map is reduced to a feature vector.
    """

    size: int = Field(ge=32, le=512)
    backbone: str = "mobilenetv2_100.ra_in1k"
    pretrained: bool = True
    pooling: Literal["average", "lstm"] = "average"


class SegmenterSettings(TrainingSettings):
    """The hyperparameters of `TumourSegmenter`.

    Attributes
    ----------
    size : int
        The height and width of the network's input, in pixels. A multiple of 4.
    width : float
        The factor that scales every layer's channel count.
    loss : {"cross_entropy", "cross_entropy_and_dice"}
        The paper uses cross-entropy alone.
    clean_up_radius : int
        The radius of the disc for opening and closing, in pixels of a 256 × 256 mask.
    """

    size: int = Field(ge=16, le=512, multiple_of=4)
    width: float = Field(ge=0.05, le=4)
    loss: Literal["cross_entropy", "cross_entropy_and_dice"] = "cross_entropy_and_dice"
    clean_up_radius: int = Field(default=3, ge=0, le=16)


class RegionSettings(ClassifierSettings):
    """The hyperparameters of `RegionClassifier`.

    Attributes
    ----------
    segmenter : SegmenterSettings
        Those of the segmenter whose masks define the crops.
    """

    segmenter: SegmenterSettings
