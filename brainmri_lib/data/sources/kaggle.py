"""Access to a Kaggle dataset's files: by download, from its zip or in a directory."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import kagglehub
import requests
from kagglehub.exceptions import DataCorruptionError

from brainmri_lib.data.storage import extract_zip
from brainmri_lib.errors import InputError

DOWNLOAD_ERRORS = (requests.RequestException, DataCorruptionError, ValueError)


@contextmanager
def unpack_dataset(
    handle: str, source: str | Path | None, parent_directory: str | Path
) -> Iterator[Path]:
    """Provide a directory with a dataset's files, for the duration of a with block.

    Parameters
    ----------
    handle : str
        Kaggle's identifier of the dataset, "owner/name".
    source : str or Path or None
        The dataset's zip or directory. With None, it is downloaded.
    parent_directory : str or Path
        Where temporary files are created. They are removed on exit.

    Yields
    ------
    Path

    Raises
    ------
    InputError
        If the download fails or the zip is damaged.
    """
    with tempfile.TemporaryDirectory(dir=parent_directory) as scratch_directory:
        if source is None:
            yield _download_dataset(handle, scratch_directory)
        elif Path(source).is_file():
            yield _extract_archive(Path(source), scratch_directory)
        else:
            yield Path(source)


def _download_dataset(handle: str, directory: str) -> Path:
    try:
        # The `output_dir` parameter is missing from kagglehub 0.3, which Colab has.
        with patch.dict(os.environ, KAGGLEHUB_CACHE=directory):
            return Path(kagglehub.dataset_download(handle))
    except DOWNLOAD_ERRORS as error:
        raise InputError(
            f"Could not download {handle} from Kaggle: {error}\nYou can download its "
            f"zip from https://www.kaggle.com/datasets/{handle} in a browser, and "
            "give it to `brainmri fetch` with --from."
        ) from error


def _extract_archive(archive_path: Path, directory: str) -> Path:
    try:
        return extract_zip(archive_path, directory)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{archive_path} is not a complete zip ({error}). Download it again, or "
            "give the directory that you extracted it to."
        ) from error
