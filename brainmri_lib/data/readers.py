"""Reading a slice, a mask or a volume from one file or one DICOM series."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

import nibabel
import numpy as np

from brainmri_lib.data.formats import dicom, dicom_file, itk, matlab, nifti, npy, raster
from brainmri_lib.data.formats.dicom_series import find_series_paths
from brainmri_lib.data.mask_alignment import align_mask
from brainmri_lib.data.mask_values import binarise_mask
from brainmri_lib.data.scan import Scan, has_multiple_slices
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.intensity import rescale_to_uint8

SLICE_SUFFIXES = (
    *raster.SUFFIXES,
    *matlab.SUFFIXES,
    *npy.SUFFIXES,
    *dicom_file.SUFFIXES,
)
SCAN_SUFFIXES = (*SLICE_SUFFIXES, *nifti.SUFFIXES, *itk.SUFFIXES)
VOLUME_FORMATS = (dicom, nifti, itk)
HEAD_EXTENT_RANGE_MM = (80, 800)


def read_scan(path: str | Path) -> Scan:
    """Read a slice or a volume in any supported format.

    Parameters
    ----------
    path : str or Path
        A file, a directory with one DICOM series at any depth, or its DICOMDIR.

    Returns
    -------
    Scan
        Intensities in the file's index order, with 0 for any that is not finite.

    Raises
    ------
    InputError
        If `path` is missing, damaged, too large or without a valid voxel size.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.save(f"{directory}/slice.npy", np.zeros((40, 48)))
    ...     scan = read_scan(f"{directory}/slice.npy")
    >>> scan.plane, scan.slices.shape
    ('axial', (1, 40, 48))
    """
    path = _resolve_dicomdir(Path(path))
    if not path.exists():
        raise InputError(f"Cannot read {path}: it does not exist.")
    scan = _select_format(path).read(path)
    axes = scan.affine[:3, :3]
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(axes) < 3:
        raise InputError(f"{path} has no usable voxel size. Correct its header.")
    voxels = np.nan_to_num(scan.voxels, posinf=0, neginf=0)
    return replace(
        scan, voxels=voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    )


def read_image(path: str | Path) -> np.ndarray:
    """Read one slice with 8-bit intensities.

    Parameters
    ----------
    path : str or Path
        As in `read_scan`.

    Returns
    -------
    ndarray of uint8, shape (height, width)
        The stored values if they are uint8. Any others are rescaled to [0, 255].

    Raises
    ------
    InputError
        If `path` is unreadable, or holds a volume.
    """
    pixels = _get_only_slice(read_scan(path), path)
    return pixels if pixels.dtype == np.uint8 else rescale_to_uint8(pixels)


def read_mask(path: str | Path, image_path: str | Path | None = None) -> np.ndarray:
    """Read the segmentation mask of one slice.

    Parameters
    ----------
    path : str or Path
        The mask, in any supported format. Of a `.mat` file, `tumorMask` is read.
    image_path : str or Path, optional
        The slice that the mask annotates. The result is then aligned with
        `read_image(image_path)`, even if the files differ in orientation.

    Returns
    -------
    ndarray of bool, shape (height, width)
        True for every label but the background.

    Raises
    ------
    InputError
        If the mask is unreadable, or its background or alignment is ambiguous.
    """
    path = Path(path)
    is_raster = has_suffix(path, raster.SUFFIXES)
    if is_raster and (
        image_path is None or str(image_path).lower().endswith(raster.SUFFIXES)
    ):
        return raster.read_mask(path)  # neither file has geometry to align
    mask_format = _select_format(path)
    if mask_format is raster:
        mask = Scan.from_raster(raster.read_mask(path))
    elif mask_format is matlab:
        mask = matlab.read(path, "tumorMask")
    elif mask_format is npy:
        mask = Scan.from_raster(binarise_mask(npy.read_array(path), path))
    else:
        mask = read_scan(path)
    if image_path is not None:
        mask = align_mask(mask, read_scan(image_path), path, image_path)
    pixels = _get_only_slice(mask, path)
    return pixels if mask_format in (raster, npy) else binarise_mask(pixels, path)


def is_volume(path: str | Path) -> bool:
    """Return whether `path` holds more than one slice, from its header alone.

    Parameters
    ----------
    path : str or Path
        As in `read_scan`.

    Returns
    -------
    bool
    """
    path = _resolve_dicomdir(Path(path))
    file_format = _select_format(path)
    return file_format in VOLUME_FORMATS and has_multiple_slices(
        file_format.read_shape(path)
    )


def read_volume(path: str | Path) -> nibabel.Nifti1Image:
    """Read a volume into memory, in RAS axis order (right, anterior, superior).

    Parameters
    ----------
    path : str or Path
        As in `read_scan`.

    Returns
    -------
    Nifti1Image

    Raises
    ------
    InputError
        If `path` is unreadable, or holds a single slice.
    """
    scan = read_scan(path)
    if not has_multiple_slices(scan.voxels.shape):
        raise InputError(f"{path} is a single slice. Save one 3D volume to a file.")
    return scan.to_canonical_volume()


def read_head_scan(path: str | Path) -> nibabel.Nifti1Image:
    """Read a volume, and check that it is plausible as an MR scan of a head.

    Parameters
    ----------
    path : str or Path
        As in `read_scan`.

    Returns
    -------
    Nifti1Image
        In RAS axis order.

    Raises
    ------
    InputError
        If the volume is not of a head's size, is constant, or has a background
        intensity far below 0.
    """
    volume = read_volume(path)
    voxels = np.asarray(volume.dataobj)
    extent_mm = max(nibabel.affines.voxel_sizes(volume.affine) * volume.shape)
    min_extent_mm, max_extent_mm = HEAD_EXTENT_RANGE_MM
    if not min_extent_mm < extent_mm < max_extent_mm:
        raise InputError(
            f"{path} measures {extent_mm:.3g} mm along its longest axis, expected "
            f"{min_extent_mm} to {max_extent_mm} mm for a head. Correct its voxel size."
        )
    if voxels.min() == voxels.max():
        raise InputError(f"{path} is blank: every voxel is {voxels.min():g}.")
    if voxels.min() < -0.1 * voxels.max():
        raise InputError(
            f"{path} has intensities down to {voxels.min():.3g}, as after "
            "standardising (z-score normalisation). Use the scan from before that step."
        )
    return volume


def find_scans(path: str | Path) -> list[Path]:
    """List the scans at or under a path.

    Parameters
    ----------
    path : str or Path
        A file, a directory or a DICOMDIR.

    Returns
    -------
    list of Path
        For a directory, each DICOM series at any depth and each other scan directly
        in it. Otherwise `path` alone, so that reading it reports any problem.
    """
    path = _resolve_dicomdir(Path(path))
    try:
        files = sorted(path.iterdir())
    except OSError:
        return [path]
    other_scans = [
        file for file in files if is_scan_file(file) and not dicom_file.is_dicom(file)
    ]
    return find_series_paths(path) + other_scans or [path]


def is_scan_file(path: str | Path) -> bool:
    """Return whether a directory listing should count the file `path` as a scan.

    A scan stored as a header and a data file is counted once, by its header.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    bool
    """
    path = Path(path)
    is_index = path.name.lower() in ("dicomdir", matlab.FOLDS_FILE)
    if path.name.startswith(".") or is_index or path.is_dir():
        return False
    if has_suffix(path, (*nifti.PAIR_DATA_SUFFIXES, *matlab.SUFFIXES)):
        stem = Path(path.name.removesuffix(".gz")).stem
        suffixes = (*nifti.PAIR_HEADER_SUFFIXES, *itk.DETACHED_HEADER_SUFFIXES, ".HDR")
        return not any(path.with_name(stem + suffix).exists() for suffix in suffixes)
    return has_suffix(path, SCAN_SUFFIXES) or dicom_file.is_dicom(path)


def has_suffix(path: str | Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether a file's name ends with one of `suffixes`, ignoring case.

    Parameters
    ----------
    path : str or Path
    suffixes : tuple of str
        In lower case. A suffix may be compound, such as ".nii.gz".

    Returns
    -------
    bool
    """
    return Path(path).name.lower().endswith(suffixes)


def _resolve_dicomdir(path: Path) -> Path:
    is_dicomdir = path.name.upper() == "DICOMDIR" and path.is_file()
    return path.parent if is_dicomdir else path


def _select_format(path: Path) -> ModuleType:
    """Return the module of `formats` that reads `path`. DICOM may have any suffix."""
    if dicom_file.is_dicom(path) or path.is_dir():
        return dicom
    modules = (nifti, itk, npy, matlab)
    return next(
        (module for module in modules if has_suffix(path, module.SUFFIXES)), raster
    )


def _get_only_slice(scan: Scan, path: str | Path) -> np.ndarray:
    if scan.voxels.ndim == 2 and scan.is_raster and not scan.has_orientation:
        return np.ascontiguousarray(scan.voxels.T)  # already in display order
    slices = scan.slices
    if len(slices) > 1:
        raise InputError(f"{path} is a volume of {len(slices)} slices, expected one.")
    return np.ascontiguousarray(slices[0])
