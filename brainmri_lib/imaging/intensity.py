"""Intensity normalisation and quantisation."""

import numpy as np


def normalise_min_max(image: np.ndarray) -> np.ndarray:
    """Rescale intensities linearly, so that the minimum is 0 and the maximum is 1.

    Parameters
    ----------
    image : ndarray
        Intensities of any shape and range.

    Returns
    -------
    ndarray of float32
        Of the same shape, in [0, 1]. All 0 if `image` is constant.

    Examples
    --------
    >>> normalise_min_max(np.array([100, 200, 500])).tolist()
    [0.0, 0.25, 1.0]
    """
    shifted = image.astype(np.float32) - np.float32(image.min())
    return shifted / (shifted.max() or 1)


def convert_to_uint8(image: np.ndarray) -> np.ndarray:
    """Quantise normalised intensities to 8 bits.

    Parameters
    ----------
    image : ndarray of float
        Intensities in [0, 1], of any shape.

    Returns
    -------
    ndarray of uint8
        Of the same shape, in [0, 255].
    """
    return np.rint(255 * image).astype(np.uint8)


def rescale_to_uint8(image: np.ndarray) -> np.ndarray:
    """Rescale intensities linearly, so that the minimum is 0 and the maximum is 255.

    Parameters
    ----------
    image : ndarray
        Intensities of any shape and range.

    Returns
    -------
    ndarray of uint8
        Of the same shape. All 0 if `image` is constant.

    Examples
    --------
    >>> rescale_to_uint8(np.array([100, 200, 500])).tolist()
    [0, 64, 255]
    """
    return convert_to_uint8(normalise_min_max(image))
