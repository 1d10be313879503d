"""UL-BTD: deep features and texture features, classified by an SVM."""

import pickle
import timeit
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from sklearn.manifold import TSNE

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.offline_augmentation import (
    add_augmented_copies,
    render_augmented_images,
)
from brainmri_lib.deadline import check_deadline
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.qureshi.classifiers import (
    make_comparison_classifiers,
    make_random_forest,
    make_svm,
    predict_with_subforests,
)
from brainmri_lib.papers.qureshi.network import CentredUltraLight, UltraLight
from brainmri_lib.papers.qureshi.preprocessing import (
    preprocess_image,
    sample_affine_transform,
)
from brainmri_lib.papers.qureshi.settings import HybridSettings
from brainmri_lib.papers.qureshi.texture import extract_texture_features
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss


class HybridClassifier(BasePipeline[HybridSettings]):
    """UL-BTD: a cubic SVM on UL-DLA's deep features and 13 texture features.

    Parameters
    ----------
    settings : HybridSettings
    seed : int, default 0

    Attributes
    ----------
    classes : ndarray of str, shape (class_count,)
        The labels of the training set, in sorted order.
    network : UltraLight
    svm : sklearn.pipeline.Pipeline
        The paper's best classifier, with its scaler as the first step.
    comparison_classifiers : dict of str to sklearn.pipeline.Pipeline
        The other SVMs and the nearest-neighbour classifiers, if `settings.rivals`.
    random_forest : RandomForestClassifier
        Present if `settings.rivals`.
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Train the network once, and fit every classifier on the hybrid features."""
        self.classes = np.array(train.classes)
        if self.settings.variant == "augmented":
            train = add_augmented_copies(train, 1)
        train_images = self.preprocess_images(train)
        validation_images = self.preprocess_images(validation)

        torch.manual_seed(self.seed)
        self.build_networks()
        if isinstance(self.network, CentredUltraLight):
            self.network.mean_image.copy_(torch.from_numpy(train_images.mean(axis=0)))
        train_set = TensorBatch.from_class_names(
            train_images, train.labels, self.classes
        )
        validation_set = TensorBatch.from_class_names(
            validation_images, validation.labels, self.classes
        )
        loss = compute_cross_entropy_loss
        trainer = Trainer(self.network, loss, train_set, self.settings, self.seed)
        self.history = trainer.fit(validation_set, checkpoints)

        # There is no model selection, so the classifiers use the validation set too.
        images = np.concatenate([train_images, validation_images])
        labels = np.concatenate([train.labels, validation.labels])
        features = self.extract_features(images)
        svm = make_svm(
            sample_count=len(labels), scale_kernel=self.settings.scale_kernel
        )
        self.svm = svm.fit(features, labels)
        self.details = self._measure_costs(validation_images)
        if not self.settings.scale_kernel:
            self.details |= _compare_kernels(features, labels, len(train))
        if self.settings.rivals:
            self._fit_comparison_classifiers(features, labels)
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Classify each image. The scores are the one-vs-rest SVMs' decision values."""
        images = self.preprocess_images(cohort)
        features = self.extract_features(images)
        columns = {"predicted": self.svm.predict(features)}
        scores = self.svm.decision_function(features)
        if scores.ndim == 1:  # a binary SVM scores only the second class
            scores = np.stack([-scores, scores], axis=1)
        for label, class_scores in zip(self.classes, scores.T, strict=True):
            columns[f"score_{label}"] = class_scores
        if self.predicts_variants:
            columns |= self._predict_variants(images, features)
            columns |= self._compute_tsne_embedding(features)
        return Predictions(columns)

    def build_networks(self) -> None:
        """Assign `network` its untrained architecture."""
        network_class = CentredUltraLight if self.settings.centre_inputs else UltraLight
        self.network = network_class(self.settings.size, len(self.classes))

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Preprocess and resize each image, and transform any augmented samples.

        Parameters
        ----------
        cohort : Cohort

        Returns
        -------
        ndarray of uint8, shape (image_count, size, size)
        """
        use_wavelet = self.settings.variant == "wavelet"
        preprocess = partial(preprocess_image, use_wavelet=use_wavelet)
        return render_augmented_images(
            cohort, preprocess, sample_affine_transform, self.settings.size, self.seed
        )

    def extract_features(self, images: np.ndarray) -> np.ndarray:
        """Compute the hybrid features: 1,024 deep features, then 13 texture features.

        Parameters
        ----------
        images : ndarray of uint8, shape (image_count, size, size)
            From `preprocess_images`.

        Returns
        -------
        ndarray, shape (image_count, 1037)
            Not standardised.
        """
        deep = run_inference(self.network, images, self.network.extract_features)
        texture = [list(extract_texture_features(image).values()) for image in images]
        return np.hstack([deep, texture])

    def _fit_comparison_classifiers(
        self, features: np.ndarray, labels: np.ndarray
    ) -> None:
        self.comparison_classifiers = make_comparison_classifiers(len(labels))
        self.random_forest = make_random_forest(self.seed)
        for classifier in (*self.comparison_classifiers.values(), self.random_forest):
            check_deadline()
            classifier.fit(features, labels)

    def _predict_variants(
        self, images: np.ndarray, features: np.ndarray
    ) -> dict[str, np.ndarray]:
        variants = {"softmax": self._predict_with_softmax(images)}
        if self.settings.rivals:
            for name, classifier in self.comparison_classifiers.items():
                variants[name] = classifier.predict(features)
            variants |= predict_with_subforests(self.random_forest, features)
        return {f"predicted_{name}": labels for name, labels in variants.items()}

    def _predict_with_softmax(self, images: np.ndarray) -> np.ndarray:
        return self.classes[run_inference(self.network, images).argmax(axis=1)]

    def _compute_tsne_embedding(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Compute two coordinates per image, comparable only within one call."""
        if len(np.unique(features.round(3), axis=0)) < 4:  # too few distinct points
            return {}
        perplexity = min(30, (len(features) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, random_state=self.seed)
        embedding = tsne.fit_transform(self.svm[0].transform(features))
        return {"tsne_x": embedding[:, 0], "tsne_y": embedding[:, 1]}

    def _measure_costs(self, images: np.ndarray) -> dict[str, float]:
        """Measure Table 10's inference times (ms per image) and model sizes (MB)."""

        def measure_milliseconds(predict: Callable[[], object]) -> float:
            return 1000 * min(timeit.repeat(predict, number=1, repeat=3)) / len(images)

        def predict_with_svm() -> np.ndarray:
            return self.svm.predict(self.extract_features(images))

        predict_with_softmax = partial(self._predict_with_softmax, images)
        return {
            "parameters": count_parameters(self.network),
            "softmax_ms": measure_milliseconds(predict_with_softmax),
            "svm_ms": measure_milliseconds(predict_with_svm),
            "network_mb": sum(p.nbytes for p in self.network.parameters()) / 1e6,
            "svm_mb": len(pickle.dumps(self.svm)) / 1e6,
        }


def _compare_kernels(
    features: np.ndarray, labels: np.ndarray, training_count: int
) -> dict[str, float]:
    """Fit both kernels to the first `training_count` rows, and score the other rows."""
    train_features, validation_features = np.split(features, [training_count])
    train_labels, validation_labels = np.split(labels, [training_count])
    accuracies = {}
    for name, scale_kernel in {"scaled": True, "unscaled": False}.items():
        svm = make_svm(sample_count=training_count, scale_kernel=scale_kernel)
        svm.fit(train_features, train_labels)
        accuracy = svm.score(validation_features, validation_labels)
        accuracies[f"{name}_kernel_validation_accuracy"] = accuracy
    return accuracies
