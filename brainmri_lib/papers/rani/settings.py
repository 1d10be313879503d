"""The hyperparameters of Rani's pipeline."""

from typing import Literal

from pydantic import Field

from brainmri_lib.training.settings import TrainingSettings


class WireframeSettings(TrainingSettings):
    """The hyperparameters of `WireframeClassifier`, beyond those of the training loop.

    Attributes
    ----------
    size : int
        The side length to which a slice is resized, from 32 to 512 pixels.
    voxel : float
        The voxel spacing to which a volume is resampled, from 1 to 6 mm.
    threshold : int or None, default None
        The wireframe threshold, from 0 to 254. None selects it on the validation set.
    direct_neighbours : bool, default False
        Whether the wireframe compares only a pixel's direct neighbours, instead of its
        whole window.
    orientations : int
        The number of rotations of each wireframe, the identity included, from 1 to 30.
    rotate_before_split : bool, default False
        Whether the validation set is sampled from the rotated samples, so that one
        scan is in both it and the training set. This is data leakage, and inflates the
        validation metrics. The test set is unaffected.
    stride : int, default 3
        The distance between the windows whose patterns are counted, from 1 to 3 pixels.
    feed : {"counts", "column", "scaled", "wireframe"}, default "counts"
        The network's input: the pattern counts as 8 × 8 × 4 or as 256 × 1 × 1, their
        standardised logarithms, or the wireframe itself.
    width : float
        The multiplier of AlexNet's numbers of filters and units, from 1/64 to 1.
    convolutions : int, default 5
        The number of convolutional layers, from 5 to 8.
    dropout : float, default 0.2
        The dropout probability, in [0, 1).
    patience : int, default 4
        Early stopping ends training after this many epochs without a lower validation
        loss.
    augment : False
        The orientations replace the training loop's online augmentation.
    """

    size: int = Field(ge=32, le=512)
    voxel: float = Field(ge=1, le=6)
    threshold: int | None = Field(default=None, ge=0, le=254)
    direct_neighbours: bool = False
    orientations: int = Field(ge=1, le=30)
    rotate_before_split: bool = False
    stride: int = Field(default=3, ge=1, le=3)
    feed: Literal["counts", "column", "scaled", "wireframe"] = "counts"
    width: float = Field(ge=1 / 64, le=1)
    convolutions: int = Field(default=5, ge=5, le=8)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    patience: int = Field(default=4, ge=1)
    augment: Literal[False] = False
