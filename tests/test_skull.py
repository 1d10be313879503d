"""The head mask, against NumPy's quantile and SciPy's hole filling."""

import numpy as np
import pytest
from scipy import ndimage

from brainmri_lib.imaging import skull


@pytest.mark.parametrize("seed", range(20))
def test_head_mask_matches_reference(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=rng.integers(20, 130, 2)), seed % 4)
    image = (60 + 60 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    max_intensity = int(np.quantile(image, 0.85))
    separation = skull.compute_class_separation(image)[: max_intensity + 1]
    threshold = (separation.argmax() + int(image.min())) / 2
    components, _ = ndimage.label(image > threshold)
    is_large = np.bincount(components.ravel()) >= skull.MIN_COMPONENT_AREA
    expected = ndimage.binary_fill_holes(is_large[components] & (components > 0))
    assert skull.compute_head_threshold(image) == threshold
    np.testing.assert_array_equal(skull.segment_head(image), expected)
