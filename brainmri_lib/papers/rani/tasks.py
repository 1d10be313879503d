"""The selection of volumes for the grading task."""

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError


def select_graded_gliomas(cohort: Cohort) -> Cohort:
    """Select the high-grade and low-grade gliomas of a cohort.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    Cohort
        The rows whose label is HGG or LGG, in upper or lower case.

    Raises
    ------
    InputError
        If either label is absent.
    """
    grades = cohort.table["label"].str.upper()
    if not {"HGG", "LGG"} <= set(grades):
        raise InputError(
            f"The grading task needs the labels HGG and LGG, and {cohort.name} has: "
            f"{', '.join(cohort.classes)}. Omit the task to use those labels."
        )
    return cohort[grades.isin(["HGG", "LGG"])]
