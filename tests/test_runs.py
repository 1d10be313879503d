import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from thumbnails import THUMBNAILS, Thumbnails

from brainmri_lib import Experiment, InputError, Predictions, Record, Run
from brainmri_lib.evaluation import build_scoreboard, flatten_settings
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.plots import styled
from brainmri_lib.results import find_records


def make_counting_experiment(fitted_pipelines, max_fit_count=99):
    """Append each fitted pipeline to a list, and interrupt after `max_fit_count`."""

    class CountingThumbnails(Thumbnails):
        def fit(self, *arguments):
            if len(fitted_pipelines) == max_fit_count:
                raise KeyboardInterrupt
            fitted_pipelines.append(self)
            return super().fit(*arguments)

    return replace(THUMBNAILS, pipeline=CountingThumbnails)


def make_constant_experiment(make_outputs):
    class ConstantThumbnails(Thumbnails):
        def predict(self, cohort):
            return make_outputs(len(cohort))

    return replace(THUMBNAILS, pipeline=ConstantThumbnails)


def replace_cells(cohort, replacements):
    return replace(cohort, table=cohort.table.replace(replacements))


@pytest.fixture
def interrupted_run_directory(disc_cohort, tmp_path):
    """The directory of a run that was interrupted after two folds."""
    run = Run(make_counting_experiment([], 2), disc_cohort, profile="course")
    with pytest.raises(KeyboardInterrupt):
        run.cross_validate(tmp_path / "run")
    return tmp_path / "run"


def test_flatten_settings_accepts_empty_and_nested_settings():
    assert flatten_settings({}) == {}
    assert flatten_settings({"a": {"b": 1}, "c": (2, 3)}) == {"a.b": 1, "c": (2, 3)}


def test_record_has_documented_fields(disc_cohort, tmp_path):
    Run(THUMBNAILS, disc_cohort, changes={"size": "8"}).cross_validate(str(tmp_path))
    info = json.loads((tmp_path / "record.json").read_text())
    expected = "format experiment task dataset protocol profile settings seed commit"
    assert {*expected.split(), "hardware", "seconds", "fingerprint"} <= set(info)
    assert info["changes"] == info["settings"] == {"size": 8}
    assert info["fingerprint"] == disc_cohort[::-1].compute_fingerprint()
    assert info["fingerprint"] != disc_cohort[1:].compute_fingerprint()
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predictions) == ["id", "patient", "fold", "label", "predicted"]


def test_finished_folds_are_not_fitted_again(disc_cohort, interrupted_run_directory):
    assert find_records(interrupted_run_directory) == []
    fitted = []
    run = Run(make_counting_experiment(fitted), disc_cohort, profile="course")
    record = run.cross_validate(interrupted_run_directory)
    assert (len(fitted), len(record.predictions)) == (3, len(disc_cohort))
    assert len(list(interrupted_run_directory.glob("fold-?.safetensors"))) == 5
    assert not (interrupted_run_directory / "unfinished").exists()


@pytest.mark.parametrize(
    "options", [{"seed": 1}, {"changes": {"size": 8}}, {"protocol": "published"}, {}]
)
def test_different_run_does_not_resume_interrupted_run(
    disc_cohort, interrupted_run_directory, options
):
    if not options:  # the same settings and file names, with other pixels
        Image.new("L", (32, 32)).save(disc_cohort.get_paths()[0])
    fitted = []
    run = Run(
        make_counting_experiment(fitted), disc_cohort, profile="course", **options
    )
    run.cross_validate(interrupted_run_directory)
    assert len(fitted) == 5
    kept = interrupted_run_directory.glob("unfinished/*/fold-*/record.json")
    assert len(list(kept)) == 2


