"""Resampling volumes from different scanners to a common grid."""

from collections.abc import Sequence

import nibabel
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to
from scipy import ndimage

CUBE_SIDE_MM = 192  # large enough for a brain


def resample_to_cube(
    volumes: Sequence[nibabel.Nifti1Image], voxel_spacing: float
) -> np.ndarray:
    """Resample one patient's volumes to a 192 mm cube around the first one's brain.

    Parameters
    ----------
    volumes : sequence of nibabel.Nifti1Image
        Co-registered 3D volumes, with any voxel spacing and axis order.
    voxel_spacing : float
        The isotropic voxel spacing of the result, in mm.

    Returns
    -------
    ndarray of float32, shape (volume_count, size, size, size)
        Linearly interpolated, in RAS axis order. `size` is 192 mm over the spacing.

    Examples
    --------
    >>> volume = nibabel.Nifti1Image(np.ones((9, 9, 9), "f4"), np.diag([8, 8, 8, 1]))
    >>> resample_to_cube([volume], 12).shape
    (1, 16, 16, 16)
    """
    reference = np.asarray(volumes[0].dataobj)
    foreground = reference > reference.mean()
    if not foreground.any():  # a uniform volume
        foreground = ~foreground
    # The centre is rounded to a voxel, so that an unchanged spacing causes no blur.
    centre = np.round(ndimage.center_of_mass(foreground))
    size = round(CUBE_SIDE_MM / voxel_spacing)
    origin = apply_affine(volumes[0].affine, centre) - voxel_spacing * (size // 2)
    grid = (size,) * 3, from_matvec(voxel_spacing * np.eye(3), origin)
    cubes = []
    for volume in volumes:
        float_volume = nibabel.Nifti1Image(volume.get_fdata(dtype="f4"), volume.affine)
        cube = resample_from_to(float_volume, grid, order=1, mode="grid-constant")
        cubes.append(cube.get_fdata(dtype="f4"))
    return np.stack(cubes)
