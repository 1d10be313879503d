"""The joint model's geometry, loss, abstention rules and weights files."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.spatial.distance import mahalanobis
from skimage.draw import ellipse

from brainmri_lib import InputError, Run, load_model
from brainmri_lib.data.readers import read_image
from brainmri_lib.data.scan import Scan
from brainmri_lib.evaluation.overlap import compute_dice, compute_hd95
from brainmri_lib.imaging import HeadCrop, crop_heads
from brainmri_lib.methods import joint
from brainmri_lib.methods.joint import (
    NO_CLEAR_TUMOUR,
    OUT_OF_DISTRIBUTION,
    AbstentionThresholds,
    CropBoxes,
    JointModel,
    JointNetwork,
    dihedral,
    ood_detection,
    views,
)
from brainmri_lib.methods.joint.model_card import ModelCard
from brainmri_lib.methods.joint.postprocessing import JointPredictions
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.prediction import SHIPPED_MODEL_PATH
from brainmri_lib.prediction.joint_predictor import predict_scan
from brainmri_lib.training import TensorBatch, Trainer, TrainingSettings

TINY_SETTINGS = {"pretrained": False, "size": 64, "width": 8, "epochs": 1}
RELEASED_THRESHOLDS = {
    "max_ood_score": 1,
    "min_peak": 0.7,
    "borderline_ood_score": 0.8,
    "borderline_min_peak": 0.995,
    "scan_fraction": 0.5,
    "tumour_slice_fraction": 0.5,
}


def make_ellipse_mask(shape, centre, radii):
    mask = np.zeros(shape, dtype=bool)
    mask[ellipse(*centre, *radii, shape)] = True
    return mask


def make_random_masks(mask_count, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(70, 186, (mask_count, 2))
    radii = rng.uniform(9, 30, (mask_count, 2))
    shapes = [(256, 256)] * mask_count
    return np.stack(list(map(make_ellipse_mask, shapes, centres, radii)))


def read_card_json(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["card"])


def test_convolutional_network_has_at_most_five_million_parameters():
    network = JointNetwork(3, joint.PROFILES["course"].width, pretrained=False)
    assert count_parameters(network) <= 5_000_000


def test_masked_pooling_ignores_features_outside_mask():
    features, tumour_map = torch.rand(1, 5, 4, 4), torch.zeros(1, 1, 8, 8)
    tumour_map[..., 2:4, 4:8] = 1
    expected = features[..., 1, 2:].mean(dim=-1)
    pooled = joint.apply_masked_pooling(tumour_map, features)
    torch.testing.assert_close(pooled, expected, atol=1e-3, rtol=0)


def compute_itk_hd95(first_mask, second_mask):
    """HD95 from ITK's contour filter and its Maurer distance transform."""
    contours = [
        sitk.BinaryContour(sitk.GetImageFromArray(np.pad(mask, 1).astype(np.uint8)))
        for mask in (first_mask, second_mask)
    ]
    percentiles = []
    for source, target in (contours, contours[::-1]):
        distance_map = sitk.SignedMaurerDistanceMap(target, squaredDistance=False)
        distances = np.abs(sitk.GetArrayFromImage(distance_map))
        on_contour = sitk.GetArrayFromImage(source) > 0
        percentiles.append(np.percentile(distances[on_contour], 95))
    return max(percentiles)


def test_hd95_agrees_with_itk():
    first = make_random_masks(8)
    second = make_random_masks(8, seed=1) | make_random_masks(8, seed=2)
    second[:4] = np.roll(first[:4], (3, -5), axis=(1, 2))  # overlapping pairs too
    expected = list(map(compute_itk_hd95, first, second))
    assert list(map(compute_hd95, first, second)) == pytest.approx(expected, abs=1e-3)
    empty = np.zeros((30, 40), dtype=bool)
    assert (compute_hd95(empty, empty), compute_hd95(empty, ~empty)) == (0, 50)


