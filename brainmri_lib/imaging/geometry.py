"""Affine transforms as 3 × 3 matrices, which `@` composes and `warp_image` applies.

They act on (x, y, 1), with x to the right, y downwards and 0 at the image's centre.
"""

import numpy as np
from PIL import Image


def make_rotation_matrix(degrees: float) -> np.ndarray:
    """Make the affine matrix of a rotation about the image's centre.

    Parameters
    ----------
    degrees : float
        The angle, clockwise as displayed.

    Returns
    -------
    ndarray, shape (3, 3)
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def make_translation_matrix(x: float = 0, y: float = 0) -> np.ndarray:
    """Make the affine matrix of a translation.

    Parameters
    ----------
    x, y : float, default 0
        The displacement to the right and downwards, in pixels.

    Returns
    -------
    ndarray, shape (3, 3)
    """
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def make_scaling_matrix(x: float = 1, y: float = 1) -> np.ndarray:
    """Make the affine matrix of a scaling about the image's centre.

    Parameters
    ----------
    x, y : float, default 1
        The horizontal and vertical scale factors. A factor of -1 is a reflection.

    Returns
    -------
    ndarray, shape (3, 3)
    """
    return np.diag([x, y, 1])


def make_shear_matrix(x: float = 0, y: float = 0) -> np.ndarray:
    """Make the affine matrix of a shear.

    Parameters
    ----------
    x : float, default 0
        The horizontal displacement of a row, per row of distance from the centre.
    y : float, default 0
        The vertical displacement of a column, per column of distance from the centre.

    Returns
    -------
    ndarray, shape (3, 3)
    """
    return np.array([[1, x, 0], [y, 1, 0], [0, 0, 1]])


def warp_image(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply an affine transform about an image's centre, with bilinear interpolation.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    matrix : ndarray, shape (3, 3)
        An invertible map from input to output coordinates.

    Returns
    -------
    ndarray of uint8, shape (height, width)
        Pixels that map to outside the input are 0.

    Examples
    --------
    >>> image = np.array([[10, 20, 30]], np.uint8)
    >>> warp_image(image, make_translation_matrix(x=1)).tolist()
    [[0, 10, 20]]
    """
    height, width = image.shape
    centre = make_translation_matrix(width / 2, height / 2)
    # Pillow needs the inverse map, from each output pixel to its input coordinates.
    output_to_input = centre @ np.linalg.inv(centre @ matrix)
    warped = Image.fromarray(image).transform(
        (width, height),
        Image.Transform.AFFINE,
        output_to_input[:2].ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    return np.asarray(warped)
