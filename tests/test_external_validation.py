"""`brainmri evaluate`: a saved model on another cohort."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from thumbnails import THUMBNAILS
from write_failures import read_tree

from brainmri_lib import (
    BasePipeline,
    Experiment,
    InputError,
    Predictions,
    Record,
    Run,
    get_experiment,
    load_model,
)
from brainmri_lib.prediction.external_validation import evaluate_model


class Thresholding(BasePipeline):
    def fit(self, train, validation, checkpoints=None):
        return self

    def predict(self, cohort):
        masks = cohort.images(32) > 120
        labels = np.where(masks.sum(axis=(1, 2)) > 100, "large", "small")
        return Predictions({"predicted": labels}, {"dice": masks})


@pytest.fixture
def run(disc_cohort, tmp_path):
    run = Run(get_experiment("baselines"), disc_cohort)
    run.cross_validate(tmp_path / "run")
    return run


def relabel(cohort, labels):
    return replace(cohort, table=cohort.table.replace({"label": labels}))


def test_command_writes_record_that_matches_test_fold(run, run_cli, tmp_path):
    manifest_path = run.cohort.root / "external.csv"
    run.split(1).test.table.to_csv(manifest_path, index=False)
    command = ["evaluate", tmp_path / "run", "--data", manifest_path, "--out"]
    status, output = run_cli(*command, tmp_path / "external")
    assert status == 0
    assert "External validation" in output
    assert "Unseen patients" not in output
    record, original = Record.load(tmp_path / "external"), Record.load(tmp_path / "run")
    assert record.predictions.equals(original.predictions[list(record.predictions)])
    assert "external validation, quick, model of discs fold 1" in record.source
    assert "External validation" in run_cli("results", tmp_path)[1]

    assert "--overwrite" in run_cli(*command, tmp_path / "external")[0]
    assert run_cli(*command, tmp_path / "external", "--overwrite")[0] == 0
    expected = read_tree(tmp_path / "run")
    assert "training run" in run_cli(*command, tmp_path / "run", "--overwrite")[0]
    assert read_tree(tmp_path / "run") == expected


@pytest.mark.parametrize("part", ["train", "validation"])
def test_renamed_copy_of_training_image_is_refused(run, tmp_path, part):
    split = run.split(1)
    original = Image.open(getattr(split, part).get_paths()[0])
    original.save(split.test.get_paths()[2])
    with pytest.raises(InputError, match="1 of the 12 images.*data leakage"):
        evaluate_model(tmp_path / "run", split.test, tmp_path / "external")
    assert not (tmp_path / "external").exists()


def test_unknown_label_is_refused(run, tmp_path):
    cohort = relabel(run.split(1).test, {"small": "Small"})
    with pytest.raises(InputError, match=r"\['Small'\].*\['large', 'small'\]"):
        evaluate_model(str(tmp_path / "run"), cohort, str(tmp_path / "external"))


def test_cohort_of_one_class_is_scored(disc_cohort, tmp_path):
    run = Run(THUMBNAILS, disc_cohort)
    run.cross_validate(tmp_path / "run")
    test, model = run.split(1).test, load_model(tmp_path / "run", experiment=THUMBNAILS)
    record = evaluate_model(model, test[test.labels == "small"], tmp_path / "external")
    assert list(record.predictions["label"]) == ["small"] * 6


def test_masks_are_scored_under_other_labels(disc_cohort, tmp_path):
    run = Run(Experiment("thresholding", Thresholding, needs_masks=True), disc_cohort)
    run.cross_validate(tmp_path / "run")
    model = load_model(tmp_path / "run", experiment=run.experiment)
    cohort = relabel(run.split(1).test, {"small": "tumour", "large": "tumour"})
    evaluate_model(model, cohort, tmp_path / "external")
    record = Record.load(tmp_path / "external")
    assert "predicted" not in record.predictions
    assert (record.predictions["dice"] == 1).all()
    assert "Only segmentation is scored" in record.info.notes[-1]
    assert len(record.masks) == 8
