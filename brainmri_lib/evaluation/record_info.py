"""The description of a run, as `record.json` stores it."""

from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from brainmri_lib.options import Profile, Protocol


class FoldInfo(BaseModel):
    """One fold of a run.

    Attributes
    ----------
    fold : int
        The number of the test fold, from 1.
    images : dict of str to int
        The image counts of `train`, `validation` and `test`.
    seconds : float
        The wall-clock time of fitting and scoring.
    details : dict of str to object
        The pipeline's `details`.
    """

    fold: int
    images: dict[str, int]
    seconds: float
    details: dict[str, Any]


class Environment(BaseModel):
    """The CPU and the software with which one or more folds were fitted.

    Attributes
    ----------
    cpu_model : str
    thread_count : int
        The number of threads that PyTorch used within one operation.
    library_versions : dict of str to str
    """

    cpu_model: str
    thread_count: int
    library_versions: dict[str, str]


class RecordInfo(BaseModel):
    """The contents of `record.json`.

    Attributes
    ----------
    experiment, task, dataset, protocol, profile, seed
        What was run.
    synthetic : bool
        Whether the dataset is synthetic.
    fingerprint : str
        A hash of the cohort's IDs, labels and patients.
    notes : list of str
        Caveats about the data.
    has_patient_ids : bool
        If False, `patient` names groups of similar images.
    given_split : bool
        Whether the dataset's own test partition is the only fold.
    model_origin : dict of str to object, optional
        In an external validation, the run that trained the model.
    settings : dict of str to object
    changes : dict of str to object
        The settings that differ from those of the profile.
    version, commit, hardware, environments
        The library and the machines. A resumed run can have several environments.
    seconds : float
        The wall-clock time of all folds.
    folds : list of FoldInfo
    """

    format: Literal[1] = 1
    experiment: str
    task: str | None
    dataset: str
    synthetic: bool
    fingerprint: str
    notes: list[str]
    has_patient_ids: bool = True
    given_split: bool = False
    model_origin: dict[str, Any] | None = None
    protocol: Protocol
    profile: Profile
    settings: dict[str, Any]
    changes: dict[str, Any]
    seed: int
    version: str
    commit: str | None
    hardware: str
    environments: list[Environment] = []
    seconds: float
    folds: list[FoldInfo]

    @model_validator(mode="after")
    def _infer_has_patient_ids(self) -> Self:
        """Without the field, a note or the dataset's name shows that IDs are absent."""
        if "has_patient_ids" not in self.model_fields_set:
            has_note = any("no patient ids" in note.lower() for note in self.notes)
            self.has_patient_ids = not has_note and self.dataset != "kaggle253"
        return self

    @property
    def is_image_level(self) -> bool:
        """Whether the patient protocol ran without patient IDs."""
        is_patient_level = self.protocol == Protocol.PATIENT and not self.is_external
        return is_patient_level and not self.has_patient_ids

    @property
    def is_external(self) -> bool:
        """Whether a saved model was scored on a dataset that it was not trained on."""
        return self.model_origin is not None
