"""Splitting a cohort into folds, under each protocol."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.duplicates import group_duplicate_files, merge_groupings
from brainmri_lib.data.partitions import (
    TEST,
    TRAIN,
    VALIDATION,
    find_split_column,
    read_partitions,
)
from brainmri_lib.errors import InputError
from brainmri_lib.options import FOLD_COUNT, Protocol

INNER_FOLD_COUNT = 10  # one inner fold of the training data is the validation set


@dataclass(frozen=True)
class Split:
    """The three disjoint parts of a cohort in one fold.

    Attributes
    ----------
    train : Cohort
        For fitting parameters.
    validation : Cohort
        For model selection, such as early stopping and the choice of thresholds.
    test : Cohort
        For the final evaluation only.
    """

    train: Cohort
    validation: Cohort
    test: Cohort


def split_cohort(
    cohort: Cohort,
    protocol: str,
    fold: int,
    seed: int = 0,
    fold_count: int = FOLD_COUNT,
    *,
    reference_cohort: Cohort | None = None,
    needs_classes: bool = True,
) -> Split:
    """Hold out one fold for testing, and a tenth of the rest for validation.

    Under the patient protocol, no patient and no duplicate image is in two parts. If
    the cohort has its own train and test partitions, they are fold 1, the only fold.

    Parameters
    ----------
    cohort : Cohort
    protocol : {"patient", "published", "official"}
        Whether the folds are patient-level, image-level as in the papers (with their
        data leakage), or given by the column `official_fold`.
    fold : int
        The test fold, numbered from 1.
    seed : int
        Seeds the assignment to folds, which does not depend on the order of the rows.
    fold_count : int
        The number of folds.
    reference_cohort : Cohort, optional
        The cohort from which `cohort` was made by dropping or relabelling rows. Under
        the patient protocol, each image keeps the fold that it has in that cohort.
    needs_classes : bool, default True
        Whether every class must be in every part. Otherwise, as for segmentation,
        only the classes with enough patients stratify the split.

    Returns
    -------
    Split

    Raises
    ------
    InputError
        If `fold` does not exist, or a class has too few patients.

    Examples
    --------
    >>> patients = [f"P{index // 2:02}" for index in range(100)]  # two images each
    >>> table = pd.DataFrame({"id": range(100), "label": "glioma", "patient": patients})
    >>> split = split_cohort(Cohort("example", ".", table), "patient", fold=1)
    >>> len(split.train), len(split.validation), len(split.test)
    (72, 8, 20)
    >>> set(split.train.patients) & set(split.test.patients)
    set()
    """
    groups = _find_groups(cohort, protocol)
    if uses_given_split(cohort, protocol):
        if fold != 1:
            raise InputError(
                f"There is no fold {fold}: {cohort.name} has its own test partition, "
                "which is fold 1."
            )
        partitions = _remove_overlap(cohort, groups)
    else:
        folds = _assign_group_folds(
            cohort, protocol, groups, seed, fold_count, needs_classes
        )
        if reference_cohort is not None and protocol == Protocol.PATIENT:
            folds = _inherit_folds(cohort, reference_cohort, folds, seed, fold_count)
        if fold not in folds:
            raise InputError(
                f"There is no fold {fold}. Choose one from 1 to {fold_count}."
            )
        partitions = np.where(folds == fold, TEST, TRAIN)
    is_train, is_validation = partitions == TRAIN, partitions == VALIDATION
    labels, groups = cohort.labels[is_train], groups[is_train]
    if not needs_classes:
        labels = _pool_rare_labels(labels, groups, INNER_FOLD_COUNT)
    group_counts = _count_groups_per_class(labels, groups)
    required_count = 1 if is_validation.any() else 2
    for label in cohort.classes if needs_classes else group_counts:
        if group_counts.get(label, 0) < required_count:
            unit = _describe_split_unit(cohort, protocol)
            raise InputError(
                f"Fold {fold} leaves too few {unit} of class '{label}' to train on: "
                f"expected at least {required_count}, got {group_counts.get(label, 0)}."
            )
    if not is_validation.any():
        inner_fold_count = min(INNER_FOLD_COUNT, *group_counts.values())
        inner_folds = _assign_stratified_folds(labels, groups, inner_fold_count, seed)
        is_validation[is_train] = inner_folds == 1
    train = cohort[is_train & ~is_validation]
    return Split(train, cohort[is_validation], cohort[partitions == TEST])


def assign_folds(
    cohort: Cohort,
    protocol: str,
    seed: int = 0,
    fold_count: int = FOLD_COUNT,
    *,
    needs_classes: bool = True,
) -> np.ndarray:
    """Return the fold in which each image is tested.

    Parameters
    ----------
    cohort, protocol, seed, fold_count, needs_classes
        As in `split_cohort`.

    Returns
    -------
    ndarray of int, shape (image_count,)
        From 1 to `fold_count`. With a given split, 1 for a test image and otherwise 0.

    Raises
    ------
    InputError
        If the cohort, or a class that is needed, has fewer than `fold_count` patients.
    """
    groups = _find_groups(cohort, protocol)
    if uses_given_split(cohort, protocol):
        return (_remove_overlap(cohort, groups) == TEST).astype(int)
    return _assign_group_folds(
        cohort, protocol, groups, seed, fold_count, needs_classes
    )


def uses_given_split(cohort: Cohort, protocol: str) -> bool:
    """Return whether the cohort's own partitions replace cross-validation.

    Parameters
    ----------
    cohort, protocol
        As in `split_cohort`.

    Returns
    -------
    bool
    """
    return protocol == Protocol.PATIENT and find_split_column(cohort.table) is not None


def merge_duplicate_patients(
    cohort: Cohort, duplicate_groups: np.ndarray | None = None
) -> Cohort:
    """Give one ID to patients who share a duplicate image or volume.

    Parameters
    ----------
    cohort : Cohort
    duplicate_groups : ndarray, shape (image_count,), optional
        Each row's group of duplicates. By default, the files are searched for them.

    Returns
    -------
    Cohort
        Merged patients have the lowest of their IDs, and a note gives their number.
    """
    if duplicate_groups is None:
        if "image" not in cohort.table:  # a record's predictions name no files
            return cohort
        duplicate_groups = group_duplicate_files(cohort.get_paths())
    groups = merge_groupings(cohort.patients, duplicate_groups)
    patients = cohort.table["patient"]
    merged_ids = patients.groupby(groups).transform("min")
    if merged_ids.equals(patients):
        return cohort
    table = cohort.table.assign(patient=merged_ids)
    if not cohort.has_patient_ids:
        return replace(cohort, table=table)
    is_merged = merged_ids.isin(merged_ids[merged_ids != patients])
    note = (
        f"{patients[is_merged].nunique()} patient IDs share duplicate images, and were "
        f"merged into {merged_ids[is_merged].nunique()}. `brainmri audit` lists the "
        "images."
    )
    return replace(cohort, table=table, notes=(*cohort.notes, note))


def describe_given_split(cohort: Cohort) -> str:
    """Describe a given split's test set, and the images excluded as data leakage.

    Parameters
    ----------
    cohort : Cohort
        One for which `uses_given_split` is true.

    Returns
    -------
    str
        A note for the record, with the image counts.
    """
    given_partitions = read_partitions(cohort.table)
    partitions = _remove_overlap(cohort, _find_groups(cohort, Protocol.PATIENT))
    note = f"The given split is kept, with {(partitions == TEST).sum()} test images."
    unit = "patient or a duplicate" if cohort.has_patient_ids else "duplicate"
    for partition, others in {TEST: "train or validation", VALIDATION: TRAIN}.items():
        is_excluded = (given_partitions == partition) & (partitions == "")
        if excluded_count := is_excluded.sum():
            note += (
                f" Excluded {excluded_count} {partition} images, because their {unit} "
                f"is also in {others}."
            )
    return note


def sample_patients(cohort: Cohort, patient_count: int, seed: int = 0) -> Cohort:
    """Sample whole patients, equally many from each class.

    Parameters
    ----------
    cohort : Cohort
    patient_count : int
        The approximate total. Each class contributes at least five patients, one per
        fold, unless it has fewer.
    seed : int

    Returns
    -------
    Cohort
        Every image of the sampled patients, in the original order.

    Examples
    --------
    >>> table = pd.DataFrame({"label": ["HGG", "LGG"] * 20, "patient": range(40)})
    >>> sample_patients(Cohort("example", ".", table), 12)
    <Cohort example: 12 images>
    """
    strata = ["label", *filter(None, [find_split_column(cohort.table)])]
    pairs = cohort.table[[*strata, "patient"]].drop_duplicates()
    shuffled = pairs.sort_values(["label", "patient"]).sample(frac=1, random_state=seed)
    # Interleaving a given split's partitions samples each in proportion to its size.
    by_stratum = shuffled.groupby(strata)["patient"]
    ranks = by_stratum.cumcount() / by_stratum.transform("size")
    shuffled = shuffled.iloc[np.argsort(ranks.to_numpy(), kind="stable")]
    count_per_class = max(FOLD_COUNT, patient_count // len(cohort.classes))
    sampled_patients = shuffled.groupby("label").head(count_per_class)["patient"]
    return cohort[cohort.table["patient"].isin(sampled_patients)]


def _find_groups(cohort: Cohort, protocol: str) -> np.ndarray:
    """Return the name of each row's group, which stays on one side of a split."""
    if Protocol(protocol) == Protocol.PUBLISHED:
        return cohort.table["id"].to_numpy(dtype=str)
    if protocol == Protocol.PATIENT:
        cohort = merge_duplicate_patients(cohort)
    return cohort.patients


