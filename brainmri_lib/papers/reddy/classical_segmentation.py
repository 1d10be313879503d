"""Three classical methods that segment a hyperintense lesion without training."""

import numpy as np
from scipy import ndimage
from skimage import filters, segmentation
from sklearn.cluster import KMeans

from brainmri_lib.imaging.morphology import keep_largest_component

CLUSTER_COUNT = 4  # cerebrospinal fluid, grey matter, white matter and tumour


def segment_with_otsu(image: np.ndarray, brain_mask: np.ndarray) -> np.ndarray:
    """Segment the pixels above Otsu's threshold of the brain's intensities.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    brain_mask : ndarray of bool, shape (height, width)
        The pixels to consider. It must not be empty.

    Returns
    -------
    ndarray of bool, shape (height, width)
        The largest connected component above the threshold.
    """
    threshold = filters.threshold_otsu(image[brain_mask])
    return keep_largest_component(brain_mask & (image > threshold))


def segment_with_k_means(image: np.ndarray, brain_mask: np.ndarray) -> np.ndarray:
    """Segment the highest of four k-means clusters of the brain's intensities.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    brain_mask : ndarray of bool, shape (height, width)
        The pixels to consider. It must not be empty.

    Returns
    -------
    ndarray of bool, shape (height, width)
        The largest connected component of that cluster.
    """
    intensities, counts = np.unique(image[brain_mask], return_counts=True)
    k_means = KMeans(min(CLUSTER_COUNT, len(intensities)), n_init=3, random_state=0)
    clusters = k_means.fit_predict(intensities[:, None], sample_weight=counts)
    threshold = intensities[clusters == clusters[-1]].min()
    return keep_largest_component(brain_mask & (image >= threshold))


def segment_with_watershed(image: np.ndarray, brain_mask: np.ndarray) -> np.ndarray:
    """Segment by a marker-based watershed transform of the gradient magnitude.

    The foreground markers are the highest 2% of the brain's smoothed intensities, and
    the background markers are the lowest 70%.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    brain_mask : ndarray of bool, shape (height, width)
        The pixels to consider. It must not be empty.

    Returns
    -------
    ndarray of bool, shape (height, width)
        The largest connected component of the foreground basins.
    """
    background_label, foreground_label = 1, 2
    smoothed = ndimage.gaussian_filter(image.astype(np.float32), 1)
    low, high = np.quantile(smoothed[brain_mask], [0.7, 0.98])
    markers = np.select(
        [smoothed > high, smoothed <= low], [foreground_label, background_label]
    )
    basins = segmentation.watershed(filters.sobel(smoothed), markers, mask=brain_mask)
    return keep_largest_component(basins == foreground_label)
