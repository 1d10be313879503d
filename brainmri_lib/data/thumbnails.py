"""Thumbnails and their fine detail: the features on which duplicates are matched.

The perceptual hashes in saved models are computed from these features. A change to them
needs a new `image_hashes.HASH_VERSION`.
"""

import numpy as np
from scipy import ndimage

from brainmri_lib.imaging.resize import resize_image

THUMBNAIL_SIZE = 48
DETAIL_MARGIN = 6  # thumbnail pixels on each side that are not compared
VOLUME_SLAB_COUNT = 7  # axial slabs, of which the first and the last are not compared


def make_thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Downsample an image, or the inner axial slabs of a volume.

    Parameters
    ----------
    pixels : ndarray
        A uint8 image of shape (height, width), or a volume in RAS axis order.

    Returns
    -------
    ndarray, shape (slab_count, 48, 48)
        One uint8 thumbnail for an image, or five float32 thumbnails for a volume.
    """
    shape = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    if pixels.ndim == 2:
        return resize_image(pixels, shape)[None]
    columns = pixels.reshape(-1, pixels.shape[2]).astype(np.float32)
    slabs = resize_image(columns, (len(columns), VOLUME_SLAB_COUNT)).T[1:-1]
    return np.stack(
        [resize_image(slab.reshape(pixels.shape[:2]), shape) for slab in slabs]
    )


def standardise_vectors(arrays: np.ndarray) -> np.ndarray:
    """Flatten to zero mean and unit length, so that a dot product is a correlation.

    Parameters
    ----------
    arrays : ndarray, shape (image_count, ...)

    Returns
    -------
    ndarray of float32, shape (image_count, feature_count)
        A constant array gives the zero vector.
    """
    vectors = arrays.astype(np.float32).reshape(len(arrays), -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    return vectors


def extract_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Apply a difference of Gaussians, and then local contrast normalisation.

    Parameters
    ----------
    thumbnails : ndarray, shape (image_count, slab_count, 48, 48)

    Returns
    -------
    ndarray of float32, shape (image_count, slab_count, 36, 36)
        The detail inside `DETAIL_MARGIN`, with zero mean and unit length per image.
    """

    def blur_images(images: np.ndarray, sigma: float) -> np.ndarray:
        kernel = ndimage.gaussian_filter1d(np.eye(THUMBNAIL_SIZE, dtype="f4"), sigma)
        return kernel @ images @ kernel.T

    images = standardise_vectors(thumbnails).reshape(thumbnails.shape)
    images *= np.float32(np.sqrt(images[0].size))  # unit variance
    detail = blur_images(images, 0.7) - blur_images(images, 1.6)
    detail /= np.sqrt(blur_images(detail**2, 2)) + 0.02
    interior = slice(DETAIL_MARGIN, -DETAIL_MARGIN)
    detail = detail[..., interior, interior]
    return standardise_vectors(detail).reshape(detail.shape)


def apply_dihedral_transforms(images: np.ndarray) -> list[np.ndarray]:
    """Return the four rotations by multiples of 90 degrees, and their flips.

    Parameters
    ----------
    images : ndarray, shape (..., size, size)

    Returns
    -------
    list of ndarray
        Eight views of `images`. The first is untransformed.
    """
    rotations = [np.rot90(images, count, axes=(-2, -1)) for count in range(4)]
    return rotations + [rotated[..., ::-1] for rotated in rotations]
