"""Fitting the folds of several runs on worker processes."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from pathlib import Path

from brainmri_lib.deadline import DeadlineExceeded, check_deadline, set_deadline
from brainmri_lib.directories import get_data_directory
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.run_directory import RunDirectory
from brainmri_lib.evaluation.runs import Run, get_current_commit

POLL_INTERVAL_SECONDS = 0.05
_FOLD_LOCK = threading.Lock()  # a process has one GPU, and one seed for torch

type RunResult = tuple[RunDirectory[Run], BaseException | None]


def fit_on_workers(
    run_directories: Iterable[RunDirectory[Run]], executor: Executor, deadline: float
) -> Iterator[RunResult]:
    """Fit the missing folds of some runs, as one task per fold.

    Parameters
    ----------
    run_directories : iterable of RunDirectory
        In order of priority.
    executor : concurrent.futures.Executor
        From `start_local_workers` or `connect_to_cluster`.
    deadline : float
        The value of `time.time` after which the workers stop.

    Yields
    ------
    run_directory : RunDirectory
        A run of which all folds are fitted, or of which one has failed.
    error : BaseException or None
        The failed fold's exception.

    Raises
    ------
    DeadlineExceeded
        If the caller's deadline passes while it waits for the workers.
    """
    pending: dict[Future, RunDirectory[Run]] = {}
    data_directory = get_data_directory().absolute()
    # Each run takes seconds to prepare, so results are collected in between.
    for run_directory in run_directories:
        if not (folds := run_directory.list_missing_folds()):
            yield run_directory, None
        for fold in folds:
            try:
                future = executor.submit(
                    _fit_on_worker, run_directory, fold, data_directory, deadline
                )
            except BrokenExecutor as error:  # the system has killed a local worker
                yield run_directory, error
                break
            pending[future] = run_directory
        yield from _collect_results(pending)
    while pending:
        check_deadline()
        time.sleep(POLL_INTERVAL_SECONDS)
        yield from _collect_results(pending)


def _collect_results(pending: dict[Future, RunDirectory[Run]]) -> Iterator[RunResult]:
    """Remove the finished futures from `pending`, and yield the runs that they end."""
    for future in [future for future in pending if future.done()]:
        run_directory, error = pending.pop(future), future.exception()
        is_last_fold = run_directory not in pending.values()
        if error or (is_last_fold and not run_directory.list_missing_folds()):
            yield run_directory, error


def _fit_on_worker(
    run_directory: RunDirectory[Run], fold: int, data_directory: Path, deadline: float
) -> None:
    run = run_directory.run
    for path in (run_directory.output_directory, run.cohort.root):
        if not path.is_dir():
            raise InputError(f"A worker cannot access {path}. Use a shared disk.")
    run.check_code_fingerprint()
    with _FOLD_LOCK, suppress(DeadlineExceeded), set_deadline(deadline):
        check_deadline()
        os.environ["BRAINMRI_DATA"] = str(data_directory)  # for a class pack's weights
        run.commit = get_current_commit()
        run_directory.fit_fold(fold)
