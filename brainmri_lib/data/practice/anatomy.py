"""A healthy head: the MNI152 brain inside a modelled skull, scalp and face."""

from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from brainmri_lib.data.practice.fields import (
    compute_ellipsoid_distance,
    compute_occupancy,
    make_column_vector,
)
from brainmri_lib.data.practice.mni152 import load_template

# Each tissue's name and occupancy. A layer is composited over those before it.
Layers = list[tuple[str, np.ndarray]]
PADDING = 20  # 2 mm voxels around the template, which the scalp occupies


class Atlas:
    """The MNI152 tissue probabilities and brain surface, interpolated at any point."""

    def __init__(self) -> None:
        grey, white = load_template("grey_matter"), load_template("white_matter")
        self.affine = grey.affine
        self._grey, self._white = (
            template.get_fdata(dtype=np.float32) / 255 for template in (grey, white)
        )
        brain_mask = np.pad((self._grey + self._white)[::2, ::2, ::2] > 0.4, PADDING)
        # A morphological closing of about 12 mm bridges the sulci, as the dura does.
        dilated_mask = ndimage.distance_transform_edt(~brain_mask, sampling=2) < 12
        distances = _compute_signed_distance(ndimage.binary_fill_holes(dilated_mask))
        self._distances = ndimage.gaussian_filter(distances + 11, 1.5).astype("f4")

    def sample_grey_matter(self, points: np.ndarray) -> np.ndarray:
        """Interpolate the probability of grey matter.

        Parameters
        ----------
        points : ndarray, shape (3, point_count)
            MNI coordinates, in millimetres.

        Returns
        -------
        ndarray, shape (point_count,)
        """
        return ndimage.map_coordinates(
            self._grey, self._compute_indices(points), order=1
        )

    def sample_white_matter(self, points: np.ndarray) -> np.ndarray:
        """Interpolate the probability of white matter.

        Parameters
        ----------
        points : ndarray, shape (3, point_count)
            MNI coordinates, in millimetres.

        Returns
        -------
        ndarray, shape (point_count,)
        """
        return ndimage.map_coordinates(
            self._white, self._compute_indices(points), order=1
        )

    def sample_brain_distance(self, points: np.ndarray) -> np.ndarray:
        """Interpolate the signed distance to the brain's surface.

        Parameters
        ----------
        points : ndarray, shape (3, point_count)
            MNI coordinates, in millimetres.

        Returns
        -------
        ndarray, shape (point_count,)
            In millimetres, negative inside the brain.
        """
        indices = self._compute_indices(points) / 2 + PADDING
        return ndimage.map_coordinates(self._distances, indices, order=1, cval=99)

    def _compute_indices(self, points: np.ndarray) -> np.ndarray:
        origin = make_column_vector(apply_affine(self.affine, (0, 0, 0)))
        return points - origin  # the voxels are 1 mm


@cache
def load_atlas() -> Atlas:
    """Load the atlas, once per process."""
    return Atlas()


