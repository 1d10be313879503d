"""A baseline that uses no pixels, only the position of a slice in its scan."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from brainmri_lib.data.cohort import POSITION_COLUMNS, Cohort


def has_positions(cohort: Cohort) -> bool:
    """Return whether a cohort has the columns `slice` and `slices`.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    bool
    """
    return set(POSITION_COLUMNS) <= set(cohort.table)


def compute_slice_positions(cohort: Cohort) -> np.ndarray:
    """Compute each slice's position as a fraction of its scan's slice count.

    Parameters
    ----------
    cohort : Cohort
        With the columns `slice` and `slices`.

    Returns
    -------
    ndarray, shape (image_count, 1)
        Values in [0, 1]. An unknown position is 0.5.
    """
    numbers = cohort.table[list(POSITION_COLUMNS)].apply(pd.to_numeric, errors="coerce")
    fractions = (numbers["slice"] / numbers["slices"]).fillna(0.5).clip(0, 1)
    return fractions.to_numpy()[:, None]


def create_position_classifier() -> Pipeline:
    """Create a logistic regression on the slice position and its square.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Unfitted. The square lets a class be most probable in a middle band.
    """
    quadratic_features = PolynomialFeatures(2, include_bias=False)
    return make_pipeline(StandardScaler(), quadratic_features, LogisticRegression())
