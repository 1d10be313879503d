"""Atomic writes: an error, a kill or a full disk never leaves a partial output.

Output is written to a hidden staging directory on the destination's file system and
then renamed. The writer holds a lock beside that directory, so that a later writer can
tell the staging directory of a killed process from that of a running one.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

STAGING_PREFIX = ".partial-brainmri-"
# Subdirectories of the staging directory of `write_files_atomically`:
_FILES, _OBSOLETE, _INDEX = "files", "obsolete", "index"
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(destination: str | Path) -> Iterator[Path]:
    """Write one file or one new directory completely, or not at all.

    Parameters
    ----------
    destination : str or Path
        A file, which is replaced if it exists, or a directory that does not exist.
        Missing parent directories are created.

    Yields
    ------
    Path
        A temporary path with the same name, at which the caller creates the file or
        directory. It is renamed to `destination` if the block raises no exception.

    Examples
    --------
    >>> with write_atomically("table.csv") as temporary_path:
    ...     byte_count = temporary_path.write_text("id,label")
    >>> Path("table.csv").read_text()
    'id,label'
    """
    destination = Path(destination).expanduser()
    with create_staging_directory(destination.parent) as staging_directory:
        (staging_directory / _FILES).mkdir()
        temporary_path = staging_directory / _FILES / destination.name
        yield temporary_path
        _flush_file(temporary_path)
        temporary_path.replace(destination)


@contextmanager
def write_files_atomically(
    directory: str | Path, index_name: str, obsolete_names: Iterable[str] = ()
) -> Iterator[Path]:
    """Replace a set of related files in a directory that may hold other files too.

    The previous files stay until all the new ones are written. The index file is then
    removed first and renamed last, so it never describes the files of another write.
    If the process is killed during the renames, the next write completes them.

    Parameters
    ----------
    directory : str or Path
        The destination. It is created if it does not exist.
    index_name : str
        The name of the file whose presence marks the set as complete.
    obsolete_names : iterable of str
        Files of the previous set, to remove unless the new set replaces them.

    Yields
    ------
    Path
        An empty directory in which the caller writes the files, the index included.
    """
    directory = Path(directory).expanduser()
    with create_staging_directory(directory) as staging_directory:
        for name in (_FILES, _OBSOLETE, _INDEX):
            (staging_directory / name).mkdir()
        staged_files = staging_directory / _FILES
        yield staged_files
        for path in staged_files.iterdir():
            if (destination := directory / path.name).is_dir():
                raise IsADirectoryError(f"{destination} is a directory, not a file.")
            _flush_file(path)
        for name in obsolete_names:
            if not (staged_files / name).exists():
                (staging_directory / _OBSOLETE / name).touch()
        (staged_files / index_name).replace(staging_directory / _INDEX / index_name)
        (directory / index_name).unlink(missing_ok=True)
        _complete_renames(staging_directory)


@contextmanager
def create_staging_directory(parent_directory: Path) -> Iterator[Path]:
    """Create a temporary directory that a later call removes if this process is killed.

    Parameters
    ----------
    parent_directory : Path
        Where to create it. Missing directories are created.

    Yields
    ------
    Path
        An empty hidden directory, which is removed on exit.
    """
    parent_directory.mkdir(parents=True, exist_ok=True)
    remove_stale_staging_directories(parent_directory)
    staging_directory = parent_directory / f"{STAGING_PREFIX}{secrets.token_hex(6)}"
    with _lock_and_remove(staging_directory):
        staging_directory.mkdir()
        try:
            yield staging_directory
        except OSError as error:
            if error.errno in _DISK_FULL_ERRORS:  # a failed write names no path
                error.filename = str(parent_directory)
            raise


def remove_stale_staging_directories(parent_directory: Path) -> None:
    """Clean up after writers that were killed.

    Parameters
    ----------
    parent_directory : Path
        The directory to clean. Staging directories of running writers are kept.
    """
    for path in list(parent_directory.glob(f"{STAGING_PREFIX}*")):
        if path.is_dir() and not path.is_symlink():
            # A running writer's lock raises filelock.Timeout, which is an OSError.
            with suppress(OSError), _lock_and_remove(path):
                pass


@contextmanager
def hold_lock(lock_path: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the system releases if the process is killed.

    Parameters
    ----------
    lock_path : Path
        The lock file. It is created on entry and removed on exit.

    Raises
    ------
    filelock.Timeout
        At once, if the lock is already held.
    """
    with FileLock(lock_path, timeout=0):
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock removes it on release
                lock_path.unlink()


@contextmanager
def _lock_and_remove(staging_directory: Path) -> Iterator[None]:
    with hold_lock(staging_directory.with_name(f"{staging_directory.name}.lock")):
        try:
            yield
        finally:
            with suppress(OSError):
                _complete_renames(staging_directory)
            shutil.rmtree(staging_directory, ignore_errors=True)


def _complete_renames(staging_directory: Path) -> None:
    """Publish a fully written set of files whose previous index has been removed."""
    directory = staging_directory.parent
    for index_path in list(staging_directory.glob(f"{_INDEX}/*")):
        if (directory / index_path.name).exists():
            return
        for marker in staging_directory.glob(f"{_OBSOLETE}/*"):
            (directory / marker.name).unlink(missing_ok=True)
        for path in [*staging_directory.glob(f"{_FILES}/*"), index_path]:
            path.replace(directory / path.name)


def _flush_file(path: Path) -> None:
    """Without fsync, a power failure can leave an empty file under the final name."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