@pytest.mark.parametrize("pixel_aspect_ratio", [1, 0.5])
@pytest.mark.parametrize("shape", [(256, 256), (300, 700), (1024, 600)])
def test_head_crop_is_square_in_millimetres_and_invertible(shape, pixel_aspect_ratio):
    radii = 100, 100 * pixel_aspect_ratio
    image = 100 * make_ellipse_mask(shape, np.multiply(shape, [0.45, 0.6]), radii)
    mask = make_ellipse_mask(shape, np.multiply(shape, [0.4, 0.62]), (25, 15))
    head_crop = HeadCrop.from_image(image, pixel_aspect_ratio)
    head_fraction = (head_crop.crop_and_normalise(image) > 127).mean()
    assert head_fraction == pytest.approx(np.pi / 4, abs=0.15)
    restored_mask = head_crop.invert_crop(head_crop.crop(mask), shape) > 0.5
    assert compute_dice(restored_mask, mask) > 0.98


def test_roi_crop_centres_tumour_and_is_invertible():
    masks = torch.tensor(make_random_masks(12))[:, None].float()
    boxes = CropBoxes.from_masks(masks)
    crops = boxes.crop(masks, 128)
    assert CropBoxes.from_masks(crops).centres.abs().max() < 0.02
    assert ((boxes.invert_crop(crops, 256) > 0.5) != masks).sum() < 0.01 * masks.sum()


def test_random_crop_transforms_mask_and_ignores_label_only_if_tumour_is_missed():
    torch.manual_seed(0)
    masks = torch.tensor(make_random_masks(200))[:, None].float()
    masks[:20] = 0  # a healthy class keeps its label
    labels = torch.zeros(200, dtype=int)
    batch = views.sample_random_crops(TensorBatch(masks, labels, masks), 64)
    assert ((batch.images > 0) == (batch.masks > 0)).all()
    is_ignored = batch.labels == views.IGNORED_LABEL
    assert 0 < is_ignored.sum() < 30
    assert torch.equal(is_ignored[20:], batch.masks[20:].sum((1, 2, 3)) < 4)
    assert not is_ignored[:20].any()


def test_dihedral_transforms_share_one_canonical_orientation():
    image = torch.rand(1, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    copies = torch.cat([dihedral.apply_dihedral_transform(image, i) for i in range(8)])
    indices = dihedral.find_canonical_transforms(copies)
    canonical = dihedral.transform_each_image(copies, indices)
    assert len(copies.unique(dim=0)) == 8
    assert len(canonical.unique(dim=0)) == 1
    restored = dihedral.transform_each_image(canonical, indices, inverse=True)
    assert torch.equal(restored, copies)


def test_orientation_network_learns_to_restore_upright_images():
    torch.manual_seed(0)
    images = 0.5 * torch.rand(96, 1, 64, 64)
    images[..., :16, 16:48] = 1  # marks the top of every image
    network = joint.OrientationNetwork()
    settings = TrainingSettings(epochs=5, batch_size=16, learning_rate=0.005)
    train, test = TensorBatch(images[1:]), TensorBatch(images[:1])
    Trainer(network, joint.compute_orientation_loss, train, settings).fit(test)
    copies = torch.cat(
        [dihedral.apply_dihedral_transform(test.images, index) for index in range(8)]
    )
    indices = network.cpu()(copies).argmax(dim=1).tolist()
    [restored] = dihedral.transform_each_image(copies, indices).unique(dim=0)
    assert (restored[..., :16, 16:48] == 1).all()


def test_distortion_moves_image_and_mask_together():
    masks = torch.tensor(make_random_masks(32))[:, None].float()
    batch, crops = TensorBatch(masks, torch.zeros(32, dtype=int), masks), {}
    for distort in (False, True):
        torch.manual_seed(0)
        crops[distort] = views.sample_random_crops(batch, 128, distort=distort)
    mask = crops[True].masks.numpy() > 0.5
    assert compute_dice(crops[True].images.numpy() > 0.45, mask) > 0.99
    assert 0.85 < compute_dice(crops[False].masks.numpy() > 0.5, mask) < 0.98


@torch.no_grad()
def test_first_pass_returns_statistics_of_whole_head():
    model = JointModel(joint.ModelCard(classes=["a", "b"], size=64, width=8)).eval()
    images = torch.rand(2, 1, 256, 256)
    actual = model.predict_coarse_to_fine(images)[0].statistics
    torch.testing.assert_close(actual, model.compute_statistics(images))


def test_loss_is_finite_when_every_crop_misses_tumour():
    labels = torch.full((2,), views.IGNORED_LABEL)
    batch = TensorBatch(None, labels, torch.zeros(2, 1, 8, 8))
    outputs = [torch.full((2, 1, 4, 4), -20.0), torch.rand(2, 3), torch.rand(2, 3)]
    loss = joint.compute_joint_loss(outputs, batch)["loss"]
    assert loss == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("probability", [0.9, 0.01])
def test_main_component_is_kept_at_any_peak_probability(probability):
    small = make_ellipse_mask((64, 64), (10, 10), (4, 4))
    large = make_ellipse_mask((64, 64), (40, 40), (9, 9))
    tumour_map = probability * torch.tensor(small | large)[None, None]
    assert np.array_equal(joint.keep_main_component(tumour_map)[0, 0] > 0.5, large)


def test_ood_score_agrees_with_scipy_mahalanobis_distance(monkeypatch):
    monkeypatch.setattr(ood_detection, "RIDGE", 0)
    rng = np.random.default_rng(0)
    points = np.float32(rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4)))
    features, degraded_features = torch.tensor(points).chunk(2)
    detector = joint.MahalanobisDetector(4)
    detector.fit(features, degraded_features)
    mean, precision = points.mean(0), np.linalg.inv(np.cov(points.T))
    distances = [mahalanobis(point, mean, precision) for point in points[:1000]]
    scale = np.quantile(distances, ood_detection.IN_DISTRIBUTION_QUANTILE)
    assert detector(features).numpy() == pytest.approx(distances / scale, rel=1e-2)


