"""The prediction for one scan, and the interface of whatever computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from brainmri_lib.data.label_maps import (
    REGIONS,
    compute_voxel_volume,
    convert_labels_to_regions,
)
from brainmri_lib.data.scan import Scan
from brainmri_lib.prediction.scan_files import ScanFiles

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
SHIPPED_MODEL_PATH = SHIPPED_DIRECTORY / "joint.safetensors"
UNDETERMINED, UNREADABLE = "undetermined", "unreadable"
NOTICE = "For teaching and research, not for diagnosis."


@dataclass(frozen=True, eq=False)
class ScanPrediction:
    """A model's output for a scan of one or more slices.

    Attributes
    ----------
    scan : Scan
    predicted : str
        A class, `NO_TUMOUR`, `UNDETERMINED`, `UNREADABLE`, or "" if the model does not
        classify.
    mask : ndarray of bool or None
        True for tumour, in the shape of `scan.voxels`. It is empty if the model
        abstains, and None if the model does not segment.
    probabilities : dict of str to float
        The joint model's probability of each class, if it predicts one.
    scores : dict of str to float
        Another pipeline's score of each class, which may be a log-probability.
    reason : str
        Why there is no prediction, or "".
    label_map : ndarray of uint8 or None
        The codes of `LABEL_CODES` in the shape of `mask`, if the model predicts them.
    """

    scan: Scan
    predicted: str
    mask: np.ndarray | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    label_map: np.ndarray | None = None

    @property
    def summary(self) -> str:
        """The prediction as one line of text."""
        if self.reason:
            return f"{self.predicted} ({self.reason})"
        if self.probabilities:
            probability = self.probabilities[self.predicted]
            return f"{self.predicted} (probability {probability:.2f})"
        return self.predicted or "predicted segmentation"

    @cached_property
    def slice_masks(self) -> np.ndarray:
        """The mask in the shape of `scan.slices`. The model must segment."""
        assert self.mask is not None
        return self.scan.view_as_slices(self.mask)

    @cached_property
    def tumour_areas(self) -> np.ndarray:
        """The number of segmented pixels in each slice."""
        return self.slice_masks.sum(axis=(1, 2))

    @cached_property
    def region_masks(self) -> np.ndarray:
        """A mask for each of `REGIONS`, or only for the first without a label map."""
        assert self.mask is not None
        if self.label_map is None:
            return self.mask[None]
        return convert_labels_to_regions(self.label_map)

    def measure_regions(self) -> dict[str, float]:
        """Measure each of `region_masks`, for a scan with a known voxel size.

        Returns
        -------
        dict of str to float
            Volumes in millilitres, under a record's names, such as `volume_ml`.
        """
        voxel_volume_ml = compute_voxel_volume(self.scan.affine)
        return {
            f"volume_ml{region.suffix}": np.count_nonzero(mask) * voxel_volume_ml
            for region, mask in zip(REGIONS, self.region_masks, strict=False)
        }

    def select_display_slices(self, max_slice_count: int) -> np.ndarray:
        """Select the slices with the largest segmented area.

        Parameters
        ----------
        max_slice_count : int

        Returns
        -------
        ndarray of int
            Slice indices in ascending order. For an empty mask, the middle slice's.
        """
        areas = self.tumour_areas
        slice_count = min(max_slice_count, (areas > 0).sum())
        indices = np.argsort(-areas, kind="stable")[:slice_count]
        return np.sort(indices) if slice_count else np.array([len(areas) // 2])


class Predictor(Protocol):
    """A model as `predict` applies it.

    Attributes
    ----------
    required_sequences : list of str
        The manifest columns that every scan must have.
    fixed_columns : list of str
        The model's columns that the table has even if no scan gives them a value.
    groups_volumes : bool
        Whether a scan is an examination of one or more volumes, whose segmented
        regions are measured in millilitres.
    """

    required_sequences: list[str]
    fixed_columns: list[str]
    groups_volumes: bool

    def load_scan(self, files: ScanFiles) -> Scan:
        """Read a scan, and raise an exception if the model cannot be applied to it.

        Parameters
        ----------
        files : ScanFiles

        Returns
        -------
        Scan
            On the grid of the first of `required_sequences`.
        """

    def predict_batch(
        self, scans: Sequence[Scan], scan_files: Sequence[ScanFiles]
    ) -> list[ScanPrediction]:
        """Predict one or more scans.

        Parameters
        ----------
        scans : sequence of Scan
            The results of `load_scan`.
        scan_files : sequence of ScanFiles
            The files of each scan.

        Returns
        -------
        list of ScanPrediction
            In the order of `scans`.
        """
