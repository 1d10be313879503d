"""The range of intensities in the window around each pixel."""

import numpy as np


def compute_local_range(image: np.ndarray, size: int = 3) -> np.ndarray:
    """Compute the maximum minus the minimum intensity around each pixel.

    Parameters
    ----------
    image : ndarray
        A slice or a volume. It is padded by repeating its border.
    size : int, default 3
        The side of the square or cubic window, in pixels. Odd.

    Returns
    -------
    ndarray
        The morphological gradient, with the shape and dtype of `image`.
    """
    minimum = maximum = np.pad(image, size // 2, mode="edge")
    # The filter is separable, and a window of 3 applied twice is a window of 5.
    for axis in list(range(image.ndim)) * (size // 2):
        minimum = _reduce_three_neighbours(np.minimum, minimum, axis)
        maximum = _reduce_three_neighbours(np.maximum, maximum, axis)
    return maximum - minimum


def _reduce_three_neighbours(
    operation: np.ufunc, image: np.ndarray, axis: int
) -> np.ndarray:
    rows = np.swapaxes(image, 0, axis)
    return np.swapaxes(operation(operation(rows[:-2], rows[1:-1]), rows[2:]), 0, axis)
