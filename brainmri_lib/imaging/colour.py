"""Conversion of colour pixels to intensities."""

import numpy as np

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow


def convert_to_greyscale(pixels: np.ndarray) -> np.ndarray:
    """Reduce the channel axis to one intensity. Transparent pixels become 0.

    Parameters
    ----------
    pixels : ndarray, shape (..., channel_count)
        Grey, grey and alpha, RGB or RGBA, for a `channel_count` of 1 to 4.

    Returns
    -------
    ndarray, shape (...)
        uint8 if `pixels` is, so that 8-bit intensities are not rescaled later.
    """
    channel_count = pixels.shape[-1]
    intensities = pixels[..., 0]
    if channel_count >= 3:
        intensities = pixels[..., :3] @ LUMA_WEIGHTS
        if pixels.dtype == np.uint8:
            intensities = np.rint(intensities).astype(np.uint8)
    return (
        intensities * (pixels[..., -1] > 0) if channel_count in (2, 4) else intensities
    )
