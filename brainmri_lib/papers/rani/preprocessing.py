"""Reading and denoising scans, and converting wireframes to a classifier's inputs."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import ndimage

from brainmri_lib.array_cache import cache_by_content
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.readers import read_image, read_volume
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.denoise import apply_adaptive_median_filter
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.papers.rani.resampling import resample_to_cube
from brainmri_lib.papers.rani.wireframe import compute_pattern_vector, extract_wireframe

PATTERN_VOLUME_SHAPE = (8, 8, 4)  # the 256 counts of a pattern vector, as a 3D array


def read_sequences(
    cohort: Cohort, image_size: int, voxel_size: float
) -> Iterator[list[np.ndarray]]:
    """Read the MRI sequences of each row of a cohort, on a common grid.

    Parameters
    ----------
    cohort : Cohort
    image_size : int
        The side length to which a 2D image is resized, in pixels.
    voxel_size : float
        The voxel spacing to which a volume is resampled, in mm.

    Yields
    ------
    list of ndarray of uint8
        One slice of shape (image_size, image_size), or a cube from `resample_to_cube`
        for each of the cohort's MRI sequences.

    Raises
    ------
    InputError
        If all non-zero voxels of a volume lie outside the cube of the row's first one.
    """
    if not cohort.has_volumes:
        for path in cohort.get_paths():
            yield [resize_image(read_image(path), (image_size, image_size))]
        return
    for paths in zip(*map(cohort.get_paths, cohort.sequences), strict=True):
        volumes = [read_volume(path) for path in paths]
        cubes = resample_to_cube(volumes, voxel_size)
        for path, volume, cube in zip(paths, volumes, cubes, strict=True):
            if not cube.any() and np.any(volume.dataobj):
                raise InputError(
                    f"{path} does not overlap {paths[0]}. Register the MRI sequences "
                    "of each patient to a common space."
                )
        # Slightly negative voxels would give the background a non-zero intensity.
        yield [rescale_to_uint8(cube.clip(0)) for cube in cubes]


def denoise_and_stretch(image: np.ndarray) -> np.ndarray:
    """Apply the adaptive median filter, and then stretch the contrast (section 3.1).

    Parameters
    ----------
    image : ndarray of uint8
        A slice or a volume.

    Returns
    -------
    ndarray of uint8
        Of the same shape, with intensities from 0 to 255. A uniform image becomes 0.
    """
    return rescale_to_uint8(apply_adaptive_median_filter(image))


def generate_orientations(
    wireframe: np.ndarray, orientation_count: int
) -> list[np.ndarray]:
    """Rotate a wireframe by equal angles, with nearest-neighbour interpolation.

    Parameters
    ----------
    wireframe : ndarray, shape (height, width) or (x, y, z)
        A slice is rotated in its plane, and a RAS volume about its vertical axis, z.
    orientation_count : int
        The angles are the multiples of 360° divided by this number, from 0°.

    Returns
    -------
    list of ndarray
        One array of the wireframe's shape for each angle.

    Examples
    --------
    >>> orientations = generate_orientations(np.pad([[1, 2], [3, 4]], 1), 2)
    >>> orientations[1][1:3, 1:3].tolist()
    [[4, 3], [2, 1]]
    """
    pixels = wireframe.reshape(-1, *wireframe.shape[2:])
    padded = np.concatenate([np.zeros_like(pixels[:1]), pixels])
    angles = (360 * index / orientation_count for index in range(orientation_count))
    sources = (_compute_source_indices(wireframe.shape[:2], angle) for angle in angles)
    return [padded.take(indices, axis=0) for indices in sources]


@cache
def _compute_source_indices(shape: tuple[int, int], degrees: float) -> np.ndarray:
    """Find each rotated pixel's nearest source pixel. Index 0 is the zero padding."""
    indices = np.arange(1, shape[0] * shape[1] + 1).reshape(shape)
    return ndimage.rotate(indices, degrees, reshape=False, order=0)


@cache_by_content
def compute_rotated_vectors(
    image: np.ndarray,
    threshold: int,
    direct_neighbours: bool,
    orientation_count: int,
    stride: int,
) -> np.ndarray:
    """Compute the pattern vector of each orientation of an image's wireframe.

    Parameters
    ----------
    image : ndarray of uint8
        A preprocessed slice or volume.
    threshold : int
    direct_neighbours : bool
        As for `extract_wireframe`.
    orientation_count : int
    stride : int
        As for `compute_pattern_vector`.

    Returns
    -------
    ndarray of int, shape (orientation_count, 256)
    """
    wireframe = extract_wireframe(image, threshold, direct_neighbours)
    wireframes = generate_orientations(wireframe, orientation_count)
    return np.stack([compute_pattern_vector(rotated, stride) for rotated in wireframes])


def reshape_vectors_to_volumes(
    pattern_vectors: np.ndarray, shape: tuple[int, int, int] = PATTERN_VOLUME_SHAPE
) -> np.ndarray:
    """Reshape the 256 values of each MRI sequence to a volume, in Table 2's order.

    Parameters
    ----------
    pattern_vectors : ndarray, shape (row_count, 256 * sequence_count)
    shape : tuple of int, default (8, 8, 4)

    Returns
    -------
    ndarray of float32, shape (row_count, sequence_count, *shape)
    """
    return pattern_vectors.reshape(len(pattern_vectors), -1, *shape).astype(np.float32)