def _describe_split_unit(cohort: Cohort, protocol: str) -> str:
    if protocol == Protocol.PUBLISHED:
        return "images"
    return "patients" if cohort.has_patient_ids else "distinct images"


def _assign_group_folds(
    cohort: Cohort,
    protocol: str,
    groups: np.ndarray,
    seed: int,
    fold_count: int,
    needs_classes: bool,
) -> np.ndarray:
    if protocol == Protocol.OFFICIAL:
        return _read_official_folds(cohort)
    labels, unit = cohort.labels, _describe_split_unit(cohort, protocol)
    if not needs_classes:
        if len(set(groups)) < fold_count:
            raise InputError(
                f"{fold_count} folds need at least {fold_count} {unit}, and "
                f"{cohort.name} has {len(set(groups))}."
            )
        labels = _pool_rare_labels(labels, groups, fold_count)
    for label, group_count in _count_groups_per_class(labels, groups).items():
        if group_count < fold_count:
            merging_note = " Those that share a duplicate image count as one."
            raise InputError(
                f"{fold_count} folds need at least {fold_count} {unit} of each class, "
                f"and '{label}' has {group_count}. Add more, or exclude that class."
                f"{merging_note if protocol == Protocol.PATIENT else ''}"
            )
    return _assign_stratified_folds(labels, groups, fold_count, seed)


