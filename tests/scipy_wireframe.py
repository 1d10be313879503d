"""Rani's steps in scipy.ndimage: the reference for the tests and the benchmark."""

import numpy as np
from scipy import ndimage

from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.papers.rani.wireframe import PATTERN_CODES


def apply_adaptive_median_filter(image, max_window_size=7):
    filtered, is_pending = image.copy(), np.ones(image.shape, bool)
    for size in range(3, max_window_size + 1, 2):
        low = ndimage.minimum_filter(image, size, mode="nearest")
        high = ndimage.maximum_filter(image, size, mode="nearest")
        median = ndimage.median_filter(image, size, mode="nearest")
        has_valid_median = is_pending & (low < median) & (median < high)
        is_extreme = (image == low) | (image == high)
        filtered = np.where(has_valid_median & is_extreme, median, filtered)
        is_pending &= ~has_valid_median
    return np.where(is_pending, median, filtered)


def convert_volume_to_vector(volume, threshold):
    denoised = rescale_to_uint8(apply_adaptive_median_filter(volume))
    wireframe = denoised * (ndimage.morphological_gradient(denoised, 3) > threshold)
    is_missing = np.pad(wireframe, [(0, -size % 3) for size in wireframe.shape]) == 0
    bit_values = np.zeros((3, 3, 3))
    bit_values[::2, ::2, ::2] = 2 ** np.arange(8).reshape(2, 2, 2)
    codes = ndimage.correlate(is_missing.astype(np.uint8), bit_values)[1::3, 1::3, 1::3]
    return np.bincount(codes.ravel(), minlength=256)[PATTERN_CODES]
