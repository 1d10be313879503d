"""The `reproduce` command."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from brainmri_lib.cli.printing import print_message
from brainmri_lib.errors import InputError
from brainmri_lib.options import Profile


def reproduce_records(
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, help="The directory for the records.")
    ],
    minutes: Annotated[
        float | None, Option(min=0, help="The time limit. 0 only lists the runs.")
    ] = None,
    worker_count: Annotated[
        int,
        Option("--jobs", min=1, help="The number of folds to fit at once."),
    ] = 1,
    scheduler: Annotated[
        str | None, Option(help="A Dask scheduler's address, such as tcp://HOST:8786.")
    ] = None,
    only: Annotated[
        str, Option(metavar="TEXT", help="Only the runs whose names contain TEXT.")
    ] = "",
    profile: Annotated[
        Profile, Option(help="'quick' fits one small fold of each run.")
    ] = Profile.PAPER,
) -> None:
    """Compute the missing paper-size records, by priority. Repeat it to resume."""
    deadline = math.inf if minutes is None else time.time() + 60 * minutes
    from brainmri_lib.reproduction.backlog import Backlog
    from brainmri_lib.reproduction.plan import JOBS

    jobs = [replace(job, profile=profile) for job in JOBS]
    backlog = Backlog([job for job in jobs if only in job.name], output_directory)
    if not backlog.jobs:
        raise InputError(f"No run has '{only}' in its name. --minutes 0 lists them.")
    if minutes != 0:
        backlog.run_jobs(deadline, scheduler, worker_count)
    name_width = max(len(job.name) for job in backlog.jobs)
    for job in backlog.jobs:
        print_message(f"{job.name:{name_width}}  {backlog.get_status(job)}")
    if backlog.failures:
        raise typer.Exit(1)
