"""Approximate skull stripping of a T1 volume, by a threshold and morphology."""

import nibabel
import numpy as np
from nibabel.processing import resample_to_output
from scipy import ndimage
from skimage.filters import threshold_otsu

from brainmri_lib.imaging.morphology import keep_largest_component
from brainmri_lib.imaging.skull import compute_depth_map

EROSION_RADIUS_MM = 7  # tissue that joins brain to scalp is thinner than twice this
CLOSING_RADIUS_MM = 8  # sulci narrower than twice this count as brain


def strip_skull_from_volume(
    head_volume: nibabel.Nifti1Image, voxel_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Resample a head to isotropic voxels, and set all but the brain to 0.

    Parameters
    ----------
    head_volume : Nifti1Image
        A T1-weighted scan.
    voxel_size : float
        The side of an output voxel, in millimetres.

    Returns
    -------
    voxels : ndarray of float32, shape (x, y, z)
        Intensities, in RAS axis order.
    affine : ndarray, shape (4, 4)
        Maps a voxel index to millimetres.
    """
    float_volume = nibabel.Nifti1Image(
        head_volume.get_fdata(dtype="f4"), head_volume.affine
    )
    resampled = resample_to_output(float_volume, voxel_size, order=1)
    voxels = resampled.get_fdata(dtype="f4")

    def dilate_mask(mask: np.ndarray, radius_mm: float) -> np.ndarray:
        return ndimage.distance_transform_edt(~mask, voxel_size) <= radius_mm

    # On T1, bone and fluid are dark, so a threshold separates brain from scalp.
    tissue = voxels > threshold_otsu(voxels.ravel().clip(0, np.quantile(voxels, 0.98)))
    eroded_brain = keep_largest_component(
        compute_depth_map(tissue) * voxel_size > EROSION_RADIUS_MM
    )
    brain = dilate_mask(eroded_brain, EROSION_RADIUS_MM + voxel_size) & tissue
    dilated = dilate_mask(brain, CLOSING_RADIUS_MM)
    closed = ~dilate_mask(~dilated, CLOSING_RADIUS_MM - voxel_size)
    return voxels * ndimage.binary_fill_holes(closed), resampled.affine
