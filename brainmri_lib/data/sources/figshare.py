"""Importing Jun Cheng's brain tumour dataset, from zipped MATLAB files to PNG."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pooch

from brainmri_lib.data.formats import matlab
from brainmri_lib.data.formats.matlab import FOLDS_FILE
from brainmri_lib.data.sources.download import download_file
from brainmri_lib.data.storage import ManifestRows, write_slice
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.imaging.resize import compute_block_means
from brainmri_lib.progress import track_progress

DATASET_URL = "https://doi.org/10.6084/m9.figshare.1512427"
BASE_URL = "https://ndownloader.figshare.com/files"
DOWNLOAD_DESCRIPTION = "Figshare's 880 MB"
FILES = {  # name: (Figshare's file number, SHA-256)
    "brainTumorDataPublic_1-766.zip": (
        3381290,
        "cdac0a7f4152cb34dd79b13543da96c37a6928ad8cb823e2662150b1a73ade54",
    ),
    "brainTumorDataPublic_767-1532.zip": (
        3381296,
        "d18e896d14f7af791cdd3d9b9342f9f974742a06132effde5a5219209862b4ce",
    ),
    "brainTumorDataPublic_1533-2298.zip": (
        3381293,
        "612d9f506c55c54db5f2f38b6d50741ef97a6d7c32b3e1be76e789674a97aefb",
    ),
    "brainTumorDataPublic_2299-3064.zip": (
        3381302,
        "9a673c55d139133cfbc57097bf155b5ac9f33684ee97f40bf2afba332d416a3a",
    ),
    FOLDS_FILE: (
        7005344,
        "b4310122ee77e08cab74332c11d77ee4c34754fbcd9d5376cbbb88f7debbd5e8",
    ),
}
IMAGE_SIZE = 256
MANUAL_DOWNLOAD_ADVICE = (
    f"You can download the four zips and {FOLDS_FILE} from {DATASET_URL} in a browser, "
    "put them in one directory, and run: brainmri fetch figshare --from DIRECTORY"
)


def download_files(directory: str | Path) -> None:
    """Download the four zips and the official folds, 880 MB in all.

    Parameters
    ----------
    directory : str or Path
        The destination. A file that is already there and intact is kept.

    Raises
    ------
    InputError
        If a download fails.
    """
    for name, (number, sha256) in FILES.items():
        download_file(
            f"{BASE_URL}/{number}",
            sha256,
            Path(directory, name),
            MANUAL_DOWNLOAD_ADVICE,
        )


def convert_dataset(source: str | Path, output_directory: str | Path) -> ManifestRows:
    """Write each slice and mask as a 256 px PNG file.

    Parameters
    ----------
    source : str or Path
        The directory with the four zips and `cvind.mat`.
    output_directory : str or Path

    Returns
    -------
    list of dict
        The manifest's rows.

    Raises
    ------
    InputError
        If a file is missing or has the wrong hash.
    """
    source = Path(source)
    _check_files(source)
    folds, rows = read_folds(source), []
    slices = track_progress(
        _read_mat_files(source), desc="converting", total=len(folds)
    )
    for number, contents in slices:
        row = _convert_slice(str(number), contents, output_directory)
        rows.append(row | {"official_fold": str(folds[number - 1])})
    return sorted(rows, key=lambda row: int(row["id"]))


def read_folds(source: str | Path) -> np.ndarray:
    """Read the official cross-validation folds.

    Parameters
    ----------
    source : str or Path
        The directory with `cvind.mat`.

    Returns
    -------
    ndarray of int, shape (slice_count,)
        From 1 to 5. Slice number `n` has the index ``n - 1``.
    """
    with h5py.File(Path(source, FOLDS_FILE)) as file:
        return np.ravel(file["cvind"]).astype(int)


def _check_files(source: Path) -> None:
    for name, (_, sha256) in FILES.items():
        if not (source / name).is_file():
            raise InputError(f"{name} is not in {source}. {MANUAL_DOWNLOAD_ADVICE}")
        if pooch.file_hash(source / name) != sha256:
            raise InputError(
                f"{source / name} has the wrong SHA-256 hash: it is truncated or "
                f"modified. Download it again from {DATASET_URL}, and leave it zipped."
            )


def _read_mat_files(source: Path) -> Iterator[tuple[int, bytes]]:
    for name in sorted(FILES.keys() - {FOLDS_FILE}):
        with zipfile.ZipFile(source / name) as archive:
            for member in archive.namelist():
                if match := re.fullmatch(r"(?:.*/)?(\d+)\.mat", member):
                    yield int(match[1]), archive.read(member)


def _convert_slice(
    image_id: str, contents: bytes, output_directory: str | Path
) -> dict[str, str]:
    with h5py.File(io.BytesIO(contents)) as file:
        fields = {name: matlab.read_field(file, name) for name in file["cjdata"]}
    image, mask = rescale_to_uint8(fields["image"]), fields["tumorMask"] > 0
    # Blocks of 2 × 2 pixels, or of 1 for the few slices of 256 px.
    image = np.floor(compute_block_means(image, IMAGE_SIZE) + 0.5)
    mask = compute_block_means(mask, IMAGE_SIZE) >= 0.5
    label, published_id = matlab.read_metadata(io.BytesIO(contents))
    return write_slice(output_directory, image_id, image, mask) | {
        "label": label,
        "patient": matlab.remove_scan_letter(published_id),
        "published_id": published_id,
    }