@pytest.mark.parametrize(
    ("peaks", "ood_scores", "changes", "expected"),
    [
        ([0.8, 0.1, 0.1], [0.5, 0.5, 2], {}, ""),
        ([0.8, 0.1, 0.1], [0.5, 2, 2], {}, OUT_OF_DISTRIBUTION),
        ([1, 1, 1], [0.5, 2, 2], {}, OUT_OF_DISTRIBUTION),
        ([0.1, 0.1, 0.1], [0.5, 0.5, 2], {}, NO_CLEAR_TUMOUR),
        ([0.1, 0.1, 1], [0.5, 0.5, 2], {}, OUT_OF_DISTRIBUTION),
        ([0.8, 0.1, 0.1], [0.9, 0.5, 0.5], {}, NO_CLEAR_TUMOUR),
        ([1], [2], {"max_ood_score": 3}, ""),
        ([0.8], [0.5], {"min_peak": 0.9}, NO_CLEAR_TUMOUR),
        ([0.8], [0.9], {"borderline_ood_score": 0.95}, ""),
        ([0.8], [0.9], {"borderline_min_peak": 0.75}, ""),
        ([0.8, 0.1, 0.1], [0.5, 2, 2], {"scan_fraction": 0.3}, ""),
        ([1, 0.1, 1], [0.5, 0.5, 2], {"tumour_slice_fraction": 0.3}, ""),
    ],
)
def test_scan_abstention_follows_thresholds(peaks, ood_scores, changes, expected):
    scores = {"peak": np.array(peaks), "novelty": np.array(ood_scores)}
    assert AbstentionThresholds(**changes).decide_scan(scores) == expected


def test_weights_file_without_thresholds_loads_released_values(tmp_path):
    card = read_card_json(SHIPPED_MODEL_PATH)
    del card["abstention"]
    card["format"] = 1
    path = tmp_path / "released.safetensors"
    save_file(load_file(SHIPPED_MODEL_PATH), path, {"card": json.dumps(card)})
    for model in (JointModel.load(path), load_model(path).pipeline.model):
        assert model.card.abstention.model_dump() == RELEASED_THRESHOLDS


def test_weights_file_with_missing_tensor_is_rejected(tmp_path):
    arrays, metadata = JointModel.load(SHIPPED_MODEL_PATH).export_state()
    del arrays["novelty.mean"]
    save_file(arrays, path := tmp_path / "damaged.safetensors", metadata)
    with pytest.raises(InputError, match="not a weights file"):
        JointModel.load(path)


