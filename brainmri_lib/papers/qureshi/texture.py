"""Thirteen texture features of an image (Qureshi, section 2.5)."""

import numpy as np
from skimage.feature import graycomatrix, graycoprops

INTENSITY_LEVEL_COUNT = 8


def compute_co_occurrence_matrix(image: np.ndarray) -> np.ndarray:
    """Compute the grey-level co-occurrence matrix (GLCM) of horizontal neighbours.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        Its intensities are quantised to 8 levels.

    Returns
    -------
    ndarray, shape (8, 8)
        Entry (i, j) is the fraction of pixel pairs with level i on the left and level j
        on the right.

    Examples
    --------
    >>> glcm = compute_co_occurrence_matrix(np.array([[0, 0, 255]], np.uint8))
    >>> float(glcm[0, 0]), float(glcm[0, 7])
    (0.5, 0.5)
    """
    levels = image // (256 // INTENSITY_LEVEL_COUNT)
    glcm = graycomatrix(levels, [1], [0], INTENSITY_LEVEL_COUNT, normed=True)
    return glcm[:, :, 0, 0]


def extract_texture_features(image: np.ndarray) -> dict[str, float]:
    """Compute four GLCM features and nine histogram features.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)

    Returns
    -------
    dict of str to float
        The results of `compute_glcm_features` and `compute_histogram_features`.

    Examples
    --------
    >>> features = extract_texture_features(np.array([[0, 255], [255, 0]], np.uint8))
    >>> len(features), float(features["contrast"]), float(features["entropy"])
    (13, 49.0, 1.0)
    """
    glcm = compute_co_occurrence_matrix(image)
    return compute_glcm_features(glcm) | compute_histogram_features(image)


def compute_glcm_features(glcm: np.ndarray) -> dict[str, float]:
    """Compute the four second-order features of a co-occurrence matrix.

    Parameters
    ----------
    glcm : ndarray, shape (level_count, level_count)
        From `compute_co_occurrence_matrix`.

    Returns
    -------
    dict of str to float
        `contrast` in squared levels, `correlation` in [-1, 1], and `energy` and
        `homogeneity` in [0, 1].
    """

    def compute_property(name: str) -> float:
        return graycoprops(glcm[:, :, None, None], name).item()

    return {
        "contrast": compute_property("contrast"),
        "correlation": compute_property("correlation"),
        "energy": compute_property("ASM"),  # scikit-image's "energy" is its square root
        "homogeneity": compute_property("homogeneity"),
    }


def compute_histogram_features(image: np.ndarray) -> dict[str, float]:
    """Compute nine first-order features, which ignore the arrangement of the pixels.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        Its intensities are scaled to [0, 1].

    Returns
    -------
    dict of str to float
        `entropy` is in bits. `kurtosis` is 3 for a normal distribution.
    """
    intensities, counts = np.unique(image / 255, return_counts=True)
    probabilities = counts / image.size
    mean = probabilities @ intensities
    variance = probabilities @ (intensities - mean) ** 2
    z_scores = (intensities - mean) / (np.sqrt(variance) or 1)
    return {
        "mean": mean,
        "standard deviation": np.sqrt(variance),
        "entropy": -probabilities @ np.log2(probabilities),
        "root mean square": np.sqrt(probabilities @ intensities**2),
        "variance": variance,
        "sum": counts @ intensities,
        "smoothness": 1 - 1 / (1 + variance),
        "kurtosis": probabilities @ z_scores**4,
        "skewness": probabilities @ z_scores**3,
    }
