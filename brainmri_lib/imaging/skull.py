"""Skull stripping by a threshold and morphology (Reddy, section 3.2)."""

import numpy as np
from scipy import ndimage

INTENSITIES = np.arange(256)
MIN_COMPONENT_AREA = 100  # pixels. Smaller bright components are lettering or noise
FOUR_NEIGHBOURS = ndimage.generate_binary_structure(2, 1)


def compute_class_separation(image: np.ndarray) -> np.ndarray:
    """Compute the class separation H (Reddy, equation 8) at every threshold.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)

    Returns
    -------
    ndarray of float, shape (256,)
        At index t, H between the intensities up to t and those above t. It is 0 where
        either class is empty.
    """
    histogram = np.bincount(image.ravel(), minlength=256)
    dark_moments = np.cumsum(
        [histogram, histogram * INTENSITIES, histogram * INTENSITIES**2], axis=1
    )
    bright_moments = dark_moments[:, -1:] - dark_moments
    with np.errstate(divide="ignore", invalid="ignore"):
        dark_mean, dark_variance = _compute_mean_and_variance(*dark_moments)
        bright_mean, bright_variance = _compute_mean_and_variance(*bright_moments)
        total_variance = dark_variance + bright_variance
        return np.nan_to_num((dark_mean - bright_mean) ** 2 / total_variance)


def compute_head_threshold(
    image: np.ndarray, min_bright_fraction: float = 0.15
) -> float:
    """Compute the threshold between head and background (Reddy, equation 9).

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    min_bright_fraction : float, default 0.15
        The smallest fraction of pixels in the bright class. Without this limit, H also
        peaks at a threshold that isolates a few white pixels.

    Returns
    -------
    float
        An intensity in [0, 255].
    """
    max_intensity = int(_compute_quantile(image, 1 - min_bright_fraction))
    best_intensity = compute_class_separation(image)[: max_intensity + 1].argmax()
    return (best_intensity + int(image.min())) / 2


def segment_head(image: np.ndarray) -> np.ndarray:
    """Segment the head: threshold, remove small components, and fill holes.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)

    Returns
    -------
    ndarray of bool, shape (height, width)
        True inside the head.
    """
    components, _ = ndimage.label(
        image > compute_head_threshold(image), FOUR_NEIGHBOURS
    )
    is_large = np.bincount(components.ravel()) >= MIN_COMPONENT_AREA
    return _fill_holes(is_large.take(components) & (components > 0))


def compute_depth_map(mask: np.ndarray) -> np.ndarray:
    """Compute each pixel's distance to the background or to the image's border.

    Parameters
    ----------
    mask : ndarray of bool
        A 2D or 3D mask.

    Returns
    -------
    ndarray of float
        Euclidean distances in pixels, of the same shape. 0 outside `mask`.
    """
    return ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim]


def segment_brain(image: np.ndarray, radius: int) -> np.ndarray:
    """Segment the brain, by eroding the head's mask with a disc.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    radius : int
        The disc's radius in pixels: the thickness of scalp and skull to remove.

    Returns
    -------
    ndarray of bool, shape (height, width)
        True inside the brain.
    """
    return compute_depth_map(segment_head(image)) > radius


def _compute_quantile(image: np.ndarray, fraction: float) -> float:
    """Compute `np.quantile` of a uint8 image from its histogram, which is faster."""
    index, weight = divmod((image.size - 1) * fraction, 1)
    cumulative_counts = np.bincount(image.ravel()).cumsum()
    lower, upper = cumulative_counts.searchsorted([index, index + 1], side="right")
    return lower + (upper - lower) * weight


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Compute `ndimage.binary_fill_holes` by labelling, which is faster."""
    background = np.ones(np.add(mask.shape, 2), bool)  # its border joins the exterior
    background[1:-1, 1:-1] = ~mask
    components, _ = ndimage.label(background, FOUR_NEIGHBOURS)
    return components[1:-1, 1:-1] != components[0, 0]


def _compute_mean_and_variance(
    pixel_count: np.ndarray, intensity_sum: np.ndarray, square_sum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean = intensity_sum / pixel_count
    return mean, square_sum / pixel_count - mean**2
