from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from skimage import draw, morphology, transform

from brainmri_lib import load_model
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.offline_augmentation import (
    add_augmented_copies,
    render_augmented_images,
)
from brainmri_lib.data.storage import write_dataset, write_slice
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.overlap import compute_dice
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.evaluation.scoreboard import compute_headline_scores
from brainmri_lib.imaging import geometry, skull
from brainmri_lib.papers import reddy
from brainmri_lib.papers.reddy import classical_segmentation
from brainmri_lib.papers.reddy.network import LightweightCNN
from brainmri_lib.papers.reddy.preprocessing import (
    sample_augmentation_matrix,
    strip_skull,
)
from brainmri_lib.papers.reddy.readout import (
    ReadOut,
    compute_spiking_waves,
    compute_threshold_waves,
)
from brainmri_lib.papers.reddy.segmentation import Segmenter, segment_with_fixed_rules
from brainmri_lib.papers.reddy.settings import MIN_INPUT_SIZE
from brainmri_lib.papers.reddy.softplus import Softplus

IMAGE_CENTRE = (128, 128)


def make_disc_mask(centre, radius):
    mask = np.zeros((256, 256), bool)
    mask[draw.disk(centre, radius)] = True
    return mask


def make_head_phantom(seed, has_tumour=True):
    """Return a slice of concentric scalp, skull and brain, and its tumour mask."""
    rng = np.random.default_rng(seed)
    mask = make_disc_mask(rng.integers(105, 150, 2), rng.integers(10, 20)) & has_tumour
    layers = [mask, *(make_disc_mask(IMAGE_CENTRE, radius) for radius in (62, 66, 70))]
    image = np.select(layers, [170, 90, 10, 240]) + rng.integers(0, 12, mask.shape)
    return image.astype(np.uint8), mask


