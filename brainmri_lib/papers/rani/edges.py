"""CLAP against three classical edge detectors (Tables 5 and 6), all tuned equally."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import ndimage
from skimage import draw, filters
from skimage.segmentation import find_boundaries

from brainmri_lib.imaging.filters import compute_local_range

# Each returns an edge strength per pixel. A pixel above a threshold is an edge pixel.
EDGE_DETECTORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "CLAP": lambda image: compute_local_range(image) * (image > 0),
    "Roberts": filters.roberts,
    "Sobel": filters.sobel,
    "Prewitt": filters.prewitt,
}
CANDIDATE_THRESHOLD_COUNT = 30  # for each detector


def compute_ground_truth_edges(mask: np.ndarray) -> np.ndarray:
    """Compute the inner boundary of a segmentation mask.

    Parameters
    ----------
    mask : ndarray of bool, shape (height, width)

    Returns
    -------
    ndarray of bool, shape (height, width)
        The foreground pixels that have a background pixel among their eight neighbours.
    """
    return find_boundaries(mask, connectivity=2, mode="inner")


def generate_shape_images(
    image_count: int, background_intensity: int, noise_std: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Generate images of a random ellipse and triangle, of intensity 130 to 200.

    Parameters
    ----------
    image_count : int
    background_intensity : int
        From 0 to 255.
    noise_std : float
        The standard deviation of the additive Gaussian noise, in intensity levels.
    seed : int

    Returns
    -------
    images : ndarray of uint8, shape (image_count, 64, 64)
    masks : ndarray of bool, shape (image_count, 64, 64)
        True inside the shapes.
    """
    rng, masks = np.random.default_rng(seed), np.zeros((image_count, 64, 64), bool)
    for mask in masks:
        row, column = rng.uniform(20, 44, 2)
        row_radius, column_radius = rng.uniform(4, 16, 2)
        angle = rng.uniform(0, 3)  # radians
        ellipse = draw.ellipse(row, column, row_radius, column_radius, rotation=angle)
        mask[ellipse] = True
        mask[draw.polygon(*rng.uniform(4, 60, (2, 3)))] = True
    foreground_intensities = rng.uniform(130, 200, (image_count, 1, 1))
    means = np.where(masks, foreground_intensities, background_intensity)
    return rng.normal(means, noise_std).clip(0, 255).round().astype(np.uint8), masks


def score_edges(predicted: np.ndarray, ground_truth: np.ndarray) -> dict[str, float]:
    """Compute Table 6's pixel-wise metrics, and an F-score with a one-pixel tolerance.

    Parameters
    ----------
    predicted, ground_truth : ndarray of bool, shape (height, width)
        True for edge pixels. `ground_truth` must contain both values.

    Returns
    -------
    dict of str to float
        "accuracy", "sensitivity", "specificity" and "tolerant F", each in [0, 1].

    Examples
    --------
    >>> edges = np.eye(8, dtype=bool)
    >>> scores = score_edges(np.roll(edges, 1, axis=0)[1:], edges[1:])
    >>> float(scores["sensitivity"]), float(scores["tolerant F"])
    (0.0, 1.0)
    """
    near_ground_truth = ndimage.maximum_filter(ground_truth, 3)
    near_predicted = ndimage.maximum_filter(predicted, 3)
    precision = (predicted & near_ground_truth).sum() / max(predicted.sum(), 1)
    recall = near_predicted[ground_truth].mean()
    return {
        "accuracy": (predicted == ground_truth).mean(),
        "sensitivity": predicted[ground_truth].mean(),
        "specificity": 1 - predicted[~ground_truth].mean(),
        "tolerant F": 2 * precision * recall / (precision + recall or 1),
    }


def tune_edge_threshold(
    detector_name: str, images: Sequence[np.ndarray], masks: Sequence[np.ndarray]
) -> float:
    """Select the threshold that maximises a detector's mean tolerant F-score.

    Parameters
    ----------
    detector_name : {"CLAP", "Roberts", "Sobel", "Prewitt"}
    images : sequence of ndarray of uint8, shape (height, width)
    masks : sequence of ndarray of bool, shape (height, width)
        The ground-truth mask of each image.

    Returns
    -------
    float
        An edge strength. The candidates are exceeded by 0.5% to 50% of the pixels.
    """
    strength_maps = [EDGE_DETECTORS[detector_name](image) for image in images]
    edge_maps = [compute_ground_truth_edges(mask) for mask in masks]

    def score_threshold(threshold: float) -> float:
        return sum(
            score_edges(strengths > threshold, edges)["tolerant F"]
            for strengths, edges in zip(strength_maps, edge_maps, strict=True)
        )

    all_strengths = np.concatenate([strengths.ravel() for strengths in strength_maps])
    edge_fractions = np.geomspace(0.5, 0.005, CANDIDATE_THRESHOLD_COUNT)
    return max(np.quantile(all_strengths, 1 - edge_fractions), key=score_threshold)


def evaluate_edge_detector(
    detector_name: str,
    threshold: float,
    images: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
) -> pd.DataFrame:
    """Score a detector's edges against the boundaries of ground-truth masks.

    Parameters
    ----------
    detector_name : {"CLAP", "Roberts", "Sobel", "Prewitt"}
    threshold : float
        The edge strength above which a pixel is an edge pixel.
    images : sequence of ndarray of uint8, shape (height, width)
    masks : sequence of ndarray of bool, shape (height, width)

    Returns
    -------
    DataFrame, shape (image_count, 4)
        The metrics of `score_edges` for each image.
    """
    compute_strengths = EDGE_DETECTORS[detector_name]
    return pd.DataFrame(
        score_edges(
            compute_strengths(image) > threshold, compute_ground_truth_edges(mask)
        )
        for image, mask in zip(images, masks, strict=True)
    )
