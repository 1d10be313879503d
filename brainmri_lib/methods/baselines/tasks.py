"""A task whose labels carry no information about the images."""

from dataclasses import replace

import numpy as np

from brainmri_lib.data.cohort import Cohort


def assign_random_labels(cohort: Cohort, seed: int = 0) -> Cohort:
    """Give each patient a random label, so that only data leakage can beat chance.

    Parameters
    ----------
    cohort : Cohort
    seed : int, default 0

    Returns
    -------
    Cohort
        With the labels "a", "b" and "c", each on a third of the patients.
    """
    patients = np.random.RandomState(seed).permutation(np.unique(cohort.patients))
    labels = {patient: "abc"[index % 3] for index, patient in enumerate(patients)}
    table = cohort.table.assign(label=cohort.table["patient"].map(labels))
    return replace(cohort, table=table)
