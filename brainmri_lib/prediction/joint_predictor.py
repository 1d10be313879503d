"""Applying the joint model to scans: slice by slice, with abstention."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from brainmri_lib.data.readers import read_scan
from brainmri_lib.data.scan import Scan
from brainmri_lib.imaging.head_crop import HeadCrop, crop_heads
from brainmri_lib.methods.joint.abstention import CLASSIFY, NO_CLEAR_TUMOUR, NO_TUMOUR
from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.methods.joint.model_card import ModelCard
from brainmri_lib.methods.joint.postprocessing import JointPredictions
from brainmri_lib.models.fusion import fuse_batch_norms
from brainmri_lib.prediction.scan_files import ScanFiles
from brainmri_lib.prediction.scan_prediction import (
    UNDETERMINED,
    Predictor,
    ScanPrediction,
)

BLANK = "the picture is blank"


class JointPredictor(Predictor):
    """The `Predictor` of a joint model, which accepts slices and volumes.

    Parameters
    ----------
    model : JointModel
        Its batch normalisation layers are fused in place, for speed. It can then no
        longer be trained or saved.
    """

    def __init__(self, model: JointModel) -> None:
        fuse_batch_norms(model.network)
        self.model = model
        self.required_sequences, self.groups_volumes = ["image"], False
        self.fixed_columns = [f"probability_{label}" for label in model.card.classes]
        self.fixed_columns += ["slices", "slices_with_tumour", "mask", "overlay"]

    def load_scan(self, files: ScanFiles) -> Scan:
        """Read a slice or a volume.

        Parameters
        ----------
        files : ScanFiles

        Returns
        -------
        Scan
        """
        return read_scan(files.main_path)

    def predict_batch(
        self, scans: Sequence[Scan], scan_files: Sequence[ScanFiles]
    ) -> list[ScanPrediction]:
        """Predict the scans with `predict_scans`.

        Parameters
        ----------
        scans : sequence of Scan
        scan_files : sequence of ScanFiles
            Unused, because the scans hold the pixels.

        Returns
        -------
        list of ScanPrediction
        """
        return predict_scans(scans, self.model)


def predict_scan(scan: Scan, model: JointModel) -> ScanPrediction:
    """Segment and classify one scan, find no tumour in it, or abstain.

    Parameters
    ----------
    scan : Scan
        A slice or a volume.
    model : JointModel

    Returns
    -------
    ScanPrediction
    """
    return predict_scans([scan], model)[0]


def predict_scans(scans: Sequence[Scan], model: JointModel) -> list[ScanPrediction]:
    """Predict several scans in shared mini-batches.

    Parameters
    ----------
    scans : sequence of Scan
    model : JointModel

    Returns
    -------
    list of ScanPrediction
        In the order of `scans`.
    """
    slice_indices = {scan: _find_non_blank_slices(scan) for scan in scans}
    crops = {
        scan: crop_heads((scan.slices[i] for i in indices), scan.pixel_aspect_ratio)
        for scan, indices in slice_indices.items()
        if len(indices)
    }
    predictions, start = {}, 0
    if crops:
        cropped_images = np.concatenate([images for _, images in crops.values()])
        outputs = model.predict_crops(cropped_images)
    for scan, (head_crops, _) in crops.items():
        stop = start + len(head_crops)
        scan_outputs = JointPredictions(*(array[start:stop] for array in outputs))
        predictions[scan] = _aggregate_slices(
            scan, slice_indices[scan], head_crops, scan_outputs, model.card
        )
        start = stop
    return [predictions.get(scan) or _create_abstention(scan, BLANK) for scan in scans]


def _find_non_blank_slices(scan: Scan) -> np.ndarray:
    return np.flatnonzero(scan.slices.max(axis=(1, 2)) > scan.slices.min(axis=(1, 2)))


def _create_abstention(scan: Scan, reason: str) -> ScanPrediction:
    empty_mask = np.zeros(scan.voxels.shape, dtype=bool)
    return ScanPrediction(scan, UNDETERMINED, empty_mask, reason=reason)


def _aggregate_slices(
    scan: Scan,
    slice_indices: np.ndarray,
    head_crops: list[HeadCrop],
    outputs: JointPredictions,
    card: ModelCard,
) -> ScanPrediction:
    scores, mask = outputs.get_scores(), np.zeros(scan.voxels.shape, dtype=bool)
    outcome = card.abstention.decide_scan(scores)
    slice_probabilities = softmax(outputs.logits, axis=1)
    slice_classes = np.array(card.classes)[outputs.logits.argmax(axis=1)]
    is_tumour_free = np.isin(slice_classes, card.tumour_free_classes)
    is_tumour_free &= card.abstention.check_inputs(scores) == ""
    if outcome in (NO_TUMOUR, NO_CLEAR_TUMOUR) and is_tumour_free.all():
        return _classify_scan(scan, mask, slice_probabilities.mean(axis=0), card)
    if outcome == NO_TUMOUR:
        return ScanPrediction(scan, NO_TUMOUR, mask)
    if outcome != CLASSIFY:
        return _create_abstention(scan, outcome)
    accepted = np.flatnonzero(card.abstention.decide_slices(scores) == CLASSIFY)
    slice_masks = scan.view_as_slices(mask)
    for index in accepted:
        tumour_map = head_crops[index].invert_crop(
            outputs.tumour_maps[index], slice_masks.shape[1:]
        )
        slice_masks[slice_indices[index]] = tumour_map > 0.5
    # Weighted by area, because a tumour's central slices are the most informative.
    areas = slice_masks[slice_indices[accepted]].sum(axis=(1, 2))
    if not areas.any():
        return _create_abstention(scan, NO_CLEAR_TUMOUR)
    means = np.average(slice_probabilities[accepted], 0, areas)
    return _classify_scan(scan, mask, means, card)


def _classify_scan(
    scan: Scan, mask: np.ndarray, probabilities: np.ndarray, card: ModelCard
) -> ScanPrediction:
    """Predict the most probable class, or abstain if the mask contradicts it."""
    label = card.classes[probabilities.argmax()]
    if (label in card.tumour_free_classes) == mask.any():
        return _create_abstention(scan, NO_CLEAR_TUMOUR)
    probability_by_class = dict(zip(card.classes, probabilities.tolist(), strict=True))
    return ScanPrediction(scan, label, mask, probability_by_class)
