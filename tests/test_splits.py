"""Assigning a cohort's rows to folds."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.splits import assign_folds, sample_patients, split_cohort
from brainmri_lib.errors import InputError

seeded_and_quick = settings(
    max_examples=15, derandomize=True, deadline=None, database=None
)
SEEDS = st.integers(0, 2**32 - 1)
FOLD_COUNTS = st.integers(2, 5)


def make_random_cohort(seed, patient_count=45):
    patient_indices = np.repeat(
        range(patient_count), np.random.default_rng(seed).integers(1, 9, patient_count)
    )
    table = pd.DataFrame(
        {
            "id": range(len(patient_indices)),
            "label": patient_indices % 3,
            "patient": patient_indices,
        }
    )
    return Cohort("random", Path(), table.astype(str))


@st.composite
def generate_cohorts(draw):
    """Generate imbalanced cohorts in any row order, some patients with two labels."""
    rows = []
    for label in "abc":
        patients = st.tuples(st.integers(1, 6), st.sampled_from([0, 0, 0, 1]))
        counts = draw(st.lists(patients, min_size=10, max_size=16))
        for index, (image_count, extra_count) in enumerate(counts):
            labels = [label] * image_count + ["a"] * extra_count
            rows += [{"label": name, "patient": f"{label}{index}"} for name in labels]
    table = pd.DataFrame(rows).assign(id=list(map(str, range(len(rows)))))
    order = np.random.default_rng(draw(SEEDS)).permutation(len(table))
    return Cohort("generated", Path(), table)[order]


def get_ids(*cohorts):
    return sorted(image_id for cohort in cohorts for image_id in cohort.table["id"])


@seeded_and_quick
@given(generate_cohorts(), SEEDS, FOLD_COUNTS)
def test_no_patient_is_in_two_parts(cohort, seed, fold_count):
    for fold in range(1, fold_count + 1):
        parts = vars(split_cohort(cohort, "patient", fold, seed, fold_count)).values()
        patient_counts = [len(set(part.patients)) for part in parts]
        assert min(patient_counts) > 0
        assert sum(patient_counts) == len(set(cohort.patients))
        assert get_ids(*parts) == get_ids(cohort)


@seeded_and_quick
@given(
    generate_cohorts(), SEEDS, FOLD_COUNTS, st.sampled_from(["patient", "published"])
)
def test_every_row_is_tested_once(cohort, seed, fold_count, protocol):
    folds = assign_folds(cohort, protocol, seed, fold_count)
    assert set(folds) == set(range(1, fold_count + 1))
    for fold in range(1, fold_count + 1):
        test_cohort = split_cohort(cohort, protocol, fold, seed, fold_count).test
        assert get_ids(test_cohort) == get_ids(cohort[folds == fold])


@seeded_and_quick
@given(generate_cohorts(), SEEDS, FOLD_COUNTS, st.sampled_from(["drop", "relabel"]))
def test_derived_cohort_keeps_reference_folds(reference, seed, fold_count, operation):
    if operation == "drop":
        cohort = reference[reference.labels != "c"]
    else:
        cohort = replace(
            reference, table=reference.table.replace({"label": {"c": "b"}})
        )
    for fold in range(1, fold_count + 1):
        arguments = ("patient", fold, seed, fold_count)
        split = split_cohort(cohort, *arguments, reference_cohort=reference)
        reference_ids = set(get_ids(split_cohort(reference, *arguments).test))
        assert set(get_ids(split.test)) == reference_ids & set(get_ids(cohort))
        assert not {*split.train.patients, *split.validation.patients} & {
            *split.test.patients
        }


def test_reference_folds_are_not_kept_if_one_would_lack_a_class():
    reference = make_random_cohort(0)
    cohort = reference[
        (reference.labels != "0") | (assign_folds(reference, "patient") != 1)
    ]
    split = split_cohort(cohort, "patient", 1, reference_cohort=reference)
    assert split.test.classes == cohort.classes


@pytest.mark.parametrize("seed", range(5))
def test_every_part_has_every_class(seed):
    cohort = make_random_cohort(seed)
    for fold in range(1, 6):
        parts = vars(split_cohort(cohort, "patient", fold, seed)).values()
        assert all(part.classes == cohort.classes for part in parts)


@pytest.mark.parametrize("protocol", ["patient", "published"])
def test_folds_depend_on_seed_and_not_on_row_order(protocol):
    cohort = make_random_cohort(0)
    order = np.random.default_rng(1).permutation(len(cohort))
    folds = assign_folds(cohort, protocol)
    assert (assign_folds(cohort[order], protocol) == folds[order]).all()
    assert (assign_folds(cohort, protocol, seed=1) != folds).any()


def test_official_folds_are_read_from_their_column():
    cohort = make_random_cohort(0)
    with pytest.raises(InputError, match="official_fold"):
        assign_folds(cohort, "official")
    official_folds = np.arange(len(cohort)) % 5 + 1
    cohort.table["official_fold"] = official_folds.astype(str)
    assert (assign_folds(cohort, "official") == official_folds).all()


def test_class_with_too_few_patients_raises():
    with pytest.raises(InputError, match="at least 5 patients .* '0' has 4"):
        assign_folds(make_random_cohort(0, patient_count=12), "patient")


def test_sample_keeps_every_image_of_its_patients():
    cohort = make_random_cohort(0)
    sample = sample_patients(cohort, 18)
    assert len(set(sample.patients)) == 18
    assert len(sample) == np.isin(cohort.patients, sample.patients).sum()


def test_importing_cohort_and_splits_loads_neither_sklearn_nor_torch():
    script = (
        "import sys, brainmri_lib.data.catalogue, brainmri_lib.data.cohort, "
        "brainmri_lib.data.image_hashes, brainmri_lib.data.splits; "
        "print(*sorted({'sklearn', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == []
