"""The options that chapters and commands share. This module imports quickly."""

from enum import StrEnum

FOLD_COUNT = 5


class Data(StrEnum):
    """The kind of data on which the chapters run: synthetic (`practice`) or `real`."""

    PRACTICE = "practice"
    REAL = "real"


class Protocol(StrEnum):
    """How images are assigned to cross-validation folds.

    `patient` is a patient-level split. `published` is the paper's own split, with its
    data leakage. `official` uses the folds that the Figshare dataset provides.
    """

    PATIENT = "patient"
    PUBLISHED = "published"
    OFFICIAL = "official"


class Profile(StrEnum):
    """The computational budget of a run.

    `quick` takes about a minute, on one fold of a sample of the patients. `course` uses
    all the data, with models sized for two CPU cores. `paper` is the published size.
    """

    QUICK = "quick"
    COURSE = "course"
    PAPER = "paper"
