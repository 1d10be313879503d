"""Qureshi's accuracy metric, texture and wavelet features, classifiers and pipeline."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats
from skimage.measure import block_reduce, shannon_entropy
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from brainmri_lib import load_model
from brainmri_lib.data.offline_augmentation import add_augmented_copies
from brainmri_lib.data.readers import read_image
from brainmri_lib.evaluation import metrics
from brainmri_lib.evaluation.intervals import estimate
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.evaluation.scoreboard import build_scoreboard, is_headline
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.papers import qureshi
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.papers.qureshi import classifiers
from brainmri_lib.papers.qureshi.metrics import compute_paper_accuracy
from brainmri_lib.papers.qureshi.network import UltraLight
from brainmri_lib.papers.qureshi.pipeline import _compare_kernels
from brainmri_lib.papers.qureshi.texture import extract_texture_features
from brainmri_lib.papers.qureshi.wavelet import remove_horizontal_and_vertical_detail
from brainmri_lib.results import recorded

# Table 4 prints each class's TP, FN and FP. Any matrix with those has the same metrics.
CUBIC_CONFUSION_MATRIX = [[283, 2, 0], [3, 137, 2], [0, 0, 186]]
QUARTIC_CONFUSION_MATRIX = [[183, 102, 0], [34, 61, 47], [122, 46, 18]]
FAST_SETTINGS = {"size": 16, "epochs": 1}


def expand_confusion_matrix(confusion_matrix):
    """Return a table of predictions that has this confusion matrix."""
    cells = [(label, predicted) for label in "GMP" for predicted in "GMP"]
    rows = np.repeat(cells, np.ravel(confusion_matrix), axis=0)
    return pd.DataFrame(rows, columns=["label", "predicted"]).assign(patient="all")


@pytest.mark.parametrize(
    ("confusion_matrix", "error_counts", "class_accuracies", "claim", "accuracy"),
    [
        (
            CUBIC_CONFUSION_MATRIX,
            [[2, 5, 0], [3, 2, 2]],
            [99.18, 98.86, 99.67],
            99.24,
            98.86,
        ),
        (
            QUARTIC_CONFUSION_MATRIX,
            [[102, 81, 168], [156, 148, 47]],
            [50.39, 53.36, 54.93],
            52.89,
            42.74,
        ),
    ],
)
def test_paper_accuracy_reproduces_table_4(
    confusion_matrix, error_counts, class_accuracies, claim, accuracy
):
    predictions = expand_confusion_matrix(confusion_matrix)
    counts = metrics.compute_confusion_counts(predictions, np.ones((1, 613)))
    assert [counts.fn[0].tolist(), counts.fp[0].tolist()] == error_counts

    def compute_percentage(metric):
        return round(100 * estimate(predictions, metric).value, 2)

    assert compute_percentage(compute_paper_accuracy) == claim
    assert compute_percentage(metrics.accuracy) == accuracy
    actual = [
        compute_percentage(partial(compute_paper_accuracy, label=label))
        for label in "GMP"
    ]
    # The paper rounds 50.385 to 50.39.
    assert actual == pytest.approx(class_accuracies, abs=0.011)


def test_network_has_52_million_parameters_at_224_px():
    with torch.device("meta"):
        network = UltraLight(224)
    assert sum(p.numel() for p in network.parameters()) // 10**6 == 52


@pytest.mark.parametrize("seed", range(3))
def test_texture_features_match_numpy_and_scipy(seed):
    image = (255 * np.random.default_rng(seed).random((9, 14)) ** 2).astype(np.uint8)
    left, right = (pixels.ravel() // 32.0 for pixels in (image[:, :-1], image[:, 1:]))
    _, pair_counts = np.unique(8 * left + right, return_counts=True)
    intensities = image.ravel() / 255
    expected = {
        "contrast": np.mean((left - right) ** 2),
        "correlation": np.corrcoef(left, right)[0, 1],
        "energy": np.sum((pair_counts / len(left)) ** 2),
        "homogeneity": np.mean(1 / (1 + (left - right) ** 2)),
        "mean": intensities.mean(),
        "standard deviation": intensities.std(),
        "entropy": shannon_entropy(image),
        "root mean square": np.sqrt(np.mean(intensities**2)),
        "variance": intensities.var(),
        "sum": intensities.sum(),
        "smoothness": intensities.var() / (1 + intensities.var()),
        "kurtosis": stats.kurtosis(intensities, fisher=False),
        "skewness": stats.skew(intensities),
    }
    assert extract_texture_features(image) == pytest.approx(expected)


@pytest.mark.parametrize("intensity", [0, 77])
def test_constant_image_has_finite_texture_features(intensity):
    features = extract_texture_features(np.full((8, 8), intensity, np.uint8))
    assert np.isfinite(list(features.values())).all()


def test_wavelet_step_preserves_block_means_and_diagonal_detail():
    image = np.random.default_rng(0).random((16, 16))
    downsampled = block_reduce(image, 2, np.mean)
    checkerboard = np.array([[1, -1], [-1, 1]])
    means = block_reduce(downsampled, 2, np.mean)
    diagonal = block_reduce(downsampled * np.tile(checkerboard, (4, 4)), 2, np.mean)
    expected = np.kron(means, np.ones((2, 2))) + np.kron(diagonal, checkerboard)
    assert np.allclose(remove_horizontal_and_vertical_detail(image), 2 * expected)


def test_subforest_matches_smaller_random_forest(monkeypatch):
    features, labels = make_classification(
        200, n_informative=5, n_classes=3, random_state=0
    )
    train, test_features = (features[:100], labels[:100]), features[100:]
    monkeypatch.setattr(classifiers, "TREE_COUNTS", (7, 20))
    forest = classifiers.make_random_forest(seed=3).fit(*train)
    reference = RandomForestClassifier(7, random_state=3).fit(*train)
    predictions = classifiers.predict_with_subforests(forest, test_features)
    assert np.array_equal(predictions["forest7"], reference.predict(test_features))


@pytest.mark.parametrize("sample_count", [200, 10**5])
@pytest.mark.parametrize(("scale_kernel", "gamma"), [(True, "auto"), (False, 1)])
def test_svm_matches_libsvm_cubic_kernel(scale_kernel, gamma, sample_count):
    features, labels = make_classification(
        200, n_informative=5, n_classes=3, random_state=0
    )
    reference = OneVsRestClassifier(SVC(kernel="poly", gamma=gamma, coef0=1))
    expected = reference.fit(scale(features), labels).decision_function(scale(features))
    svm = classifiers.make_svm(sample_count=sample_count, scale_kernel=scale_kernel)
    scores = svm.fit(features, labels).decision_function(features)
    assert np.allclose(scores, expected, atol=1e-2)


@pytest.mark.parametrize("kernel", classifiers.KERNELS)
def test_svm_scores_are_equal_with_and_without_kernel_matrix(kernel):
    features, labels = np.random.default_rng(0).normal(size=(60, 9)), np.arange(60) % 3
    with_matrix, without_matrix = (
        classifiers.make_svm(kernel, sample_count=count).fit(features, labels)
        for count in (60, 10**5)
    )
    assert not callable(without_matrix[-1].estimator.kernel)
    assert with_matrix.decision_function(features) == pytest.approx(
        without_matrix.decision_function(features), abs=1e-2
    )


@pytest.mark.parametrize("variant", ["plain", "wavelet", "augmented"])
def test_pipeline_matches_reference_svm_on_hybrid_features(disc_cohort, variant):
    changes = FAST_SETTINGS | {"variant": variant, "rivals": False}
    run = Run(qureshi.CLASSIFICATION, disc_cohort, changes=changes)
    (pipeline, record), split = run.fit_fold(1), run.split(1)

    def load_images(cohort):
        images = map(read_image, cohort.get_paths())
        if variant == "wavelet":
            images = map(remove_horizontal_and_vertical_detail, images)
        return np.stack([resize_image(rescale_to_uint8(x), (16, 16)) for x in images])

    def extract_features(images):
        network = pipeline.network.cpu()
        with torch.no_grad():
            feature_map = network.stages(torch.tensor(images)[:, None] / 255)
            deep = network.fc1(feature_map.flatten(1))
        texture = [list(extract_texture_features(image).values()) for image in images]
        return np.hstack([deep.numpy(), texture])

    images = [load_images(split.train), load_images(split.validation)]
    labels = [split.train.labels, split.validation.labels]
    if variant == "augmented":  # one sample per training image, and none for validation
        augmented_cohort = add_augmented_copies(split.train, 1)[len(split.train) :]
        images.append(pipeline.preprocess_images(augmented_cohort))
        labels.append(split.train.labels)
        assert not np.array_equal(images[-1], images[0])
    features = extract_features(np.concatenate(images))
    scaler = StandardScaler().fit(features)
    reference = SVC(kernel="poly", degree=3, gamma=1 / 1037, coef0=1)
    reference.fit(scaler.transform(features), np.concatenate(labels))

    test_images = load_images(split.test)
    test_features = extract_features(test_images)
    expected_scores = reference.decision_function(scaler.transform(test_features))
    assert test_features.shape == (len(split.test), 1037)
    actual_features = pipeline.extract_features(pipeline.preprocess_images(split.test))
    np.testing.assert_allclose(actual_features, test_features, atol=1e-3)
    scores = record.predictions[["score_large", "score_small"]].to_numpy().T
    assert scores == pytest.approx(np.outer([-1, 1], expected_scores), abs=0.005)
    assert estimate(record.predictions, metrics.accuracy).value > 0.9


def test_centred_network_subtracts_training_mean_after_reloading(disc_cohort, tmp_path):
    changes = FAST_SETTINGS | {"variant": "plain", "rivals": False}
    changes |= {"centre_inputs": True, "scale_kernel": False}
    run = Run(qureshi.CLASSIFICATION, disc_cohort, changes=changes)
    run.save_model(*run.fit_fold(1), tmp_path / "fold-1.safetensors")
    pipeline = load_model(tmp_path / "fold-1.safetensors").pipeline
    images = pipeline.preprocess_images(run.split(1).train)
    actual = pipeline.extract_features(images)[:, :1024]
    network = pipeline.network.cpu()
    inputs = torch.tensor(images - images.mean(axis=0)).float()[:, None]
    with torch.no_grad():
        expected = network.fc1(network.stages(inputs).flatten(1))
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-3)
    assert pipeline.svm[-1].estimator.kernel.keywords["gamma"] == 1


def test_kernels_are_compared_on_rows_that_neither_was_fitted_to():
    features, labels = make_classification(120, 8, flip_y=0.3, random_state=0)
    scaled = StandardScaler().fit(features[:80]).transform(features)
    expected = {
        f"{name}_kernel_validation_accuracy": SVC(kernel="poly", gamma=gamma, coef0=1)
        .fit(scaled[:80], labels[:80])
        .score(scaled[80:], labels[80:])
        for name, gamma in [("scaled", "auto"), ("unscaled", 1)]
    }
    assert _compare_kernels(features, labels, 80) == pytest.approx(expected)


def test_network_learns_without_svm(disc_cohort):
    """The SVM separates the discs even on random features, so it proves no training."""
    changes = {"size": 16, "epochs": 10, "learning_rate": 1e-3, "rivals": False}
    changes["momentum"] = 0.9
    _, record = Run(qureshi.CLASSIFICATION, disc_cohort, changes=changes).fit_fold(1)
    predictions = record.predictions
    assert (predictions["predicted_softmax"] == predictions["label"]).mean() > 0.9


def test_highest_of_three_class_scores_is_predicted_class(disc_cohort):
    labels = np.array([*"abc"])[np.arange(len(disc_cohort)) // 3 % 3]
    cohort = replace(disc_cohort, table=disc_cohort.table.assign(label=labels))
    changes = FAST_SETTINGS | {"rivals": False}
    pipeline, _ = Run(qureshi.CLASSIFICATION, cohort, changes=changes).fit_fold(1)
    pipeline.predicts_variants = False
    columns = pd.DataFrame(pipeline.predict(cohort.drop_annotations()).columns)
    assert list(columns) == ["predicted", "score_a", "score_b", "score_c"]
    best_columns = columns.filter(like="score_").idxmax(axis=1)
    assert best_columns.tolist() == ("score_" + columns["predicted"]).tolist()
    assert columns["predicted"].nunique() == 3


def test_published_protocol_tests_one_fifth_of_original_images(disc_cohort):
    run = Run(
        qureshi.CLASSIFICATION,
        disc_cohort,
        "published",
        "course",
        changes=FAST_SETTINGS,
    )
    assert run.folds == [1]
    predictions = run.fit_fold(1)[1].predictions
    assert len(predictions) == len(disc_cohort) / 5
    assert set(predictions["id"]) < set(disc_cohort.table["id"])
    assert predictions.filter(like="predicted_").shape[1] == 18


def test_single_published_fold_is_complete_run_on_scoreboard():
    records = [recorded("qureshi", "figshare", p) for p in ("published", "patient")]
    assert all(is_headline(record, qureshi.CLASSIFICATION) for record in records)
    assert not is_headline(records[1].select_fold(1), qureshi.CLASSIFICATION)
    scoreboard = build_scoreboard(records, EXPERIMENTS)
    assert scoreboard["Claimed"].tolist() == ["98.86% at 224 px", "99.24% at 224 px"]


def test_pipeline_fits_minimal_cohort_of_blank_images(disc_cohort):
    cohort = disc_cohort[:30:3]
    for path in cohort.get_paths():
        Image.new("L", (32, 32)).save(path)
    changes = FAST_SETTINGS | {"variant": "plain"}
    pipeline, record = Run(qureshi.CLASSIFICATION, cohort, changes=changes).fit_fold(1)
    assert "predicted_knn9" in record.predictions
    assert "tsne_x" not in pipeline.predict(cohort).columns
