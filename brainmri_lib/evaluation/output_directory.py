"""Exclusive use of an output directory, so that commands never overwrite each other."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from brainmri_lib.atomic import hold_lock, remove_stale_staging_directories
from brainmri_lib.errors import InputError

LOCK_NAME = ".brainmri.lock"


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Reserve a directory for this command, and clean up after a killed one.

    Parameters
    ----------
    output_directory : Path
        The directory, which is created if it does not exist.

    Raises
    ------
    InputError
        If another command is writing to the directory.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(output_directory / LOCK_NAME))
        except Timeout as error:
            raise InputError(
                f"Another command is writing to {output_directory}. Choose another "
                "--out, or wait until that command has finished."
            ) from error
        remove_stale_staging_directories(output_directory)
        yield
