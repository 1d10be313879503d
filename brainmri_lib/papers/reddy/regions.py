"""Candidate regions of a firing map, and their features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.stats import rankdata

from brainmri_lib.imaging.skull import compute_depth_map

MIN_REGION_AREA = 20  # pixels
RANKED_FEATURES = ["intensity", "asymmetry", "compactness", "contrast", "asymmetry_sum"]


class Regions(NamedTuple):
    """The candidate regions of one image, which may overlap.

    Attributes
    ----------
    masks : csr_array of float32, shape (region_count, height * width)
        Each row is a region's flattened mask: 1 inside, and 0 outside.
    borders : csr_array of float32, shape (region_count, height * width)
        The same for the pixels on each region's inner border.
    waves : ndarray of int, shape (region_count,)
        The wave after which each region was extracted.
    """

    masks: csr_array
    borders: csr_array
    waves: np.ndarray

    @property
    def areas(self) -> np.ndarray:
        """The area of each region, in pixels."""
        return self.masks.sum(axis=1)

    def compute_dice(self, ground_truth_mask: np.ndarray) -> np.ndarray:
        """Compute the Dice coefficient of every region.

        Parameters
        ----------
        ground_truth_mask : ndarray of bool, shape (height, width)

        Returns
        -------
        ndarray of float, shape (region_count,)
            In [0, 1].
        """
        intersection_areas = self.masks @ ground_truth_mask.ravel()
        return 2 * intersection_areas / (self.areas + ground_truth_mask.sum())


def find_regions(firing_map: np.ndarray) -> Regions:
    """Find the connected components of the pixels that have fired, after each wave.

    Parameters
    ----------
    firing_map : ndarray of int, shape (height, width)
        Wave numbers from 1, and 0 for a pixel that never fires.

    Returns
    -------
    Regions
        Each component that grew in its wave and has at least `MIN_REGION_AREA` pixels.

    Examples
    --------
    >>> firing_map = np.zeros((10, 10), int)
    >>> firing_map[:3], firing_map[3:5] = 1, 2
    >>> find_regions(firing_map).areas.tolist()
    [30.0, 50.0]
    """
    firing_times = np.where(firing_map > 0, firing_map, firing_map.max() + 1)
    region_indices, waves = [], []
    for wave in np.unique(firing_map[firing_map > 0]):
        has_fired = firing_times <= wave
        indices = np.flatnonzero(has_fired)
        labels = ndimage.label(has_fired)[0].ravel()[indices]
        has_grown = np.bincount(labels, firing_times.ravel()[indices] == wave) > 0
        is_large = np.bincount(labels) >= MIN_REGION_AREA
        for label in np.flatnonzero(has_grown & is_large):
            region_indices.append(indices[labels == label])
            waves.append(wave)
    areas = [len(indices) for indices in region_indices]
    columns = np.concatenate([np.zeros(0, int), *region_indices])
    row_starts, shape = np.cumsum([0, *areas]), (len(areas), firing_map.size)
    # A pixel is on the border until the last of its neighbours has fired.
    last_neighbour_times = ndimage.maximum_filter(firing_times, 3).ravel()
    is_border = last_neighbour_times[columns] > np.repeat(waves, areas)
    masks, borders = (
        csr_array((values, columns, row_starts), shape, np.float32)
        for values in (np.ones(len(columns)), is_border)
    )
    return Regions(masks, borders, np.array(waves, int))


def compute_pixel_features(image: np.ndarray) -> pd.DataFrame:
    """Compute the per-pixel features that are then averaged over each region.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        A skull-stripped slice with at least one non-zero pixel.

    Returns
    -------
    DataFrame of float32, shape (height * width, 12)
        Intensities are multiples of the brain's median. Distances are in pixels, and
        `row` and `column` are relative to the brain's centroid.
    """
    brain_mask = ndimage.binary_fill_holes(image > 0)
    intensity = image.astype(np.float32) / max(1, np.median(image[brain_mask]))
    fine, medium, coarse = (
        ndimage.gaussian_filter(intensity, sigma) for sigma in (1, 3, 8)
    )
    rows, columns = np.mgrid[: image.shape[0], : image.shape[1]]
    centre_row, centre_column = rows[brain_mask].mean(), columns[brain_mask].mean()
    shift = round(2 * centre_column) - (image.shape[1] - 1)
    contralateral = np.roll(medium[:, ::-1], shift, axis=1)
    depth = compute_depth_map(brain_mask)
    feature_maps = {
        "intensity": intensity,
        "noise": abs(intensity - fine),
        "fine_gradient": np.hypot(*np.gradient(fine)),
        "medium_gradient": np.hypot(*np.gradient(medium)),
        "difference_of_gaussians": medium - coarse,
        "local_minimum": ndimage.minimum_filter(fine, 7),
        "local_maximum": ndimage.maximum_filter(fine, 7),
        "asymmetry": medium - contralateral,
        "depth": depth,
        "is_superficial": depth < 4,
        "row": rows - centre_row,
        "column": columns - centre_column,
    }
    values = np.stack(list(feature_maps.values()), axis=-1, dtype=np.float32)
    return pd.DataFrame(
        values.reshape(image.size, -1), columns=list(feature_maps), copy=False
    )


def compute_region_features(
    regions: Regions, pixel_features: pd.DataFrame
) -> pd.DataFrame:
    """Describe each region by its interior, border, shape and growth.

    Parameters
    ----------
    regions : Regions
        At least one region.
    pixel_features : DataFrame, shape (height * width, 12)
        From `compute_pixel_features`.

    Returns
    -------
    DataFrame, shape (region_count, 48)
        A saved `ReadOut` depends on the order of the columns.
    """
    # The columns are NumPy arrays until the end: pandas' overhead would dominate.
    names, values = pixel_features.columns, np.ascontiguousarray(pixel_features)
    mean_values = _average_over_masks(regions.masks, values)
    variances = _average_over_masks(regions.masks, values**2) - mean_values**2
    border_values = _average_over_masks(regions.borders, values)
    means, deviations, border_means = (
        dict(zip(names, statistics.T, strict=True))
        for statistics in (mean_values, np.sqrt(variances.clip(0)), border_values)
    )
    areas = regions.areas
    features = means | {
        "column": abs(means["column"]),  # the two hemispheres are equivalent
        "area": areas,
        "border_irregularity": regions.borders.sum(axis=1) / np.sqrt(areas),
        "compactness": areas / (1 + deviations["row"] ** 2 + deviations["column"] ** 2),
        "contrast": means["intensity"] - border_means["local_minimum"],
        "asymmetry_sum": means["asymmetry"] * areas,
        "brain_area": np.full(len(areas), np.count_nonzero(pixel_features["depth"])),
        **_compute_growth_ratios(regions),
    }
    del border_means["row"], border_means["column"]
    features |= {f"{name}_std": column for name, column in deviations.items()}
    features |= {f"{name}_at_border": column for name, column in border_means.items()}
    for name in RANKED_FEATURES:  # percentile ranks among this slice's regions
        features[f"{name}_rank"] = rankdata(features[name].astype(float)) / len(areas)
    return pd.DataFrame(features)


def _average_over_masks(masks: csr_array, values: np.ndarray) -> np.ndarray:
    return masks @ values / np.maximum(masks.sum(axis=1), 1)[:, None]


def _compute_growth_ratios(regions: Regions) -> dict[str, np.ndarray]:
    """Divide each region's area in later and earlier waves by its own area."""
    first_pixels = regions.masks.indices[regions.masks.indptr[:-1]]
    # At [i, j]: whether region i contains the first pixel of region j.
    contains = regions.masks[:, first_pixels].toarray()
    delays, areas = np.subtract.outer(regions.waves, regions.waves), regions.areas
    other_areas = {
        "area_ratio_after_1": areas * (contains * (delays <= 1)).T,
        "area_ratio_after_3": areas * (contains * (delays <= 3)).T,
        "area_ratio_before_2": areas * contains * (delays >= 2),
    }
    return {name: other.max(axis=1) / areas for name, other in other_areas.items()}
