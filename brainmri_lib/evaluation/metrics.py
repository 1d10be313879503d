"""Metrics over the rows of `predictions.csv`.

A metric takes the predictions and an array of weights, of shape (resample_count,
row_count), which says how often each row occurs in each bootstrap resample. It returns
one value per resample, so that a bootstrap is one matrix product. Pass a metric to
`estimate` to get its value and confidence interval. An undefined value, such as the
sensitivity for an absent class, is NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from brainmri_lib.errors import InputError

__all__ = [
    "ConfusionCounts",
    "accuracy",
    "compute_balanced_accuracy",
    "compute_confusion_counts",
    "compute_f1",
    "compute_one_vs_rest_accuracy",
    "compute_precision",
    "compute_roc_auc",
    "compute_sensitivity",
    "compute_specificity",
    "make_mean_metric",
    "make_median_metric",
    "make_tumour_mean_metric",
]

Metric = Callable[[pd.DataFrame, np.ndarray], np.ndarray]


class ConfusionCounts(NamedTuple):
    """The outcomes of each class against all the others.

    Attributes
    ----------
    tp, fp, fn, tn : ndarray, shape (resample_count, class_count)
        The true positives, false positives, false negatives and true negatives.
    """

    tp: np.ndarray
    fp: np.ndarray
    fn: np.ndarray
    tn: np.ndarray


def compute_confusion_counts(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> ConfusionCounts:
    """Count the outcomes with each ground-truth class in turn as the positive class.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The only positive class.

    Returns
    -------
    ConfusionCounts
    """
    labels = _get_labels(predictions, "label")
    classes = np.unique(labels) if label is None else [label]
    return _count_outcomes(predictions, weights, classes)


def accuracy(predictions: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    """Compute the fraction of images that are classified correctly.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].

    Examples
    --------
    >>> predictions = pd.DataFrame({"label": ["a", "b"], "predicted": ["a", "a"]})
    >>> accuracy(predictions, np.array([[1, 1], [3, 1]]))
    array([0.5 , 0.75])
    """
    labels, predicted_labels = (
        _get_labels(predictions, column) for column in ("label", "predicted")
    )
    return _compute_weighted_mean(labels == predicted_labels, weights)


def compute_one_vs_rest_accuracy(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the accuracy of one class against the rest, (TP + TN) / total.

    With three classes or more, it is higher than the overall accuracy.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The positive class. The default is the macro average over the classes.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    tp, fp, fn, tn = compute_confusion_counts(predictions, weights, label)
    return divide_counts(tp + tn, tp + tn + fp + fn).mean(axis=1)


def compute_sensitivity(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the sensitivity, or recall, TP / (TP + FN).

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The positive class. The default is the macro average over the classes.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    tp, _, fn, _ = compute_confusion_counts(predictions, weights, label)
    return divide_counts(tp, tp + fn).mean(axis=1)


def compute_specificity(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the specificity, TN / (TN + FP).

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The positive class. The default is the macro average over the classes.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    _, fp, _, tn = compute_confusion_counts(predictions, weights, label)
    return divide_counts(tn, tn + fp).mean(axis=1)


def compute_precision(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the precision, TP / (TP + FP).

    A class that is never predicted scores 0. As in scikit-learn, the macro average is
    over the classes that occur in the ground truth or in the predictions.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The positive class. The default is the macro average over the classes.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    tp, fp, fn, _ = _count_occurring_classes(predictions, weights, label)
    precisions = np.nan_to_num(divide_counts(tp, tp + fp))
    return _average_classes(precisions, tp + fp + fn > 0)


def compute_balanced_accuracy(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the balanced accuracy, which is the macro average of the sensitivities.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        Score the binary problem of this class against all the others.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1]. NaN for a resample that lacks one of the classes.
    """
    sensitivity = compute_sensitivity(predictions, weights, label)
    if label is None:
        return sensitivity
    return (sensitivity + compute_specificity(predictions, weights, label)) / 2


def compute_f1(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute the F1 score, 2 TP / (2 TP + FP + FN), averaged as the precision is.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, row_count)
    label : str, optional
        The positive class. The default is the macro average over the classes.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    tp, fp, fn, _ = _count_occurring_classes(predictions, weights, label)
    return _average_classes(divide_counts(2 * tp, 2 * tp + fp + fn), tp + fp + fn > 0)


