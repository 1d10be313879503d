"""The committed records: they load, and match their datasets and settings."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.splits import assign_folds
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.results import find_records, recorded

RECORDS = find_records()


@pytest.mark.parametrize("record", RECORDS, ids=repr)
def test_record_has_real_data_commit_and_current_settings(record):
    info = record.info
    assert not info.synthetic
    assert info.commit
    assert "dirty" not in info.commit
    settings = EXPERIMENTS[info.experiment].make_settings(info.profile, info.changes)
    assert settings == settings.model_validate(info.settings)


def has_every_fold(record):
    info = record.info
    return len(info.folds) == EXPERIMENTS[info.experiment].get_fold_count(info.protocol)


@pytest.mark.parametrize("record", list(filter(has_every_fold, RECORDS)), ids=repr)
def test_complete_record_covers_cohort_with_current_folds(record):
    predictions, info = record.predictions, record.info
    originals = predictions[
        predictions["id"] == predictions.get("source_id", predictions["id"])
    ]
    if info.task is None:  # a task changes the cohort, so the real data checks those
        assert Cohort("", Path(), originals).compute_fingerprint() == info.fingerprint
    is_patient_level = predictions.groupby("patient")["fold"].nunique().max() == 1
    assert is_patient_level == (info.protocol == "patient")
    if "optimiser" in info.changes:  # splitting thousands of copies takes seconds
        run = (info.experiment, info.dataset, info.protocol, info.profile)
        headline = recorded(*run).predictions
        assert predictions[["id", "fold"]].equals(headline[["id", "fold"]])
    elif info.protocol != "official":  # those folds come with the real data
        experiment = EXPERIMENTS[info.experiment]
        folds = assign_folds(
            Cohort("", Path(), predictions),
            info.protocol,
            info.seed,
            experiment.get_fold_count(info.protocol),
            needs_classes=experiment.needs_classes,
        )
        assert (folds == predictions["fold"]).all()


@pytest.mark.parametrize("record", [r for r in RECORDS if r.info.task], ids=repr)
def test_record_has_current_rows_of_its_task(require_real_data, record):
    info, experiment = record.info, EXPERIMENTS[record.info.experiment]
    cohort = load_task_cohort(
        info.experiment, require_real_data(info.dataset), info.task
    )
    if info.protocol == "published" and experiment.published_cohort:
        settings = experiment.make_settings(info.profile, info.changes)
        cohort = experiment.published_cohort(cohort, settings, info.seed)
    folds = assign_folds(cohort, info.protocol, info.seed)
    cohort = cohort[np.isin(folds, record.predictions["fold"])]
    assert (
        Cohort("", Path(), record.predictions).compute_fingerprint()
        == cohort.compute_fingerprint()
    )


def test_official_record_has_figshare_folds(require_real_data):
    predictions = recorded("joint", "figshare", "official").predictions
    cohort = read_cohort(require_real_data("figshare")).select_ids(predictions["id"])
    assert (assign_folds(cohort, "official") == predictions["fold"]).all()


@cache
def load_task_cohort(experiment, directory, task):
    return EXPERIMENTS[experiment].prepare_cohort(read_cohort(directory), task)


@pytest.mark.parametrize("dataset", sorted({r.info.dataset for r in RECORDS}))
def test_fingerprints_match_real_data(require_real_data, dataset):
    fingerprints = {r.info.fingerprint for r in RECORDS if r.info.dataset == dataset}
    assert fingerprints == {
        read_cohort(require_real_data(dataset)).compute_fingerprint()
    }
