"""MobileNetV2 features, entropy-based selection and the SVM (sections 3.3 to 3.5)."""

import time
from typing import Any, Self

import numpy as np
import torch

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.maqsood.classifiers import (
    make_classifiers,
    select_svm_parameters,
)
from brainmri_lib.papers.maqsood.preprocessing import enhance_contrast
from brainmri_lib.papers.maqsood.settings import ClassifierSettings
from brainmri_lib.papers.maqsood.transfer_network import TransferNetwork
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss
from brainmri_lib.training.saliency import compute_grad_cam, make_centre_saliency_maps


class TumourClassifier(BasePipeline[ClassifierSettings]):
    """Maqsood's classifier: an SVM on the selected features of a fine-tuned backbone.

    Parameters
    ----------
    settings : ClassifierSettings
    seed : int, default 0

    Attributes
    ----------
    classes : ndarray of str, shape (class_count,)
        The labels of the training set, in sorted order.
    network : TransferNetwork
    classifiers : dict of str to sklearn.pipeline.Pipeline
        From `make_classifiers`, fitted. The paper's SVM has the key `predicted`.
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Fine-tune the network, select the SVM's hyperparameters, and fit the SVM."""
        self.classes = np.array(train.classes)
        train_images = self.preprocess_images(train)
        validation_images = self.preprocess_images(validation)

        torch.manual_seed(self.seed)
        self.network = self._create_network(self.settings.pretrained)
        train_set = TensorBatch.from_class_names(
            train_images, train.labels, self.classes
        )
        validation_set = TensorBatch.from_class_names(
            validation_images, validation.labels, self.classes
        )
        loss = compute_cross_entropy_loss
        trainer = Trainer(self.network, loss, train_set, self.settings, self.seed)
        self.history = trainer.fit(validation_set, checkpoints)

        train_features = self.extract_features(train_images)
        validation_features = self.extract_features(validation_images)
        svm_parameters = select_svm_parameters(
            (train_features, train.labels), (validation_features, validation.labels)
        )
        # Model selection is complete, so the final fit includes the validation set.
        features = np.vstack([train_features, validation_features])
        labels = np.concatenate([train.labels, validation.labels])
        self._fit_classifiers(svm_parameters, features, labels)
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Classify each image. The scores are the SVM's decision values."""
        images = self.preprocess_images(cohort)
        features = self.extract_features(images)
        columns = {
            column: classifier.predict(features)
            for column, classifier in self.classifiers.items()
            if self.predicts_variants or column == "predicted"
        }
        scores = self.classifiers["predicted"].decision_function(features)
        if scores.ndim == 1:  # a binary SVM scores only the second class
            scores = np.stack([-scores, scores], axis=1)
        for label, class_scores in zip(self.classes, scores.T, strict=True):
            columns[f"score_{label}"] = class_scores
        # With epochs=0, the network's classification head is untrained.
        if not (self.predicts_variants and self.settings.epochs):
            return Predictions(columns)
        class_indices = run_inference(self.network, images).argmax(axis=1)
        columns["predicted_softmax"] = self.classes[class_indices]
        return Predictions(columns, saliency_maps=self._compute_saliency_maps(images))

    def build_networks(self) -> None:
        """Assign `network` its untrained architecture, with no download."""
        self.network = self._create_network(pretrained=False)

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Resize each image to `settings.size` and enhance its contrast.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of uint8, shape (image_count, size, size)
        """
        return enhance_contrast(cohort.images(self.settings.size))

    def extract_features(self, images: np.ndarray) -> np.ndarray:
        """Compute the network's pooled features.

        Parameters
        ----------
        images : ndarray of uint8, shape (image_count, size, size)
            From `preprocess_images`.

        Returns
        -------
        ndarray of float32, shape (image_count, feature_count)
            MobileNetV2 with average pooling has 1,280 features.
        """
        return run_inference(self.network, images, self.network.extract_features)

    def create_control_network(self) -> TransferNetwork:
        """Create a network with seeded random weights, as a control for Grad-CAM.

        Returns
        -------
        TransferNetwork
        """
        torch.manual_seed(self.seed)
        return self._create_network(pretrained=False)

    def _create_network(self, pretrained: bool) -> TransferNetwork:
        backbone, size = self.settings.backbone, self.settings.size
        use_lstm = self.settings.pooling == "lstm"
        network = TransferNetwork(backbone, len(self.classes), use_lstm, pretrained)
        try:
            network.eval()(torch.zeros(1, 1, size, size))
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            raise InputError(
                f"backbone={backbone} produces no feature map at size={size}. Increase "
                f"size, or choose a convolutional backbone. ({error})"
            ) from error
        return network

    def _compute_saliency_maps(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Compute Grad-CAM, and two controls that are independent of training."""
        return {
            "trained": compute_grad_cam(self.network, images),
            "untrained": compute_grad_cam(self.create_control_network(), images),
            "centre": make_centre_saliency_maps(len(images)),
        }

    def _fit_classifiers(
        self, svm_parameters: dict[str, Any], features: np.ndarray, labels: np.ndarray
    ) -> None:
        self.classifiers = make_classifiers(svm_parameters, self.seed)
        fit_seconds = {}
        for column, classifier in self.classifiers.items():
            start_time = time.perf_counter()
            classifier.fit(features, labels)
            fit_seconds[column] = round(time.perf_counter() - start_time, 3)
        selector = self.classifiers["predicted"][0]
        self.details |= svm_parameters | {
            "parameters": count_parameters(self.network),
            "features": features.shape[1],
            "features_kept": int(selector.get_support().sum()),
            "fit_seconds": fit_seconds,
        }
