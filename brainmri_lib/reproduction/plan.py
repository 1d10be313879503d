"""The planned runs at the `paper` profile, in order of priority."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.evaluation.planning import Priority
from brainmri_lib.evaluation.run_directory import load_if_intact
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.options import Profile, Protocol
from brainmri_lib.papers.catalogue import EXPERIMENTS, get_experiment
from brainmri_lib.results import find_recorded_directory


@dataclass(frozen=True)
class Job:
    """The specification of a run, by the names that `brainmri run` takes.

    Attributes
    ----------
    experiment : str
        The name of a registered experiment.
    dataset : str
        The name of a dataset in the catalogue.
    protocol : {"patient", "published", "official"}, default "patient"
    task : str, optional
    changes : mapping of str to object
        The settings that differ from those of the profile.
    profile : {"quick", "course", "paper"}, default "paper"
    """

    experiment: str
    dataset: str
    protocol: str = Protocol.PATIENT
    task: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    profile: str = Profile.PAPER

    @property
    def name(self) -> str:
        """The relative path of the job's run directory."""
        changes = [f"{key}-{value}" for key, value in self.changes.items()]
        parts = [self.dataset, self.protocol, self.profile, self.task, *changes]
        return f"{self.experiment}/{'-'.join(filter(None, parts))}"

    @property
    def folds(self) -> list[int]:
        """The test folds, numbered from 1."""
        return get_experiment(self.experiment).list_test_folds(
            self.protocol, self.profile
        )

    @property
    def is_recorded(self) -> bool:
        """Whether the book has a complete record of this job."""
        run = (self.experiment, self.dataset, self.protocol, self.profile, self.task)
        directory = find_recorded_directory(*run, seed=0, changes=self.changes)
        return directory is not None and self.is_finished_in(directory)

    def is_finished_in(self, run_directory: str | Path) -> bool:
        """Return whether a directory holds an intact record with all the job's folds.

        Parameters
        ----------
        run_directory : str or Path

        Returns
        -------
        bool
        """
        record = load_if_intact(run_directory)
        return record is not None and len(record.info.folds) == len(self.folds)

    def make_run(self) -> Run:
        """Load the dataset, and create the run."""
        return Run(
            get_experiment(self.experiment),
            load_cohort(self.dataset),
            self.protocol,
            self.profile,
            task=self.task,
            changes=self.changes,
        )


def list_jobs(priority: Priority) -> list[Job]:
    """List the jobs of one priority that the registered experiments plan.

    Parameters
    ----------
    priority : Priority

    Returns
    -------
    list of Job
        In the order of the registry.
    """
    return [
        Job(name, run.dataset, protocol, run.task, run.changes)
        for name, experiment in EXPERIMENTS.items()
        for run in experiment.planned_runs
        if run.priority == priority
        for protocol in run.protocols
    ]


JOBS_BY_PRIORITY = {priority.value: list_jobs(priority) for priority in Priority}
JOBS = [job for group in JOBS_BY_PRIORITY.values() for job in group]