def write_phantom_dataset(output_directory):
    """Write one tumour slice and one normal slice for each of six patients."""
    rows = []
    for index in range(12):
        label = ["tumour", "normal"][index % 2]
        image, mask = make_head_phantom(index, has_tumour=label == "tumour")
        # A random texture for each slice, so that no two are duplicates.
        texture = np.random.default_rng(index).integers(0, 25, (32, 32), np.uint8)
        image += np.kron(texture, np.ones((8, 8), np.uint8)) * (image < 200)
        files = write_slice(output_directory, str(index), image, mask)
        rows.append(files | {"label": label, "patient": str(index // 2)})
    return rows


@pytest.fixture
def phantom_cohort(tmp_path):
    return read_cohort(write_dataset(tmp_path / "phantoms", write_phantom_dataset))


@pytest.fixture(scope="module")
def fitted_segmentation(tmp_path_factory):
    """The run, the fitted segmenter and the record of one fold of the phantoms."""
    directory = tmp_path_factory.mktemp("segmentation") / "phantoms"
    cohort = read_cohort(write_dataset(directory, write_phantom_dataset))
    run = Run(reddy.SEGMENTATION, cohort, changes={"epochs": 1, "copies": 0})
    return run, *run.fit_fold(1)


def test_network_matches_table_3():
    network = LightweightCNN()
    assert sum(p.numel() for p in network.parameters()) == 347_954
    statistics = [b for name, b in network.named_buffers() if "running" in name]
    assert sum(b.numel() for b in statistics) == 1504
    features, shapes = torch.zeros(2, 3, 224, 224), []
    for stage in (network.stem, *network.blocks):
        features = stage(features)
        shapes.append(tuple(features.shape[1:3]))
    assert shapes == [(32, 110), (48, 26), (64, 11), (128, 3)]


def test_network_accepts_minimum_input_size_and_nothing_smaller():
    network, size = LightweightCNN(), MIN_INPUT_SIZE
    assert network(torch.zeros(2, 1, size, size)).shape == (2, 2)
    with pytest.raises(RuntimeError):
        network(torch.zeros(2, 1, size - 1, size - 1))


def test_softplus_and_its_gradient_match_torch():
    values = torch.cat([torch.linspace(-30, 30, 601), torch.tensor([-1e4, 1e4])])
    inputs, reference_inputs = (values.clone().requires_grad_() for _ in range(2))
    actual, expected = Softplus()(inputs), F.softplus(reference_inputs)
    assert torch.allclose(actual, expected, atol=1e-6)
    actual.backward(values)
    expected.backward(values)
    assert torch.allclose(inputs.grad, reference_inputs.grad, atol=1e-5)


@pytest.mark.parametrize(
    "make_view",
    [
        lambda x: x,
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: x[1:],
        lambda x: x[:, 1::2, :, 3:],
        lambda x: x[:, :1].expand(-1, 3, -1, -1),
    ],
    ids=["contiguous", "channels last", "offset", "strided", "broadcast"],
)
def test_bfloat16_softplus_is_correctly_rounded_in_any_memory_layout(make_view):
    torch.manual_seed(0)
    inputs = make_view((10 * torch.randn(3, 6, 7, 9)).bfloat16()).requires_grad_()
    reference_inputs = inputs.detach().double().requires_grad_()
    output_gradient = torch.randn_like(inputs)
    actual, expected = Softplus()(inputs), reference_inputs.exp().log1p()
    actual.backward(output_gradient)
    expected.backward(output_gradient.double())
    assert torch.allclose(actual.double(), expected, rtol=2**-8, atol=0)
    expected_gradient = reference_inputs.grad
    assert torch.allclose(inputs.grad.double(), expected_gradient, rtol=2**-7, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_class_separation_matches_equation_8(seed):
    image = np.random.default_rng(seed).integers(5, 200, (30, 30), np.uint8)
    for threshold, separation in enumerate(skull.compute_class_separation(image)):
        low, high = image[image <= threshold], image[image > threshold]
        if low.size and high.size:
            expected = (low.mean() - high.mean()) ** 2 / (low.var() + high.var())
            assert separation == pytest.approx(expected)
        else:
            assert separation == 0


def test_skull_stripping_erodes_by_disc_and_keeps_brain():
    image, tumour_mask = make_head_phantom(0)
    eroded = ndimage.binary_erosion(skull.segment_head(image), morphology.disk(10))
    assert np.array_equal(skull.segment_brain(image, 10), eroded)
    stripped = strip_skull(image, 10)
    assert stripped.max() < 240
    assert stripped[tumour_mask].all()
    assert compute_dice(stripped > 0, make_disc_mask(IMAGE_CENTRE, 62)) > 0.95


def test_affine_warps_match_numpy_and_scikit_image():
    image, _ = make_head_phantom(1)
    flipped = geometry.warp_image(image, geometry.make_scaling_matrix(x=-1))
    assert np.array_equal(flipped, image[:, ::-1])
    translated = geometry.warp_image(image, geometry.make_translation_matrix(y=7))
    assert np.array_equal(translated[7:], image[:-7])
    rotated = geometry.warp_image(image, geometry.make_rotation_matrix(25))
    expected = transform.rotate(image, -25, preserve_range=True)
    assert abs(rotated - expected)[60:-60, 60:-60].max() <= 1


def test_augmentation_expands_185_images_to_1665(disc_cohort):
    table = disc_cohort[np.arange(185) % 60].table.assign(id=np.arange(185).astype(str))
    assert len(add_augmented_copies(replace(disc_cohort, table=table), 8)) == 1665
    table.loc[5, "id"] = "0#1"
    with pytest.raises(InputError, match="0#1"):
        add_augmented_copies(replace(disc_cohort, table=table), 8)


def test_augmented_copy_is_identical_in_any_subset(disc_cohort):
    cohort = add_augmented_copies(disc_cohort[:2], 8)
    images, subset_images = (
        render_augmented_images(rows, np.asarray, sample_augmentation_matrix, 32, 0)
        for rows in (cohort, cohort[::-5].drop_annotations())
    )
    assert np.array_equal(subset_images, images[::-5])
    assert np.array_equal(images[:2], disc_cohort[:2].images(32))
    assert len(np.unique(images, axis=0)) == len(cohort)


@pytest.mark.parametrize(
    ("protocol", "copy_before_split", "expects_leakage"),
    [("published", True, True), ("published", False, False), ("patient", True, False)],
)
def test_only_published_augmentation_before_split_leaks_images(
    disc_cohort, protocol, copy_before_split, expects_leakage
):
    changes = {"copy_before_split": copy_before_split}
    split = Run(reddy.CLASSIFICATION, disc_cohort, protocol, changes=changes).split(1)
    shared_paths = set(split.train.get_paths()) & set(split.test.get_paths())
    assert bool(shared_paths) == expects_leakage
    assert len(split.test) == (108 if expects_leakage else 12)


def test_published_record_stores_source_id_of_each_copy(disc_cohort, tmp_path):
    changes = {"epochs": 1, "copies": 1}
    run = Run(reddy.CLASSIFICATION, disc_cohort, "published", changes=changes)
    run.cross_validate(tmp_path / "run")
    predictions = Record.load(tmp_path / "run").predictions
    assert (predictions["id"].str.removesuffix("#1") == predictions["source_id"]).all()
    assert (predictions["id"] != predictions["source_id"]).any()
    probabilities = np.exp(predictions.filter(like="score_"))
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)


@pytest.mark.parametrize(
    "segment_image",
    [
        classical_segmentation.segment_with_otsu,
        classical_segmentation.segment_with_k_means,
        classical_segmentation.segment_with_watershed,
    ],
)
def test_classical_method_segments_uniform_disc(segment_image):
    image, ground_truth_mask = make_head_phantom(2)
    stripped = strip_skull(image, 10)
    assert compute_dice(segment_image(stripped, stripped > 0), ground_truth_mask) > 0.9


@pytest.mark.parametrize(
    "compute_waves", [compute_spiking_waves, compute_threshold_waves]
)
def test_read_out_segments_disc_and_returns_empty_mask_for_uniform_image(compute_waves):
    images, masks = zip(*map(make_head_phantom, range(16)), strict=True)
    images = [strip_skull(image, 10) for image in images]
    blank = np.zeros_like(images[0])
    read_out = ReadOut(compute_waves)
    read_out.ranker.set_params(min_samples_leaf=2, max_iter=50)
    read_out.fit([blank, *images[1:]], masks)
    assert compute_dice(read_out.segment_image(images[0]).mask, masks[0]) > 0.85
    for uniform in (blank, blank + 9):
        assert not read_out.segment_image(uniform).mask.any()
        assert not np.any(list(segment_with_fixed_rules(uniform).values()))
    with pytest.raises(InputError, match="skull stripping"):
        read_out.fit([blank], masks[:1])


def test_headline_dice_averages_only_tumour_slices(fitted_segmentation):
    _, _, record = fitted_segmentation
    has_tumour = record.predictions["label"] == "tumour"
    predictions = record.predictions.assign(dice=np.where(has_tumour, 0.4, 1))
    scores = compute_headline_scores(replace(record, predictions=predictions))
    assert scores["Dice"].value == pytest.approx(0.4)
    normal_record = replace(record, predictions=predictions[~has_tumour])
    assert "Dice" not in compute_headline_scores(normal_record)


def test_slice_classified_as_normal_receives_empty_mask(
    fitted_segmentation, phantom_cohort, monkeypatch
):
    _, segmenter, _ = fitted_segmentation
    assert segmenter.normal_classes == ["normal"]
    classifications = Predictions({"predicted": np.array(["normal", "tumour"])})
    monkeypatch.setattr(
        type(segmenter.classifier), "predict", lambda *_: classifications
    )
    cohort = phantom_cohort[:2].drop_annotations()
    masks = segmenter.predict(cohort).masks
    assert masks["dice_alone"].any(axis=(1, 2)).all()
    assert not masks["dice"][0].any()
    assert np.array_equal(masks["dice"][1], masks["dice_alone"][1])

    monkeypatch.setattr(Segmenter, "predicts_variants", False)
    outputs = segmenter.predict(cohort)
    assert (list(outputs.columns), list(outputs.masks)) == (["predicted"], ["dice"])
    assert np.array_equal(outputs.masks["dice"], masks["dice"])


def test_saved_segmenter_reproduces_all_outputs(fitted_segmentation, tmp_path):
    run, segmenter, record = fitted_segmentation
    run.save_model(segmenter, record, tmp_path / "model.safetensors")
    model, test = load_model(tmp_path / "model.safetensors"), run.split(1).test
    assert model.info.omitted_attributes == {}
    actual, expected = model.predict(test), segmenter.predict(test)
    np.testing.assert_equal(actual.columns, expected.columns)
    np.testing.assert_equal(actual.masks, expected.masks)


def test_tumour_only_cohort_skips_classifier_and_accepts_blank_image(
    phantom_cohort, tmp_path
):
    cohort = phantom_cohort[phantom_cohort.labels == "tumour"]
    test = Run(reddy.SEGMENTATION, cohort).split(1).test
    Image.new("L", (256, 256)).save(test.get_paths()[0])
    predictions = (
        Run(reddy.SEGMENTATION, cohort).cross_validate(tmp_path / "run").predictions
    )
    assert "predicted" not in predictions
    assert predictions.loc[0, ["brain_share", "dice"]].tolist() == [0, 0]
    outputs = load_model(tmp_path / "run").predict(test[:1], include_variants=False)
    assert not outputs.columns
    assert not outputs.masks["dice"].any()


def test_class_with_some_tumour_slices_is_not_normal(phantom_cohort):
    table = phantom_cohort.table.assign(label="mostly normal")
    table.loc[[0, 2], "label"] = "tumour"
    cohort = replace(phantom_cohort, table=table)
    segmenter = Segmenter(reddy.SEGMENTER_PROFILES["quick"]).fit(cohort, cohort[:1])
    assert segmenter.normal_classes == []
