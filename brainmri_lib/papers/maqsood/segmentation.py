"""The 17-layer segmenter and its morphological post-processing (section 3.2)."""

from typing import Self

import numpy as np
import torch

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.imaging.morphology import clean_mask
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.maqsood.preprocessing import enhance_contrast
from brainmri_lib.papers.maqsood.segmentation_network import Segmenter17
from brainmri_lib.papers.maqsood.settings import SegmenterSettings
from brainmri_lib.training import losses
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer

MASK_SHAPE = (256, 256)  # the paper's resolution, at which clean_up_radius applies
LOSS_FUNCTIONS = {
    "cross_entropy": losses.compute_pixel_cross_entropy_loss,
    "cross_entropy_and_dice": losses.compute_cross_entropy_dice_loss,
}


class TumourSegmenter(BasePipeline[SegmenterSettings]):
    """Maqsood's segmenter: the 17-layer network, then an opening and a closing.

    Parameters
    ----------
    settings : SegmenterSettings
    seed : int, default 0

    Attributes
    ----------
    network : Segmenter17
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Train the network on the ground-truth masks."""
        torch.manual_seed(self.seed)
        self.build_networks()
        loss, train_set = LOSS_FUNCTIONS[self.settings.loss], self._load_tensors(train)
        trainer = Trainer(self.network, loss, train_set, self.settings, self.seed)
        self.history = trainer.fit(self._load_tensors(validation), checkpoints)
        self.details["parameters"] = count_parameters(self.network)
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Segment each image. The variant `dice_raw` has no post-processing."""
        raw_masks = self.predict_raw_masks(cohort)
        masks = self.postprocess_masks(raw_masks)
        if not self.predicts_variants:
            return Predictions(masks={"dice": masks})
        columns = {"outlined_share": masks.mean(axis=(1, 2))}
        return Predictions(columns, masks={"dice": masks, "dice_raw": raw_masks})

    def build_networks(self) -> None:
        """Assign `network` its untrained architecture."""
        self.network = Segmenter17(self.settings.width)

    def predict_raw_masks(self, cohort: Cohort) -> np.ndarray:
        """Predict segmentation masks, without post-processing.

        Upsampling the log-odds before thresholding them gives a smooth boundary.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of bool, shape (image_count, 256, 256)
            True for tumour.
        """
        images = enhance_contrast(cohort.images(self.settings.size))
        logits = run_inference(self.network, images)
        log_odds = logits[:, 1] - logits[:, 0]  # tumour against background
        return np.stack([resize_image(odds, MASK_SHAPE) > 0 for odds in log_odds])

    def postprocess_masks(self, masks: np.ndarray) -> np.ndarray:
        """Apply an opening and a closing, with a disc of `settings.clean_up_radius`.

        Parameters
        ----------
        masks : ndarray of bool, shape (image_count, 256, 256)

        Returns
        -------
        ndarray of bool, shape (image_count, 256, 256)
        """
        radius = self.settings.clean_up_radius
        return np.stack([clean_mask(mask, radius) for mask in masks])

    def _load_tensors(self, cohort: Cohort) -> TensorBatch:
        size = self.settings.size
        images = enhance_contrast(cohort.images(size))
        return TensorBatch.from_arrays(images, masks=cohort.load_masks(size))
