"""The compiled assignment of groups to folds, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from brainmri_lib.data.stratification import assign_groups_to_folds
from brainmri_lib.errors import InputError


@pytest.mark.parametrize("fold_count", [5, 10])
@pytest.mark.parametrize("class_count", [1, 2, 3, 9])
@pytest.mark.parametrize("grouping", ["images", "patients", "mixed-label patients"])
def test_folds_equal_those_of_scikit_learn(grouping, class_count, fold_count):
    rng = np.random.default_rng([class_count, fold_count])
    labels = np.r_[
        np.arange(class_count).repeat(fold_count), rng.integers(class_count, size=90)
    ]
    groups = {
        "images": rng.permutation(len(labels)),
        "patients": rng.integers(20, size=len(labels)) * class_count + labels,
        "mixed-label patients": rng.integers(40, size=len(labels)),
    }[grouping]
    expected = np.zeros(len(labels), int)
    splits = StratifiedGroupKFold(fold_count).split(labels, labels, groups)
    for fold, (_, test_indices) in enumerate(splits, start=1):
        expected[test_indices] = fold
    group_indices = np.unique(groups, return_inverse=True)[1]
    folds = assign_groups_to_folds(labels, group_indices, fold_count)
    np.testing.assert_array_equal(folds, expected)


@pytest.mark.parametrize("fold_count", [0, 1])
def test_fewer_than_two_folds_are_refused(fold_count):
    with pytest.raises(InputError, match="fold_count of at least 2"):
        assign_groups_to_folds(np.zeros(4), np.arange(4), fold_count)
