"""The hyperparameters of UL-BTD."""

from typing import Literal

from pydantic import Field

from brainmri_lib.training.settings import TrainingSettings


class HybridSettings(TrainingSettings):
    """The hyperparameters of `HybridClassifier`.

    Attributes
    ----------
    size : int
        The height and width of the network's input, in pixels.
    variant : {"plain", "wavelet", "augmented"}
        The preprocessing (section 2.3). The last adds one augmented sample per image.
    rivals : bool
        Whether to fit the comparison classifiers of Tables 4, 6 and 8 too. They
        increase the size of a saved model.
    centre_inputs : bool
        Whether to train `CentredUltraLight`, another reading of the network's input
        and weight initialisation.
    scale_kernel : bool
        Whether the main SVM divides inner products by the number of features.
    """

    size: int = Field(ge=16, le=512)
    variant: Literal["plain", "wavelet", "augmented"] = "augmented"
    rivals: bool = True
    centre_inputs: bool = False
    scale_kernel: bool = True
