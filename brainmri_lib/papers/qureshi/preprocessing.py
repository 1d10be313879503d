"""The three variants of the data: plain, wavelet and augmented (section 2.3)."""

import numpy as np
from numpy.random import Generator

from brainmri_lib.imaging.geometry import (
    make_rotation_matrix,
    make_scaling_matrix,
    make_shear_matrix,
)
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.papers.qureshi.wavelet import remove_horizontal_and_vertical_detail


def preprocess_image(image: np.ndarray, use_wavelet: bool) -> np.ndarray:
    """Apply the optional wavelet step, and then min-max intensity normalisation.

    Only the image's own intensities are used, so this step cannot cause data leakage.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    use_wavelet : bool
        Whether to apply `remove_horizontal_and_vertical_detail`.

    Returns
    -------
    ndarray of uint8, shape (height, width)
        With `use_wavelet`, the height and the width are halved.
    """
    if use_wavelet:
        image = remove_horizontal_and_vertical_detail(image)
    return rescale_to_uint8(image)


def sample_affine_transform(copy_number: int, rng: Generator) -> np.ndarray:
    """Sample Table 2's augmentation: a rotation, a shear and two random flips.

    The rotation is within ±3°, and each shear factor is within ±0.05.

    Parameters
    ----------
    copy_number : int
        Ignored: every augmented sample has the same distribution.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (3, 3)
        An affine matrix for `warp_image`.
    """
    rotation = make_rotation_matrix(rng.uniform(-3, 3))
    shear = make_shear_matrix(*rng.uniform(-0.05, 0.05, 2))
    flips = make_scaling_matrix(*rng.choice([-1, 1], 2))
    return rotation @ shear @ flips
