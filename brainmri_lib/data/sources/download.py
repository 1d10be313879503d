"""Downloading a file, with retries and a hash check."""

from pathlib import Path
from typing import Any

import pooch
import requests
from pooch.hashes import hash_matches

from brainmri_lib import __version__
from brainmri_lib.atomic import write_atomically
from brainmri_lib.errors import InputError

RETRY_COUNT = 3
TIMEOUT_SECONDS = 30


class DownloadRefusedError(Exception):
    """The server responded without the file, and a retry would not help."""


def download_file(
    url: str, known_hash: str | None, path: str | Path, advice: str
) -> Path:
    """Download a file atomically, unless it already exists with the expected hash.

    Parameters
    ----------
    url : str
    known_hash : str or None
        A SHA-256 hex digest, or another with its algorithm as a prefix, as in "md5:…".
        With None, the contents are not checked.
    path : str or Path
        The destination. A failed download leaves no file there.
    advice : str
        Appended to the error message, to tell the user what to do instead.

    Returns
    -------
    Path

    Raises
    ------
    InputError
        If the server refuses, the connection keeps failing, or the hash differs.
    """
    path = Path(path)
    if path.exists() and hash_matches(path, known_hash):
        return path
    downloader = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=2**16,
        timeout=TIMEOUT_SECONDS,
        headers={"User-Agent": f"brainmri/{__version__}"},
        hooks={"response": _raise_on_refusal},
    )
    try:
        with write_atomically(path) as temporary_path:
            pooch.create(
                temporary_path.parent,
                base_url="",
                registry={path.name: known_hash},
                urls={path.name: url},
                retry_if_failed=RETRY_COUNT,
            ).fetch(path.name, downloader=downloader)
        return path
    except DownloadRefusedError as error:
        cause = str(error)
    except requests.RequestException as error:
        cause = (
            f"the connection failed {RETRY_COUNT + 1} times ({type(error).__name__}). "
            "Run the command again: complete files are kept"
        )
    except ValueError:
        cause = "the received file has the wrong hash, and was discarded"
    raise InputError(f"Could not download {path.name} from {url}: {cause}. {advice}")


def _raise_on_refusal(response: requests.Response, **_: Any) -> None:
    if response.status_code == 202:
        raise DownloadRefusedError(
            "the server blocks automated clients, and sent an empty HTTP 202"
        )
    if response.status_code in (401, 403, 404, 410):
        raise DownloadRefusedError(
            f"the server refused with HTTP {response.status_code}"
        )
