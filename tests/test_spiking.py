import numpy as np
import pytest
from dense_spiking import compute_dense_firing_map
from scipy import ndimage

from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.papers.reddy.preprocessing import strip_skull
from brainmri_lib.papers.reddy.regions import (
    MIN_REGION_AREA,
    compute_pixel_features,
    compute_region_features,
    find_regions,
)
from brainmri_lib.papers.reddy.spiking import compute_firing_map


def make_smoothed_noise(seed):
    """Make a uint8 image of random shape and smoothness, with some pixels at 0."""
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=rng.integers(9, 70, 2)), seed % 4)
    return (90 + 60 * noise / noise.std()).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("seed", range(20))
def test_firing_map_matches_dense_reference(seed):
    image = np.pad(make_smoothed_noise(seed), [(seed % 2, 0), (0, seed % 7)])
    firing_map = compute_firing_map(image)
    assert firing_map.max() > 5
    assert np.array_equal(firing_map, compute_dense_firing_map(image))


def test_firing_map_matches_dense_reference_on_real_slices(require_real_data):
    for image in read_cohort(require_real_data("tcga_lgg"))[::400].images(256):
        stripped = strip_skull(image, 10)
        expected = compute_dense_firing_map(stripped)
        assert np.array_equal(compute_firing_map(stripped), expected)


@pytest.mark.parametrize("intensity", [0, 200])
def test_uniform_image_never_fires(intensity):
    assert not compute_firing_map(np.full((20, 20), intensity, np.uint8)).any()


def test_linking_fires_adjacent_region_before_distant_region_of_equal_intensity():
    image = np.zeros((20, 40), np.uint8)
    image[5:15, 2:10], image[5:15, 10:18], image[5:15, 28:36] = 255, 190, 190
    firing_map = compute_firing_map(image)
    assert np.array_equal(firing_map, compute_dense_firing_map(image))
    assert firing_map[10, 5] == firing_map[10, 17] < firing_map[10, 30]


@pytest.mark.parametrize("seed", [2, 3, 6])
def test_regions_are_distinct_connected_components_of_every_wave(seed):
    firing_map, expected = compute_firing_map(make_smoothed_noise(seed)), set()
    for wave in range(1, firing_map.max() + 1):
        labels, label_count = ndimage.label((firing_map > 0) & (firing_map <= wave))
        components = [np.flatnonzero(labels == n + 1) for n in range(label_count)]
        expected |= {tuple(c) for c in components if len(c) >= MIN_REGION_AREA}
    masks = find_regions(firing_map).masks.toarray() > 0
    assert sorted(tuple(np.flatnonzero(mask)) for mask in masks) == sorted(expected)


@pytest.mark.parametrize("seed", [2, 3, 6])
def test_region_features_match_statistics_of_each_mask(seed):
    image = make_smoothed_noise(seed).clip(1)  # the brain mask is the whole image
    regions = find_regions(compute_firing_map(image))
    features = compute_region_features(regions, compute_pixel_features(image))
    intensities = image.ravel() / np.median(image)
    samples = [intensities[mask] for mask in regions.masks.toarray() > 0]
    assert features.shape == (len(samples), 48)
    assert np.isfinite(features.to_numpy()).all()
    assert np.allclose(features["intensity"], list(map(np.mean, samples)), rtol=1e-4)
    assert np.allclose(features["intensity_std"], list(map(np.std, samples)), atol=5e-3)
    assert np.allclose(features["intensity_rank"], features["intensity"].rank(pct=True))
    assert (features["area_ratio_after_3"] >= features["area_ratio_after_1"]).all()
    assert (features["area_ratio_after_1"] >= 1).all()
    assert (features["area_ratio_before_2"] < 1).all()
