"""Stratified assignment of groups to folds, by a greedy search.

This is the algorithm of scikit-learn's `StratifiedGroupKFold`, whose Python loop takes
a third of a millisecond per group. Rounding decides between equally good folds, so the
arithmetic here is in the same order as NumPy's, and the folds are identical.
"""

import numpy as np
from numba import njit

from brainmri_lib.errors import InputError

ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-8, 1e-5  # as in np.isclose


def assign_groups_to_folds(
    labels: np.ndarray, group_indices: np.ndarray, fold_count: int
) -> np.ndarray:
    """Assign whole groups to folds that have similar fractions of each class.

    Parameters
    ----------
    labels : ndarray, shape (row_count,)
    group_indices : ndarray of int, shape (row_count,)
        Consecutive integers from 0. Groups that are equally imbalanced are assigned in
        this order.
    fold_count : int

    Returns
    -------
    ndarray of int, shape (row_count,)
        Each row's fold, from 1 to `fold_count`.

    Raises
    ------
    InputError
        If `fold_count` is below 2.

    Examples
    --------
    >>> assign_groups_to_folds(np.array(list("aaabb")), np.array([0, 0, 1, 2, 3]), 2)
    array([1, 1, 2, 2, 1])
    """
    if fold_count < 2:
        raise InputError(f"Expected a fold_count of at least 2, got {fold_count}.")
    classes, class_indices = np.unique(labels, return_inverse=True)
    group_counts = np.zeros((group_indices.max() + 1, len(classes)))
    np.add.at(group_counts, (group_indices, class_indices), 1)
    order = np.argsort(-group_counts.std(axis=1), kind="stable")
    group_folds = np.empty(len(order), int)
    group_folds[order] = _assign_greedily(
        group_counts[order], group_counts.sum(axis=0), fold_count
    )
    return group_folds[group_indices] + 1


@njit(cache=True)
def _assign_greedily(
    group_counts: np.ndarray, class_sizes: np.ndarray, fold_count: int
) -> np.ndarray:
    """Add each group to the fold that minimises the imbalance, or else the smallest."""
    class_count = len(class_sizes)
    fold_counts, fold_sizes = np.zeros((class_count, fold_count)), np.zeros(fold_count)
    fractions, deviations = np.zeros(fold_count), np.zeros(class_count)
    group_folds = np.zeros(len(group_counts), np.int64)
    for group, counts in enumerate(group_counts):
        best_fold, min_imbalance = 0, np.inf
        for candidate in range(fold_count):
            for label in range(class_count):
                for fold in range(fold_count):
                    added_count = counts[label] if fold == candidate else 0
                    count = fold_counts[label, fold] + added_count
                    fractions[fold] = count / class_sizes[label]
                mean = _compute_mean(fractions, class_count == 1)
                for fold in range(fold_count):
                    fractions[fold] = (fractions[fold] - mean) ** 2
                deviations[label] = np.sqrt(_compute_mean(fractions, class_count == 1))
            imbalance = _compute_mean(deviations, True)
            tolerance = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * min_imbalance
            if imbalance < min_imbalance or (
                imbalance - min_imbalance <= tolerance
                and fold_sizes[candidate] < fold_sizes[best_fold]
            ):
                best_fold, min_imbalance = candidate, imbalance
        for label in range(class_count):
            fold_counts[label, best_fold] += counts[label]
            fold_sizes[best_fold] += counts[label]
        group_folds[group] = best_fold
    return group_folds


@njit(cache=True)
def _compute_mean(values: np.ndarray, is_contiguous: bool) -> float:
    """Average up to 128 values with the rounding of `np.mean`.

    Along a contiguous axis, NumPy adds eight interleaved partial sums pairwise, and
    then the remainder. Along any other axis, it adds the values in order.
    """
    total, start = 0.0, 0
    if is_contiguous and len(values) >= 8:
        start = len(values) - len(values) % 8
        sums = np.zeros(8)
        for index in range(start):
            sums[index % 8] += values[index]
        total = (sums[0] + sums[1]) + (sums[2] + sums[3])
        total += (sums[4] + sums[5]) + (sums[6] + sums[7])
    for index in range(start, len(values)):
        total += values[index]
    return total / len(values)
