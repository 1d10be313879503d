"""Downsampling an image with the Haar wavelet transform (Qureshi, section 2.3.2)."""

import numpy as np
import pywt


def compute_haar_bands(image: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the four sub-bands at level 2 of the Haar wavelet transform.

    Parameters
    ----------
    image : ndarray, shape (height, width)

    Returns
    -------
    dict of str to ndarray, shape (height / 4, width / 4)
        The approximation `LL`, and the horizontal, vertical and diagonal detail
        coefficients `LH`, `HL` and `HH`.

    Examples
    --------
    >>> compute_haar_bands(np.ones((4, 8)))["LL"].round(6).tolist()
    [[4.0, 4.0]]
    """
    approximation, details, _ = pywt.wavedec2(image, "haar", level=2)
    horizontal, vertical, diagonal = details
    return {"LL": approximation, "LH": horizontal, "HL": vertical, "HH": diagonal}


def remove_horizontal_and_vertical_detail(image: np.ndarray) -> np.ndarray:
    """Reconstruct the level-1 approximation from the `LL` and `HH` bands of level 2.

    Parameters
    ----------
    image : ndarray, shape (height, width)

    Returns
    -------
    ndarray of float, shape (height / 2, width / 2)
        The intensities are at twice the scale of `image`.
    """
    bands = compute_haar_bands(image)
    return pywt.idwt2((bands["LL"], (None, None, bands["HH"])), "haar")
