"""The hyperparameters of Reddy's pipelines."""

from pydantic import Field

from brainmri_lib.training.settings import TrainingSettings

MIN_INPUT_SIZE = 141  # pixels; below this, the unpadded convolutions have no output
WORKING_SIZE = 256  # pixels; the resolution of skull stripping and segmentation
OPERATOR_COUNT = 8  # the augmentation operators of Table 2


class NetworkSettings(TrainingSettings):
    """The hyperparameters of the CNN, in addition to those of the training loop.

    Attributes
    ----------
    size : int
        The side length of the network's input, from 141 to 256 pixels.
    skull_radius : int, default 10
        The erosion radius of skull stripping, in pixels of a 256 × 256 image.
    copies : int, default 8
        The number of augmented copies of each training image, from 0 to 8.
    """

    size: int = Field(ge=MIN_INPUT_SIZE, le=WORKING_SIZE)
    skull_radius: int = Field(default=10, ge=0, le=64)
    copies: int = Field(default=OPERATOR_COUNT, ge=0, le=OPERATOR_COUNT)


class ClassifierSettings(NetworkSettings):
    """The hyperparameters of the classification experiment.

    Attributes
    ----------
    copy_before_split : bool, default True
        Whether the published protocol augments the cohort before splitting it. The
        other protocols always split first.
    """

    copy_before_split: bool = True
