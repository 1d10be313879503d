"""The paper's own definition of accuracy."""

import numpy as np
import pandas as pd

from brainmri_lib.evaluation.metrics import compute_confusion_counts, divide_counts


def compute_paper_accuracy(
    predictions: pd.DataFrame, weights: np.ndarray, label: str | None = None
) -> np.ndarray:
    """Compute R / (R + FP + FN) for a class, where R counts all correct predictions.

    Parameters
    ----------
    predictions : DataFrame
        One row per image, with the columns `label` and `predicted`.
    weights : ndarray, shape (resample_count, image_count)
        How often each row occurs in each bootstrap resample.
    label : str, optional
        The class whose errors are counted. The default is the macro average.

    Returns
    -------
    ndarray, shape (resample_count,)
        In [0, 1]. It is never below the ordinary accuracy.

    Examples
    --------
    >>> predictions = pd.DataFrame({"label": [*"aabc"], "predicted": [*"abbc"]})
    >>> compute_paper_accuracy(predictions, np.ones((1, 4))).round(3).tolist()
    [0.833]
    """
    counts = compute_confusion_counts(predictions, weights, label)
    true_positives = compute_confusion_counts(predictions, weights).tp
    correct_count = true_positives.sum(axis=1, keepdims=True)
    accuracies = divide_counts(correct_count, correct_count + counts.fp + counts.fn)
    return accuracies.mean(axis=1)
