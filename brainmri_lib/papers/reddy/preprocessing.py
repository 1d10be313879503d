"""Skull stripping and the augmentations of Table 2 (sections 3.2 and 3.3)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from brainmri_lib.imaging.geometry import (
    make_rotation_matrix,
    make_scaling_matrix,
    make_shear_matrix,
    make_translation_matrix,
)
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.imaging.skull import segment_brain
from brainmri_lib.papers.reddy.settings import WORKING_SIZE


def _sample_shear_factor(rng: Generator) -> float:
    return np.tan(np.radians(rng.uniform(0, 30)))


# 185 images became 1,665, which is the original and one copy for each of these eight.
AUGMENTATION_OPERATORS: dict[str, Callable[[Generator], np.ndarray]] = {
    "rotation": lambda rng: make_rotation_matrix(rng.uniform(-30, 30)),
    "translation in x": lambda rng: make_translation_matrix(x=rng.uniform(-10, 10)),
    "translation in y": lambda rng: make_translation_matrix(y=rng.uniform(-10, 10)),
    "reflection in x": lambda rng: make_scaling_matrix(x=-1),
    "reflection in y": lambda rng: make_scaling_matrix(y=-1),
    "scale": lambda rng: make_scaling_matrix(*[rng.uniform(0.5, 4)] * 2),
    "shear in x": lambda rng: make_shear_matrix(x=_sample_shear_factor(rng)),
    "shear in y": lambda rng: make_shear_matrix(y=_sample_shear_factor(rng)),
}


def sample_augmentation_matrix(copy_number: int, rng: Generator) -> np.ndarray:
    """Sample the affine transform of one augmented copy.

    Parameters
    ----------
    copy_number : int
        From 1 to 8. It selects an entry of `AUGMENTATION_OPERATORS`.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of float, shape (3, 3)
        A matrix for `warp_image`.
    """
    return list(AUGMENTATION_OPERATORS.values())[copy_number - 1](rng)


def strip_skull(image: np.ndarray, radius: int) -> np.ndarray:
    """Resize an image to 256 × 256, and set every pixel outside the brain to 0.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    radius : int
        The radius of the disc that erodes the head mask, in pixels after resizing.

    Returns
    -------
    ndarray of uint8, shape (256, 256)
        All zero if the erosion removes the whole head mask.

    Examples
    --------
    >>> image = np.zeros((256, 256), np.uint8)
    >>> image[50:200, 50:200] = 240  # scalp
    >>> image[55:195, 55:195] = 90  # brain
    >>> int(strip_skull(image, radius=10).max())
    90
    """
    image = resize_image(image, (WORKING_SIZE, WORKING_SIZE))
    return image * segment_brain(image, radius)
