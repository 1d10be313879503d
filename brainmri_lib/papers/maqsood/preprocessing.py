"""The preprocessing that both of Maqsood's networks share (section 3.1)."""

from collections.abc import Iterable

import numpy as np

from brainmri_lib.array_cache import cache_by_content
from brainmri_lib.imaging.intensity import convert_to_uint8, normalise_min_max


def enhance_contrast(images: Iterable[np.ndarray]) -> np.ndarray:
    """Apply the linear stretch and then the logarithmic stretch to each image.

    Only the image's own intensities are used, so this step cannot cause data leakage.

    Parameters
    ----------
    images : iterable of ndarray, shape (height, width)
        Intensities in any range.

    Returns
    -------
    ndarray of uint8, shape (image_count, height, width)
    """
    return np.stack([_enhance_image(image) for image in images])


@cache_by_content
def _enhance_image(image: np.ndarray) -> np.ndarray:
    return convert_to_uint8(apply_log_stretch(apply_linear_stretch(image)))


def apply_linear_stretch(image: np.ndarray, knee_quantile: float = 0.99) -> np.ndarray:
    """Apply the piecewise-linear contrast stretch of equation 1.

    Parameters
    ----------
    image : ndarray, shape (height, width)
        Intensities in any range.
    knee_quantile : float, default 0.99
        This quantile is mapped to 0.9, the minimum to 0 and the maximum to 1.

    Returns
    -------
    ndarray, shape (height, width)
        Intensities in [0, 1].

    Examples
    --------
    >>> apply_linear_stretch(np.array([[0, 50, 200]]), knee_quantile=0.5).tolist()
    [[0.0, 0.9, 1.0]]
    """
    normalised = normalise_min_max(image)
    knee = np.quantile(normalised, knee_quantile)
    if not 0 < knee < 1:  # the image is almost all background, or is saturated
        return normalised
    return np.interp(normalised, [0, knee, 1], [0, 0.9, 1])


def apply_log_stretch(image: np.ndarray) -> np.ndarray:
    """Apply the logarithmic stretch of equation 2, which expands the low intensities.

    Parameters
    ----------
    image : ndarray, shape (height, width)
        Intensities in [0, 1].

    Returns
    -------
    ndarray, shape (height, width)
        log2(1 + `image`), in [0, 1].

    Examples
    --------
    >>> apply_log_stretch(np.array([[0, 0.5, 1]])).round(3).tolist()
    [[0.0, 0.585, 1.0]]
    """
    return np.log1p(image) / np.log(2)
