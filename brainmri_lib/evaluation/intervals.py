"""95% confidence intervals, by bootstrap resampling of patients.

The slices of one patient are correlated, so resampling slices would give intervals
that are too narrow.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.metrics import Metric, accuracy, compute_balanced_accuracy

BOOTSTRAP_RESAMPLE_COUNT = 2000
BLOCK_COUNT = 4  # the resamples are evaluated in blocks, which bounds the memory
LABEL_COLUMNS = ["patient", "label", "predicted"]
LABEL_METRICS = (accuracy, compute_balanced_accuracy)  # they read no other column


class Estimate(NamedTuple):
    """A value with its 95% confidence interval. A format applies to all three numbers.

    Attributes
    ----------
    value : float
    low, high : float
        The 2.5th and 97.5th percentiles of the bootstrap distribution.

    Examples
    --------
    >>> f"{Estimate(0.9, 0.85, 0.951):.1%}"
    '90.0% (85.0 to 95.1)'
    """

    value: float
    low: float
    high: float

    def __format__(self, format_spec: str) -> str:
        value, low, high = (format(number, format_spec or ".3f") for number in self)
        return f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"


def estimate(predictions: pd.DataFrame, metric: Metric) -> Estimate:
    """Compute a metric, and its 95% confidence interval by resampling patients.

    Parameters
    ----------
    predictions : DataFrame
        One row per image, with a `patient` column and the columns that `metric` reads.
    metric : Metric
        A function from `evaluation.metrics`, such as `accuracy`.

    Returns
    -------
    Estimate
        The resamples are seeded, so the same predictions give the same interval.

    Examples
    --------
    >>> from brainmri_lib.evaluation import accuracy
    >>> predictions = pd.DataFrame(
    ...     {"patient": range(100), "label": "a", "predicted": ["a"] * 80 + ["b"] * 20}
    ... )
    >>> f"{estimate(predictions, accuracy):.0%}"
    '80% (72 to 87)'
    """
    return _summarise_resamples(*_resample_metric(predictions, metric))


def bootstrap_paired_difference(
    first: pd.DataFrame, second: pd.DataFrame, metric: Metric
) -> Estimate:
    """Estimate the difference in a metric between two methods on the same images.

    Each bootstrap resample scores both methods on the same patients, which cancels the
    variation in difficulty between patients.

    Parameters
    ----------
    first, second : DataFrame
        Predictions with the same values in the `id` column, in any order. The patients
        of `first` are resampled.
    metric : Metric

    Returns
    -------
    Estimate
        The metric of `first` minus that of `second`.
    """
    if sorted(first["id"]) != sorted(second["id"]):
        raise InputError("A paired difference needs predictions for the same images.")
    aligned = second.set_index("id", drop=False).loc[first["id"]]
    # The resamples are seeded, so tables with the same patients share them.
    first_value, first_resamples = _resample_metric(first, metric)
    second_value, second_resamples = _resample_metric(
        aligned.assign(patient=first["patient"].array), metric
    )
    return _summarise_resamples(
        first_value - second_value, first_resamples - second_resamples
    )


def _resample_metric(
    predictions: pd.DataFrame, metric: Metric
) -> tuple[float, np.ndarray]:
    """Compute a metric on all patients, and on each bootstrap resample of them."""
    if predictions.empty or predictions["patient"].isna().any():
        raise InputError(
            "A confidence interval needs at least one row, and a patient in every row."
        )
    row_counts = np.ones(len(predictions))
    if metric in LABEL_METRICS and set(LABEL_COLUMNS) <= set(predictions):
        # A patient's equal rows become one weighted row, which is several times faster.
        sizes = predictions.groupby(LABEL_COLUMNS, dropna=False, observed=True).size()
        predictions, row_counts = (
            sizes.index.to_frame(index=False),
            sizes.to_numpy(float),
        )
    patient_indices, patients = pd.factorize(predictions["patient"], sort=True)
    # A resample that lacks a class has no sensitivity for it, and is excluded.
    with np.errstate(invalid="ignore"):
        resamples = [
            metric(predictions, counts.take(patient_indices, axis=1) * row_counts)
            for counts in _sample_patient_counts(len(patients))
        ]
        value = metric(predictions, row_counts[None]).item()
    return value, np.concatenate(resamples)


def _summarise_resamples(value: float, resamples: np.ndarray) -> Estimate:
    if np.isnan(resamples).all():
        return Estimate(np.nan, np.nan, np.nan)
    return Estimate(value, *np.nanquantile(resamples, [0.025, 0.975]).tolist())


@lru_cache(8)
def _sample_patient_counts(patient_count: int) -> list[np.ndarray]:
    """Sample how often each patient occurs in each resample, in blocks of resamples."""
    generator = np.random.default_rng(0)
    probabilities = [1 / patient_count] * patient_count
    block_size = BOOTSTRAP_RESAMPLE_COUNT // BLOCK_COUNT
    # A count is approximately Poisson with mean 1, so it fits in a byte.
    return [
        generator.multinomial(patient_count, probabilities, block_size).astype(np.uint8)
        for _ in range(BLOCK_COUNT)
    ]
