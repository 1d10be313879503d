"""Classification by wireframes, their pattern vectors and the 3D AlexNet."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from brainmri_lib.array_cache import cache_by_content
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.deadline import check_deadline
from brainmri_lib.evaluation.experiment import Predictions, build_class_columns
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers.rani.network import build_alexnet3d
from brainmri_lib.papers.rani.preprocessing import (
    compute_rotated_vectors,
    denoise_and_stretch,
    generate_orientations,
    read_sequences,
    reshape_vectors_to_volumes,
)
from brainmri_lib.papers.rani.settings import WireframeSettings
from brainmri_lib.papers.rani.wireframe import extract_wireframe
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss
from brainmri_lib.training.schedules import Plateau

CANDIDATE_THRESHOLDS = (2, 4, 8, 16, 32, 64, 128)
MIN_STEPS_PER_EPOCH = 4  # the paper's value; a small cohort gets smaller mini-batches

Scan = list[np.ndarray]  # a uint8 slice or volume for each MRI sequence


class WireframeFeatures(NamedTuple):
    """The features of some scans. The orientations of a scan are consecutive rows.

    Attributes
    ----------
    pattern_vectors : ndarray of int, shape (row_count, 256 * sequence_count)
    wireframes : ndarray of uint8, shape (row_count, sequence_count, x, y, z)
        A slice has x = 1. The array is empty unless the `feed` setting is "wireframe".
    """

    pattern_vectors: np.ndarray
    wireframes: np.ndarray


def build_logistic_regression() -> Pipeline:
    """Build the baseline classifier of pattern vectors.

    The counts range from 0 to thousands, so it uses their standardised logarithms.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Not yet fitted.
    """
    # scikit-learn 1.10 replaces C with alpha = 1 / C, and Colab has an earlier release.
    penalty = {"alpha": 10} if hasattr(LogisticRegression(), "alpha") else {"C": 0.1}
    regression = LogisticRegression(**penalty, max_iter=1000)
    return make_pipeline(FunctionTransformer(np.log1p), StandardScaler(), regression)


class WireframeClassifier(BasePipeline[WireframeSettings]):
    """Rani's classifier of slices or volumes, with a logistic regression baseline.

    Parameters
    ----------
    settings : WireframeSettings
    seed : int, default 0
        The seed of weight initialisation, dropout and mini-batch order.

    Attributes
    ----------
    classes : ndarray of str, shape (class_count,)
        The sorted labels of the training set, in the order of the logits.
    threshold : int
        The wireframe threshold, from the settings or selected on the validation set.
    logistic_regression : sklearn.pipeline.Pipeline
        The baseline. Its preprocessing steps also produce the "scaled" inputs.
    input_shape : tuple of int
        The shape of one input of the network: (sequence_count, x, y, z).
    network : torch.nn.Sequential
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Select the threshold, fit the baseline, and train the network."""
        settings, self.classes = self.settings, np.array(train.classes)
        train_scans = list(self.preprocess_scans(train))
        validation_scans = list(self.preprocess_scans(validation))
        self.threshold = settings.threshold
        if self.threshold is None:
            self.threshold = self._select_threshold(
                train_scans, train.labels, validation_scans, validation.labels
            )

        features = self.extract_features(train_scans)
        labels = train.labels.repeat(settings.orientations)
        self.logistic_regression = build_logistic_regression()
        self.logistic_regression.fit(features.pattern_vectors, labels)
        train_set = self._build_tensors(features, train)
        validation_set = self._build_tensors(
            self.extract_features(validation_scans), validation
        )
        if settings.rotate_before_split:
            train_set, validation_set = _resplit_rows(
                train_set, validation_set, self.seed
            )

        self.input_shape = tuple(train_set.images.shape[1:])
        torch.manual_seed(self.seed)
        self.build_networks()
        max_batch_size = math.ceil(len(labels) / MIN_STEPS_PER_EPOCH)
        batch_size = max(2, min(settings.batch_size, max_batch_size))
        settings = settings.model_copy(update={"batch_size": batch_size})
        loss_function = compute_cross_entropy_loss
        early_stopping = Plateau("loss", settings.patience)
        trainer = Trainer(
            self.network, loss_function, train_set, settings, self.seed, early_stopping
        )
        self.history = trainer.fit(validation_set, checkpoints)
        self.details |= {
            "threshold": self.threshold,
            "contrasts": len(train_scans[0]),
            "parameters": count_parameters(self.network),
        }
        return self

    def build_networks(self) -> None:
        """Create the untrained network for `input_shape` and `classes`."""
        self.network = build_alexnet3d(
            self.input_shape,
            len(self.classes),
            self.settings.width,
            self.settings.convolutions,
            self.settings.dropout,
        )

    def predict(self, cohort: Cohort) -> Predictions:
        """Classify the unrotated scans. The variants are rotations and the baseline."""
        orientation_count = self.settings.orientations if self.predicts_variants else 1
        features = self.extract_features(
            self.preprocess_scans(cohort), orientation_count
        )
        logits = run_inference(self.network, self.prepare_inputs(features))
        columns = build_class_columns(logits[::orientation_count], self.classes)
        if self.predicts_variants:
            for index in range(1, orientation_count):
                class_indices = logits[index::orientation_count].argmax(axis=1)
                columns[f"predicted_turn_{index}"] = self.classes[class_indices]
            vectors = features.pattern_vectors[::orientation_count]
            columns["predicted_logistic"] = self.logistic_regression.predict(vectors)
        return Predictions(columns)

    def preprocess_scans(self, cohort: Cohort) -> Iterator[Scan]:
        """Read, denoise and contrast-stretch each row of a cohort.

        Parameters
        ----------
        cohort : Cohort

        Yields
        ------
        list of ndarray of uint8
            A slice or a volume for each MRI sequence, as in `read_sequences`.
        """
        for scan in read_sequences(cohort, self.settings.size, self.settings.voxel):
            check_deadline()
            yield [cache_by_content(denoise_and_stretch)(image) for image in scan]

    def extract_features(
        self, scans: Iterable[Scan], orientation_count: int | None = None
    ) -> WireframeFeatures:
        """Extract the wireframes at `threshold`, rotate them, and count their patterns.

        Parameters
        ----------
        scans : iterable of list of ndarray of uint8
            The preprocessed MRI sequences of each scan.
        orientation_count : int, optional
            The default is the `orientations` setting.

        Returns
        -------
        WireframeFeatures
            With `orientation_count` rows per scan, of which the first is unrotated.
        """
        threshold = self.threshold
        assert threshold is not None
        orientation_count = orientation_count or self.settings.orientations
        vectors, stored_wireframes = [], []
        for scan in scans:
            vectors.append(self._compute_vectors(scan, threshold, orientation_count))
            if self.settings.feed != "wireframe":
                continue
            unrotated = [
                extract_wireframe(image, threshold, self.settings.direct_neighbours)
                for image in scan
            ]
            rotated = [generate_orientations(w, orientation_count) for w in unrotated]
            for wireframes in zip(*rotated, strict=True):  # a slice is one voxel thick
                stored_wireframes.append([np.array(w, ndmin=3) for w in wireframes])
        return WireframeFeatures(np.vstack(vectors), np.array(stored_wireframes))

    def prepare_inputs(self, features: WireframeFeatures) -> np.ndarray:
        """Convert features to the network inputs that the `feed` setting selects.

        Parameters
        ----------
        features : WireframeFeatures

        Returns
        -------
        ndarray, shape (row_count, sequence_count, x, y, z)
            Pattern vectors as float32 volumes, or uint8 wireframes.
        """
        match self.settings.feed:
            case "counts":
                return reshape_vectors_to_volumes(features.pattern_vectors)
            case "column":
                return reshape_vectors_to_volumes(features.pattern_vectors, (256, 1, 1))
            case "scaled":  # the same input as the logistic regression's
                scaler = self.logistic_regression[:-1]
                scaled_vectors = scaler.transform(features.pattern_vectors)
                return reshape_vectors_to_volumes(scaled_vectors)
            case "wireframe":
                return features.wireframes

    def _compute_vectors(
        self, scan: Scan, threshold: int, orientation_count: int = 1
    ) -> np.ndarray:
        """Return one row per orientation, with 256 columns per MRI sequence."""
        check_deadline()
        settings = self.settings
        options = (
            threshold,
            settings.direct_neighbours,
            orientation_count,
            settings.stride,
        )
        return np.hstack([compute_rotated_vectors(image, *options) for image in scan])

    def _build_tensors(
        self, features: WireframeFeatures, cohort: Cohort
    ) -> TensorBatch:
        labels = cohort.labels.repeat(self.settings.orientations)
        return TensorBatch.from_class_names(
            self.prepare_inputs(features), labels, self.classes
        )

    def _select_threshold(
        self,
        train_scans: Sequence[Scan],
        train_labels: np.ndarray,
        validation_scans: Sequence[Scan],
        validation_labels: np.ndarray,
    ) -> int:
        """Return the threshold that minimises logistic regression's validation loss."""

        def compute_validation_loss(threshold: int) -> float:
            train_vectors, validation_vectors = (
                np.vstack([self._compute_vectors(scan, threshold) for scan in scans])
                for scans in (train_scans, validation_scans)
            )
            model = build_logistic_regression().fit(train_vectors, train_labels)
            probabilities = model.predict_proba(validation_vectors)
            return log_loss(validation_labels, probabilities, labels=self.classes)

        return min(CANDIDATE_THRESHOLDS, key=compute_validation_loss)


def _resplit_rows(
    train_set: TensorBatch, validation_set: TensorBatch, seed: int
) -> tuple[TensorBatch, TensorBatch]:
    """Pool the rotated samples, and resplit them at random with the same sizes."""
    inputs = torch.cat([train_set.images, validation_set.images])
    labels = torch.cat([train_set.get_labels(), validation_set.get_labels()])
    order = np.random.default_rng(seed).permutation(len(labels))
    train_rows, validation_rows = np.split(order, [len(train_set.images)])
    return (
        TensorBatch(inputs[train_rows], labels[train_rows]),
        TensorBatch(inputs[validation_rows], labels[validation_rows]),
    )
