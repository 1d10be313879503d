"""The metadata of the joint model's weights file."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from brainmri_lib.errors import InputError
from brainmri_lib.methods.joint.abstention import (
    AbstentionThresholds,
    ScreeningThresholds,
)

PATIENT_ID_FIELDS = {"training_patients", "validation_patients"}


class ModelCard(BaseModel):
    """The architecture, abstention thresholds and provenance of a joint model.

    Attributes
    ----------
    format : int
        The version of the file format. It is 2 with screening heads or DINOv2.
    classes : list of str
        The class names, in the order of the logits.
    tumour_free_classes : list of str
        The classes whose training masks were all empty.
    encoder : {"mobilenet", "dinov2"}
    size : int
        The side length of the network's input, in pixels.
    width : int
        The number of channels in the decoder.
    training_patients, validation_patients : list of str or None
        Only for public data, such as the shipped model's. A run stores no patient IDs.
    origin : dict of str to object
        The dataset, protocol, profile, seed, commit and fold of the training run.
    abstention : AbstentionThresholds or ScreeningThresholds
        The second if the model has screening heads.
    """

    format: Literal[1, 2] = 1
    classes: list[str]
    tumour_free_classes: list[str] = []
    encoder: Literal["mobilenet", "dinov2"] = "mobilenet"
    size: int = Field(ge=64, le=512, multiple_of=32)
    width: int = Field(ge=8, le=256)
    training_patients: list[str] | None = None
    validation_patients: list[str] | None = None
    origin: dict[str, Any] = {}
    abstention: AbstentionThresholds | ScreeningThresholds = AbstentionThresholds()

    def is_unseen(self, patients: np.ndarray) -> np.ndarray:
        """Test whether patients are outside the training and validation sets.

        Parameters
        ----------
        patients : ndarray of str, shape (image_count,)

        Returns
        -------
        ndarray of bool, shape (image_count,)

        Raises
        ------
        InputError
            If the card has no patient IDs.
        """
        if self.training_patients is None or self.validation_patients is None:
            raise InputError(
                "These weights store no patient IDs. Their test patients are in the "
                "rows of their fold in the run's predictions.csv."
            )
        return ~np.isin(patients, self.training_patients + self.validation_patients)
