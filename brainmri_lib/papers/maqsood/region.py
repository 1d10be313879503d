"""The other reading of the paper: the classifier's input is the segmented region."""

from typing import Self

import numpy as np

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.imaging.morphology import compute_bounding_box
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.papers.maqsood.classification import TumourClassifier
from brainmri_lib.papers.maqsood.preprocessing import enhance_contrast
from brainmri_lib.papers.maqsood.segmentation import MASK_SHAPE, TumourSegmenter
from brainmri_lib.papers.maqsood.settings import RegionSettings
from brainmri_lib.training.checkpoints import Checkpoints


class RegionClassifier(TumourClassifier):
    """A `TumourClassifier` on region-of-interest (ROI) crops.

    In training and in testing, each crop is centred on the mask that this pipeline's
    own segmenter predicts, and never on the ground-truth mask.

    Parameters
    ----------
    settings : RegionSettings
    seed : int, default 0

    Attributes
    ----------
    segmenter : TumourSegmenter
    """

    def __init__(self, settings: RegionSettings, seed: int = 0) -> None:
        super().__init__(settings, seed)
        self.segmenter = TumourSegmenter(settings.segmenter, seed)

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Fit the segmenter, and then the classifier on its ROI crops."""
        self.segmenter.fit(train, validation, checkpoints)
        return super().fit(train, validation, checkpoints)

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Enhance each image's contrast, and crop it around the predicted mask.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of uint8, shape (image_count, size, size)
            The resized crops. An empty mask gives the whole image.
        """
        raw_masks = self.segmenter.predict_raw_masks(cohort)
        masks = self.segmenter.postprocess_masks(raw_masks)
        images = enhance_contrast(cohort.images(MASK_SHAPE[0]))
        crops = [
            image[compute_bounding_box(mask)]
            for image, mask in zip(images, masks, strict=True)
        ]
        size = self.settings.size
        return np.stack([resize_image(crop, (size, size)) for crop in crops])

    def _compute_saliency_maps(self, images: np.ndarray) -> dict[str, np.ndarray]:
        return {}  # a crop's saliency map is not aligned with the ground-truth mask
