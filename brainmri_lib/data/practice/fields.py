"""Smooth scalar fields, from which synthetic patients are composed.

Points are float32 arrays of shape (3, point_count): RAS coordinates in millimetres.
"""

import numpy as np
from numpy.typing import ArrayLike


class RandomField:
    """A smooth random field of mean 0 and standard deviation 1: a sum of plane waves.

    Calling it with points returns their values, of shape (point_count,).

    Parameters
    ----------
    rng : Generator
    wavelength : float
        The typical wavelength, in millimetres.
    wave_count : int
    """

    def __init__(
        self, rng: np.random.Generator, wavelength: float, wave_count: int = 8
    ) -> None:
        sigma = 2 * np.pi / wavelength / np.sqrt(3)
        self.wave_vectors = rng.normal(0, sigma, (wave_count, 3)).astype(np.float32)
        self.phases = rng.uniform(0, 2 * np.pi, (wave_count, 1)).astype(np.float32)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        waves = np.sin(np.einsum("wd,dn->wn", self.wave_vectors, points) + self.phases)
        return waves.sum(axis=0) * (2 / len(waves)) ** 0.5


def make_column_vector(values: ArrayLike) -> np.ndarray:
    """Convert values to a column vector, which broadcasts against points.

    Parameters
    ----------
    values : array_like, shape (3,)

    Returns
    -------
    ndarray of float32, shape (3, 1)
    """
    return np.asarray(values, dtype=np.float32).reshape(-1, 1)


def compute_ellipsoid_distance(
    points: np.ndarray, centre: ArrayLike, radii: ArrayLike
) -> np.ndarray:
    """Approximate the signed distance to the surface of an axis-aligned ellipsoid.

    Parameters
    ----------
    points : ndarray, shape (3, point_count)
    centre, radii : array_like, shape (3,)
        In millimetres.

    Returns
    -------
    ndarray, shape (point_count,)
        In millimetres, negative inside the ellipsoid.
    """
    centre, radii = make_column_vector(centre), make_column_vector(radii)
    return (np.linalg.norm((points - centre) / radii, axis=0) - 1) * radii.min()


def compute_occupancy(distance: np.ndarray, edge_width: float = 1.2) -> np.ndarray:
    """Convert a signed distance to the fraction of each voxel that is inside.

    Parameters
    ----------
    distance : ndarray
        In millimetres, negative inside.
    edge_width : float
        The width of the linear ramp from 1 to 0, in millimetres.

    Returns
    -------
    ndarray
        In [0, 1], with the shape of `distance`.
    """
    return np.clip(0.5 - distance / edge_width, 0, 1)
