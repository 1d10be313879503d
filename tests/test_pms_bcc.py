"""PMS-BCC's feature extractor, greedy training, tasks and pipeline."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation import position
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.models.initialisation import apply_he_initialisation
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.papers import pms_bcc
from brainmri_lib.papers.pms_bcc import greedy, tasks
from brainmri_lib.papers.pms_bcc.feature_selection import predict_nearest_neighbours
from brainmri_lib.papers.pms_bcc.network import (
    RandomSkipVGG,
    SkipConvolution,
    sample_skip_connections,
)
from brainmri_lib.prediction.saved_model import load_model
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference

FAST_SETTINGS = {"size": 32, "epochs": 3, "ants": 3, "iterations": 2, "batch_size": 8}
FAST_SETTINGS |= {"classifier.epochs": 10, "classifier.layer_steps": 10}


def assign_columns(cohort, **columns):
    return replace(cohort, table=cohort.table.assign(**columns))


def make_classifier_settings(**changes):
    return pms_bcc.PROFILES["course"].classifier.model_copy(update=changes)


@pytest.fixture
def graded_cohort(disc_cohort):
    """Equally many normal, low and high labels, as in a user's REMBRANDT manifest."""
    patient_numbers = disc_cohort.table["patient"].str[1:].astype(int)
    labels = np.array(["Normal", "low", "high"])[patient_numbers % 3]
    return assign_columns(disc_cohort, label=labels)


@pytest.fixture
def xor_datasets():
    """Training and validation points, labelled by the XOR of their signs."""
    points = np.random.default_rng(0).normal(size=(300, 2)).astype("float32")
    labels = points.prod(axis=1) > 0
    subsets = (slice(200), slice(200, None))
    return tuple(TensorBatch.from_arrays(points[r], labels[r]) for r in subsets)


def test_extractor_without_skips_matches_torchvision_vgg16():
    with torch.device("meta"):
        reference = torchvision.models.vgg16().features
    reference[0] = nn.Conv2d(1, 64, 3, padding=1)
    network, images = RandomSkipVGG(32, 2, skip_layers=[]), torch.rand(2, 1, 32, 32)
    apply_he_initialisation(network)
    tensors = network.layers.state_dict().values()
    state = dict(zip(reference.state_dict(), tensors, strict=True))
    reference.load_state_dict(state, assign=True)
    expected = reference(images).flatten(1)
    assert torch.allclose(network.extract_features(images), expected, atol=1e-5)
    network_with_skips = RandomSkipVGG(32, 2, range(2, 14))
    assert count_parameters(network_with_skips) == count_parameters(network)


def test_skip_connection_bypasses_zero_weight_convolution():
    layer, inputs = SkipConvolution(2, 4, has_skip=True), torch.rand(1, 2, 5, 5)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    assert torch.allclose(layer(inputs)[:, :2] * 2**0.5, inputs)
    assert not layer(inputs)[:, 2:].any()


def test_standardised_extractor_ignores_intensity_scale_and_offset():
    torch.manual_seed(0)
    network = RandomSkipVGG(32, 2, [5], width=1 / 16, standardise=True)
    apply_he_initialisation(network)
    images = torch.rand(2, 1, 32, 32)
    assert torch.allclose(network(3 * images + 1), network(images), atol=1e-3)
    assert not torch.allclose(network(1 - images), network(images), atol=1e-3)


def test_batch_norm_removes_scale_of_convolution_weights():
    torch.manual_seed(0)
    layer, inputs = SkipConvolution(2, 4, True, batch_norm=True), torch.rand(4, 2, 5, 5)
    expected = layer(inputs)
    layer.weight.data *= 10
    assert torch.allclose(layer(inputs), expected, atol=1e-2)


@pytest.mark.parametrize(("train_count", "class_count"), [(3, 2), (60, 2), (60, 3)])
def test_nearest_neighbours_match_scikit_learn(train_count, class_count):
    rng = np.random.default_rng(0)
    train, test = rng.normal(size=(train_count, 7)), rng.normal(size=(200, 7))
    labels = np.array(["c", "a", "b"])[np.arange(train_count) % class_count]
    reference = KNeighborsClassifier(min(5, train_count)).fit(train, labels)
    predicted_labels = predict_nearest_neighbours(train, labels, test)
    assert predicted_labels.tolist() == reference.predict(test).tolist()


def test_seed_and_probability_determine_skip_connections():
    assert sample_skip_connections(0.5, 0) == [5, 7, 10]  # as in the recorded runs
    assert sample_skip_connections(0.5, 1) != [5, 7, 10]
    assert sample_skip_connections(0, 0) == []
    assert sample_skip_connections(1, 0) == list(range(2, 14))


