"""The wheel on Colab's Python and package versions, installed as a notebook does."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from environments import Environment

from build_course import build_wheel

COLAB_PYTHON = "3.13"
COLAB_REQUIREMENTS = Path(__file__).with_name("colab-requirements.txt")


@pytest.fixture(scope="module")
def colab():
    """The environment with the wheel installed, and its packages before that."""
    with tempfile.TemporaryDirectory() as directory:  # pytest would keep gigabytes
        # uv downloads this Python version unless it is on the path, or pyenv has it.
        with patch.dict(os.environ, PYENV_VERSION=COLAB_PYTHON):
            environment = Environment(Path(directory, "environment"), COLAB_PYTHON)
        environment.install_with_uv("--requirements", COLAB_REQUIREMENTS)
        preinstalled = environment.list_packages()
        environment.install_with_pip(build_wheel(Path(directory, "wheel")))
        yield environment, preinstalled


def test_wheel_replaces_no_preinstalled_package(colab):
    environment, preinstalled = colab
    assert "scikit-learn==1.6.1" in preinstalled
    assert preinstalled - environment.list_packages() == set()


def test_generated_notebook_runs(colab, tmp_path, monkeypatch):
    environment, _ = colab
    monkeypatch.setenv("BRAINMRI_CACHE", str(tmp_path / "cache"))
    environment.run("brainmri", "notebooks", "--out", tmp_path)
    # This chapter generates slices and volumes, trains, and draws a 3D view.
    (notebook,) = tmp_path.glob("*_rani.ipynb")
    environment.run("jupyter-execute", "--inplace", notebook, cwd=tmp_path)
    assert "image/png" in notebook.read_text("utf-8")
