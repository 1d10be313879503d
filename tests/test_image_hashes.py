"""The hashes by which a saved model recognises its training images."""

import hashlib
import io

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image, ImageOps
from scipy.ndimage import zoom
from synthetic_scans import make_head, save_scan

from brainmri_lib.data import image_hashes
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.duplicates import compute_signature
from brainmri_lib.data.image_hashes import compute_image_hashes, find_known_images
from brainmri_lib.data.offline_augmentation import add_augmented_copies
from brainmri_lib.data.readers import read_image
from brainmri_lib.data.thumbnails import extract_detail
from brainmri_lib.errors import InputError


def compress_as_jpeg(image):
    image.save(buffer := io.BytesIO(), "jpeg", quality=60)
    return Image.open(buffer)


TRANSFORMS = {
    "identical": lambda image: image,
    "jpeg": compress_as_jpeg,
    "downsampled": lambda image: image.resize((48, 48)),
    "stretched": lambda image: compress_as_jpeg(image.resize((150, 110))),
    "flipped": ImageOps.mirror,
    "rotated": lambda image: image.rotate(90),
    "padded": lambda image: ImageOps.expand(image, (3, 9, 20, 0)),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.7),
}


@pytest.fixture
def write_cohort(tmp_path_factory):
    def write_scans(scans):
        root, names = tmp_path_factory.mktemp("scans"), []
        for index, pixels in enumerate(map(np.asarray, scans)):
            names.append(f"{index}.png" if pixels.ndim == 2 else f"{index}.nii")
            save_scan(root / names[-1], pixels)
        return Cohort("scans", root, pd.DataFrame({"id": names, "image": names}))

    return write_scans


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_copies_match_and_other_images_do_not(write_cohort, transform, monkeypatch):
    monkeypatch.setattr(image_hashes, "BLOCK_SIZE", 4)
    images = [Image.fromarray(make_head(seed)) for seed in range(12)]
    hashes = compute_image_hashes(write_cohort(images[::2]))
    hashes = safetensors.numpy.load(safetensors.numpy.save(hashes))
    is_known = find_known_images(write_cohort(map(transform, images)), hashes)
    assert is_known.tolist() == [True, False] * 6


def test_volume_copies_match_and_other_scans_do_not(write_cohort):
    volumes = [make_head(seed, (40, 44, 30)).astype(np.float32) for seed in range(4)]
    hashes = compute_image_hashes(write_cohort(volumes[:3]))
    resampled = zoom(volumes[0], 1.5, order=1, grid_mode=True, mode="nearest")
    cohort = write_cohort(
        [resampled, 7 * volumes[1][::-1], np.pad(volumes[2], 4), volumes[3]]
    )
    assert find_known_images(cohort, hashes).tolist() == [True, True, True, False]
    assert not find_known_images(write_cohort([make_head(0)]), hashes).any()


def test_blank_image_never_matches_and_nearly_empty_one_only_exactly(write_cohort):
    blank, speck, nearly_empty = np.zeros((3, 128, 128), np.uint8)
    speck[30:35, 30:35] = 200
    nearly_empty[50:66, 50:66] = make_head(0, (16, 16))
    hashes = compute_image_hashes(write_cohort([blank, speck, nearly_empty]))
    cohort = write_cohort([blank, speck, nearly_empty, nearly_empty[::-1]])
    assert find_known_images(cohort, hashes).tolist() == [False, False, True, False]
    assert not find_known_images(cohort, compute_image_hashes(cohort[:1])).any()


def test_images_with_uniform_foregrounds_do_not_match(write_cohort):
    images = np.zeros((2, 64, 64), np.uint8)
    images[0, 10:30, 10:50], images[1, 25:60, 30:45] = 200, 90
    cohort = write_cohort(images)
    is_known = find_known_images(cohort, compute_image_hashes(cohort[:1]))
    assert is_known.tolist() == [True, False]


def test_hashes_ignore_row_order_and_repeated_paths(write_cohort):
    cohort = write_cohort(map(make_head, range(6)))
    expected = compute_image_hashes(cohort)
    assert sum(array.nbytes for array in expected.values()) == 6 * 288
    augmented_cohort = add_augmented_copies(cohort[::-1], 2)
    np.testing.assert_equal(compute_image_hashes(augmented_cohort), expected)
    is_known = find_known_images(augmented_cohort, compute_image_hashes(cohort[:1]))
    assert is_known.tolist() == ([False] * 5 + [True]) * 3


