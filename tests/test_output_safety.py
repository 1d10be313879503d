"""No command loses another's output, or leaves partial output of its own."""

import shutil
import signal
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image
from thumbnails import THUMBNAILS, Thumbnails
from write_failures import limit_file_size, read_tree, run_until_killed

from brainmri_lib.data.storage import write_dataset
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.run_directory import RunDirectory
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.prediction import files, predict
from brainmri_lib.prediction.scan_prediction import SHIPPED_MODEL_PATH

KILL_PREDICT = """
from brainmri_lib.prediction import files
files._write_table = kill
files.predict(sys.argv[2:], sys.argv[1], overwrite=True)
"""


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def scan_paths(tmp_path):
    paths = [tmp_path / "first.png", tmp_path / "second.png"]
    for path in paths:
        Image.new("L", (64, 64)).save(path)
    return paths


def test_run_and_predict_never_replace_each_other(disc_cohort, scan_paths, tmp_path):
    run = Run(THUMBNAILS, disc_cohort)
    run.cross_validate(tmp_path / "run")
    RunDirectory(run, tmp_path / "unfinished run").fit_fold(1)
    predict(scan_paths, tmp_path / "predictions")
    expected = read_tree(tmp_path)
    for name in ("run", "unfinished run"):
        with pytest.raises(InputError, match="holds a run"):
            predict(scan_paths, tmp_path / name, overwrite=True)
    with pytest.raises(InputError, match="not part of a run's record"):
        run.cross_validate(tmp_path / "predictions", overwrite=True)
    assert read_tree(tmp_path) == expected


def test_concurrent_commands_are_refused(disc_cohort, scan_paths, output_directory):
    class InterleavedThumbnails(Thumbnails):
        def fit(self, *arguments):
            other_run = Run(THUMBNAILS, disc_cohort, seed=1)
            with pytest.raises(InputError, match="Another command is writing"):
                other_run.cross_validate(output_directory, overwrite=True)
            with pytest.raises(InputError, match="Another command is writing"):
                predict(scan_paths, output_directory, overwrite=True)
            return super().fit(*arguments)

    experiment = replace(THUMBNAILS, pipeline=InterleavedThumbnails)
    Run(experiment, disc_cohort).cross_validate(output_directory)
    assert Record.load(output_directory).info.seed == 0
    expected_names = {"record.json", "predictions.csv", "history.csv"}
    expected_names.add("fold-1.safetensors")
    assert set(read_tree(output_directory)) == expected_names


def test_run_that_finishes_second_keeps_its_folds(disc_cohort, output_directory):
    slower = RunDirectory(Run(THUMBNAILS, disc_cohort), output_directory)
    slower.fit_fold(1)
    Run(THUMBNAILS, disc_cohort, seed=1).cross_validate(output_directory)
    with pytest.raises(InputError, match="--overwrite"):
        slower.finish()
    assert Record.load(output_directory).info.seed == 1
    assert slower.list_missing_folds() == []


def test_full_disk_keeps_previous_record_and_new_folds(disc_cohort, output_directory):
    Run(THUMBNAILS, disc_cohort).cross_validate(output_directory)
    replacement = RunDirectory(
        Run(THUMBNAILS, disc_cohort, seed=1), output_directory, 1, True
    )
    replacement.fit_fold(1)
    expected = read_tree(output_directory)
    with pytest.raises(OSError, match="too large.*output"), limit_file_size(100):
        replacement.finish()
    assert read_tree(output_directory) == expected
    assert replacement.finish().info.seed == 1


def test_run_interrupted_after_saving_record_completes(disc_cohort, output_directory):
    run = Run(THUMBNAILS, disc_cohort)
    interrupted = RunDirectory(run, output_directory)
    interrupted.fit_fold(1)
    shutil.copytree(
        interrupted.work_directory / "fold-1", output_directory, dirs_exist_ok=True
    )
    run.cross_validate(output_directory)
    assert not (output_directory / "unfinished").exists()


def test_damaged_fold_is_fitted_again(disc_cohort, output_directory):
    run = Run(THUMBNAILS, disc_cohort)
    interrupted = RunDirectory(run, output_directory)
    interrupted.fit_fold(1)
    expected = Record.load(interrupted.work_directory / "fold-1").predictions
    (interrupted.work_directory / "fold-1/predictions.csv").write_text("id,pat")
    record = run.cross_validate(output_directory)
    pd.testing.assert_frame_equal(record.predictions, expected)


def test_failed_predict_keeps_previous_outputs(scan_paths, output_directory):
    predict(scan_paths[0], output_directory)
    expected = read_tree(output_directory)
    with pytest.raises(OSError, match="too large"), limit_file_size(500):
        predict(scan_paths, output_directory, overwrite=True)
    assert read_tree(output_directory) == expected

    run_until_killed(KILL_PREDICT, output_directory, *scan_paths)
    after_kill = read_tree(output_directory)
    assert {k: v for k, v in after_kill.items() if not k.startswith(".")} == expected
    predict(scan_paths[0], output_directory, overwrite=True)
    assert read_tree(output_directory) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_predict_leaves_no_files(
    run_cli, scan_paths, output_directory, monkeypatch, signal_number
):
    monkeypatch.setattr(
        files, "_write_table", lambda *_: signal.raise_signal(signal_number)
    )
    # A shell's background job starts with SIGINT ignored.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    status, _ = run_cli("predict", *scan_paths, "--out", output_directory)
    signal.signal(signal.SIGINT, inherited_handler)
    assert status == 128 + signal_number
    assert read_tree(output_directory) == {}


def test_unreadable_scan_does_not_keep_previous_mask(scan_paths, output_directory):
    predict(scan_paths, output_directory)
    scan_paths[0].write_text("not an image")
    predict(scan_paths, output_directory, overwrite=True)
    expected_names = {"predictions.csv", "second_mask.png", "second_overlay.png"}
    assert set(read_tree(output_directory)) == expected_names


def test_failed_dataset_write_leaves_no_files(output_directory):
    def write_files(directory):
        (directory / "image.png").write_bytes(bytes(1000))

    with pytest.raises(OSError, match="too large"), limit_file_size(100):
        write_dataset(output_directory / "dataset", write_files)
    assert read_tree(output_directory) == {}


def test_saving_weights_removes_stored_patient_ids(tmp_path):
    model = JointModel.load(SHIPPED_MODEL_PATH)
    patient_id = model.card.training_patients[-1]
    model.save(path := tmp_path / "weights.safetensors")
    assert patient_id.encode() not in path.read_bytes()
    assert JointModel.load(path).card.classes == model.card.classes


def test_results_prints_intact_records_and_names_damaged_ones(
    run_cli, disc_cohort, output_directory
):
    for seed, name in enumerate(["first", "second", "third"]):
        Run(THUMBNAILS, disc_cohort, seed=seed).cross_validate(output_directory / name)
    (output_directory / "first/record.json").write_text("{")
    (output_directory / "third/predictions.csv").write_text("id")
    error, printed = run_cli("results", output_directory)
    assert "seed=1" in printed
    assert [name in error for name in ("first", "second", "third")] == [1, 0, 1]
