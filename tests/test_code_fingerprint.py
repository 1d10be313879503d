import importlib
import linecache
import sys
from dataclasses import replace
from functools import partial

import pytest
from thumbnails import THUMBNAILS, Thumbnails

from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment_files import load_experiment_file
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.papers import rani
from brainmri_lib.training.code_fingerprint import compute_code_fingerprint
from brainmri_lib.training.source_imports import LIBRARY_DIRECTORY, LIBRARY_SOURCES

NOTEBOOK_CELL = """
import torch
from sklearn.svm import SVC
from brainmri_lib.training.settings import Settings

UNUSED = 0
CONFIGURATION = {"scale": 2, "names": {"a", "b"}}

class OwnSettings(Settings):
    size: int = 8

@torch.no_grad()
def scale(values, offset=3):
    return [CONFIGURATION["scale"] * value + offset for value in values]

class Base(torch.nn.Module):
    @staticmethod
    def make_classifier():
        return SVC(C=4)

class Pipeline(Base):
    threshold = 5

    def fit(self, values):
        return scale(values) * 6
"""


def edit_library_file(monkeypatch, name):
    path = LIBRARY_DIRECTORY / name
    monkeypatch.setitem(LIBRARY_SOURCES, path, LIBRARY_SOURCES[path] + b"EDITED = 1\n")


def fingerprint_cell(source, filename):
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return compute_code_fingerprint(namespace["Pipeline"], namespace["OwnSettings"])


@pytest.mark.parametrize("keeps_source", [True, False])
def test_notebook_fingerprint_covers_what_pipeline_uses(keeps_source, monkeypatch):
    def compute_fingerprint(source):
        filename = f"<cell {len(linecache.cache)}>"
        if keeps_source:  # as IPython does
            entry = (len(source), None, source.splitlines(keepends=True), filename)
            monkeypatch.setitem(linecache.cache, filename, entry)
        return fingerprint_cell(source, filename)

    expected = compute_fingerprint(NOTEBOOK_CELL)
    assert compute_fingerprint("\n" + NOTEBOOK_CELL.replace("0", "9")) == expected
    for digit in "23456":
        assert compute_fingerprint(NOTEBOOK_CELL.replace(digit, "9")) != expected


def test_file_fingerprint_covers_own_imports_but_not_paths(tmp_path, monkeypatch):
    def import_pipeline(directory_name, scale, newline="\n"):
        (directory := tmp_path / directory_name).mkdir()
        source = "class Pipeline:\n    def fit(self):\n        import own_helper\n"
        (directory / "own_pipeline.py").write_text(source, newline=newline)
        (directory / "own_helper.py").write_text(f"SCALE = {scale}\n", newline=newline)
        monkeypatch.syspath_prepend(directory)
        monkeypatch.delitem(sys.modules, "own_pipeline", raising=False)
        return importlib.import_module("own_pipeline").Pipeline

    expected = compute_code_fingerprint(import_pipeline("first", 1))
    assert compute_code_fingerprint(import_pipeline("second", 1, "\r\n")) == expected
    assert compute_code_fingerprint(import_pipeline("third", 2)) != expected


@pytest.mark.parametrize(
    ("name", "affects_run"),
    [
        ("training/loop.py", True),
        ("data/splits.py", True),
        ("plots/page.py", False),
        ("papers/reddy/network.py", False),
    ],
)
def test_run_key_covers_imported_library_files(
    disc_cohort, monkeypatch, name, affects_run
):
    previous_key = Run(rani.CLASSIFICATION, disc_cohort).compute_key()
    edit_library_file(monkeypatch, name)
    key = Run(rani.CLASSIFICATION, disc_cohort).compute_key()
    assert (key != previous_key) == affects_run


def test_worker_with_different_code_is_refused(disc_cohort, tmp_path, monkeypatch):
    run = Run(rani.CLASSIFICATION, disc_cohort)
    run.check_code_fingerprint()
    edit_library_file(monkeypatch, "training/loop.py")
    with pytest.raises(InputError, match="worker has different code for rani"):
        run.check_code_fingerprint()


def test_run_key_covers_arguments_of_partial(disc_cohort):
    experiments = [
        replace(THUMBNAILS, pipeline=partial(Thumbnails, scale=scale))
        for scale in (1, 1, 2)
    ]
    first, same, other = (
        Run(experiment, disc_cohort).compute_key() for experiment in experiments
    )
    assert first == same != other


def test_script_is_fingerprinted_with_the_classes_it_imports(tmp_path, monkeypatch):
    def fingerprint_script(name, source):
        imports = "from typing import *\nfrom pathlib import *\n"
        (tmp_path / f"{name}.py").write_text(imports + source)
        monkeypatch.syspath_prepend(tmp_path)
        return compute_code_fingerprint(importlib.import_module(name).Pipeline)

    expected = fingerprint_script("first_script", NOTEBOOK_CELL)
    assert fingerprint_script("copied_script", NOTEBOOK_CELL) == expected
    edited_source = NOTEBOOK_CELL.replace("6", "9")
    assert fingerprint_script("edited_script", edited_source) != expected


@pytest.mark.parametrize(
    ("statement", "name", "is_covered"),
    [
        ("from brainmri_lib.training import Trainer", "training/loop.py", True),
        ("from brainmri_lib.training import Trainer", "training/optimisers.py", True),
        ("from brainmri_lib.training import Trainer", "training/saliency.py", False),
        ("from brainmri_lib.training import *", "training/saliency.py", True),
        ("from brainmri_lib import training", "training/loop.py", True),
        ("from brainmri_lib import Run", "evaluation/runs.py", True),
        ("from brainmri_lib import Run", "plots/page.py", False),
        ("import brainmri_lib", "data/catalogue.py", True),
        ("from brainmri_lib.papers import reddy", "papers/reddy/network.py", True),
        ("from brainmri_lib.papers import reddy", "papers/rani/network.py", False),
        ("from brainmri_lib import get_experiment", "papers/rani/network.py", True),
    ],
)
def test_file_fingerprint_covers_lazy_exports(
    tmp_path, monkeypatch, statement, name, is_covered
):
    source = f"class Pipeline: ...\nif Pipeline is None:\n    {statement}\n"
    (tmp_path / "lazy_user.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lazy_user", raising=False)
    pipeline = importlib.import_module("lazy_user").Pipeline
    previous = compute_code_fingerprint(pipeline)
    edit_library_file(monkeypatch, name)
    assert (compute_code_fingerprint(pipeline) != previous) == is_covered


def test_notebook_fingerprint_covers_package_that_pipeline_uses(monkeypatch):
    source = "from brainmri_lib.papers import reddy\n"
    source += NOTEBOOK_CELL.replace("* 6", "* reddy.LightweightCNN(3)")
    previous = fingerprint_cell(source, "<cell>")
    edit_library_file(monkeypatch, "papers/reddy/network.py")
    assert fingerprint_cell(source, "<cell>") != previous


def test_editing_experiment_file_changes_run_key(disc_cohort, tmp_path, monkeypatch):
    def compute_key(scale):
        (path := tmp_path / "my_model.py").write_text(
            "import dataclasses, thumbnails\n"
            f"class Pipeline(thumbnails.Thumbnails):\n    scale = {scale}\n"
            "EXPERIMENT = dataclasses.replace(thumbnails.THUMBNAILS, pipeline=Pipeline)"
        )
        return Run(load_experiment_file(path), disc_cohort).compute_key()

    monkeypatch.setattr(sys, "path", list(sys.path))
    assert compute_key(scale=1) == compute_key(scale=1) != compute_key(scale=2)
