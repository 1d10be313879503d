"""The two sources of worker processes: this machine, and a Dask cluster."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from brainmri_lib.errors import InputError

CONNECT_TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


@contextmanager
def start_local_workers(worker_count: int) -> Iterator[Executor]:
    """Start worker processes that share this machine's GPU and PyTorch threads.

    Parameters
    ----------
    worker_count : int
        The number of folds to fit concurrently.

    Yields
    ------
    concurrent.futures.Executor
        Its workers communicate through pipes, and are killed on exit.
    """
    import torch  # slow to import, and not needed to list the jobs

    thread_count = str(max(1, torch.get_num_threads() // worker_count))
    environment = {
        f"{library}_NUM_THREADS": thread_count for library in ("OMP", "MKL", "OPENBLAS")
    }
    environment["TQDM_DISABLE"] = "1"  # concurrent bars would overwrite each other
    executor = ProcessPoolExecutor(
        worker_count, initializer=_initialise_worker, env=environment
    )
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def connect_to_cluster(scheduler: str) -> Iterator[Executor]:
    """Connect to a Dask cluster whose workers share this machine's files.

    Parameters
    ----------
    scheduler : str
        The scheduler's address.

    Yields
    ------
    concurrent.futures.Executor
        If a worker dies, Dask reassigns its task.

    Raises
    ------
    InputError
        If Dask is not installed, or `scheduler` is unreachable.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            '--scheduler needs Dask. Run: pip install "dask[distributed]"'
        ) from error
    try:
        client = Client(
            scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {scheduler}."
        ) from error
    with client:
        log.info("The cluster has %d workers so far.", len(client.nthreads()))
        yield client.get_executor(pure=False)


def _initialise_worker() -> None:
    """Replace tqdm's default lock, a semaphore that a killed process would leak."""
    tqdm.set_lock(threading.RLock())
