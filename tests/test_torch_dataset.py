"""`Cohort.to_torch_dataset` with a plain `DataLoader`."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from synthetic_scans import make_head, save_scan
from torch.utils.data import DataLoader

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError


def load_all_items(dataset, **options):
    [batch] = DataLoader(dataset, batch_size=len(dataset), **options)
    return batch


def test_default_batch_has_scaled_images_and_class_indices(disc_cohort):
    dataset = disc_cohort.to_torch_dataset()
    images, labels = load_all_items(dataset)
    assert (images.shape, images.dtype) == ((60, 1, 128, 128), torch.float32)
    assert np.allclose(images[:, 0].numpy(), disc_cohort.images(128) / 255)
    assert labels.dtype == torch.int64
    assert dataset.classes == ["large", "small"]
    assert [dataset.classes[label] for label in labels] == disc_cohort.labels.tolist()


def test_mask_targets_match_ground_truth(disc_cohort):
    _, masks = load_all_items(disc_cohort.to_torch_dataset(24, target="mask"))
    assert (masks.shape, masks.dtype) == ((60, 1, 24, 24), torch.float32)
    assert np.array_equal(masks[:, 0].numpy(), disc_cohort.load_masks(24))
    image, label, mask = disc_cohort.to_torch_dataset(24, target="both")[0]
    assert (image.shape, label) == (mask.shape, 1)
    assert torch.equal(mask, masks[0])


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_workers_yield_every_item_once_when_shuffling(disc_cohort, start_method):
    if start_method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform has no {start_method}")
    dataset = disc_cohort.to_torch_dataset(16, target="both", transform=torch.neg)
    expected = load_all_items(dataset)
    actual = load_all_items(
        dataset,
        shuffle=True,
        generator=torch.Generator().manual_seed(0),
        num_workers=1,
        multiprocessing_context=start_method,
    )
    order = torch.cdist(actual[0].flatten(1), expected[0].flatten(1)).argmin(1)
    assert sorted(order.tolist()) == list(range(60)) != order.tolist()
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert torch.equal(actual_tensor, expected_tensor[order])


def test_classes_fix_the_indices_of_a_subset(disc_cohort):
    subset = disc_cohort[disc_cohort.labels == "small"]
    assert subset.to_torch_dataset()[0][1] == 0
    assert subset.to_torch_dataset(classes=disc_cohort.classes)[0][1] == 1
    assert subset.to_torch_dataset(classes=np.array(["b", "a", "small"]))[0][1] == 2


def test_transform_changes_the_image_and_not_the_mask(disc_cohort):
    image, mask = disc_cohort.to_torch_dataset(target="mask")[0]
    dataset = disc_cohort.to_torch_dataset(target="mask", transform=torch.Tensor.neg_)
    for _ in range(2):  # an in-place transform must not affect the next epoch
        assert torch.equal(dataset[0][0], -image)
        assert torch.equal(dataset[0][1], mask)


@pytest.mark.parametrize("target", ["label", "mask", "both"])
def test_cohort_without_annotations_yields_images_alone(disc_cohort, target):
    dataset = disc_cohort.drop_annotations().to_torch_dataset(16, target=target)
    assert load_all_items(dataset).shape == (60, 1, 16, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be a positive integer, got 0"),
        ({"size": (8, 8)}, "size must be a positive integer"),
        ({"target": "masks"}, "target must be one of .* got 'masks'"),
        ({"classes": ["small"]}, r"\['large', 'small'\] exactly once"),
        ({"classes": ["large", "small", "large"]}, "exactly once"),
    ],
)
def test_invalid_option_raises(disc_cohort, options, message):
    with pytest.raises(InputError, match=message):
        disc_cohort.to_torch_dataset(**options)


def test_missing_mask_raises(disc_cohort):
    cohort = replace(disc_cohort, table=disc_cohort.table.drop(columns="mask"))
    with pytest.raises(InputError, match="60 of 60 have none"):
        cohort.to_torch_dataset(target="mask")
    disc_cohort.table.loc[4, "mask"] = ""
    with pytest.raises(InputError, match=r"1 of 60 have none, such as images/p1-1.png"):
        disc_cohort.to_torch_dataset(target="both")
    assert len(disc_cohort.to_torch_dataset()) == 60


def test_volumes_raise(tmp_path):
    save_scan(tmp_path / "scan.nii", make_head(0, (24, 24, 24)))
    table = pd.DataFrame({"image": ["scan.nii"], "label": "glioma"})
    with pytest.raises(InputError, match=r"needs 2D slices.*scan.nii is a volume"):
        Cohort("volumes", tmp_path, table).to_torch_dataset()
