"""The adaptive median filter, for slices and volumes alike."""

import itertools

import numpy as np
from numba import njit

from brainmri_lib.imaging.filters import compute_local_range


def apply_adaptive_median_filter(
    image: np.ndarray, max_window_size: int = 7
) -> np.ndarray:
    """Replace each pixel that is its window's minimum or maximum by the median.

    The window grows from a width of 3 pixels until its median is neither.

    Parameters
    ----------
    image : ndarray of uint8
        A slice or a volume.
    max_window_size : int, default 7
        The largest width of the window, in pixels. Odd, and at least 3.

    Returns
    -------
    ndarray of uint8
        The filtered image, of the same shape.

    Raises
    ------
    ValueError
        If the dtype or `max_window_size` is invalid.
    """
    if image.dtype != np.uint8 or max_window_size < 3 or max_window_size % 2 == 0:
        raise ValueError(
            "Expected a uint8 image and an odd max_window_size of at least 3, got "
            f"dtype {image.dtype} and max_window_size={max_window_size}."
        )
    radius = max_window_size // 2
    padded = np.ascontiguousarray(np.pad(image, radius, mode="edge"))
    # Nearest neighbours first, so that a larger window only adds to a smaller one.
    displacements = list(
        itertools.product(range(-radius, radius + 1), repeat=image.ndim)
    )
    displacements.sort(key=lambda step: max(map(abs, step)))
    offsets = np.array(displacements) @ np.array(padded.strides)
    window_lengths = np.arange(3, max_window_size + 1, 2) ** image.ndim
    # A constant window changes nothing, and most of a skull-stripped volume is 0.
    is_varying = np.pad(compute_local_range(image, max_window_size) > 0, radius)
    filtered = filter_flattened_image(
        padded.ravel(), is_varying.ravel(), offsets, window_lengths
    )
    return filtered.reshape(padded.shape)[(slice(radius, -radius),) * image.ndim]


@njit(cache=True)
def filter_flattened_image(
    pixels: np.ndarray,
    is_varying: np.ndarray,
    offsets: np.ndarray,
    window_lengths: np.ndarray,
) -> np.ndarray:
    """Filter a flattened, padded image, whose neighbours lie at fixed `offsets`.

    Parameters
    ----------
    pixels : ndarray of uint8, shape (pixel_count,)
    is_varying : ndarray of bool, shape (pixel_count,)
        False where the largest window is constant, and in the padding.
    offsets : ndarray of int, shape (neighbour_count,)
        The index offsets of a pixel's neighbours, nearest first.
    window_lengths : ndarray of int
        The number of pixels in each window size, in ascending order.

    Returns
    -------
    ndarray of uint8, shape (pixel_count,)
    """
    filtered, window = pixels.copy(), np.empty(len(offsets), np.uint8)
    for index in range(len(pixels)):
        if not is_varying[index]:
            continue
        filled_count, minimum, maximum = 0, pixels[index], pixels[index]
        for length in window_lengths:
            for position in range(filled_count, length):
                value = window[position] = pixels[np.uint64(index + offsets[position])]
                minimum, maximum = min(minimum, value), max(maximum, value)
            filled_count, half_length = length, length // 2
            # The median is an extreme only if over half of the window holds that value.
            # That result is kept unless a larger window replaces it.
            if count_values_up_to(window, length, minimum) > half_length:
                filtered[index] = minimum
            elif count_values_up_to(window, length, maximum - 1) <= half_length:
                filtered[index] = maximum
            else:
                is_intermediate = minimum < pixels[index] < maximum
                filtered[index] = (
                    pixels[index]
                    if is_intermediate
                    else compute_window_median(window, length, minimum, maximum)
                )
                break
    return filtered


@njit(cache=True)
def compute_window_median(
    window: np.ndarray, length: int, minimum: int, maximum: int
) -> int:
    """Find the median of `window[:length]` by bisection, without sorting.

    Parameters
    ----------
    window : ndarray of uint8
    length : int
    minimum, maximum : int
        The lowest and the highest of the values.

    Returns
    -------
    int
    """
    while minimum < maximum:
        middle = (minimum + maximum) // 2
        if count_values_up_to(window, length, middle) > length // 2:
            maximum = middle
        else:
            minimum = middle + 1
    return minimum


@njit(cache=True)
def count_values_up_to(window: np.ndarray, length: int, level: int) -> np.int32:
    """Count the values of `window[:length]` that are at most `level`.

    Parameters
    ----------
    window : ndarray of uint8
    length : int
    level : int
        An intensity from 0 to 255.

    Returns
    -------
    int
    """
    count, limit = np.int32(0), np.uint8(level)  # narrow types vectorise
    for position in range(length):
        count = np.int32(count + (window[position] <= limit))
    return count