def test_overwrite_replaces_run_only_after_new_run_finishes(disc_cohort, tmp_path):
    Run(THUMBNAILS, disc_cohort).cross_validate(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        Run(THUMBNAILS, disc_cohort, seed=1).cross_validate(tmp_path)
    interrupted_run = Run(make_counting_experiment([], 0), disc_cohort, seed=1)
    with pytest.raises(KeyboardInterrupt):
        interrupted_run.cross_validate(tmp_path, overwrite=True)
    assert Record.load(tmp_path).info.seed == 0
    Run(THUMBNAILS, disc_cohort, seed=1).cross_validate(tmp_path, 2, overwrite=True)
    assert Record.load(tmp_path).info.seed == 1
    assert [path.stem for path in tmp_path.glob("*.safetensors")] == ["fold-2"]


@pytest.mark.parametrize("name", ["predictions.csv", "fold-1.safetensors"])
def test_unrelated_file_is_not_overwritten(disc_cohort, tmp_path, name):
    (tmp_path / name).write_text("unrelated")
    with pytest.raises(InputError, match=f"already holds {name}"):
        Run(THUMBNAILS, disc_cohort).cross_validate(tmp_path, overwrite=True)


def test_labels_and_patient_ids_are_stored_as_text(disc_cohort, tmp_path):
    patients = {"p0": "007", "p1": "NA", "p2": "=1+1", "p3": "'quoted"}
    cohort = replace_cells(disc_cohort, patients | {"small": "<b>@", "large": "1"})
    Run(THUMBNAILS, cohort, profile="course").cross_validate(tmp_path)
    assert ",=1+1" not in (tmp_path / "predictions.csv").read_text()
    predictions = Record.load(tmp_path).predictions
    assert set(predictions["patient"]) == set(cohort.patients)
    assert set(predictions["predicted"]) == {"<b>@", "1"}
    counts = pd.crosstab(predictions["label"], predictions["predicted"])
    assert "<b>" not in styled(counts, "<b>").to_html()


def test_record_with_missing_row_is_refused(disc_cohort, tmp_path):
    Run(THUMBNAILS, disc_cohort).cross_validate(tmp_path)
    path = tmp_path / "predictions.csv"
    path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    with pytest.raises(InputError, match="has 11 rows, not 12"):
        Record.load(tmp_path)


@pytest.mark.parametrize(
    ("make_outputs", "message"),
    [
        (lambda count: np.zeros(count), "returned ndarray"),
        (lambda count: Predictions({"predicted": np.zeros(count, int)}), "indices"),
        (lambda count: Predictions({"predicted": ["small"]}), "1 entries.*expected 12"),
        (
            lambda count: Predictions(masks={"dice": np.full((count, 4, 4), 0.3)}),
            "binary",
        ),
    ],
)
def test_invalid_pipeline_output_is_reported(disc_cohort, make_outputs, message):
    with pytest.raises(InputError, match=message):
        Run(make_constant_experiment(make_outputs), disc_cohort).fit_fold(1)


def test_integer_predictions_and_masks_are_accepted(disc_cohort, tmp_path):
    def make_outputs(count):
        masks = {"dice": np.ones((count, 4, 4), np.uint8)}
        return Predictions({"predicted": np.ones(count, int)}, masks)

    cohort = replace_cells(disc_cohort, {"small": "0", "large": "1"})
    Run(make_constant_experiment(make_outputs), cohort).cross_validate(tmp_path)
    predictions = Record.load(tmp_path).predictions
    assert set(predictions["predicted"]) == {"1"}
    fractions = predictions["tumour_share"]
    np.testing.assert_allclose(
        predictions["dice"], 2 * fractions / (1 + fractions), 1e-3
    )


def test_task_relabels_cohort(disc_cohort):
    tasks = {
        "letters": lambda cohort: replace_cells(cohort, {"small": "S", "large": "L"})
    }
    experiment = replace(THUMBNAILS, tasks=tasks, default_task="letters")
    _, record = Run(experiment, disc_cohort).fit_fold(1)
    assert record.info.task == "letters"
    assert set(record.predictions["label"]) == {"S", "L"}
    with pytest.raises(InputError, match="no task 'grades'. It has: letters"):
        Run(experiment, disc_cohort, task="grades")


def test_quick_runs_share_their_test_patients(practice_cohort):
    def drop_slices(cohort):
        return cohort[np.random.default_rng(0).random(len(cohort)) < 0.7]

    filtering = Experiment("filtering", Thumbnails, tasks={"drop": drop_slices})
    runs = [
        Run(EXPERIMENTS[name], practice_cohort, seed=3) for name in ("reddy", "joint")
    ]
    runs.append(Run(filtering, practice_cohort, task="drop", seed=3))
    full, reduced, filtered = (run.split(1) for run in runs)
    assert list(reduced.test.table["id"]) == list(full.test.table["id"])
    assert set(reduced.train.patients) < set(full.train.patients)
    assert set(filtered.test.patients) == set(full.test.patients)


def test_scoreboard_pairs_protocols_and_keeps_every_run(disc_cohort):
    records = [
        Run(THUMBNAILS, disc_cohort, protocol).fit_fold(1)[1]
        for protocol in ("patient", "published", "patient")
    ]
    experiment = replace(THUMBNAILS, claims={"discs": {"accuracy": 0.9892}})
    table = build_scoreboard(records, {"thumbnails": experiment})
    assert list(table["Claimed"]) == ["98.92%"] * 2
    assert list(table["As published (leaky)"] != "") == [True, False]
    predictions = records[0].predictions
    expected = (predictions["label"] == predictions["predicted"]).mean()
    assert table.at[0, "Unseen patients"].startswith(f"{expected:.1%}")
