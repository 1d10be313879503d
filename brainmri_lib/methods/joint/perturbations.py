"""Perturbed copies of a slice, which train and test the joint model's checks."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from brainmri_lib.imaging.head_crop import CROP_SIZE, HeadCrop
from brainmri_lib.imaging.intensity import convert_to_uint8, normalise_min_max
from brainmri_lib.imaging.morphology import compute_bounding_box
from brainmri_lib.imaging.resize import resize_image


def simulate_export(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random intensity window, gamma and aspect ratio, and `degrade_image`.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of uint8
    """
    intensities = normalise_min_max(image)
    white_level = max(0.05, float(np.quantile(intensities, rng.uniform(0.97, 1))))
    gamma, stretch = np.exp(rng.uniform([-0.3, -0.15], [0.3, 0.15]))
    windowed = convert_to_uint8(np.clip(intensities / white_level, 0, 1) ** gamma)
    shape = image.shape[0], round(image.shape[1] * stretch)
    return degrade_image(resize_image(windowed, shape), rng)


def degrade_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate an exported slice by random cropping, downsampling and compression.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of uint8
        No larger than `image`.
    """
    height, width = image.shape
    top, bottom, left, right = rng.uniform(0, 0.12, 4) * [height, height, width, width]
    cropped = image[int(top) : height - int(bottom), int(left) : width - int(right)]
    scale = min(1, rng.uniform(0.6, 1.6))
    shape = tuple(np.ceil(np.multiply(cropped.shape, scale)).astype(int))
    quality = int(rng.integers(50, 100))
    return apply_jpeg_compression(resize_image(cropped, shape), quality)


def apply_jpeg_compression(image: np.ndarray, quality: int) -> np.ndarray:
    """Encode an image as JPEG in memory, and decode it.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    quality : int
        The JPEG quality, from 0 to 100.

    Returns
    -------
    ndarray of uint8, shape (height, width)
    """
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def sample_photograph_crop(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Crop a random rectangle, and at random invert it and black out its corners.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of uint8
        Each side has 25% to 100% of its length.
    """
    height, width = (image.shape * rng.uniform(0.25, 1, 2)).astype(int)
    top, left = rng.integers(np.subtract(image.shape, (height, width)) + 1)
    cropped = image[top : top + height, left : left + width]
    if rng.random() < 0.3:
        cropped = 255 - cropped
    if rng.random() < 0.3:  # so that an ellipse on black does not identify a head
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        cropped = cropped * (x**2 + y**2 < 1)
    return cropped


def occlude_tumour(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill the tumour's bounding box and a margin with the median of its background.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    mask : ndarray of bool, shape (height, width)
        True for tumour.

    Returns
    -------
    ndarray, shape (height, width)
    """
    box, occluded = compute_bounding_box(mask, margin=0.1), image.copy()
    occluded[box] = np.median(image[box][~mask[box]])
    return occluded


def reflect_healthy_half(image: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Synthesise a tumour-free head from its healthy half and that half's reflection.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    mask : ndarray of bool, shape (height, width)
        True for tumour.

    Returns
    -------
    ndarray of uint8, shape (256, 256), or None
        None if the tumour is near the midline, or the head is not roughly symmetric.
    """
    head_crop, midline = HeadCrop.from_image(image), CROP_SIZE // 2
    head, tumour_mask = head_crop.crop_and_normalise(image), head_crop.crop(mask) > 0
    if tumour_mask[:, :midline].any():
        head, tumour_mask = head[:, ::-1], tumour_mask[:, ::-1]
    smoothed = ndimage.gaussian_filter(head.astype(float), 3)
    symmetry = np.corrcoef(smoothed.ravel(), smoothed[:, ::-1].ravel())[0, 1]
    if tumour_mask[:, : midline + 8].any() or symmetry < 0.7:
        return None
    healthy_half = head[:, :midline]
    return np.hstack([healthy_half, healthy_half[:, ::-1]])
