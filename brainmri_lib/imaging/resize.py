"""Resizing, by one method throughout, so that images and masks stay aligned."""

import numpy as np
from PIL import Image


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize an image by bilinear interpolation, with anti-aliasing if downsampled.

    Parameters
    ----------
    image : ndarray of uint8 or float32, shape (height, width)
    shape : tuple of int
        The output's height and width, in pixels.

    Returns
    -------
    ndarray
        Of shape `shape`, with the dtype of `image`.

    Examples
    --------
    >>> resize_image(np.zeros((512, 512), np.uint8), (128, 96)).shape
    (128, 96)
    """
    height, width = shape
    pillow_image = Image.fromarray(image)
    return np.asarray(pillow_image.resize((width, height), Image.Resampling.BILINEAR))


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a binary mask, in alignment with `resize_image`.

    Parameters
    ----------
    mask : ndarray of bool, shape (height, width)
    shape : tuple of int
        The output's height and width, in pixels.

    Returns
    -------
    ndarray of bool
        Of shape `shape`. True where the interpolated mask is at least 0.5.
    """
    return resize_image(mask.astype(np.float32), shape) >= 0.5


def compute_block_means(image: np.ndarray, size: int) -> np.ndarray:
    """Divide an image into a square grid of blocks, and average each block.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    size : int
        The number of blocks along each axis.

    Returns
    -------
    ndarray of float32, shape (size, size)
    """
    pillow_image = Image.fromarray(image.astype(np.float32))
    return np.asarray(pillow_image.resize((size, size), Image.Resampling.BOX))
