from dataclasses import replace

import pytest
from thumbnails import THUMBNAILS, Thumbnails

from brainmri_lib.audit import audit
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.methods.baselines.experiments import EXPERIMENT
from brainmri_lib.methods.baselines.tasks import assign_random_labels


def compute_accuracy(cohort, protocol, output_directory):
    run = Run(THUMBNAILS, cohort, protocol, "course")
    predictions = run.cross_validate(output_directory / protocol).predictions
    assert sorted(predictions["id"]) == sorted(cohort.table["id"])
    return (predictions["label"] == predictions["predicted"]).mean()


def test_random_labels_score_chance_only_on_unseen_patients(practice_cohort, tmp_path):
    cohort = assign_random_labels(practice_cohort)
    assert compute_accuracy(cohort, "patient", tmp_path) == pytest.approx(
        1 / 3, abs=0.1
    )
    assert compute_accuracy(cohort, "published", tmp_path) > 0.8


def test_baselines_experiment_matches_audit(disc_cohort, tmp_path):
    Run(EXPERIMENT, disc_cohort, profile="course").cross_validate(tmp_path / "run")
    predictions = Record.load(tmp_path / "run").predictions
    predictions["predicted_thumbnail"] = predictions["predicted"]
    scores = [
        score for score in audit(disc_cohort.root).scores if score.split == "grouped"
    ]
    assert len(scores) == 4
    for score in scores:
        is_correct = predictions[f"predicted_{score.baseline}"] == predictions["label"]
        assert score.accuracy.value == pytest.approx(is_correct.mean())


def test_pipeline_receives_no_test_patients_or_annotations(disc_cohort):
    class Spy(Thumbnails):
        def fit(self, train, validation, checkpoints=None):
            self.fitted_on = {*train.patients, *validation.patients}
            return super().fit(train, validation)

        def predict(self, cohort):
            self.columns = list(cohort.table)
            return super().predict(cohort)

    spy, record = Run(replace(THUMBNAILS, pipeline=Spy), disc_cohort).fit_fold(1)
    assert spy.fitted_on.isdisjoint(record.predictions["patient"])
    assert spy.columns == ["id", "image"]
