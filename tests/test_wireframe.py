import itertools
from collections import Counter

import numpy as np
import pytest
import scipy_wireframe
from scipy import ndimage

from brainmri_lib.imaging.denoise import apply_adaptive_median_filter
from brainmri_lib.imaging.filters import compute_local_range
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.papers.rani import edges
from brainmri_lib.papers.rani.preprocessing import (
    denoise_and_stretch,
    generate_orientations,
)
from brainmri_lib.papers.rani.wireframe import (
    compute_pattern_vector,
    extract_wireframe,
    list_pattern_names,
)

SHAPES = [(13, 17), (1, 5), (7, 8, 9), (2, 3, 4)]


def make_noisy_image(shape, seed):
    """Cover every branch: 2 to 256 intensities, a zero region and impulse noise."""
    rng = np.random.default_rng(seed)
    image = rng.integers(0, [2, 4, 256][seed % 3], shape) + 20 * (seed % 3 < 2)
    image[..., : shape[-1] // 3] = 0
    is_impulse = rng.random(shape) < [0.05, 0.4][seed % 2]
    return np.where(is_impulse, rng.choice([0, 255], shape), image).astype(np.uint8)


def get_sorted_window(image, index, window_size):
    radius = window_size // 2
    axis_indices = (
        np.arange(centre - radius, centre + radius + 1).clip(0, size - 1)
        for centre, size in zip(index, image.shape, strict=True)
    )
    return sorted(image[np.ix_(*axis_indices)].ravel().tolist())


def compute_adaptive_median(image, index, max_window_size):
    for window_size in range(3, max_window_size + 1, 2):
        values = get_sorted_window(image, index, window_size)
        low, median, high = values[0], values[len(values) // 2], values[-1]
        if low < median < high:
            return image[index] if low < image[index] < high else median
    return median


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_preprocessing_steps_match_per_pixel_reference(shape, seed):
    image, max_window_size = make_noisy_image(shape, seed), [3, 5, 7][seed // 2]
    low, high = int(image.min()), int(image.max())
    filtered = apply_adaptive_median_filter(image, max_window_size)
    wireframe = extract_wireframe(image, threshold=3)
    stretched = rescale_to_uint8(image // 2)
    for index in np.ndindex(shape):
        assert filtered[index] == compute_adaptive_median(image, index, max_window_size)
        values = get_sorted_window(image, index, 3)
        assert wireframe[index] == (image[index] if values[-1] - values[0] > 3 else 0)
        fraction = (image[index] // 2 - low // 2) / (high // 2 - low // 2)
        assert abs(stretched[index] - 255 * fraction) <= 0.501


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_pattern_vector_counts_each_window_under_its_name(shape, seed):
    wireframe = np.random.default_rng(seed).integers(0, 2, shape)
    positions = {2: [1, 2, 3, 4, 6, 7, 8, 9], 3: [1, 3, 7, 9, 19, 21, 25, 27]}
    padded, expected = np.pad(wireframe, [(0, 2)] * len(shape)), Counter()
    for corner in itertools.product(*(range(0, size, 3) for size in shape)):
        window = padded[tuple(slice(start, start + 3) for start in corner)].ravel()
        missing = [str(p) for p in positions[len(shape)] if not window[p - 1]]
        expected["PQRSTUVWX"[len(missing)] + (",".join(missing) or "1")] += 1
    names, counts = list_pattern_names(len(shape)), compute_pattern_vector(wireframe)
    assert +Counter(dict(zip(names, counts, strict=True))) == expected


@pytest.mark.parametrize("shape", [(9, 12), (6, 9, 6)])
def test_stride_of_one_counts_every_window(shape):
    wireframe = np.random.default_rng(0).integers(0, 2, shape)
    windows = np.lib.stride_tricks.sliding_window_view(wireframe, (3,) * len(shape))
    expected = sum(map(compute_pattern_vector, windows.reshape(-1, *(3,) * len(shape))))
    assert np.array_equal(compute_pattern_vector(wireframe, stride=1), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_direct_neighbour_wireframe_matches_scipy(shape):
    image = make_noisy_image(shape, seed=2)
    footprint = ndimage.generate_binary_structure(len(shape), 1)
    footprint[(1,) * len(shape)] = False
    ranges = ndimage.morphological_gradient(image, footprint=footprint, mode="nearest")
    wireframe = extract_wireframe(image, 100, direct_neighbours=True)
    assert np.array_equal(wireframe, image * (ranges > 100))


def test_pattern_names_match_table_2():
    names = list_pattern_names()
    assert names[:4] == ["P1", "Q1", "Q3", "Q7"]
    assert names[8:11] == ["Q27", "R1,3", "R1,7"]
    assert (names[36], names[255]) == ("R25,27", "X1,3,7,9,19,21,25,27")
    sizes = Counter(name[0] for name in set(names))
    assert [sizes[group] for group in "PQRSTUVWX"] == [1, 8, 28, 56, 70, 56, 28, 8, 1]


@pytest.mark.parametrize("seed", range(3))
def test_pattern_vector_matches_scipy_reference_in_any_memory_layout(seed):
    volume = np.pad(make_noisy_image((20, 22, 17), seed), 6)
    expected = scipy_wireframe.convert_volume_to_vector(volume, 16)
    for array in (volume, np.asfortranarray(volume), volume[::-1].copy()[::-1]):
        wireframe = extract_wireframe(denoise_and_stretch(array), 16)
        assert np.array_equal(compute_pattern_vector(wireframe), expected)
    expected_range = ndimage.morphological_gradient(volume, 7)
    assert np.array_equal(compute_local_range(volume, 7), expected_range)


def test_adaptive_median_filter_rejects_float_image_and_even_window():
    with pytest.raises(ValueError, match="uint8"):
        apply_adaptive_median_filter(np.zeros((4, 4)))
    with pytest.raises(ValueError, match="odd"):
        apply_adaptive_median_filter(np.zeros((4, 4), np.uint8), max_window_size=4)


@pytest.mark.parametrize("shape", [(9, 9), (8, 8, 5)])
def test_rotations_by_90_degrees_are_exact(shape):
    padding = [(1, 1), (1, 1), (0, 0)][: len(shape)]
    wireframe = np.pad(make_noisy_image(shape, 2), padding)
    for index, rotated in enumerate(generate_orientations(wireframe, 4)):
        assert np.array_equal(rotated, np.rot90(wireframe, index))


def test_wireframe_equals_inner_boundary_on_zero_background():
    images, masks = edges.generate_shape_images(5, 0, noise_std=0, seed=0)
    threshold = edges.tune_edge_threshold("CLAP", images, masks)
    for image, mask in zip(images, masks, strict=True):
        interior = ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1)
        assert np.array_equal(extract_wireframe(image, threshold) > 0, mask & ~interior)
    scores = edges.evaluate_edge_detector("CLAP", threshold, images, masks)
    assert (scores == 1).all(axis=None)


@pytest.mark.parametrize("detector_name", edges.EDGE_DETECTORS)
def test_tuned_detector_finds_edges_of_noisy_shapes(detector_name):
    tuning_set, test_set = (
        edges.generate_shape_images(5, 60, noise_std=5, seed=seed) for seed in (0, 1)
    )
    threshold = edges.tune_edge_threshold(detector_name, *tuning_set)
    scores = edges.evaluate_edge_detector(detector_name, threshold, *test_set)
    assert scores["tolerant F"].mean() > 0.95


def test_only_tolerant_f_score_accepts_shift_of_one_pixel():
    ground_truth = np.zeros((10, 10), bool)
    ground_truth[4] = True
    scores = edges.score_edges(np.roll(ground_truth, 1, axis=0), ground_truth)
    assert list(scores.values()) == pytest.approx([0.8, 0, 8 / 9, 1])
    scores = edges.score_edges(np.roll(ground_truth, 2, axis=0), ground_truth)
    assert scores["tolerant F"] == 0
