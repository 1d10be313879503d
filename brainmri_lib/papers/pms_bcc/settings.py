"""The hyperparameters of PMS-BCC."""

from pydantic import Field

from brainmri_lib.training.schedules import Plateau
from brainmri_lib.training.settings import TrainingSettings

DOWNSAMPLING_FACTOR = 2**5  # each of the five blocks halves the feature map


class PlateauSettings(TrainingSettings):
    """Training hyperparameters with a reduce-on-plateau learning rate schedule.

    Attributes
    ----------
    patience : int
        The number of epochs without a new best validation accuracy after which the
        learning rate is divided by 10. Training stops at the fifth plateau.
    """

    patience: int = Field(ge=1)

    @property
    def plateau(self) -> Plateau:
        """The schedule, for `Trainer`."""
        return Plateau("accuracy", self.patience, reduction_count=4)


class ClassifierSettings(PlateauSettings):
    """The hyperparameters of the multilayer perceptron.

    Attributes
    ----------
    hidden_layers : int
        The number of hidden layers.
    units : int
        The number of units in each hidden layer.
    layer_steps : int
        The minimum number of optimiser steps in each greedy stage.
    """

    hidden_layers: int = Field(default=4, ge=1, le=64)
    units: int = Field(default=128, ge=1, le=4096)
    layer_steps: int = Field(default=600, ge=1)


class PmsBccSettings(PlateauSettings):
    """The hyperparameters of `PmsBccClassifier`.

    The inherited fields apply to the extractor. `epochs=0` leaves its weights random.

    Attributes
    ----------
    size : int
        The height and width of the extractor's input, in pixels.
    width : float
        The factor that scales VGG16's channel counts.
    skip_chance : float
        The probability that a convolution has a skip connection.
    batch_norm : bool
        Whether batch normalisation follows each convolution, as in ResNet.
    standardise : bool
        Whether the extractor converts each input image to z-scores.
    ants : int
        The population size of the ant lion search.
    iterations : int
        The number of iterations of the ant lion search.
    classifier : ClassifierSettings
    slices : int
        The number of slices that the published protocol samples.
    clearest : bool
        Whether the published protocol samples the slices with the largest tumours.
    copies : int
        The number of augmented copies of each slice that the published protocol adds
        before it splits. Any copy causes data leakage.
    """

    size: int = Field(ge=DOWNSAMPLING_FACTOR, le=512)
    width: float = Field(ge=1 / 64, le=1)
    skip_chance: float = Field(default=0.5, ge=0, le=1)
    batch_norm: bool = False
    standardise: bool = False
    ants: int = Field(ge=2, le=1000)
    iterations: int = Field(ge=1, le=1000)
    classifier: ClassifierSettings
    slices: int = Field(default=200, ge=10)
    clearest: bool = False
    copies: int = Field(default=0, ge=0, le=50)