def compute_head_layers(
    points: np.ndarray,
    brain_distance: np.ndarray,
    skull_thickness: float,
    scalp_thickness: float,
    texture: np.ndarray,
) -> Layers:
    """Compute the tissues that surround the brain.

    Parameters
    ----------
    points : ndarray, shape (3, point_count)
        MNI coordinates, in millimetres.
    brain_distance : ndarray, shape (point_count,)
        From `Atlas.sample_brain_distance`.
    skull_thickness, scalp_thickness : float
        In millimetres.
    texture : ndarray, shape (point_count,)
        A random field, which distributes fat and perturbs the sinuses and marrow.

    Returns
    -------
    list of (str, ndarray)
        Each tissue's name and its occupancy in [0, 1], in compositing order.
    """
    symmetric_points = np.vstack([np.abs(points[:1]), points[1:]])

    def compute_distance(centre: tuple[int, ...], radii: tuple[int, ...]) -> np.ndarray:
        return compute_ellipsoid_distance(symmetric_points, centre, radii)

    def fill_ellipsoid(
        centre: tuple[int, ...], radii: tuple[int, ...], offset: np.ndarray | int = 0
    ) -> np.ndarray:
        return compute_occupancy(compute_distance(centre, radii) + offset)

    skull_distance = brain_distance - (3 + skull_thickness)
    part_distances = [
        skull_distance - scalp_thickness,
        compute_distance((0, 22, -58), (66, 60, 72)),  # face
        compute_distance((0, -38, -105), (56, 54, 110)),  # neck
        compute_distance((0, 82, -52), (11, 17, 24)),  # nose
    ]
    # A soft minimum joins the parts smoothly.
    skin_distance = -5 * np.logaddexp.reduce(np.stack(part_distances) / -5)
    head = compute_occupancy(skin_distance)
    mid_skull_distance = np.abs(brain_distance - 3 - skull_thickness / 2)
    marrow_distance = mid_skull_distance - skull_thickness / 5 + texture / 2
    return [
        ("fat", head),
        ("muscle", compute_occupancy(skin_distance + scalp_thickness)),
        ("fat", head * compute_occupancy(0.9 - texture, 2.5) * 0.5),
        ("air", fill_ellipsoid((0, 18, -46), (13, 13, 9), texture)),  # sphenoid sinus
        ("air", fill_ellipsoid((25, 48, -68), (14, 17, 15), texture)),  # maxillary
        ("air", fill_ellipsoid((6, 48, -58), (4, 36, 20), texture)),  # nasal passages
        ("fat", head * fill_ellipsoid((31, 50, -37), (18, 24, 16))),  # orbits
        ("bone", compute_occupancy(skull_distance)),
        ("marrow", compute_occupancy(marrow_distance)),
        ("eye", fill_ellipsoid((32, 61, -38), (12, 12, 12))),
        ("dura", compute_occupancy(brain_distance - 3)),
        ("fluid", compute_occupancy(brain_distance - 2)),
        ("fluid", fill_ellipsoid((0, -46, -110), (11, 11, 60)) * head),
        ("white", fill_ellipsoid((0, -46, -110), (6, 6, 60)) * head),  # spinal cord
        ("vessel", fill_ellipsoid((0, 3, -31), (6, 5, 4))),  # normal pituitary gland
    ]


def compute_brain_layers(points: np.ndarray, vessel_field: np.ndarray) -> Layers:
    """Compute the tissues of the healthy brain.

    Parameters
    ----------
    points : ndarray, shape (3, point_count)
        MNI coordinates, in millimetres.
    vessel_field : ndarray, shape (point_count,)
        A random field, whose peaks in the fluid become vessels.

    Returns
    -------
    list of (str, ndarray)
        Each tissue's name and its occupancy in [0, 1], in compositing order.
    """
    atlas = load_atlas()
    grey, white = atlas.sample_grey_matter(points), atlas.sample_white_matter(points)
    brain_distance = atlas.sample_brain_distance(points)
    # Sharpening makes the average of many brains resemble an individual brain.
    parenchyma = compute_occupancy(0.55 - grey - white, 0.6)
    sinus_distance = (
        np.hypot(points[0] / 1.5, brain_distance - 0.5) - 2.5 + 99 * (points[2] < -5)
    )
    fluid_spaces = compute_occupancy(brain_distance) * (1 - parenchyma)
    return [
        ("fluid", compute_occupancy(brain_distance - 2)),
        ("grey", parenchyma),
        ("white", compute_occupancy(0.5 - white, 0.6)),
        ("vessel", compute_occupancy(sinus_distance)),  # superior sagittal sinus
        ("vessel", fluid_spaces * compute_occupancy(1.9 - vessel_field, 0.5)),
    ]


def _compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    outside_distance = ndimage.distance_transform_edt(~mask, sampling=2)
    return outside_distance - ndimage.distance_transform_edt(mask, sampling=2)
