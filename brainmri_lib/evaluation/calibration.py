"""Calibration: whether a predicted probability equals the observed accuracy."""

import numpy as np
import pandas as pd

from brainmri_lib.errors import InputError

# The bins are narrower near 1, where most predictions lie.
CONFIDENCE_BIN_EDGES = np.array([0, 0.6, 0.7, 0.8, 0.9, 0.95, 1])


def compute_confidence(predictions: pd.DataFrame) -> pd.Series:
    """Compute the probability of each row's predicted class.

    Parameters
    ----------
    predictions : DataFrame
        With a `score_CLASS` column of log-probabilities for each class.

    Returns
    -------
    Series
        Values in [0, 1].

    Raises
    ------
    InputError
        If the scores are not log-probabilities, as those of an SVM are not.
    """
    scores = predictions.filter(regex="^score_")
    # The tolerance allows for the five significant digits that a record stores.
    if not np.allclose(np.logaddexp.reduce(scores.to_numpy(float), 1), 0, atol=1e-2):
        raise InputError(
            "Calibration needs score_CLASS columns that hold the logarithms of "
            f"probabilities that sum to 1, and {list(scores)} do not."
        )
    return np.exp(scores.max(axis=1))


def assign_confidence_bins(predictions: pd.DataFrame) -> np.ndarray:
    """Assign each row to a bin by its confidence.

    Parameters
    ----------
    predictions : DataFrame
        As in `compute_confidence`.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The index, from 0, of the bin between two of `CONFIDENCE_BIN_EDGES`.
    """
    return np.digitize(compute_confidence(predictions), CONFIDENCE_BIN_EDGES[1:-1])


def compute_calibration_error(
    predictions: pd.DataFrame, weights: np.ndarray
) -> np.ndarray:
    """Compute the expected calibration error (ECE).

    It is the absolute difference between accuracy and mean confidence in each bin,
    averaged with the bins' sizes as weights.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label`, `predicted` and `score_CLASS`.
    weights : ndarray, shape (resample_count, row_count)

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1]. 0 is perfect calibration.
    """
    is_correct = predictions["label"] == predictions["predicted"]
    residuals = (is_correct - compute_confidence(predictions)).to_numpy()
    bin_indices = np.arange(len(CONFIDENCE_BIN_EDGES) - 1)
    is_in_bin = assign_confidence_bins(predictions)[:, None] == bin_indices
    bin_residuals = weights @ (is_in_bin * residuals[:, None])
    return np.abs(bin_residuals).sum(axis=1) / weights.sum(axis=1)
