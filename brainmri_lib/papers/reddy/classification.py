"""The lightweight CNN, trained on augmented, skull-stripped slices (section 3.4)."""

from functools import partial
from typing import Self

import numpy as np
import torch

from brainmri_lib.array_cache import cache_by_content
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.offline_augmentation import (
    add_augmented_copies,
    has_augmented_copies,
    render_augmented_images,
)
from brainmri_lib.evaluation.experiment import Predictions, build_class_columns
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.reddy.network import LightweightCNN
from brainmri_lib.papers.reddy.preprocessing import (
    sample_augmentation_matrix,
    strip_skull,
)
from brainmri_lib.papers.reddy.settings import ClassifierSettings, NetworkSettings
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss


class Classifier(BasePipeline[NetworkSettings]):
    """Skull stripping, offline augmentation and the lightweight CNN.

    Parameters
    ----------
    settings : NetworkSettings
    seed : int, default 0
        The seed of weight initialisation, augmentation and mini-batch order.

    Attributes
    ----------
    classes : ndarray of str, shape (class_count,)
        The sorted labels of the training set, in the order of the logits.
    network : LightweightCNN
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Augment the training set, unless it is already augmented, and train."""
        if not has_augmented_copies(train):
            train = add_augmented_copies(train, self.settings.copies)
        self.classes = np.array(train.classes)
        torch.manual_seed(self.seed)
        self.build_networks()
        loss_function, train_set = compute_cross_entropy_loss, self._load_tensors(train)
        trainer = Trainer(
            self.network, loss_function, train_set, self.settings, self.seed
        )
        self.history = trainer.fit(self._load_tensors(validation), checkpoints)
        trainer.update_batch_norm_statistics()
        self.details["parameters"] = count_parameters(self.network)
        self.details["training_images"] = len(train)
        return self

    def build_networks(self) -> None:
        """Create the untrained network, with one logit for each of `classes`."""
        self.network = LightweightCNN(len(self.classes))

    def predict(self, cohort: Cohort) -> Predictions:
        """Classify every image of a cohort."""
        logits = run_inference(self.network, self.preprocess_images(cohort))
        return Predictions(build_class_columns(logits, self.classes))

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Strip the skull, apply each augmented copy's transform, and resize.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of uint8, shape (image_count, size, size)
            The network's inputs. `size` is that of the settings.
        """
        preprocess = partial(
            cache_by_content(strip_skull), radius=self.settings.skull_radius
        )
        size = self.settings.size
        return render_augmented_images(
            cohort, preprocess, sample_augmentation_matrix, size, self.seed
        )

    def _load_tensors(self, cohort: Cohort) -> TensorBatch:
        images = self.preprocess_images(cohort)
        return TensorBatch.from_class_names(images, cohort.labels, self.classes)


def build_published_cohort(
    cohort: Cohort, settings: ClassifierSettings, seed: int
) -> Cohort:
    """Augment a cohort before it is split, as the paper does.

    The folds then contain originals and augmented copies alike, which is data leakage.

    Parameters
    ----------
    cohort : Cohort
    settings : ClassifierSettings
        If `copy_before_split` is False, the cohort is returned unchanged.
    seed : int
        Unused. The transforms are sampled when the images are rendered.

    Returns
    -------
    Cohort
        With `settings.copies` additional rows for each image.
    """
    if settings.copy_before_split:
        return add_augmented_copies(cohort, settings.copies)
    return cohort
