"""Deciding which pixels of a stored mask are foreground.

Tools save masks as label maps, colour maps, alpha channels, inverted images and
JPEGs. All reduce to each pixel's distance from the background value.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage

from brainmri_lib.errors import InputError
from brainmri_lib.imaging.colour import LUMA_WEIGHTS

# A value other than 0 is the background if it covers this fraction of the border.
MIN_BORDER_FRACTION = 0.75
# Integers below this are label codes. No tool anti-aliases to so small a range.
LABEL_CODE_LIMIT = 32
# Compression noise stays below this fraction of the largest distance.
NOISE_FRACTION = 0.15
CHROMA_WEIGHT = 0.25
# Compression changes an 8-bit value inside a constant region by less than this.
LOSSY_TOLERANCE = 16


def binarise_mask(
    values: np.ndarray, path: str | Path, is_lossy: bool = False
) -> np.ndarray:
    """Convert stored mask values to booleans, True for any label but the background.

    Parameters
    ----------
    values : ndarray, shape (height, width) or (height, width, channels)
        Labels, intensities or colours, premultiplied by any alpha channel.
    path : str or Path
        The mask's file, for error messages.
    is_lossy : bool
        Whether compression has changed the values, as in JPEG and lossy WebP.

    Returns
    -------
    ndarray of bool, shape (height, width)
        A blurred or anti-aliased edge is placed at half of its label's value.

    Raises
    ------
    InputError
        If the background is ambiguous, compression has corrupted the labels, or the
        file is an overlay on a scan.
    """
    if values.dtype == bool:
        values = values.astype(np.uint8)
    if values.ndim == 2 and not is_lossy and _is_binary_on_zero(values):
        return values > 0
    channels = np.nan_to_num(
        np.atleast_3d(values).astype(np.float32), posinf=0, neginf=0
    )
    background = _find_background(channels, path)
    offsets = channels if background is None else channels - background
    distances = np.linalg.norm(offsets, axis=-1)
    is_integer = np.array_equal(channels, np.rint(channels))
    if is_integer and np.abs(offsets).max() < LABEL_CODE_LIMIT:
        if is_lossy and distances.any():
            raise InputError(
                f"{path} is a lossy WebP or JPEG of label codes below "
                f"{LABEL_CODE_LIMIT}, which its compression has corrupted. Export the "
                "original mask as a PNG."
            )
        return distances > 0
    if is_lossy:
        if channels.shape[-1] == 3:  # JPEG blurs chroma, so luma locates an edge best
            luma = offsets @ LUMA_WEIGHTS
            chroma = np.linalg.norm(offsets - luma[..., None], axis=-1)
            distances = np.hypot(luma, CHROMA_WEIGHT * chroma)
        foreground = distances >= _estimate_jpeg_threshold(distances)
        if channels.shape[-1] >= 3:
            interior = ndimage.binary_erosion(foreground, iterations=2)
            _check_not_overlay(channels[interior], path, LOSSY_TOLERANCE)
        return foreground
    if background is None or _has_discrete_labels(distances):
        return distances > 0
    if _is_cropped_texture(distances):
        _check_not_overlay(channels[channels.any(axis=-1)], path)
        return distances > 0
    if channels.shape[-1] == 1 and channels.min() >= 0 and channels.max() <= 1:
        return (channels[..., 0] >= 0.5) != (background >= 0.5)  # probabilities
    return distances >= _estimate_edge_thresholds(distances)


def _is_binary_on_zero(values: np.ndarray) -> bool:
    """Recognise the usual mask cheaply: 0 along two edges, and one other value."""
    if values[0].any() or values[-1].any():
        return False
    maximum = values.max()
    label_area = np.count_nonzero(values == maximum) if maximum else 0
    return np.count_nonzero(values) == label_area


def _find_background(channels: np.ndarray, path: str | Path) -> np.ndarray | None:
    """Return the border's value, or None if it has none and 0 occurs elsewhere."""
    border = np.concatenate(
        [channels[0], channels[-1], channels[:, 0], channels[:, -1]]
    )
    candidate = np.quantile(border, 0.5, axis=0, method="lower")
    value_range = np.ptp(channels, axis=(0, 1)).max()
    if not value_range and candidate.any() and not np.ptp(candidate):
        raise InputError(
            f"Every pixel of the mask {path} is {candidate[0]:g}, which may be a white "
            "background or all tumour. Save it with a black background, of value 0."
        )
    deviations = np.abs(border - candidate).max(axis=-1)
    border_fraction = np.mean(deviations <= NOISE_FRACTION * value_range)
    has_zero = not channels.any(axis=-1).all()
    is_ambiguous = has_zero and candidate.any()
    if border_fraction >= (MIN_BORDER_FRACTION if is_ambiguous else 0.5):
        return candidate
    if has_zero and border_fraction < 0.5:
        return None
    raise InputError(
        f"The background of the mask {path} is ambiguous: its modal border value "
        f"covers only {border_fraction:.0%} of the border. Save the whole slice's "
        "mask, with a black background, of value 0."
    )