def test_empty_cohort_has_no_matches(write_cohort):
    cohort = write_cohort([make_head(0)])
    assert not find_known_images(cohort, compute_image_hashes(cohort[:0])).any()
    assert find_known_images(cohort[:0], compute_image_hashes(cohort)).shape == (0,)


PINNED_HASHES = {  # the first 32 bytes of the digest and of each view's hash
    "slice": (
        "d48f8f9233a7bd4722f5c3b4e49e45bf042484c1c911c3544897ab2e14171c22",
        "2e0d46f08148778441a3f4e1b397d6bc6d4097f3efe60f0be37c3c26770bad50",
        "9be439a19cb147e937214ac4b7e9c9933b5e74e7eb1c66fcf3086b41fbfe5d05",
    ),
    "volume": (
        "542165e3226720911ddc3840d592babc3545009d745de8ccc0ded5ffea5949e1",
        "461ec4aaa16b5e47772eb23655ad00e565cec1f5a311a238f747cf2a254f5817",
        "fc178f734e61592a24ecf86841471e2bab2addc46261b1c0b8cb720a04ba1c81",
    ),
}


@pytest.mark.parametrize(
    ("kind", "shape"), [("slice", (80, 72)), ("volume", (40, 36, 21))]
)
def test_stored_format_is_stable(write_cohort, kind, shape):
    """A failure means that saved models are affected: increase `HASH_VERSION`."""
    stream = hashlib.shake_128(b"pinned scan").digest(np.prod(shape))
    pixels = np.pad(np.frombuffer(stream, np.uint8).reshape(shape), 5)
    hashes = compute_image_hashes(write_cohort([pixels]))
    assert list(hashes) == ["digests", f"{kind}_whole_v1", f"{kind}_cropped_v1"]
    expected_digest, *expected_prefixes = PINNED_HASHES[kind]
    assert hashes.pop("digests").tobytes().hex() == expected_digest
    for array, prefix in zip(hashes.values(), expected_prefixes, strict=True):
        assert (array.shape, array.dtype) == ((1, 128), np.uint8)
        # Floating-point rounding can flip a bit whose projection is at a bin's edge.
        assert (int.from_bytes(array[0, :32]) ^ int(prefix, 16)).bit_count() <= 2


def test_back_projection_does_not_recover_the_detail():
    thumbnails = [
        compute_signature(make_head(seed)).thumbnails[0] for seed in range(10)
    ]
    detail = extract_detail(np.stack(thumbnails)).reshape(10, -1)
    matrix, offsets = image_hashes._make_projection(detail.shape[1])

    def compute_correlations(signs):
        return np.corrcoef(signs @ matrix.T, detail)[:10, 10:].diagonal()

    assert compute_correlations(np.sign(detail @ matrix)).min() > 0.5
    signs = 2.0 * image_hashes._compute_hash_bits(detail) - 1
    for weights in (1, np.cos(np.pi * offsets)):  # the latter undoes the offsets
        assert np.abs(compute_correlations(signs * weights)).max() < 0.12


def test_other_hash_version_warns_and_digests_still_match(write_cohort, caplog):
    cohort = write_cohort([make_head(0), make_head(0)[::-1]])
    hashes = compute_image_hashes(cohort[:1])
    hashes = {key.replace("_v1", "_v2"): array for key, array in hashes.items()}
    assert find_known_images(cohort, hashes).tolist() == [True, False]
    assert "slice_whole_v2" in caplog.text


def test_corrupt_hashes_raise(write_cohort):
    hashes = {"slice_whole_v1": np.zeros((1, 64), np.uint8)}
    with pytest.raises(InputError, match=r"slice_whole_v1.*\(n, 128\).*\(1, 64\)"):
        find_known_images(write_cohort([make_head(0)]), hashes)


@pytest.mark.parametrize("dataset", ["figshare", "tcga_lgg"])
def test_real_copies_match_and_other_patients_do_not(
    require_real_data, write_cohort, dataset
):
    cohort = load_cohort(require_real_data(dataset))
    is_training = np.unique(cohort.patients, return_inverse=True)[1] % 2 == 0
    hashes = compute_image_hashes(cohort[is_training])
    assert not find_known_images(cohort[~is_training], hashes).any()
    paths = cohort[is_training & (cohort.labels != "normal")].get_paths()[::10]
    images = (ImageOps.mirror(Image.fromarray(read_image(path))) for path in paths)
    copies = write_cohort(
        compress_as_jpeg(image.resize((224, 224))) for image in images
    )
    assert find_known_images(copies, hashes).all()