@pytest.mark.parametrize("method", ["conventional", "greedy", "autoencoder"])
def test_each_training_method_solves_xor(xor_datasets, method):
    settings = make_classifier_settings(units=32, epochs=40, layer_steps=50)
    network, _ = greedy.train_classifier(method, xor_datasets, 2, settings, seed=0)
    _, validation = xor_datasets
    predicted_labels = run_inference(network, validation.images.numpy()).argmax(axis=1)
    assert np.mean(predicted_labels == validation.labels.numpy()) > 0.9


def test_autoencoder_pretraining_converges_on_collinear_features():
    feature = np.random.default_rng(0).standard_t(3, (144, 1)).clip(-5, 5).astype("f4")
    dataset = TensorBatch.from_arrays(np.tile(2 * feature, 10), feature[:, 0] > 0)
    settings = make_classifier_settings(epochs=20, layer_steps=50)
    datasets = dataset, dataset
    _, history = greedy.train_classifier("autoencoder", datasets, 2, settings, seed=0)
    assert history["validation_accuracy"].iloc[-1] > 0.9


@pytest.mark.parametrize(
    ("method", "uses_labels"), [("greedy", True), ("autoencoder", False)]
)
def test_pretraining_freezes_earlier_layers_and_uses_labels_only_if_supervised(
    xor_datasets, method, uses_labels, monkeypatch
):
    def initialise_with_fixed_seed(network):
        """Give the first layer the same initial weights at any depth."""
        torch.manual_seed(0)
        apply_he_initialisation(network)

    def pretrain_first_layer(method, datasets, depth):
        settings = make_classifier_settings(
            hidden_layers=depth, epochs=0, layer_steps=20, units=8
        )
        network, _ = greedy.train_classifier(method, datasets, 2, settings, seed=0)
        return network[0][0].weight

    monkeypatch.setattr(greedy, "apply_he_initialisation", initialise_with_fixed_seed)
    inverted = tuple(data._replace(labels=1 - data.labels) for data in xor_datasets)
    weights = pretrain_first_layer(method, xor_datasets, 1)
    assert not weights.equal(pretrain_first_layer("conventional", xor_datasets, 1))
    assert weights.equal(pretrain_first_layer(method, xor_datasets, 3))
    assert weights.equal(pretrain_first_layer(method, inverted, 1)) != uses_labels


def test_tasks_normalise_label_and_grade_spellings(graded_cohort):
    assert tasks.label_for_detection(graded_cohort).classes == ["normal", "tumour"]
    assert tasks.label_for_grading(graded_cohort).classes == ["high", "low", "normal"]
    labels = ["Healthy", "no tumor", "a", "a", "a", "a", "a", "a", "a", "a"] * 6
    grades = ["", "II", "II", "2", "2.0", "WHO grade iii", "3", "NA", "--", ""] * 6
    cohort = assign_columns(graded_cohort, label=labels, grade=grades)
    expected = ["normal"] * 2 + ["grade II"] * 3 + ["grade III"] * 2
    assert tasks.label_for_grading(cohort).labels.tolist() == expected * 6


def test_tasks_reject_cohort_without_required_classes(disc_cohort, graded_cohort):
    with pytest.raises(InputError, match="labelled 'normal'.*large, small"):
        Run(pms_bcc.CLASSIFICATION, disc_cohort)
    run = Run(pms_bcc.CLASSIFICATION, disc_cohort, task="as-labelled")
    assert run.cohort.classes == ["large", "small"]
    binary_cohort = tasks.label_for_detection(graded_cohort)
    with pytest.raises(InputError, match="two grades or more"):
        Run(pms_bcc.CLASSIFICATION, binary_cohort, task="grading")


def test_detection_task_excludes_near_empty_slice(graded_cohort):
    near_empty_image = np.zeros((32, 32), np.uint8)
    near_empty_image[10:14, 10:14] = 200
    Image.fromarray(near_empty_image).save(graded_cohort.get_paths()[4])
    all_ids = graded_cohort.table["id"]
    retained_ids = tasks.label_for_detection(graded_cohort).table["id"]
    assert set(all_ids) - set(retained_ids) == {all_ids[4]}


def test_slice_sample_is_balanced_seeded_and_independent_of_row_order(disc_cohort):
    def sample_ids(cohort, seed=0, prefer_largest_tumours=False):
        sample = tasks.sample_slices(cohort, 20, prefer_largest_tumours, seed)
        return set(sample.table["id"])

    ids = sample_ids(disc_cohort)
    assert (disc_cohort.select_ids(ids).labels == "large").sum() == 10
    assert ids == sample_ids(disc_cohort[::-1])
    assert ids != sample_ids(disc_cohort, seed=1)
    assert len(tasks.sample_slices(disc_cohort, 200, False, 0)) == len(disc_cohort)
    single_class_cohort = assign_columns(disc_cohort, label="tumour")
    largest_ids = sample_ids(single_class_cohort, prefer_largest_tumours=True)
    assert set(disc_cohort.select_ids(largest_ids).labels) == {"large"}


