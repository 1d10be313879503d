"""A scan in any file format: intensities on a voxel grid, and the grid's geometry."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, io_orientation

from brainmri_lib.errors import InputError
from brainmri_lib.imaging.planes import PLANE_AXES, view_as_slices

MAX_PIXELS = 4096 * 4096
MAX_VOXELS = 512**3
MAX_SIDE = 16384
MAX_SLICES = 1024
# DICOM's axes run to the left and posterior (LPS), and NIfTI's oppositely (RAS).
DICOM_TO_NIFTI = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True, eq=False)
class Scan:
    """The intensities and geometry of a slice or a volume.

    Attributes
    ----------
    voxels : ndarray
        Intensities in the file's index order, with two or three spatial axes.
    affine : ndarray, shape (4, 4)
        Maps a voxel index to RAS coordinates, in millimetres.
    is_raster : bool
        Whether the file stores rows of pixels, so that its mask can be a PNG.
    has_orientation : bool
        False if the affine's directions are assumed.
    has_origin : bool
        False if the affine's translation is assumed.
    """

    voxels: np.ndarray
    affine: np.ndarray
    is_raster: bool = False
    has_orientation: bool = True
    has_origin: bool = True

    @classmethod
    def from_raster(cls, pixels: np.ndarray) -> Self:
        """Create a scan from a 2D image that has no stored geometry.

        Parameters
        ----------
        pixels : ndarray, shape (height, width)
            Intensities in display order.

        Returns
        -------
        Scan
            One axial slice, with pixels of 1 mm.

        Examples
        --------
        >>> Scan.from_raster(np.zeros((40, 48))).slices.shape
        (1, 40, 48)
        """
        return cls(
            pixels.T,
            DICOM_TO_NIFTI,
            is_raster=True,
            has_orientation=False,
            has_origin=False,
        )

    @property
    def slices(self) -> np.ndarray:
        """The intensities, with shape (slice_count, height, width)."""
        return self.view_as_slices(self.voxels)

    @cached_property
    def plane(self) -> str:
        """The acquisition plane if one axis has few slices, and otherwise "axial"."""
        lengths = self._reorient_to_ras(self.voxels).shape
        shortest, second_shortest, _ = sorted(lengths)
        axis = (
            lengths.index(shortest)
            if 2 * shortest < second_shortest
            else PLANE_AXES["axial"]
        )
        return next(name for name in PLANE_AXES if PLANE_AXES[name] == axis)

    @property
    def pixel_aspect_ratio(self) -> float:
        """A pixel's height divided by its width."""
        sizes = voxel_sizes(self.affine)[self._orientation[:, 0].argsort()]
        width, height = np.delete(sizes, PLANE_AXES[self.plane])
        return float(height / width)

    def view_as_slices(self, array: np.ndarray) -> np.ndarray:
        """View an array on this scan's grid as a stack of slices in `plane`.

        Parameters
        ----------
        array : ndarray
            Of the shape of `voxels`.

        Returns
        -------
        ndarray, shape (slice_count, height, width)
            A view, so that writing to a slice modifies `array`.
        """
        return view_as_slices(self._reorient_to_ras(array), self.plane)

    def to_canonical_volume(self) -> nibabel.Nifti1Image:
        """Return the voxels and their affine in RAS axis order."""
        voxels = self.voxels.reshape(self.voxels.shape[:3])
        volume = nibabel.Nifti1Image(voxels, self.affine, dtype=voxels.dtype)
        return nibabel.as_closest_canonical(volume)

    def _reorient_to_ras(self, array: np.ndarray) -> np.ndarray:
        volume = array.reshape((*array.shape, 1)[:3])
        return apply_orientation(volume, self._orientation)

    @cached_property
    def _orientation(self) -> np.ndarray:
        return io_orientation(self.affine)


def check_shape(shape: tuple[int, ...], path: str | Path) -> None:
    """Validate the shape in a file's header, before any pixel is decoded.

    Parameters
    ----------
    shape : tuple of int
        The length of each axis.
    path : str or Path
        The file, for error messages.

    Raises
    ------
    InputError
        If `shape` is neither a slice nor one volume, or exceeds a size limit.
    """
    if len(shape) < 2 or min(shape) < 1 or math.prod(shape[3:]) > 1:
        raise InputError(f"{path} has shape {shape}. Save one 3D volume to a file.")
    slice_count, height, width = sorted((*shape, 1)[:3])
    if height * width > MAX_PIXELS:
        raise InputError(f"{path} has over {MAX_PIXELS:,} pixels. Downsample it.")
    if width > MAX_SIDE:
        raise InputError(f"{path} is over {MAX_SIDE:,} pixels long. Downsample it.")
    if slice_count * height * width > MAX_VOXELS:
        raise InputError(f"{path} has over {MAX_VOXELS:,} voxels. Downsample it.")
    if slice_count > 1 and width > MAX_SLICES:
        raise InputError(f"{path} is over {MAX_SLICES:,} voxels long. Downsample it.")


def has_multiple_slices(shape: tuple[int, ...]) -> bool:
    """Return whether an array holds more than one slice.

    Parameters
    ----------
    shape : tuple of int
        The array's shape.

    Returns
    -------
    bool
        True if at least three axes are longer than 1.
    """
    return sum(length > 1 for length in shape) > 2
