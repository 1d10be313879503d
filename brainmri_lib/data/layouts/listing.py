"""The result of reading a layout, and the directory traversal that layouts share."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from brainmri_lib.errors import InputError


class Listing(NamedTuple):
    """The images that a layout contains.

    Attributes
    ----------
    table : DataFrame
        One row per image, with `id`, `image`, `label` and optional columns.
    notes : tuple of str
        Messages for the user, such as which files were omitted.
    """

    table: pd.DataFrame
    notes: tuple[str, ...] = ()


def list_files(
    directory: str | Path, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the files under a directory, in sorted order.

    Parameters
    ----------
    directory : str or Path
        Its dot files and `__MACOSX` directories are skipped.
    ancestors : tuple of Path
        Symbolic links are followed, except to one of these directories.

    Yields
    ------
    Path
    """
    directory = Path(directory)
    if (resolved := directory.resolve()) not in ancestors:
        for path in list_entries(directory):
            is_directory = path.is_dir()
            yield from (
                list_files(path, (*ancestors, resolved)) if is_directory else [path]
            )


def list_entries(directory: str | Path) -> list[Path]:
    """List a directory, without hidden files and `__MACOSX`.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    list of Path
        In sorted order.

    Raises
    ------
    InputError
        If `directory` cannot be listed.
    """
    directory = Path(directory)
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"Cannot list {directory}: {error.strerror}.") from error
    return [path for path in paths if not path.name.startswith((".", "__MACOSX"))]


def escape_undecodable(name: str) -> str:
    r"""Convert a file name to valid Unicode.

    Parameters
    ----------
    name : str

    Returns
    -------
    str
        With an escape such as `\xe2` for each byte that is not UTF-8.
    """
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def get_stem(name: str) -> str:
    """Return a file's name without its suffix, such as `.png` or `.nii.gz`.

    Parameters
    ----------
    name : str
        A file's name or path.

    Returns
    -------
    str
    """
    return Path(name.removesuffix(".gz")).stem
