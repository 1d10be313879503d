"""`brainmri reproduce`: running the jobs that have no record yet."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path

from brainmri_lib.data.catalogue import is_fetched
from brainmri_lib.deadline import DeadlineExceeded, check_deadline, set_deadline
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.output_directory import lock_output_directory
from brainmri_lib.evaluation.records import INFO_FILE, UNFINISHED_DIRECTORY
from brainmri_lib.evaluation.run_directory import RunDirectory
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.reproduction.concurrent_folds import fit_on_workers
from brainmri_lib.reproduction.executors import connect_to_cluster, start_local_workers
from brainmri_lib.reproduction.plan import Job

log = logging.getLogger(__name__)


class Backlog:
    """A queue of jobs, whose only persistent state is the directory of their records.

    Parameters
    ----------
    jobs : sequence of Job
        In order of priority.
    output_directory : str or Path
        Each job has a subdirectory in it.

    Attributes
    ----------
    failures : dict of str to str
        The first line of each failed job's error message, by job name.
    """

    def __init__(self, jobs: Sequence[Job], output_directory: str | Path) -> None:
        self.jobs = jobs
        # Absolute, because a worker has another working directory.
        self.output_directory = Path(output_directory).expanduser().absolute()
        self.failures: dict[str, str] = {}

    def is_done(self, job: Job) -> bool:
        """Return whether the book or the output directory has a job's whole record.

        Parameters
        ----------
        job : Job

        Returns
        -------
        bool
        """
        return job.is_recorded or job.is_finished_in(self.output_directory / job.name)

    def get_status(self, job: Job) -> str:
        """Describe a job's progress.

        Parameters
        ----------
        job : Job

        Returns
        -------
        str
            "in the book", "finished", "failed: " and the reason, or the number of
            fitted folds, such as "2 of 5 folds".
        """
        if self.is_done(job):
            return "in the book" if job.is_recorded else "finished"
        if job.name in self.failures:
            return f"failed: {self.failures[job.name]}"
        unfinished_directory = self.output_directory / job.name / UNFINISHED_DIRECTORY
        info_paths = unfinished_directory.glob(f"*/*/{INFO_FILE}")
        fitted_count = len({path.parent.name for path in info_paths})
        status = f"{fitted_count} of {len(job.folds)} folds"
        if not is_fetched(job.dataset):
            status += f", needs the dataset {job.dataset}"
        return status

    def run_jobs(
        self,
        deadline: float = math.inf,
        scheduler: str | None = None,
        worker_count: int = 1,
    ) -> None:
        """Run the unfinished jobs whose datasets are present. Nothing is fetched.

        A job that fails is added to `failures`, and the others continue.

        Parameters
        ----------
        deadline : float, optional
            A value of `time.time`, in seconds. Work stops at the first step boundary
            after it, and another call resumes from the checkpoints.
        scheduler : str, optional
            The address of a Dask scheduler. By default, jobs run in this process.
        worker_count : int, default 1
            The number of folds to fit concurrently on this machine, each in its own
            process.

        Raises
        ------
        InputError
            If no unfinished job has its dataset, or `scheduler` is unreachable, or
            `worker_count` is invalid.
        """
        if worker_count < 1:
            raise InputError(f"worker_count must be at least 1, got {worker_count}.")
        if scheduler and worker_count > 1:
            raise InputError(
                f"--jobs {worker_count} starts local workers, so it cannot be combined "
                f"with --scheduler {scheduler}."
            )
        pending_jobs = [job for job in self.jobs if not self.is_done(job)]
        runnable_jobs = [job for job in pending_jobs if is_fetched(job.dataset)]
        if pending_jobs and not runnable_jobs:
            datasets = ", ".join(dict.fromkeys(job.dataset for job in pending_jobs))
            raise InputError(
                f"The remaining jobs need {datasets}. See `brainmri fetch`."
            )
        self.output_directory.mkdir(parents=True, exist_ok=True)
        with suppress(DeadlineExceeded), set_deadline(deadline):
            check_deadline()
            if scheduler:
                with connect_to_cluster(scheduler) as executor:
                    self._run_on_workers(runnable_jobs, executor, deadline)
            elif worker_count > 1 and runnable_jobs:
                with start_local_workers(worker_count) as executor:
                    self._run_on_workers(runnable_jobs, executor, deadline)
            else:
                self._run_locally(runnable_jobs)

    def _run_locally(self, jobs: list[Job]) -> None:
        for run_directory in self._prepare_run_directories(jobs):
            with self._record_failure(run_directory.output_directory):
                with lock_output_directory(run_directory.output_directory):
                    for fold in run_directory.folds:
                        check_deadline()
                        run_directory.fit_fold(fold)
                run_directory.finish()

    def _run_on_workers(
        self, jobs: list[Job], executor: Executor, deadline: float
    ) -> None:
        run_directories = self._prepare_run_directories(jobs)
        for run_directory, error in fit_on_workers(run_directories, executor, deadline):
            with self._record_failure(run_directory.output_directory):
                if error:
                    raise error
                run_directory.finish()
                log.info("Finished %s.", run_directory.output_directory)

    def _prepare_run_directories(self, jobs: list[Job]) -> Iterator[RunDirectory[Run]]:
        for job in jobs:
            check_deadline()
            log.info("Starting %s.", job.name)
            with self._record_failure(self.output_directory / job.name):
                yield RunDirectory(job.make_run(), self.output_directory / job.name)

    @contextmanager
    def _record_failure(self, job_directory: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # such as a GPU too small for one job's batches
            name = job_directory.relative_to(self.output_directory).as_posix()
            self.failures[name] = str(error).partition("\n")[0] or repr(error)
            is_bug = not isinstance(error, InputError)
            log.error("%s failed: %s", name, error, exc_info=is_bug)
