"""The hyperparameters of the joint model."""

from typing import Literal

from pydantic import Field

from brainmri_lib.training.settings import TrainingSettings


class JointSettings(TrainingSettings):
    """The joint model's hyperparameters, in addition to those of the training loop.

    Attributes
    ----------
    encoder : {"mobilenet", "dinov2"}
        `JointNetwork` or `TransformerJointNetwork`.
    size : int
        The side length of the network's input, in pixels. A multiple of 32.
    width : int
        The number of channels in the decoder.
    pretrained : bool
        Whether the encoder is initialised with its pretrained weights.
    augment : bool
        Always True, because the augmentation supplies the ROI crops.
    distort : bool
        Whether the augmentation adds elastic deformation, blur, a bias field and noise.
    balance_patients : bool
        Whether a slice is sampled with a weight of 1 / √n, for a patient with n slices.
    auxiliary_fraction : float
        The fraction of the training samples that come from tcga_lgg_t1ce, half of them
        with a tumour and half without.
    screening : bool
        Whether to fit `ScreeningHeads`, which need three public datasets besides the
        run's. The run's slices must be T1-CE, with the skull.
    """

    encoder: Literal["mobilenet", "dinov2"] = "mobilenet"
    size: int = Field(ge=64, le=512, multiple_of=32)
    width: int = Field(default=48, ge=8, le=256)
    pretrained: bool = True
    augment: Literal[True] = True
    distort: bool = False
    balance_patients: bool = False
    auxiliary_fraction: float = Field(default=0, ge=0, le=0.5)
    screening: bool = False
