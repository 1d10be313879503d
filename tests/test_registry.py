"""A paper is one package and one line in the registry."""

import runpy
import sys
from pathlib import Path

import pytest

from brainmri_lib.lazy import resolve_callable
from brainmri_lib.papers import catalogue, headlines
from brainmri_lib.reproduction import plan

EXPERIMENTS_SOURCE = """
from thumbnails import THUMBNAILS

from brainmri_lib.evaluation import Experiment, MainResult, PlannedRun, Priority

EXPERIMENTS = (
    Experiment(
        "sixth",
        THUMBNAILS.pipeline,
        THUMBNAILS.profiles,
        claims={"discs": {"accuracy": 0.9955}},
        description="A sixth paper",
        main_result=MainResult("Sixth", "discs", None, "disc size"),
        planned_runs=[PlannedRun(Priority.SCOREBOARD, "discs")],
    ),
)
"""


@pytest.mark.parametrize("name", catalogue.EXPERIMENTS)
def test_lazy_references_resolve(name):
    experiment = catalogue.EXPERIMENTS[name]
    functions = [experiment.pipeline, *experiment.tasks.values()]
    functions += filter(None, [experiment.published_cohort])
    assert all(callable(resolve_callable(function)) for function in functions)
    assert experiment.description


def test_registered_package_reaches_help_scoreboard_and_queue(
    run_cli, disc_cohort, tmp_path, monkeypatch
):
    (tmp_path / "sixth").mkdir()
    (tmp_path / "sixth/experiments.py").write_text(EXPERIMENTS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    source = Path(catalogue.__file__).read_text("utf-8")
    namespace = {}
    exec(source.replace("PACKAGE_NAMES = (", 'PACKAGE_NAMES = ("sixth",'), namespace)
    monkeypatch.setattr(catalogue, "EXPERIMENTS", namespace["EXPERIMENTS"])
    del sys.modules["sixth.experiments"]

    assert "sixth: A sixth paper" in run_cli("run", "--help")[1]
    run_directory = tmp_path / "run"
    run_cli("run", "sixth", "--data", disc_cohort.root, "--out", run_directory)
    assert "99.55%" in run_cli("results", run_directory)[1]
    assert runpy.run_path(headlines.__file__)["HEADLINES"]["Sixth"].claim == 0.9955
    jobs = runpy.run_path(plan.__file__)["JOBS"]
    assert jobs[0].name == "sixth/discs-patient-paper"
