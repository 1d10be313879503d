"""Classifiers that cannot recognise a tumour. A useful method must outperform them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.evaluation import position
from brainmri_lib.imaging.resize import compute_block_means, resize_image
from brainmri_lib.imaging.skull import segment_head

BaselineFeatures = dict[str, np.ndarray]
# Records and audit reports store these keys.
BASELINE_TITLES = {
    "commonest": "Always the majority class",
    "thumbnail": "Nearest thumbnail",
    "outline": "Head silhouette alone",
    "shape": "Image dimensions alone",
    "position": "Slice position alone",
}


def extract_baseline_features(image: np.ndarray) -> BaselineFeatures:
    """Extract the features that each baseline uses from one image.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)

    Returns
    -------
    dict of str to ndarray, shape (feature_count,)
        A constant, a 16 × 16 thumbnail, a 16 × 16 silhouette of the head, and the
        image's dimensions, under the keys of `BASELINE_TITLES`.
    """
    height, width = image.shape
    silhouette = segment_head(resize_image(image, (128, 128)))
    return {
        "commonest": np.zeros(1),
        "thumbnail": compute_block_means(image, 16).ravel(),
        "outline": compute_block_means(silhouette, 16).ravel(),
        "shape": np.array([height, width, height / width]),
    }


def create_baseline_classifier(name: str) -> Any:
    """Create the classifier of one baseline.

    Parameters
    ----------
    name : str
        A key of `BASELINE_TITLES`.

    Returns
    -------
    estimator
        An unfitted scikit-learn classifier.
    """
    return {
        "commonest": DummyClassifier(),
        "thumbnail": KNeighborsClassifier(1),
        "outline": RidgeClassifier(),
        "shape": DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
        "position": position.create_position_classifier(),
    }[name]


def stack_baseline_features(
    image_features: Iterable[BaselineFeatures], cohort: Cohort
) -> BaselineFeatures:
    """Stack the features of a cohort's images into one matrix per baseline.

    Parameters
    ----------
    image_features : iterable of dict of str to ndarray
        The result of `extract_baseline_features` for each row of `cohort`.
    cohort : Cohort
        If it has slice positions, they are added under "position".

    Returns
    -------
    dict of str to ndarray, shape (image_count, feature_count)
    """
    rows = list(image_features)
    features = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    if position.has_positions(cohort):
        features["position"] = position.compute_slice_positions(cohort)
    return features


def cross_predict_baselines(
    features: BaselineFeatures, labels: np.ndarray, folds: np.ndarray
) -> dict[str, np.ndarray]:
    """Predict each row with baselines that were fitted on the other folds.

    Parameters
    ----------
    features : dict of str to ndarray, shape (image_count, feature_count)
    labels : ndarray of str, shape (image_count,)
    folds : ndarray of int, shape (image_count,)
        Rows of fold 0 are used only for training, and their prediction is "".

    Returns
    -------
    dict of str to ndarray of str, shape (image_count,)
        The predicted labels of each baseline.
    """
    predicted_labels = {name: np.zeros_like(labels) for name in features}
    for fold in np.unique(folds[folds > 0]):
        is_test = folds == fold
        for name, matrix in features.items():
            classifier = create_baseline_classifier(name)
            classifier.fit(matrix[~is_test], labels[~is_test])
            predicted_labels[name][is_test] = classifier.predict(matrix[is_test])
    return predicted_labels
