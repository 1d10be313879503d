"""FL-MSCM on the slices that the CNN classifies as abnormal (section 3.5)."""

from collections import defaultdict
from typing import Self

import numpy as np

from brainmri_lib.array_cache import cache_by_content
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.deadline import check_deadline
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.imaging.morphology import keep_largest_component
from brainmri_lib.papers.reddy.classical_segmentation import (
    segment_with_k_means,
    segment_with_otsu,
    segment_with_watershed,
)
from brainmri_lib.papers.reddy.classification import Classifier
from brainmri_lib.papers.reddy.preprocessing import strip_skull
from brainmri_lib.papers.reddy.readout import (
    ReadOut,
    compute_spiking_waves,
    compute_threshold_waves,
)
from brainmri_lib.papers.reddy.regions import compute_pixel_features
from brainmri_lib.papers.reddy.settings import WORKING_SIZE, NetworkSettings
from brainmri_lib.papers.reddy.spiking import compute_firing_map
from brainmri_lib.progress import track_progress
from brainmri_lib.training.checkpoints import Checkpoints

# A read-out's or a rule's name is the suffix of its columns in a record.
MAIN_READ_OUT = "alone"
WAVE_FUNCTIONS = {
    MAIN_READ_OUT: compute_spiking_waves,
    "undarkened": compute_firing_map,
    "thresholds": compute_threshold_waves,
}
RULE_NAMES = ("all_fired", "last_wave", "first_wave", "otsu", "k_means", "watershed")
# A class is normal if less than this fraction of its slices contain tumour.
MAX_TUMOUR_PREVALENCE = 0.02


def segment_with_fixed_rules(image: np.ndarray) -> dict[str, np.ndarray]:
    """Segment by three literal readings of the paper and three classical methods.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        A skull-stripped slice.

    Returns
    -------
    dict of str to ndarray of bool, shape (height, width)
        A mask for each of `RULE_NAMES`. All are empty if no neuron fires.
    """
    brain_mask, firing_map = image > 0, compute_firing_map(image)
    has_fired = firing_map > 0
    if not has_fired.any():
        return dict.fromkeys(RULE_NAMES, has_fired)
    return {
        "all_fired": has_fired,
        "last_wave": firing_map == firing_map.max(),
        "first_wave": keep_largest_component(firing_map == firing_map[has_fired].min()),
        "otsu": segment_with_otsu(image, brain_mask),
        "k_means": segment_with_k_means(image, brain_mask),
        "watershed": segment_with_watershed(image, brain_mask),
    }


class Segmenter(BasePipeline[NetworkSettings]):
    """FL-MSCM with a learned read-out, gated by the CNN, and its controls.

    Parameters
    ----------
    settings : NetworkSettings
    seed : int, default 0
        The seed of the classifier and of the read-outs.

    Attributes
    ----------
    classifier : Classifier
        It is fitted only if `uses_classifier` is True, and it builds its own network.
    read_outs : dict of str to ReadOut
        "alone" is the main one. "undarkened" omits the intensity clipping, and
        "thresholds" omits the linking.
    normal_classes : list of str
        The classes of which under 2% of the training slices contain tumour.
    uses_classifier : bool
        Whether a slice that is classified as normal receives an empty mask.
    """

    def __init__(self, settings: NetworkSettings, seed: int = 0) -> None:
        super().__init__(settings, seed)
        self.classifier = Classifier(settings, seed)
        self.read_outs = {
            name: ReadOut(compute_waves, seed)
            for name, compute_waves in WAVE_FUNCTIONS.items()
        }

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Fit the read-outs, and the classifier if only some classes are normal."""
        # The read-outs select nothing on the validation set, so they train on it too.
        cohorts = (train, validation)
        masks = np.concatenate([cohort.load_masks(WORKING_SIZE) for cohort in cohorts])
        images = np.concatenate([self.preprocess_images(cohort) for cohort in cohorts])
        has_tumour = masks.any(axis=(1, 2))
        for read_out in track_progress(self.read_outs.values(), desc="read-outs"):
            read_out.fit(images[has_tumour], masks[has_tumour])

        labels = np.concatenate([cohort.labels for cohort in cohorts])
        self.normal_classes = [
            label
            for label in train.classes
            if has_tumour[labels == label].mean() < MAX_TUMOUR_PREVALENCE
        ]
        self.details["normal_classes"] = self.normal_classes
        # If every class is normal, or none is, classification cannot change a mask.
        self.uses_classifier = 0 < len(self.normal_classes) < len(train.classes)
        if self.uses_classifier:
            self.classifier.fit(train, validation, checkpoints)
            self.history = self.classifier.history
            self.details |= self.classifier.details
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Segment every slice. The variants are all masks without the classifier."""
        images = self.preprocess_images(cohort)
        columns, is_abnormal = {}, np.ones(len(images), bool)
        if self.uses_classifier:
            columns = dict(self.classifier.predict(cohort).columns)
            is_abnormal = ~np.isin(columns["predicted"], self.normal_classes)

        if not self.predicts_variants:
            read_out, masks = self.read_outs[MAIN_READ_OUT], np.zeros_like(images, bool)
            for index in np.flatnonzero(is_abnormal):
                check_deadline()
                masks[index] = read_out.segment_image(images[index]).mask
            return Predictions(columns, masks={"dice": masks})

        variants = self._segment_with_all_methods(images)
        ungated_masks = np.asarray(variants.masks[f"dice_{MAIN_READ_OUT}"])
        masks = ungated_masks & is_abnormal[:, None, None]
        columns["outlined_share"] = masks.mean(axis=(1, 2))
        columns["outlined_share_alone"] = ungated_masks.mean(axis=(1, 2))
        columns["brain_share"] = (images > 0).mean(axis=(1, 2))
        return Predictions(
            {**variants.columns, **columns}, masks={"dice": masks, **variants.masks}
        )

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Read and skull-strip every slice of a cohort.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of uint8, shape (image_count, 256, 256)
            The inputs of the read-outs.
        """
        images = cohort.images(WORKING_SIZE)
        for index, image in enumerate(images):
            check_deadline()
            images[index] = cache_by_content(strip_skull)(
                image, self.settings.skull_radius
            )
        return images

    def _segment_with_all_methods(self, images: np.ndarray) -> Predictions:
        """Apply every read-out and every fixed rule to skull-stripped `images`."""
        confidences, masks = defaultdict(list), defaultdict(list)
        for image in track_progress(images, desc="segmenting"):
            check_deadline()
            pixel_features = compute_pixel_features(image) if image.any() else None
            for name, read_out in self.read_outs.items():
                mask, confidence = read_out.segment_image(image, pixel_features)
                masks[f"dice_{name}"].append(mask)
                confidences[f"confidence_{name}"].append(confidence)
            for name, mask in segment_with_fixed_rules(image).items():
                masks[f"dice_{name}"].append(mask)
        return Predictions(
            columns={name: np.array(values) for name, values in confidences.items()},
            masks={name: np.stack(values) for name, values in masks.items()},
        )
