"""One slice in NumPy's `.npy` format, indexed (row, column). Nothing is unpickled."""

from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib.format import open_memmap

from brainmri_lib.data.scan import Scan, check_shape
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.colour import convert_to_greyscale

SUFFIXES = (".npy",)


def read(path: str | Path) -> Scan:
    """Read a greyscale, RGB or 8-bit RGBA array, ignoring axes of length 1.

    Parameters
    ----------
    path : str or Path
        A file written by `numpy.save`, of a boolean, integer or floating-point dtype.

    Returns
    -------
    Scan
        One slice without geometry.
    """
    array = read_array(path)
    return Scan.from_raster(convert_to_greyscale(array) if array.ndim == 3 else array)


def read_array(path: str | Path) -> np.ndarray:
    """Read and validate the array of one slice.

    Parameters
    ----------
    path : str or Path
        As in `read`.

    Returns
    -------
    ndarray, shape (rows, columns) or (rows, columns, channels)

    Raises
    ------
    InputError
        If the file is damaged, or is not one real-valued slice.
    """
    try:
        array = np.asarray(open_memmap(path, mode="r"))
    except (OSError, EOFError, ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"Cannot read {path} as a numeric array: {error}") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"{path} has dtype {array.dtype}. Save real-valued pixels.")
    if array.ndim > 2:
        array = array.squeeze()
    if array.ndim == 3 and len(array) == 3:  # channels first, as in PyTorch
        array = np.moveaxis(array, 0, -1)
    channel_counts = (3, 4) if array.dtype == np.uint8 else (3,)
    is_colour = array.ndim == 3 and array.shape[-1] in channel_counts
    if array.ndim != 2 and not is_colour:
        raise InputError(
            f"{path} has shape {array.shape}, expected one slice (rows, columns). A "
            ".npy file stores no orientation or voxel size, so save a volume as NIfTI."
        )
    check_shape(array.shape[:2], path)
    if array.dtype.kind == "b" or array.dtype.char == "e":  # SciPy has no float16
        array = array.astype(np.float32)
    return array.copy()
