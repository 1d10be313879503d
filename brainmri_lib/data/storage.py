"""Writing a dataset's images, masks and manifest atomically."""

import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

from brainmri_lib.atomic import create_staging_directory, write_atomically
from brainmri_lib.data.layouts.manifest import MANIFEST_NAME
from brainmri_lib.directories import get_data_directory
from brainmri_lib.errors import InputError

ManifestRows = list[dict[str, str]]


def create_scratch_directory(path: str | Path) -> AbstractContextManager[Path]:
    """Create a temporary directory from which files can be renamed to `path`.

    Parameters
    ----------
    path : str or Path
        The final destination. The temporary directory is on the same file system.

    Returns
    -------
    context manager of Path
        Removes the directory on exit, and raises `InputError` if it cannot create it.
    """
    path = Path(path)
    return _enter_staging_context(path, create_staging_directory(path.parent))


def extract_zip(archive_path: str | Path, output_directory: str | Path) -> Path:
    """Extract a zip archive.

    Parameters
    ----------
    archive_path : str or Path
    output_directory : str or Path
        An existing directory.

    Returns
    -------
    Path
        `output_directory`.

    Raises
    ------
    InputError
        If the disk lacks space for the extracted files and for one copy of them.
    """
    output_directory = Path(output_directory)
    with zipfile.ZipFile(archive_path) as archive:
        required_bytes = 2 * sum(member.file_size for member in archive.infolist())
        if required_bytes > (free_bytes := shutil.disk_usage(output_directory).free):
            raise InputError(
                f"Extracting {Path(archive_path).name} needs "
                f"{required_bytes / 1e6:,.0f} MB in {output_directory.parent}, which "
                f"has {free_bytes / 1e6:,.0f} MB free."
            )
        archive.extractall(output_directory)
    return output_directory


def write_dataset(
    directory: str | Path, write_files: Callable[[Path], ManifestRows]
) -> Path:
    """Write a dataset in a staging directory, and rename that once it is complete.

    Parameters
    ----------
    directory : str or Path
        The dataset's directory. Nothing is written if it already has a manifest.
    write_files : callable
        Writes the files to the directory that it is given, and returns the manifest's
        rows as dictionaries from column to value.

    Returns
    -------
    Path
        `directory`.

    Raises
    ------
    InputError
        If `directory` exists without a manifest, or its parent is not writable.
    """
    directory = Path(directory)
    manifest_path = directory / MANIFEST_NAME
    if manifest_path.exists():
        return directory
    if directory.exists():
        raise InputError(
            f"{directory} exists but has no {MANIFEST_NAME}. Move it elsewhere."
        )
    staging = write_atomically(directory)
    try:
        with _enter_staging_context(directory, staging) as staging_directory:
            staging_directory.mkdir()
            manifest = pd.DataFrame(write_files(staging_directory))
            manifest.to_csv(staging_directory / MANIFEST_NAME, index=False)
    except OSError:
        if not manifest_path.exists():  # another process may have written it
            raise
    return directory


def write_slice(
    output_directory: str | Path, image_id: str, image: np.ndarray, mask: np.ndarray
) -> dict[str, str]:
    """Write a slice and its mask as PNG files.

    Parameters
    ----------
    output_directory : str or Path
        The dataset's directory. The files go in its `images` and `masks`.
    image_id : str
        The row's `id`, and the stem of both file names.
    image : ndarray, shape (height, width)
        Intensities in [0, 255].
    mask : ndarray, shape (height, width)
        Positive for tumour.

    Returns
    -------
    dict of str to str
        The manifest fields `id`, `image` and `mask`.
    """
    fields = {
        "id": image_id,
        "image": f"images/{image_id}.png",
        "mask": f"masks/{image_id}.png",
    }
    for column, pixels in {"image": image, "mask": 255 * (mask > 0)}.items():
        path = Path(output_directory, fields[column])
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return fields


def write_volumes(
    output_directory: str | Path,
    case_id: str,
    volumes: dict[str, np.ndarray],
    affine: np.ndarray,
) -> dict[str, str]:
    """Write the co-registered volumes of one case as NIfTI files.

    Parameters
    ----------
    output_directory : str or Path
        The dataset's directory.
    case_id : str
        The row's `id`, and the name of the subdirectory for its files.
    volumes : dict of str to ndarray, shape (x, y, z)
        Any of the MRI sequences "t1", "t1ce", "t2" and "flair", and the mask "seg".
    affine : ndarray, shape (4, 4)
        Maps voxel indices to RAS coordinates in millimetres.

    Returns
    -------
    dict of str to str
        The manifest fields: `id`, and a path per volume. The column of "t1" is `image`,
        and that of "seg" is `mask`.
    """
    fields = {"id": case_id}
    Path(output_directory, case_id).mkdir()
    for name, voxels in volumes.items():
        column = {"t1": "image", "seg": "mask"}.get(name, name)
        fields[column] = f"{case_id}/{name}.nii.gz"
        volume = nibabel.Nifti1Image(voxels, affine)
        volume.to_filename(Path(output_directory, fields[column]))
    return fields


@contextmanager
def _enter_staging_context(
    path: Path, staging: AbstractContextManager[Path]
) -> Iterator[Path]:
    """Enter `staging`, and name the variable to set if `path` is not writable."""
    with ExitStack() as stack:
        try:
            temporary_path = stack.enter_context(staging)
        except OSError as error:
            is_data = path.is_relative_to(get_data_directory())
            raise InputError(
                f"{path.name} is not in {path.parent}, and cannot be written there "
                f"({error.strerror}). Set BRAINMRI_{'DATA' if is_data else 'CACHE'} to "
                "a writable directory."
            ) from error
        yield temporary_path