def test_copies_are_rotated_and_cross_only_published_split(graded_cohort):
    changes = FAST_SETTINGS | {"copies": 2}
    run = Run(pms_bcc.CLASSIFICATION, graded_cohort, "published", changes=changes)
    split = run.split(1)
    assert len(run.cohort) == 3 * len(graded_cohort)
    assert set(split.train.table["source_id"]) & set(split.test.table["source_id"])
    same_source = run.cohort[:: len(graded_cohort)]
    assert same_source.table["source_id"].nunique() == 1
    images = pms_bcc.PmsBccClassifier(run.settings).preprocess_images(same_source)
    assert len(np.unique(images, axis=0)) == 3
    patient_run = Run(pms_bcc.CLASSIFICATION, graded_cohort, changes=changes)
    assert len(patient_run.cohort) == len(graded_cohort)


def test_position_classifier_separates_central_slices(disc_cohort):
    slice_numbers = np.arange(60) % 20
    cohort = assign_columns(disc_cohort, slice=slice_numbers.astype(str), slices="20")
    positions = position.compute_slice_positions(cohort)
    is_central = abs(slice_numbers - 10) < 5
    classifier = position.create_position_classifier().fit(positions, is_central)
    assert classifier.score(positions, is_central) == 1


@pytest.mark.parametrize(
    ("task", "normalise"), [("detection", False), ("grading", True)]
)
def test_run_records_and_saves_every_variant(graded_cohort, tmp_path, task, normalise):
    changes = FAST_SETTINGS | {"batch_norm": normalise, "standardise": normalise}
    cohort = assign_columns(graded_cohort, slice=["1", "2", ""] * 20, slices="3")
    run = Run(pms_bcc.CLASSIFICATION, cohort, task=task, seed=1, changes=changes)
    run.cross_validate(tmp_path)
    record = Record.load(tmp_path)
    predicted_labels = record.predictions.filter(like="predicted")
    assert predicted_labels.shape[1] == 8
    assert predicted_labels.isin(run.cohort.classes).all(axis=None)
    networks = {"extractor", "greedy", "conventional", "autoencoder"}
    assert set(record.history["network"]) == networks
    assert len(record.info.folds[0].details["ant_lion"]["curve"]) == 3

    model, test = load_model(tmp_path), run.split(1).test
    columns = model.predict(test).columns
    for name, expected in predicted_labels.items():
        assert columns[name].tolist() == expected.tolist()
    without_positions = replace(test, table=test.table[["id", "image"]])
    assert "predicted_position" not in model.predict(without_positions).columns


def test_position_baseline_is_omitted_if_training_had_no_positions(graded_cohort):
    run = Run(pms_bcc.CLASSIFICATION, graded_cohort, changes=FAST_SETTINGS)
    pipeline, record = run.fit_fold(1)
    test = assign_columns(run.split(1).test.drop_annotations(), slice="1", slices="3")
    columns = pipeline.predict(test).columns
    assert "predicted_position" not in columns
    assert columns["predicted"].tolist() == record.predictions["predicted"].tolist()


def test_tcga_lgg_retains_every_tumour_and_published_sample_has_200_slices(
    require_real_data,
):
    cohort = tasks.label_for_detection(read_cohort(require_real_data("tcga_lgg")))
    assert (cohort.labels == "tumour").sum() == 459
    sample = pms_bcc.build_published_cohort(cohort, pms_bcc.PROFILES["course"], seed=0)
    assert np.unique(sample.labels, return_counts=True)[1].tolist() == [100, 100]


def test_completed_searches_are_restored_from_checkpoints(tmp_path, monkeypatch):
    rng, settings = np.random.default_rng(0), pms_bcc.PROFILES["quick"]
    features = rng.random((20, 6)), rng.random((10, 6))
    labels = np.arange(20) % 2, np.arange(10) % 2
    original, resumed = (pms_bcc.PmsBccClassifier(settings) for _ in range(2))
    original.select_features(features, labels, Checkpoints(tmp_path))
    monkeypatch.delattr(pms_bcc.SubsetSelector, "fit")
    resumed.select_features(features, labels, Checkpoints(tmp_path))
    np.testing.assert_equal(resumed.feature_masks, original.feature_masks)
    assert resumed.details == original.details
    changed_features = 1 - features[0], features[1]
    with pytest.raises(AttributeError):  # different features require a new search
        resumed.select_features(changed_features, labels, Checkpoints(tmp_path))