def compute_roc_auc(
    predictions: pd.DataFrame, weights: np.ndarray, label: str
) -> np.ndarray:
    """Compute the area under the ROC curve of one class against the rest.

    It is the probability that an image of the class scores higher than an image of
    another class. A tie counts as one half.

    Parameters
    ----------
    predictions : DataFrame
        With the columns `label` and `score_LABEL`.
    weights : ndarray, shape (resample_count, row_count)
    label : str
        The positive class.

    Returns
    -------
    ndarray, shape (resample_count,)
        Values in [0, 1].
    """
    scores = _get_column(predictions, f"score_{label}").to_numpy()
    is_positive = _get_labels(predictions, "label") == str(label)
    if np.isnan(scores).any():  # sorting would rank NaN above every score
        return np.full(len(weights), np.nan)
    order = np.argsort(scores)
    negative_weights = (weights * ~is_positive)[:, order]
    cumulative = np.pad(negative_weights.cumsum(axis=1), ((0, 0), (1, 0)))
    lower, lower_or_tied = (
        cumulative[:, np.searchsorted(scores[order], scores[is_positive], side)]
        for side in ("left", "right")
    )
    positive_weights = weights[:, is_positive]
    concordant = np.sum(positive_weights * (lower + lower_or_tied) / 2, axis=1)
    return divide_counts(concordant, positive_weights.sum(axis=1) * cumulative[:, -1])


def make_mean_metric(column: str) -> Metric:
    """Make a metric that is the mean of a column over the images.

    Parameters
    ----------
    column : str
        A numeric column, such as "dice".

    Returns
    -------
    Metric
    """
    return partial(_compute_column_mean, column=column)


def make_median_metric(column: str) -> Metric:
    """Make a metric that is the lower median of a column, which outliers do not move.

    Parameters
    ----------
    column : str
        A numeric column, such as "hd95".

    Returns
    -------
    Metric
    """
    return partial(_compute_column_median, column=column)


def make_tumour_mean_metric(column: str) -> Metric:
    """Make a metric that is the mean of a column over the slices that show tumour.

    Two empty masks have a Dice of 1, so tumour-free slices would inflate the mean.

    Parameters
    ----------
    column : str
        A numeric column, such as "dice".

    Returns
    -------
    Metric
    """
    return partial(_compute_tumour_mean, column=column)


def divide_counts(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, so that 0 / 0 is NaN and gives no warning.

    Parameters
    ----------
    numerator, denominator : ndarray

    Returns
    -------
    ndarray
    """
    with np.errstate(invalid="ignore"):
        return numerator / denominator


def _compute_column_mean(
    predictions: pd.DataFrame, weights: np.ndarray, column: str
) -> np.ndarray:
    return _compute_weighted_mean(_get_column(predictions, column), weights)


def _compute_column_median(
    predictions: pd.DataFrame, weights: np.ndarray, column: str
) -> np.ndarray:
    values = _get_column(predictions, column).to_numpy()
    order = np.argsort(values)
    cumulative = weights[:, order].cumsum(axis=1)
    medians = values[order][np.argmax(cumulative >= cumulative[:, -1:] / 2, axis=1)]
    is_defined = (cumulative[:, -1] > 0) & (weights @ np.isnan(values) == 0)
    return np.where(is_defined, medians, np.nan)


def _compute_tumour_mean(
    predictions: pd.DataFrame, weights: np.ndarray, column: str
) -> np.ndarray:
    has_tumour = _get_column(predictions, "tumour_share").to_numpy() > 0
    return _compute_column_mean(predictions, weights * has_tumour, column)


def _get_column(predictions: pd.DataFrame, column: str) -> pd.Series:
    if column not in predictions:
        raise InputError(
            f"The metric needs the column '{column}', and the predictions have: "
            f"{', '.join(map(str, predictions))}."
        )
    return predictions[column]


def _get_labels(predictions: pd.DataFrame, column: str) -> np.ndarray:
    return _get_column(predictions, column).to_numpy().astype(str)


def _count_outcomes(
    predictions: pd.DataFrame, weights: np.ndarray, classes: ArrayLike
) -> ConfusionCounts:
    is_positive, is_predicted = (
        _get_labels(predictions, column)[:, None] == np.asarray(classes, dtype=str)
        for column in ("label", "predicted")
    )
    return ConfusionCounts(
        tp=weights @ (is_positive & is_predicted),
        fp=weights @ (~is_positive & is_predicted),
        fn=weights @ (is_positive & ~is_predicted),
        tn=weights @ (~is_positive & ~is_predicted),
    )


def _count_occurring_classes(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None
) -> ConfusionCounts:
    classes = np.union1d(
        _get_labels(predictions, "label"), _get_labels(predictions, "predicted")
    )
    return _count_outcomes(predictions, weights, classes if label is None else [label])


def _average_classes(scores: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    return divide_counts(scores.sum(axis=1, where=is_included), is_included.sum(axis=1))


def _compute_weighted_mean(values: ArrayLike, weights: np.ndarray) -> np.ndarray:
    return divide_counts(weights @ np.asarray(values, dtype=float), weights.sum(axis=1))