def _find_flat_pixels(distances: np.ndarray) -> np.ndarray:
    """Return True for each pixel that is part of a constant 2 × 2 block."""
    is_constant = ndimage.morphological_gradient(distances, size=2) == 0
    return ndimage.binary_dilation(is_constant, np.ones((2, 2)))


def _find_edge(foreground: np.ndarray) -> np.ndarray:
    return foreground & ~ndimage.binary_erosion(foreground, border_value=1)


def _has_discrete_labels(distances: np.ndarray) -> bool:
    """Labels fill regions, whereas blended values occur only as thin edges or noise."""
    levels, level_indices = np.unique(distances.ravel(), return_inverse=True)
    has_rounding_noise = (np.diff(levels[levels > LABEL_CODE_LIMIT]) < 4).any()
    if len(levels) <= 4 and not has_rounding_noise:
        return True
    if len(levels) > LABEL_CODE_LIMIT:
        return False
    flat_areas = np.bincount(level_indices, _find_flat_pixels(distances).ravel())
    is_label = 2 * flat_areas > np.bincount(level_indices)
    if has_rounding_noise:  # such as 254 beside 255, from an earlier JPEG
        return bool(is_label.all())
    return is_label[level_indices[_find_edge(distances > 0).ravel()]].mean() > 0.9


def _is_cropped_texture(distances: np.ndarray) -> bool:
    """Recognise an image multiplied by its mask: a varying interior, a sharp edge."""
    interior = ndimage.binary_erosion(distances > 0, iterations=2)
    edge = _find_edge(distances > 0)
    return bool(
        interior.any()
        and _find_flat_pixels(distances)[interior].mean() < 0.5
        and np.median(distances[edge]) > 0.25 * np.median(distances[interior])
    )


def _check_not_overlay(
    pixels: np.ndarray, path: str | Path, tolerance: float = 0
) -> None:
    """Reject foreground `pixels` of which most are varying greys, and some coloured."""
    greys = pixels[np.ptp(pixels[:, :3], axis=-1) <= tolerance, 0]
    if len(pixels) / 2 < len(greys) < len(pixels) and greys.std() > tolerance:
        raise InputError(
            f"{path} is a colour overlay on a scan, not a mask. Export the mask alone."
        )


def _find_plateaus(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the near-constant foreground components, from 1, and each one's peak."""
    gradient = ndimage.morphological_gradient(distances, size=3)
    is_above_noise = distances > NOISE_FRACTION * distances.max()
    components, component_count = ndimage.label(
        is_above_noise & (gradient <= distances / 5)
    )
    peaks = np.zeros(component_count + 1)
    np.maximum.at(peaks, components, distances)
    return components, peaks[1:]


def _estimate_edge_thresholds(distances: np.ndarray) -> np.ndarray:
    """Return, for each pixel, half of the nearest label's distance."""
    components, peaks = _find_plateaus(distances)
    if not len(peaks):
        return distances.max() / 2
    nearest_indices = ndimage.distance_transform_edt(
        components == 0, return_distances=False, return_indices=True
    )
    return peaks[components[tuple(nearest_indices)] - 1] / 2


def _estimate_jpeg_threshold(distances: np.ndarray) -> float:
    """Return half of the faintest label's distance, if that is above the noise."""
    _, peaks = _find_plateaus(ndimage.median_filter(distances, 3))
    return max(peaks.min(initial=distances.max()) / 2, NOISE_FRACTION * distances.max())
