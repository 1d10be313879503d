"""The scores of the trivial baselines under each split of a cohort."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.partitions import find_partition_columns, parse_partition
from brainmri_lib.data.splits import assign_folds, merge_duplicate_patients
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.baselines import (
    BASELINE_TITLES,
    BaselineFeatures,
    cross_predict_baselines,
)
from brainmri_lib.evaluation.intervals import (
    Estimate,
    bootstrap_paired_difference,
    estimate,
)
from brainmri_lib.evaluation.metrics import accuracy, compute_balanced_accuracy
from brainmri_lib.options import Protocol

SPLIT_COLUMNS = ("split", "fold", "official_fold")
GENERATED_SPLITS = {"shuffled": Protocol.PUBLISHED, "grouped": Protocol.PATIENT}
MAX_PARTITION_COUNT = 20


class BaselineScore(NamedTuple):
    """The result of one baseline on one split.

    Attributes
    ----------
    split : str
        "shuffled", "grouped", or a column of the manifest.
    baseline : str
        A key of `BASELINE_TITLES`.
    accuracy : Estimate
        In [0, 1].
    balanced_accuracy_gain : Estimate
        The paired difference from predicting the majority class, in [-1, 1].
    balanced_accuracy : Estimate
        In [0, 1].
    """

    split: str
    baseline: str
    accuracy: Estimate
    balanced_accuracy_gain: Estimate
    balanced_accuracy: Estimate

    @property
    def title(self) -> str:
        """The baseline's name in reports."""
        return BASELINE_TITLES[self.baseline]


def find_given_splits(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Find the columns that assign images to partitions or folds.

    Parameters
    ----------
    table : DataFrame
        A cohort's table.

    Returns
    -------
    dict of str to Series
        For each such column, the partition of each row whose cell is not empty.
    """
    splits = {}
    split_columns = {*SPLIT_COLUMNS, *find_partition_columns(table)}
    for column, cells in table.items():
        if column in split_columns:
            names = {cell: parse_partition(cell) or cell for cell in cells.unique()}
            splits[column] = cells[cells != ""].map(names)
    return splits


def score_baselines(
    cohort: Cohort, features: BaselineFeatures
) -> tuple[list[BaselineScore], dict[str, str]]:
    """Cross-validate each baseline on generated folds and on each given split.

    Parameters
    ----------
    cohort : Cohort
        With the groups of duplicates in the column `near`. Images without a label are
        ignored.
    features : dict of str to ndarray, shape (image_count, feature_count)
        The features of each baseline.

    Returns
    -------
    scores : list of BaselineScore
    skipped : dict of str to str
        For each split that could not be scored, the reason.
    """
    scores, skipped = [], {}
    labelled_rows = cohort.table[cohort.labels != ""]
    splits = dict.fromkeys(GENERATED_SPLITS, labelled_rows["label"])
    for split, partitions in (splits | find_given_splits(labelled_rows)).items():
        indices = partitions.index.to_numpy()
        subset = cohort[indices]
        try:
            folds = _assign_split_folds(subset, split, partitions)
            _check_training_classes(subset.labels, folds)
        except InputError as error:
            skipped[split] = str(error)
            continue
        subset_features = {name: matrix[indices] for name, matrix in features.items()}
        predicted_labels = cross_predict_baselines(
            subset_features, subset.labels, folds
        )
        predictions = {
            name: subset.table.assign(predicted=labels)[folds > 0]
            for name, labels in predicted_labels.items()
        }
        for name, rows in predictions.items():
            gain = bootstrap_paired_difference(
                rows, predictions["commonest"], compute_balanced_accuracy
            )
            balanced = estimate(rows, compute_balanced_accuracy)
            scores.append(
                BaselineScore(split, name, estimate(rows, accuracy), gain, balanced)
            )
    return scores, skipped


def _assign_split_folds(
    cohort: Cohort, split: str, partitions: pd.Series
) -> np.ndarray:
    if not len(cohort):
        raise InputError("No image has a label.")
    if split not in GENERATED_SPLITS:
        return _convert_partitions_to_folds(partitions)
    cohort = merge_duplicate_patients(cohort, cohort.table["near"].to_numpy())
    # Without `image`, the files are not searched for duplicates again.
    dropped_columns = ["image", *find_partition_columns(cohort.table)]
    pooled_table = cohort.table.drop(columns=dropped_columns)
    return assign_folds(replace(cohort, table=pooled_table), GENERATED_SPLITS[split])


def _convert_partitions_to_folds(partitions: pd.Series) -> np.ndarray:
    """Test on `test`, else on `validation`, else on each partition but `train`."""
    if not 2 <= partitions.nunique() <= MAX_PARTITION_COUNT:
        raise InputError(
            f"Expected 2 to {MAX_PARTITION_COUNT} partitions with labels, and found "
            f"{partitions.nunique()}."
        )
    for test_partition in ("test", "validation"):
        if (partitions == test_partition).any():
            return (partitions == test_partition).to_numpy(dtype=int)
    return np.where(partitions == "train", 0, pd.factorize(partitions)[0] + 1)


def _check_training_classes(labels: np.ndarray, folds: np.ndarray) -> None:
    test_folds = np.unique(folds[folds > 0])
    class_counts = [len(set(labels[folds != fold])) for fold in test_folds]
    if min(class_counts, default=0) < 2:
        raise InputError("A training set has fewer than two classes.")
