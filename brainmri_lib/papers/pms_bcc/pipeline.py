"""PMS-BCC: feature extraction, feature selection and classification."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.offline_augmentation import render_augmented_images
from brainmri_lib.evaluation import position
from brainmri_lib.evaluation.experiment import Predictions, build_class_columns
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.imaging.geometry import make_rotation_matrix
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.models.initialisation import apply_he_initialisation
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.pms_bcc.feature_selection import (
    AntLionSelector,
    RandomSelector,
    RankingSelector,
)
from brainmri_lib.papers.pms_bcc.greedy import (
    TrainingMethod,
    build_classifier,
    train_classifier,
)
from brainmri_lib.papers.pms_bcc.network import RandomSkipVGG, sample_skip_connections
from brainmri_lib.papers.pms_bcc.settings import PmsBccSettings
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints, compute_checkpoint_key
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_squared_error_loss
from brainmri_lib.training.saliency import compute_grad_cam, make_centre_saliency_maps

ArrayPair = tuple[np.ndarray, np.ndarray]  # for the training and validation sets

SELECTORS = {
    "ant_lion": AntLionSelector,
    "random": RandomSelector,
    "ranking": RankingSelector,
}
MAIN_VARIANT = "greedy"
# Each variant's feature subset and training method. An ablation changes one of the two.
VARIANTS: dict[str, tuple[str, TrainingMethod]] = {
    MAIN_VARIANT: ("ant_lion", "greedy"),
    "conventional": ("ant_lion", "conventional"),
    "autoencoder": ("ant_lion", "autoencoder"),
    "random": ("random", "greedy"),
    "ranking": ("ranking", "greedy"),
    "all": ("all", "greedy"),
}
MAX_Z_SCORE = 5
MAX_COPY_ROTATION = 15  # degrees, as in the online augmentation


class PmsBccClassifier(BasePipeline[PmsBccSettings]):
    """PMS-BCC, with five ablations that share its feature extractor.

    Parameters
    ----------
    settings : PmsBccSettings
    seed : int, default 0
        It also determines the skip connections.

    Attributes
    ----------
    classes : ndarray of str, shape (class_count,)
        The labels of the training set, in sorted order.
    skip_layers : list of int
        The convolutions that have a skip connection, numbered from 1.
    extractor : RandomSkipVGG
    scaler : StandardScaler
        Fitted on the features of the training set.
    feature_masks : dict of str to ndarray of bool, shape (feature_count,)
        The subsets `ant_lion`, `random`, `ranking` and `all`.
    classifiers : dict of str to nn.Sequential
        One multilayer perceptron per variant. The paper's has the key `greedy`.
    position_classifier : sklearn.pipeline.Pipeline or None
        The slice-position baseline. None if the training set had no slice positions.
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Train the extractor, select features, and train each variant's classifier."""
        self.classes = np.array(train.classes)
        images = self.preprocess_images(train), self.preprocess_images(validation)
        labels = train.labels, validation.labels
        histories = [self._train_extractor(images, labels, checkpoints)]

        train_features, validation_features = map(self.extract_features, images)
        self.scaler = StandardScaler().fit(train_features)
        features = (
            self._standardise_features(train_features),
            self._standardise_features(validation_features),
        )
        self.select_features(features, labels, checkpoints)

        self.classifiers = {}
        for variant, (subset, method) in VARIANTS.items():
            mask = self.feature_masks[subset]
            inputs = features[0][:, mask], features[1][:, mask]
            datasets = self._make_datasets(inputs, labels)
            self.classifiers[variant], history = train_classifier(
                method, datasets, len(self.classes), self.settings.classifier, self.seed
            )
            if subset == "ant_lion":  # one training curve per method
                histories.append(history.assign(network=variant))
        self.history = pd.concat(histories, ignore_index=True)
        self.position_classifier = _fit_position_classifier(train)
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Classify each image. The scores are log-probabilities."""
        images = self.preprocess_images(cohort)
        features = self._standardise_features(self.extract_features(images))
        logits = self._compute_logits(MAIN_VARIANT, features)
        columns = build_class_columns(logits, self.classes)
        if not self.predicts_variants:
            return Predictions(columns)

        variant_logits = {
            variant: self._compute_logits(variant, features)
            for variant in VARIANTS
            if variant != MAIN_VARIANT
        }
        saliency_maps = {}
        if self.settings.epochs:  # with epochs=0, the extractor's head is untrained
            variant_logits["extractor"] = run_inference(self.extractor, images)
            saliency_maps["trained"] = compute_grad_cam(self.extractor, images)
            saliency_maps["centre"] = make_centre_saliency_maps(len(images))
        for variant, logits in variant_logits.items():
            columns[f"predicted_{variant}"] = self.classes[logits.argmax(axis=1)]
        if self.position_classifier is not None and position.has_positions(cohort):
            positions = position.compute_slice_positions(cohort)
            columns["position"] = positions[:, 0]
            columns["predicted_position"] = self.position_classifier.predict(positions)
        return Predictions(columns, saliency_maps=saliency_maps)

    def build_networks(self) -> None:
        """Assign `extractor` and `classifiers` their untrained architectures."""
        self.extractor = self._create_extractor()
        self.classifiers = {
            variant: build_classifier(
                int(self.feature_masks[subset].sum()),
                len(self.classes),
                self.settings.classifier,
            )
            for variant, (subset, _) in VARIANTS.items()
        }

    def preprocess_images(self, cohort: Cohort) -> np.ndarray:
        """Resize each image, and apply min-max intensity normalisation.

        Parameters
        ----------
        cohort : Cohort
            An augmented copy is rendered as a random rotation of its original.

        Returns
        -------
        ndarray of uint8, shape (image_count, size, size)
        """
        images = render_augmented_images(
            cohort, np.asarray, _sample_rotation_matrix, self.settings.size, self.seed
        )
        return np.stack([rescale_to_uint8(image) for image in images])

    def extract_features(self, images: np.ndarray) -> np.ndarray:
        """Compute the extractor's features, before standardisation and selection.

        Parameters
        ----------
        images : ndarray of uint8, shape (image_count, size, size)
            From `preprocess_images`.

        Returns
        -------
        ndarray of float32, shape (image_count, feature_count)
        """
        return run_inference(self.extractor, images, self.extractor.extract_features)

    def select_features(
        self,
        features: ArrayPair,
        labels: ArrayPair,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """Run the three searches, and store their results in `feature_masks`.

        The fitness function fits its classifier on the training set, and measures the
        error rate on the validation set. `details` receives a summary of each search.

        Parameters
        ----------
        features : tuple of (ndarray, ndarray), shape (image_count, feature_count)
            The standardised features of the training and validation sets.
        labels : tuple of (ndarray, ndarray), shape (image_count,)
        checkpoints : Checkpoints, optional
            At the paper's size a search takes minutes, so each result is saved here.
        """
        all_features, all_labels = np.vstack(features), np.concatenate(labels)
        holdout_split = np.split(np.arange(len(all_labels)), [len(labels[0])])
        ant_count, iteration_count = self.settings.ants, self.settings.iterations
        self.feature_masks = {"all": np.ones(all_features.shape[1], bool)}
        self.details["features"] = all_features.shape[1]

        def run_search(name: str) -> tuple[list[bool], dict[str, Any]]:
            selector = SELECTORS[name](
                None, [holdout_split], ant_count, iteration_count, self.seed
            )
            feature_mask = selector.fit(all_features, all_labels).get_support()
            return feature_mask.tolist(), {
                "kept": int(feature_mask.sum()),
                "error": round(float(selector.error_), 4),
                "fitness": round(float(selector.fitness_), 4),
                "curve": selector.curve_[ant_count - 1 :: ant_count].round(4).tolist(),
            }

        data = torch.from_numpy(all_features), all_labels.tolist()
        for name in SELECTORS:
            search = partial(run_search, name)
            if checkpoints:
                budget = ant_count, iteration_count
                key = compute_checkpoint_key(name, *data, budget, self.seed)
                search = partial(checkpoints.load_or_compute, key, search)
            feature_mask, self.details[name] = search()
            self.feature_masks[name] = np.array(feature_mask)

    def _create_extractor(self) -> RandomSkipVGG:
        settings = self.settings
        network = RandomSkipVGG(
            settings.size,
            len(self.classes),
            self.skip_layers,
            settings.width,
            settings.batch_norm,
            settings.standardise,
        )
        apply_he_initialisation(network)
        return network

    def _train_extractor(
        self, images: ArrayPair, labels: ArrayPair, checkpoints: Checkpoints | None
    ) -> pd.DataFrame:
        settings, seed = self.settings, self.seed
        train, validation = self._make_datasets(images, labels)
        self.skip_layers = sample_skip_connections(settings.skip_chance, seed)
        torch.manual_seed(seed)
        self.extractor = self._create_extractor()
        self.details["skips"] = self.skip_layers
        self.details["parameters"] = count_parameters(self.extractor)
        loss = compute_squared_error_loss
        trainer = Trainer(self.extractor, loss, train, settings, seed, settings.plateau)
        return trainer.fit(validation, checkpoints).assign(network="extractor")

    def _standardise_features(self, features: np.ndarray) -> np.ndarray:
        # A feature that was almost always 0 in training can have an extreme z-score.
        return self.scaler.transform(features).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

    def _compute_logits(self, variant: str, features: np.ndarray) -> np.ndarray:
        subset, _ = VARIANTS[variant]
        selected_features = features[:, self.feature_masks[subset]]
        return run_inference(self.classifiers[variant], selected_features)

    def _make_datasets(
        self, inputs: ArrayPair, labels: ArrayPair
    ) -> tuple[TensorBatch, TensorBatch]:
        return (
            TensorBatch.from_class_names(inputs[0], labels[0], self.classes),
            TensorBatch.from_class_names(inputs[1], labels[1], self.classes),
        )


def _sample_rotation_matrix(copy_number: int, rng: np.random.Generator) -> np.ndarray:
    return make_rotation_matrix(rng.uniform(-MAX_COPY_ROTATION, MAX_COPY_ROTATION))


def _fit_position_classifier(train: Cohort) -> Pipeline | None:
    if not position.has_positions(train):
        return None
    positions = position.compute_slice_positions(train)
    return position.create_position_classifier().fit(positions, train.labels)