def _inherit_folds(
    cohort: Cohort,
    reference_cohort: Cohort,
    folds: np.ndarray,
    seed: int,
    fold_count: int,
) -> np.ndarray:
    """Return the reference cohort's folds, or `folds` if they would lack a class."""
    try:
        reference_folds = assign_folds(
            reference_cohort, Protocol.PATIENT, seed, fold_count
        )
    except InputError:  # a class that the task drops or merges is too small to split
        return folds
    indices = pd.Index(reference_cohort.table["id"]).get_indexer(cohort.table["id"])
    inherited_folds = reference_folds[indices]
    class_fold_count = len(set(zip(cohort.labels, inherited_folds, strict=True)))
    is_complete = (
        indices.min() >= 0 and class_fold_count == len(cohort.classes) * fold_count
    )
    return inherited_folds if is_complete else folds


def _remove_overlap(cohort: Cohort, groups: np.ndarray) -> np.ndarray:
    """Return each row's given partition, or "" if an earlier one has its group too."""
    partitions = read_partitions(cohort.table)
    for partition, earlier in {VALIDATION: [TRAIN], TEST: [TRAIN, VALIDATION]}.items():
        is_seen = np.isin(groups, groups[np.isin(partitions, earlier)])
        partitions[(partitions == partition) & is_seen] = ""
    if TEST not in partitions:
        raise InputError(
            f"Every test image of {cohort.name} has its patient or a duplicate in the "
            "train or validation partition, so none can be scored. `brainmri audit` "
            "lists them. Move each patient to one partition, or remove the split to "
            "cross-validate."
        )
    return partitions


def _count_groups_per_class(labels: np.ndarray, groups: np.ndarray) -> dict[str, int]:
    return {label: len(set(groups[labels == label])) for label in np.unique(labels)}


def _pool_rare_labels(
    labels: np.ndarray, groups: np.ndarray, min_group_count: int
) -> np.ndarray:
    """Relabel each class with too few groups as the majority class."""
    counts = _count_groups_per_class(labels, groups)
    rare_labels = [label for label in counts if counts[label] < min_group_count]
    majority_label = max(counts, key=counts.__getitem__)
    return np.where(np.isin(labels, rare_labels), majority_label, labels)


def _assign_stratified_folds(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int
) -> np.ndarray:
    # Numba is slow to import.
    from brainmri_lib.data.stratification import assign_groups_to_folds

    # Shuffling here, by a generator that NumPy has frozen, keeps a seed's folds the
    # same across library versions and row orders.
    names, group_indices = np.unique(groups, return_inverse=True)
    shuffled = np.random.RandomState(seed).permutation(len(names))[group_indices]
    return assign_groups_to_folds(labels, shuffled, fold_count)


def _read_official_folds(cohort: Cohort) -> np.ndarray:
    expected_folds = {str(fold) for fold in range(1, FOLD_COUNT + 1)}
    if set(cohort.table.get("official_fold", [])) != expected_folds:
        raise InputError(
            f"The official protocol needs an official_fold column that numbers the "
            f"folds 1 to {FOLD_COUNT}, and {cohort.name} has none. Use the patient "
            "protocol."
        )
    return cohort.table["official_fold"].astype(int).to_numpy()
