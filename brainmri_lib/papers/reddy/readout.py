"""Converting a firing map to a mask. The paper omits this step, so it is our own."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingRegressor

from brainmri_lib.deadline import check_deadline
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.intensity import normalise_min_max
from brainmri_lib.papers.reddy.regions import (
    Regions,
    compute_pixel_features,
    compute_region_features,
    find_regions,
)
from brainmri_lib.papers.reddy.spiking import (
    ACTIVITY_DECAY,
    THRESHOLD_STEP,
    compute_firing_map,
    count_waves,
)

CLIPPING_QUANTILE = 0.25
TEMPERATURE = 0.05  # of the softmax: this much less predicted Dice is 1/e of the weight
VOTE_THRESHOLD = 0.45  # as a fraction of the highest vote of any pixel


def clip_low_intensities(image: np.ndarray) -> np.ndarray:
    """Rescale to [0, 1], with 0 at the brain's lower quartile, to limit linking.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        A skull-stripped slice with at least one non-zero pixel.

    Returns
    -------
    ndarray of float32, shape (height, width)
    """
    lower_quartile = np.quantile(image[image > 0], CLIPPING_QUANTILE)
    return normalise_min_max(np.maximum(image, lower_quartile))


def compute_spiking_waves(image: np.ndarray) -> np.ndarray:
    """Compute FL-MSCM's firing map after clipping the low intensities.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        A skull-stripped slice with at least one non-zero pixel.

    Returns
    -------
    ndarray of int, shape (height, width)
        Wave numbers from 1, and 0 for a pixel that never fires.
    """
    return compute_firing_map(clip_low_intensities(image))


def compute_threshold_waves(image: np.ndarray) -> np.ndarray:
    """Compute the control's firing map: the same thresholds, without linking.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
        A skull-stripped slice with at least one non-zero pixel.

    Returns
    -------
    ndarray of int, shape (height, width)
        Wave numbers from 1, and 0 for a pixel that never fires.
    """
    stimulus = clip_low_intensities(image)
    steady_activity = stimulus / (1 - ACTIVITY_DECAY)
    waves = np.floor((1 - steady_activity) / THRESHOLD_STEP).astype(int).clip(0) + 1
    return np.where((waves <= count_waves(stimulus)) & (stimulus > 0), waves, 0)


class Candidates(NamedTuple):
    """The candidate regions of one slice.

    Attributes
    ----------
    regions : Regions
    features : DataFrame, shape (region_count, 48)
        From `compute_region_features`.
    """

    regions: Regions
    features: pd.DataFrame


class Segmentation(NamedTuple):
    """A read-out's prediction for one slice.

    Attributes
    ----------
    mask : ndarray of bool, shape (height, width)
        True for tumour.
    confidence : float
        The highest predicted Dice of any candidate, or 0 if there is no candidate.
    """

    mask: np.ndarray
    confidence: float


class ReadOut:
    """Segments a slice by a vote of its candidate regions, weighted by predicted Dice.

    Parameters
    ----------
    compute_waves : callable
        It converts a skull-stripped slice to a firing map.
    seed : int, default 0
        The seed of the ranker's feature subsampling.

    Attributes
    ----------
    ranker : sklearn.ensemble.HistGradientBoostingRegressor
        It predicts a candidate's Dice coefficient from its features.
    """

    def __init__(
        self, compute_waves: Callable[[np.ndarray], np.ndarray], seed: int = 0
    ) -> None:
        self.compute_waves = compute_waves
        self.ranker = HistGradientBoostingRegressor(
            max_iter=300,
            learning_rate=0.05,
            max_features=0.3,
            min_samples_leaf=40,
            early_stopping=False,
            random_state=seed,
        )

    def fit(self, images: Iterable[np.ndarray], masks: Iterable[np.ndarray]) -> Self:
        """Fit the ranker to the Dice coefficient of every candidate.

        Parameters
        ----------
        images : iterable of ndarray of uint8, shape (height, width)
            Skull-stripped slices that contain tumour.
        masks : iterable of ndarray of bool, shape (height, width)
            Their ground-truth masks.

        Returns
        -------
        Self

        Raises
        ------
        InputError
            If no image has a candidate.
        """
        features, dice_scores = [], []
        for image, mask in zip(images, masks, strict=True):
            check_deadline()
            if candidates := self.extract_candidates(image):
                features.append(candidates.features.to_numpy())
                dice_scores.append(candidates.regions.compute_dice(mask))
        if not features:
            raise InputError(
                "No training slice has both a non-empty tumour mask and a candidate "
                "region after skull stripping. Check the masks, or reduce skull_radius."
            )
        self.ranker.fit(np.concatenate(features), np.concatenate(dice_scores))
        return self

    def segment_image(
        self, image: np.ndarray, pixel_features: pd.DataFrame | None = None
    ) -> Segmentation:
        """Segment the tumour in one slice.

        Parameters
        ----------
        image : ndarray of uint8, shape (height, width)
            A skull-stripped slice.
        pixel_features : DataFrame, optional
            The result of `compute_pixel_features`, if it has been computed already.

        Returns
        -------
        Segmentation
            Its mask is empty if there is no candidate.
        """
        if not (candidates := self.extract_candidates(image, pixel_features)):
            return Segmentation(np.zeros(image.shape, bool), 0.0)
        predicted_dice = self.ranker.predict(candidates.features.to_numpy())
        votes = softmax(predicted_dice / TEMPERATURE) @ candidates.regions.masks
        votes = ndimage.gaussian_filter(votes.reshape(image.shape), 1)
        mask = ndimage.binary_fill_holes(votes > VOTE_THRESHOLD * votes.max())
        return Segmentation(mask, predicted_dice.max())

    def extract_candidates(
        self, image: np.ndarray, pixel_features: pd.DataFrame | None = None
    ) -> Candidates | None:
        """Find the candidate regions of one slice, and compute their features.

        Parameters
        ----------
        image : ndarray of uint8, shape (height, width)
            A skull-stripped slice.
        pixel_features : DataFrame, optional
            The result of `compute_pixel_features`, if it has been computed already.

        Returns
        -------
        Candidates or None
            None if the image is all zero, or no region is large enough.
        """
        if not image.any():
            return None
        regions = find_regions(self.compute_waves(image))
        if len(regions.waves) == 0:
            return None
        if pixel_features is None:
            pixel_features = compute_pixel_features(image)
        return Candidates(regions, compute_region_features(regions, pixel_features))
