"""Importing IXI's T1 scans of healthy volunteers, in the form of BraTS's volumes."""

import logging
import re
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from brainmri_lib.data.readers import read_volume
from brainmri_lib.data.sources.download import download_file
from brainmri_lib.data.storage import ManifestRows, write_volumes
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.brain_volume import strip_skull_from_volume
from brainmri_lib.progress import track_progress

DOWNLOAD_DESCRIPTION = "IXI's T1 scans, several gigabytes,"
ARCHIVE_NAME = "IXI-T1.tar"
ARCHIVE_URL = (
    f"http://biomedic.doc.ic.ac.uk/brain-development/downloads/IXI/{ARCHIVE_NAME}"
)
ARCHIVE_HASH = "md5:34901a0593b41dd19c1a1f746eac2d58"
MANUAL_DOWNLOAD_ADVICE = (
    "You can download it in a browser, and give it to `brainmri fetch` with --from."
)
FILE_NAME_PATTERN = r"(IXI\d+)-([A-Za-z]+)-\d+-T1\.nii(\.gz)?"
VOXEL_SPACING = 2  # mm
BRAIN_LITRES_RANGE = (0.8, 2.2)  # outside it, skull stripping has failed

log = logging.getLogger(__name__)


def download_files(directory: str | Path) -> None:
    """Download the archive of T1 scans, which is several gigabytes.

    Parameters
    ----------
    directory : str or Path
        The destination. A file that is already there and intact is kept.

    Raises
    ------
    InputError
        If a download fails.
    """
    download_file(
        ARCHIVE_URL, ARCHIVE_HASH, Path(directory, ARCHIVE_NAME), MANUAL_DOWNLOAD_ADVICE
    )


def convert_dataset(source: str | Path, output_directory: str | Path) -> ManifestRows:
    """Write each T1 scan skull-stripped, with 2 mm voxels.

    Parameters
    ----------
    source : str or Path
        The archive, a directory that contains it, or a directory of its files.
    output_directory : str or Path

    Returns
    -------
    list of dict
        The manifest's rows.

    Raises
    ------
    InputError
        If the archive is damaged, or no scan is usable.
    """
    source, output_directory = Path(source), Path(output_directory)
    archive_path = source / ARCHIVE_NAME if source.is_dir() else source
    if not archive_path.is_file():
        return _convert_files(source, output_directory)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as scratch_directory:
        try:
            with tarfile.open(archive_path) as archive:
                archive.extractall(scratch_directory, filter="data")
        except tarfile.TarError as error:
            raise InputError(
                f"{archive_path} is not a complete tar file. Download it again."
            ) from error
        return _convert_files(Path(scratch_directory), output_directory)


def _convert_files(directory: Path, output_directory: Path) -> ManifestRows:
    scans = {
        match[1]: (path, match[2])
        for path in sorted(directory.rglob("IXI*"))
        if (match := re.fullmatch(FILE_NAME_PATTERN, path.name))
    }
    rows = []
    for patient_id, (path, site) in track_progress(scans.items(), desc="volumes"):
        voxels, affine = strip_skull_from_volume(read_volume(path), VOXEL_SPACING)
        litres = np.count_nonzero(voxels) * VOXEL_SPACING**3 / 1e6
        if not BRAIN_LITRES_RANGE[0] < litres < BRAIN_LITRES_RANGE[1]:
            log.warning(
                "Skipped %s, whose brain mask is %.1f litres.", patient_id, litres
            )
            continue
        fields = {"label": "healthy", "patient": patient_id, "site": f"IXI-{site}"}
        files = write_volumes(output_directory, patient_id, {"t1": voxels}, affine)
        rows.append(files | fields)
    if not rows:
        raise InputError(
            "Found no usable scan with a name like IXI002-Guys-0828-T1.nii.gz. Give "
            f"{ARCHIVE_NAME}, or the directory that you extracted it to."
        )
    return rows
