"""The cache of deterministic preprocessing never returns a stale or modified array."""

import numpy as np

from brainmri_lib.array_cache import ArrayCache, cache_by_content


def test_equal_contents_are_computed_once_in_any_memory_layout():
    calls = []

    @cache_by_content
    def double_image(image):
        calls.append(image)
        return 2 * image

    image = np.arange(6).reshape(2, 3)
    for array in (image, image.copy(), np.asfortranarray(image)):
        assert np.array_equal(double_image(array), 2 * image)
    assert len(calls) == 1


def test_changed_pixels_shape_dtype_or_arguments_are_recomputed():
    def transform_image(image, gain=1, offset=0):
        return gain * image + offset

    image = np.full((2, 3), 200, np.uint8)
    cases = [
        ((image,), {}),
        ((image + np.eye(2, 3, dtype=np.uint8),), {}),
        ((image.reshape(3, 2),), {}),
        ((image.view(np.int8),), {}),
        ((image, 2), {}),
        ((image, 2.0), {}),
        ((image,), {"gain": 3}),
        ((image,), {"offset": 3}),
    ]
    for args, kwargs in cases * 2:
        actual = cache_by_content(transform_image)(*args, **kwargs)
        expected = transform_image(*args, **kwargs)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_redefined_function_does_not_reuse_entries():
    for gain in (2, 3):

        @cache_by_content
        def scale_image(image, gain=gain):
            return gain * image

        assert scale_image(np.ones(1)) == gain


def test_modifying_result_does_not_change_entry():
    negate_image = cache_by_content(lambda image: -image)
    for _ in range(3):
        result = negate_image(np.ones(2))
        assert result.tolist() == [-1, -1]
        result[:] = 0


def test_least_recently_used_entry_is_evicted_at_size_limit():
    cache, computed_keys = ArrayCache(max_bytes=20), []

    def load_array(key, size=10):
        def compute_array():
            computed_keys.append(key)
            return np.zeros(size, np.uint8)

        return cache.load_or_compute(key, compute_array)

    for key in "abacab":
        load_array(key)
    assert computed_keys == list("abcb")
    assert len(load_array("oversized", size=21)) == 21
    assert cache.byte_count <= 20
