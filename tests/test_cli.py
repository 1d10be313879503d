import re
import subprocess
import sys
import time

import pandas as pd
import pytest

from brainmri_lib import Record
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.training import Trainer


def list_imported_packages(statement, package_names):
    """Run a statement in a new interpreter, and return the packages it imported."""
    script = f"import sys\n{statement}\nprint('\\n', *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return set(package_names) & set(output.splitlines()[-1].split())


def test_cli_module_imports_no_numerical_package():
    assert not list_imported_packages("import brainmri_lib.cli", ["numpy", "torch"])


def test_results_command_imports_no_training_package():
    statement = (
        "from brainmri_lib.cli import app\napp(['results'], standalone_mode=False)"
    )
    names = ["pandas", "torch", "sklearn", "scipy", "matplotlib"]
    assert list_imported_packages(statement, names) == {"pandas"}


def test_evaluation_and_results_import_without_torch():
    statement = (
        "from brainmri_lib.evaluation import *\nfrom brainmri_lib.results import *"
    )
    assert list_imported_packages(statement, ["pandas", "torch"]) == {"pandas"}


def test_run_help_lists_registered_experiments(run_cli):
    status, output = run_cli("run", "--help")
    assert status == 0
    assert all(f"{name}: " in output for name in EXPERIMENTS)


def test_killed_run_resumes_to_same_record(run_cli, disc_cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINMRI_DEVICE", "cpu")  # a GPU is not deterministic
    command = ["run", "maqsood-segmentation", "--data", str(disc_cohort.root)]
    command += ["--set", "size=32", "--set", "width=0.25", "--set", "epochs=25"]
    command += ["--set", "learning_rate=0.003", "--out"]
    interrupted, uninterrupted = tmp_path / "interrupted", tmp_path / "uninterrupted"
    arguments = [sys.executable, "-m", "brainmri_lib", *command, interrupted]
    with subprocess.Popen(arguments) as process:
        while process.poll() is None and not any(interrupted.rglob("checkpoints/*.pt")):
            time.sleep(0.01)
        process.kill()

    trained_epochs, train_epoch = [], Trainer.train_epoch

    def record_epoch(self, epoch, *arguments, **keywords):
        trained_epochs.append(epoch)
        return train_epoch(self, epoch, *arguments, **keywords)

    monkeypatch.setattr(Trainer, "train_epoch", record_epoch)
    assert run_cli(*command, interrupted)[0] == 0
    assert 1 < trained_epochs[0] <= trained_epochs[-1] == 25
    assert run_cli(*command, uninterrupted)[0] == 0
    resumed, expected = Record.load(interrupted), Record.load(uninterrupted)
    assert expected.predictions["dice"].nunique() > 2  # empty masks would always agree
    pd.testing.assert_frame_equal(resumed.predictions, expected.predictions)
    pd.testing.assert_frame_equal(
        resumed.history.drop(columns="seconds"),
        expected.history.drop(columns="seconds"),
    )
    assert "--overwrite" in run_cli(*command, interrupted)[0]
    mean_dice = resumed.predictions["dice"].mean()
    assert f"{mean_dice:.3f}" in run_cli("results", interrupted)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("maqsod --data practice", "Choose from: maqsood"),
        ("maqsood --data practice --set epochs", "KEY=VALUE"),
        ("maqsood --data practice --set epoch=3", "no setting 'epoch'"),
        ("maqsood --data practice --set epochs=many", "epochs=many: .*integer"),
        ("maqsood --data no/such/directory", "does not exist"),
    ],
)
def test_invalid_argument_is_reported_before_any_output(
    run_cli, tmp_path, arguments, message
):
    error, _ = run_cli("run", *arguments.split(), "--out", tmp_path / "output")
    assert re.search(message, error)
    assert not (tmp_path / "output").exists()
