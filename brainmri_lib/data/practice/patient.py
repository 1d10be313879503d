"""A synthetic patient, who can be scanned in any plane and MRI sequence."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from brainmri_lib.data.practice.anatomy import (
    Layers,
    compute_brain_layers,
    compute_head_layers,
    load_atlas,
)
from brainmri_lib.data.practice.fields import (
    RandomField,
    compute_occupancy,
    make_column_vector,
)
from brainmri_lib.data.practice.tumours import Tumour
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.imaging.planes import PLANE_AXES, extract_slice

MRI_SEQUENCES = ("t1", "t1ce", "t2", "flair")
TISSUE_INTENSITIES = {  # per MRI sequence; chosen for appearance, not from MR physics
    "air": (0.00, 0.00, 0.00, 0.00),
    "bone": (0.05, 0.05, 0.04, 0.04),
    "marrow": (0.50, 0.45, 0.30, 0.30),
    "fat": (0.90, 0.85, 0.55, 0.60),
    "muscle": (0.30, 0.30, 0.18, 0.20),
    "eye": (0.14, 0.12, 0.90, 0.10),
    "dura": (0.22, 0.40, 0.20, 0.20),
    "vessel": (0.35, 0.80, 0.15, 0.20),
    "fluid": (0.10, 0.09, 0.95, 0.07),
    "grey": (0.38, 0.34, 0.50, 0.48),
    "white": (0.55, 0.44, 0.33, 0.37),
    "oedema": (0.38, 0.30, 0.72, 0.78),
    "tumour": (0.31, 0.26, 0.68, 0.72),
    "enhancing": (0.35, 0.88, 0.58, 0.62),
    "necrosis": (0.18, 0.16, 0.88, 0.45),
}
HEAD_CENTRE = np.array([0, -12, -8])
SLICE_SIZE = 192


class Patient:
    """A synthetic head with its own shape, pose, intensities, bias field and tumour.

    Parameters
    ----------
    kind : str
        "healthy", "meningioma", "pituitary", "glioma II", "glioma III" or "glioma IV".
    seed : int or sequence of int
        Determines the anatomy, and the noise of each successive scan.

    Attributes
    ----------
    tumour : Tumour or None
        None for a healthy patient.
    """

    def __init__(self, kind: str, seed: int | Sequence[int]) -> None:
        rng = self.rng = np.random.default_rng(seed)
        self.tumour = None if kind == "healthy" else Tumour(kind, rng)
        rotation = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix()
        self.pose = (rotation * rng.uniform(0.94, 1.1, 3)).astype(np.float32)
        self.translation = make_column_vector(rng.normal(0, 4, 3))
        self.deformation_fields = [  # a coarse and a fine field per axis
            (RandomField(rng, 170), RandomField(rng, 22)) for _ in range(3)
        ]
        self.skull_thickness = rng.uniform(4, 8)
        self.scalp_thickness = rng.uniform(3, 7)
        self.texture_field = RandomField(rng, 16, 12)
        self.vessel_field = RandomField(rng, 9)
        self.tissue_intensities = {
            tissue: np.multiply(intensities, rng.uniform(0.9, 1.1), dtype=np.float32)
            for tissue, intensities in TISSUE_INTENSITIES.items()
        }
        self.bias_field = RandomField(rng, 300)
        self.noise_sigma = rng.uniform(0.01, 0.03)
        self.field_of_view = rng.uniform(220, 260)

    @property
    def scan_centre(self) -> np.ndarray:
        """The centre of the tumour, or else of the head, in scanner millimetres."""
        centre = make_column_vector(self.tumour.centre if self.tumour else HEAD_CENTRE)
        return np.linalg.solve(self.pose, centre - self.translation).ravel()

    def slice(
        self, plane: str, position: float, contrast: str = "t1ce", skull: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Simulate the scan of one slice.

        Parameters
        ----------
        plane : {"axial", "coronal", "sagittal"}
        position : float
            The coordinate along the plane's normal, in millimetres.
        contrast : {"t1", "t1ce", "t2", "flair"}
            The MRI sequence.
        skull : bool
            If False, the image is skull-stripped.

        Returns
        -------
        image : ndarray of uint8, shape (192, 192)
        labels : ndarray of uint8, shape (192, 192)
            0 outside the tumour, 1 for its necrotic or non-enhancing core, 2 for oedema
            and 4 for enhancing tumour.

        Examples
        --------
        .. code-block:: python

            image, labels = Patient("glioma IV", seed=7).slice("axial", position=20)
        """
        offsets = np.linspace(-0.5, 0.5, SLICE_SIZE) * self.field_of_view
        axes = [centre + offsets for centre in HEAD_CENTRE]
        axes[PLANE_AXES[plane]] = np.array([position])
        scans = self._simulate_scans(axes, [contrast], skull)
        image, labels = (extract_slice(scan, plane, 0) for scan in scans.values())
        return rescale_to_uint8(image), labels

    def simulate_volumes(
        self, voxel_spacing: float = 2.5, skull: bool = False
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Simulate a volume in each MRI sequence.

        Parameters
        ----------
        voxel_spacing : float
            The isotropic voxel spacing, in millimetres.
        skull : bool
            If False, the volumes are skull-stripped.

        Returns
        -------
        volumes : dict of str to ndarray, shape (x, y, z)
            "t1", "t1ce", "t2" and "flair" as int16, and "seg", the labels as in
            `slice`. The axis order is RAS.
        affine : ndarray, shape (4, 4)
            Maps voxel indices to millimetres.
        """
        start, stop = np.array([(-95, -125, -90), (95, 100, 105)])
        axes = [
            np.arange(a, b, voxel_spacing) for a, b in zip(start, stop, strict=True)
        ]
        scans = self._simulate_scans(axes, MRI_SEQUENCES, skull)
        scans |= {name: (1000 * scans[name]).astype(np.int16) for name in MRI_SEQUENCES}
        return scans, from_matvec(voxel_spacing * np.eye(3), start)

    def _simulate_scans(
        self, axes: list[np.ndarray], sequences: Sequence[str], has_skull: bool
    ) -> dict[str, np.ndarray]:
        grid = np.stack(np.meshgrid(*axes, indexing="ij")).astype(np.float32)
        points = (
            np.einsum("ij,jn->in", self.pose, grid.reshape(3, -1)) + self.translation
        )
        points += 2 * np.stack(
            [coarse(points) for coarse, _ in self.deformation_fields]
        )
        displacements = np.stack([fine(points) for _, fine in self.deformation_fields])
        brain_points = points + 0.9 * displacements
        brain_distance = load_atlas().sample_brain_distance(points)
        intracranial = compute_occupancy(brain_distance - 2)
        labels = np.zeros(points.shape[1], dtype=np.uint8)
        tumour_layers: Layers = []
        if self.tumour:
            tumour_layers, labels = self.tumour.compute_layers(points, brain_distance)
            brain_points = self.tumour.apply_mass_effect(brain_points)
        brain_layers = compute_brain_layers(brain_points, self.vessel_field(points))
        layers = [
            (tissue, occupancy * intracranial) for tissue, occupancy in brain_layers
        ]
        layers += tumour_layers
        if has_skull:
            texture = self.texture_field(np.vstack([np.abs(points[:1]), points[1:]]))
            head_layers = compute_head_layers(
                points,
                brain_distance,
                self.skull_thickness,
                self.scalp_thickness,
                texture,
            )
            layers = head_layers + layers

        scans, gain = {}, np.exp(0.1 * self.bias_field(points))
        brain_mask = (intracranial > 0) | (labels > 0)
        for sequence in sequences:
            signal, index = np.zeros_like(intracranial), MRI_SEQUENCES.index(sequence)
            for tissue, occupancy in layers:
                signal += occupancy * (self.tissue_intensities[tissue][index] - signal)
            # MRI shows the magnitude of a complex signal, so its noise is Rician.
            real, imaginary = self.rng.normal(0, self.noise_sigma, (2, len(signal)))
            magnitude = np.hypot(gain * signal + real, imaginary)
            scans[sequence] = magnitude if has_skull else magnitude * brain_mask
        scans["seg"] = labels
        return {name: scan.reshape(grid.shape[1:]) for name, scan in scans.items()}
