"""Slices of a volume in RAS axis order: right, anterior, superior."""

import numpy as np

from brainmri_lib.imaging.intensity import rescale_to_uint8

PLANE_AXES = {"axial": 2, "coronal": 1, "sagittal": 0}


def view_as_slices(volume: np.ndarray, plane: str) -> np.ndarray:
    """View a volume as a stack of slices, in radiological orientation.

    Parameters
    ----------
    volume : ndarray, shape (x, y, z)
        In RAS axis order.
    plane : {"axial", "coronal", "sagittal"}

    Returns
    -------
    ndarray, shape (slice_count, height, width)
        A view that shares the memory of `volume`. The patient's right, or in a sagittal
        slice the nose, is on the left.

    Examples
    --------
    >>> view_as_slices(np.zeros((4, 5, 6)), "axial").shape
    (6, 5, 4)
    """
    return np.moveaxis(volume, PLANE_AXES[plane], 0).swapaxes(1, 2)[:, ::-1, ::-1]


def extract_slice(volume: np.ndarray, plane: str, index: int) -> np.ndarray:
    """Copy one slice of a volume, oriented as in `view_as_slices`.

    Parameters
    ----------
    volume : ndarray, shape (x, y, z)
        In RAS axis order.
    plane : {"axial", "coronal", "sagittal"}
    index : int
        The slice's index, counted from the inferior, posterior or left end.

    Returns
    -------
    ndarray, shape (height, width)
    """
    return view_as_slices(volume, plane)[index].copy()


def extract_middle_slice(volume: np.ndarray) -> np.ndarray:
    """Extract the central axial slice of a volume, with 8-bit intensities.

    Parameters
    ----------
    volume : ndarray, shape (x, y, z)
        In RAS axis order.

    Returns
    -------
    ndarray of uint8, shape (y, x)
        Rescaled to [0, 255].
    """
    return rescale_to_uint8(extract_slice(volume, "axial", volume.shape[2] // 2))
