"""Applying the model to one scan, and all that the page shows of the result."""

import copy
import io
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from brainmri_lib.errors import InputError
from brainmri_lib.methods.joint.abstention import AbstentionThresholds
from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.prediction.app.measurements import (
    find_pixel_spacing,
    format_area,
    measure_tumour,
)
from brainmri_lib.prediction.files import convert_log_probabilities
from brainmri_lib.prediction.joint_predictor import JointPredictor, predict_scan
from brainmri_lib.prediction.output_files import create_output_stems
from brainmri_lib.prediction.overlays import render_contour, save_mask
from brainmri_lib.prediction.scan_files import ScanFiles
from brainmri_lib.prediction.scan_prediction import (
    UNREADABLE,
    Predictor,
    ScanPrediction,
)

WINDOW_PERCENTILE = 99.99  # ignores outliers, but does not saturate a bright tumour


@dataclass(frozen=True, eq=False)
class ScanResult:
    """A prediction with its display data. It needs none of the uploaded files.

    Attributes
    ----------
    name : str
        The scan's name, as the user gave it.
    prediction : ScanPrediction
    pixel_spacing : tuple of float, or None
        A pixel's height and width in millimetres, if the scan has a voxel size.
    mask_name : str
        The name of the mask's file, or "" if the model abstains or does not segment.
    mask_bytes : bytes
        The contents of that file.
    skipped_ood_check : bool
        Whether the model was applied without its out-of-distribution (OOD) check.
    """

    name: str
    prediction: ScanPrediction
    pixel_spacing: tuple[float, float] | None = None
    mask_name: str = ""
    mask_bytes: bytes = b""
    skipped_ood_check: bool = False

    @property
    def has_tumour(self) -> bool:
        """Whether the model has segmented at least one pixel."""
        return self.prediction.mask is not None and bool(self.prediction.mask.any())

    @property
    def initial_slice_index(self) -> int:
        """The slice with the largest segmented area, or else the middle slice."""
        if not self.has_tumour:
            return len(self.prediction.scan.slices) // 2
        return int(self.prediction.select_display_slices(1).item())

    def get_class_scores(self) -> tuple[dict[str, float], bool]:
        """Return each class's score, and whether the scores are probabilities."""
        if self.prediction.probabilities:
            return self.prediction.probabilities, True
        scores = self.prediction.scores
        table = convert_log_probabilities(pd.DataFrame([scores]).add_prefix("score_"))
        are_probabilities = not table.filter(regex="^probability_").empty
        return dict(zip(scores, table.iloc[0], strict=True)), are_probabilities

    def measure_tumour(self) -> dict[str, str]:
        """Return the tumour's sizes by title, which requires `has_tumour`."""
        return measure_tumour(self.prediction, self.pixel_spacing)

    def list_slice_captions(self) -> list[str]:
        """Return each slice's number and segmented area."""
        scan = self.prediction.scan
        slice_count = len(scan.slices)
        captions = [
            f"{scan.plane.capitalize()} slice {number} of {slice_count}"
            for number in range(1, slice_count + 1)
        ]
        if not self.has_tumour:
            return captions
        return [
            f"{caption}: {format_area(area, self.pixel_spacing)} segmented"
            for caption, area in zip(
                captions, self.prediction.tumour_areas, strict=True
            )
        ]

    def render_slice(self, slice_index: int, show_mask: bool) -> bytes:
        """Render one whole slice as a PNG file.

        Parameters
        ----------
        slice_index : int
        show_mask : bool
            Whether to draw the mask's contours.

        Returns
        -------
        bytes
        """
        prediction = (
            self.prediction if show_mask else replace(self.prediction, mask=None)
        )
        image = render_contour(prediction, slice_index, self._intensity_window)
        image.save(buffer := io.BytesIO(), "png", compress_level=1)
        return buffer.getvalue()

    @cached_property
    def _intensity_window(self) -> tuple[float, float]:
        """One window for all slices, so that an empty slice's noise stays dark."""
        voxels = self.prediction.scan.voxels
        low = float(voxels.min())
        high = float(np.percentile(voxels, WINDOW_PERCENTILE, method="higher"))
        return low, high if high > low else max(float(voxels.max()), low + 1)


def compute_result(
    predictor: Predictor, files: ScanFiles, work_directory: Path, is_synthetic: bool
) -> ScanResult:
    """Predict one scan, as `brainmri predict` does.

    Parameters
    ----------
    predictor : Predictor
    files : ScanFiles
        With a `name`.
    work_directory : Path
        A temporary directory, to which the mask is written.
    is_synthetic : bool
        Whether the scan is a synthetic example. A joint model that was trained on real
        scans refuses those, so it is then applied without its OOD check.

    Returns
    -------
    ScanResult

    Raises
    ------
    InputError
        If the scan is unreadable, or the model cannot be applied to it.
    """
    scan = predictor.load_scan(files)
    skips_ood_check = False
    if is_synthetic and isinstance(predictor, JointPredictor):
        skips_ood_check = True
        prediction = predict_scan(scan, _disable_ood_check(predictor.model))
    else:
        [prediction] = predictor.predict_batch([scan], [files])
    if prediction.predicted == UNREADABLE and prediction.reason:
        error = InputError(f"The model failed on {files.name}.")
        error.add_note(prediction.reason)  # for the log only
        raise error
    if prediction.reason or prediction.mask is None:
        return ScanResult(files.name, prediction)
    [stem] = create_output_stems([Path(files.name)])
    mask_path = save_mask(prediction, work_directory, stem)
    return ScanResult(
        files.name,
        prediction,
        find_pixel_spacing(scan, files.main_path),
        mask_path.name,
        mask_path.read_bytes(),
        skips_ood_check,
    )


def _disable_ood_check(model: JointModel) -> JointModel:
    """Return a model that shares the network, and tests only the peak probability."""
    limits = dict.fromkeys(["max_ood_score", "borderline_ood_score"], math.inf)
    thresholds = AbstentionThresholds().model_copy(update=limits)
    unchecked_model = copy.copy(model)
    unchecked_model.card = model.card.model_copy(update={"abstention": thresholds})
    return unchecked_model