def test_class_with_only_empty_masks_is_saved_as_tumour_free(disc_cohort, tmp_path):
    for path in disc_cohort[disc_cohort.labels == "small"].get_paths("mask"):
        Image.new("L", (32, 32)).save(path)
    run = Run(joint.EXPERIMENT, disc_cohort, changes=TINY_SETTINGS)
    run.save_model(*run.fit_fold(1), path := tmp_path / "fold-1.safetensors")
    assert JointModel.load(path).card.tumour_free_classes == ["small"]


@pytest.mark.parametrize(
    ("class_indices", "peak", "ood_score", "expected"),
    [
        ([0], 0.1, 0.5, ("healthy", "")),
        ([0, 0], 0.1, 0.5, ("healthy", "")),
        ([1], 0.9, 0.5, ("glioma", "")),
        ([0, 0, 1], 0.1, 0.5, ("undetermined", NO_CLEAR_TUMOUR)),
        ([0], 0.9, 0.5, ("undetermined", NO_CLEAR_TUMOUR)),
        ([1], 0.1, 0.5, ("undetermined", NO_CLEAR_TUMOUR)),
        ([0], 0.1, 1.5, ("undetermined", OUT_OF_DISTRIBUTION)),
    ],
)
def test_healthy_class_needs_valid_input_without_tumour(
    class_indices, peak, ood_score, expected
):
    slice_count = len(class_indices)
    outputs = JointPredictions(
        tumour_maps=np.full((slice_count, 256, 256), peak, np.float32),
        logits=4 * np.eye(2)[class_indices],
        peaks=np.full(slice_count, peak),
        ood_scores=np.full(slice_count, ood_score),
        screening_probabilities=np.empty((slice_count, 0)),
    )
    card = ModelCard(
        classes=["healthy", "glioma"], tumour_free_classes=["healthy"], size=64, width=8
    )
    model = SimpleNamespace(card=card, predict_crops=lambda images: outputs)
    head = 200 * make_ellipse_mask((64, 64), (32, 32), (25, 20)).astype(np.uint8)
    scan = Scan(np.stack([head] * slice_count, axis=-1), np.eye(4))
    prediction = predict_scan(scan, model)
    assert (prediction.predicted, prediction.reason) == expected
    assert prediction.mask.any() == (prediction.predicted == "glioma")
    assert bool(prediction.probabilities) == (prediction.reason == "")


def test_run_weights_reproduce_record_and_store_no_patient_ids(disc_cohort, tmp_path):
    run_directory = tmp_path / "run"
    run = Run(joint.EXPERIMENT, disc_cohort, changes=TINY_SETTINGS)
    expected = run.cross_validate(run_directory).predictions
    model = JointModel.load(path := run_directory / "fold-1.safetensors")
    assert model.card.origin["fold"] == 1
    _, validation_images = crop_heads(run.split(1).validation.images(64))
    validation_scores = model.predict_crops(validation_images).ood_scores
    assert np.median(validation_scores) < model.card.abstention.max_ood_score
    with safe_open(path, "pt") as file:
        assert not re.search(r"\bp\d+\b", str(file.metadata()))
    with pytest.raises(InputError, match="store no patient IDs"):
        model.card.is_unseen(disc_cohort.patients)

    test = disc_cohort.select_ids(expected["id"])
    _, cropped_images = crop_heads(map(read_image, test.get_paths()))
    predictions = model.predict_crops(cropped_images)
    scores = torch.tensor(predictions.logits).log_softmax(dim=1)[:, 0].numpy()
    assert scores == pytest.approx(expected["score_large"].to_numpy(), abs=1e-3)
    expected_ood_scores = expected["novelty"].to_numpy()
    assert predictions.ood_scores == pytest.approx(expected_ood_scores, rel=1e-3)
    outputs = load_model(run_directory).predict(test, include_variants=False)
    assert outputs.columns["predicted"].tolist() == expected["predicted"].tolist()
    assert list(outputs.masks) == ["dice"]
    assert not any(column.startswith("predicted_") for column in outputs.columns)

    run.cross_validate(run_directory, fold=2, overwrite=True)
    model_names = [path.name for path in run_directory.glob("*.safetensors")]
    assert model_names == ["fold-2.safetensors"]
    with pytest.raises(InputError, match="not a weights file"):
        JointModel.load(run_directory / "record.json")
