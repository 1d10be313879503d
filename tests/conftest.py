"""Shared fixtures. No test touches the user's cache, data directory or network."""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from skimage.draw import disk

from brainmri_lib.cli import main
from brainmri_lib.data import practice
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.storage import write_dataset, write_slice
from brainmri_lib.methods.joint import AbstentionThresholds, JointModel
from brainmri_lib.prediction.scan_prediction import SHIPPED_MODEL_PATH

REAL_DATA = os.environ.get("BRAINMRI_DATA")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory, worker_id):
    """Parallel workers share one cache, so a synthetic dataset is generated once."""
    base = tmp_path_factory.getbasetemp()
    cache = (base if worker_id == "master" else base.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAINMRI_CACHE", str(cache))
        yield


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINMRI_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def close_figures():
    """Keep one test's open figures out of the next test in the same process."""
    yield
    plt.close("all")


@pytest.fixture
def require_real_data():
    """Return a function that locates a real dataset, or skips the test."""

    def locate_dataset(name):
        if not (REAL_DATA and (Path(REAL_DATA) / name).exists()):
            pytest.skip(f"BRAINMRI_DATA does not hold {name}")
        return Path(REAL_DATA) / name

    return locate_dataset


def write_disc_dataset(directory):
    """Twenty patients of three noisy images, with a small or a large bright disc."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(20):
        label, radius = [("small", 4), ("large", 9)][patient % 2]
        for slice_index in range(3):
            mask = np.zeros((32, 32), dtype=bool)
            mask[disk(rng.integers(10, 22, 2), radius)] = True
            image = rng.integers(0, 100, mask.shape) + 150 * mask
            cells = write_slice(directory, f"p{patient}-{slice_index}", image, mask)
            rows.append(cells | {"label": label, "patient": f"p{patient}"})
    return rows


@pytest.fixture
def disc_cohort(tmp_path):
    return read_cohort(write_dataset(tmp_path / "discs", write_disc_dataset))


@pytest.fixture(scope="session")
def practice_cohort(isolated_cache):
    return read_cohort(practice.generate_dataset("practice"))


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs a command, and gives its exit status and output."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["brainmri", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().out

    return run_command


@pytest.fixture(scope="session")
def weights_without_ood_check(tmp_path_factory):
    """The shipped network without the input checks, which synthetic heads fail."""
    model = JointModel.load(SHIPPED_MODEL_PATH)
    model.novelty.whitening.zero_()
    model.card.abstention, model.screening = AbstentionThresholds(), None
    model.save(path := tmp_path_factory.mktemp("weights") / "no-ood-check.safetensors")
    return path
