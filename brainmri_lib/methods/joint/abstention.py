"""The rules by which the joint model predicts a class, finds no tumour, or abstains."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import override

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from brainmri_lib.methods.joint.screening import INPUT_REASONS

# An outcome is CLASSIFY, NO_TUMOUR, or else a reason to abstain.
CLASSIFY, NO_TUMOUR = "", "no_tumour"
OUT_OF_DISTRIBUTION, NO_CLEAR_TUMOUR = "unlike the training scans", "no clear tumour"
BORDERLINE_OOD_SCORE = 0.8

# The result of `JointPredictions.get_scores`: one value for each slice, by name.
type SliceScores = Mapping[str, np.ndarray]


class DecisionRule(BaseModel, ABC):
    """A rule that first checks the input, and then the evidence of a tumour.

    Attributes
    ----------
    max_ood_score : float
        A slice with a higher out-of-distribution (OOD) score is out of distribution.
    scan_fraction : float
        More than this fraction of a scan's slices must pass the input check.
    tumour_slice_fraction : float
        More than this fraction of its slices with a clear tumour must pass it too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_ood_score: float = Field(default=1.0, ge=0)
    scan_fraction: float = Field(default=0.5, ge=0, lt=1)
    tumour_slice_fraction: float = Field(default=0.5, ge=0, lt=1)

    def check_inputs(self, scores: SliceScores) -> np.ndarray:
        """Test whether each slice is an input that the model was trained for.

        Parameters
        ----------
        scores : mapping of str to ndarray, each of shape (slice_count,)

        Returns
        -------
        ndarray of str, shape (slice_count,)
            The reason to abstain, or "" for a valid input.
        """
        is_in_distribution = scores["novelty"] <= self.max_ood_score
        return np.where(is_in_distribution, "", OUT_OF_DISTRIBUTION)

    @abstractmethod
    def check_tumours(self, scores: SliceScores) -> np.ndarray:
        """Assess the evidence of a tumour in each slice, as if it were a valid input.

        Parameters
        ----------
        scores : mapping of str to ndarray, each of shape (slice_count,)

        Returns
        -------
        ndarray of str, shape (slice_count,)
            `CLASSIFY`, `NO_TUMOUR` or `NO_CLEAR_TUMOUR`.
        """

    def has_enough_tumour_slices(self, has_tumour: np.ndarray) -> bool:
        """Test whether a scan's slices with a clear tumour suffice for a prediction.

        Parameters
        ----------
        has_tumour : ndarray of bool, shape (slice_count,)

        Returns
        -------
        bool
        """
        return bool(has_tumour.any())

    def decide_slices(self, scores: SliceScores) -> np.ndarray:
        """Decide the outcome of each slice.

        Parameters
        ----------
        scores : mapping of str to ndarray, each of shape (slice_count,)

        Returns
        -------
        ndarray of str, shape (slice_count,)
            `CLASSIFY`, `NO_TUMOUR`, or the reason to abstain.
        """
        input_reasons = self.check_inputs(scores)
        return np.where(input_reasons == "", self.check_tumours(scores), input_reasons)

    def decide_scan(self, scores: SliceScores) -> str:
        """Decide the outcome of a scan of one or more slices.

        Parameters
        ----------
        scores : mapping of str to ndarray, each of shape (slice_count,)
            The scores of the scan's non-blank slices.

        Returns
        -------
        str
            `CLASSIFY`, the reason to abstain, or `NO_TUMOUR` if every slice has that
            outcome.
        """
        input_reasons = self.check_inputs(scores)
        is_valid, outcomes = input_reasons == "", self.check_tumours(scores)
        has_tumour = outcomes == CLASSIFY
        if is_valid.mean() <= self.scan_fraction:
            return _find_mode(input_reasons[~is_valid])
        if is_valid.all() and (outcomes == NO_TUMOUR).all():
            return NO_TUMOUR
        if not self.has_enough_tumour_slices(has_tumour):
            return NO_CLEAR_TUMOUR
        if is_valid[has_tumour].mean() <= self.tumour_slice_fraction:
            return _find_mode(input_reasons[has_tumour & ~is_valid])
        return CLASSIFY


class AbstentionThresholds(DecisionRule):
    """The rule of a model without screening heads. It never outputs `NO_TUMOUR`.

    A weights file without thresholds loads with the defaults. These are the values that
    format 1 was released with, so changing one would change such a file's predictions.

    Attributes
    ----------
    min_peak : float
        The peak tumour probability that a clear tumour requires.
    borderline_ood_score : float
        Above this OOD score, `borderline_min_peak` replaces `min_peak`.
    borderline_min_peak : float
        The peak tumour probability that a borderline slice requires.

    Examples
    --------
    >>> scores = {"peak": np.full(3, 0.9), "novelty": np.array([0.5, 0.9, 1.5])}
    >>> AbstentionThresholds().decide_slices(scores).tolist()
    ['', 'no clear tumour', 'unlike the training scans']
    """

    min_peak: float = Field(default=0.7, ge=0, le=1)
    borderline_ood_score: float = Field(default=BORDERLINE_OOD_SCORE, ge=0)
    borderline_min_peak: float = Field(default=0.995, ge=0, le=1)

    @override
    def check_tumours(self, scores: SliceScores) -> np.ndarray:
        """Test each slice's peak probability, more strictly if it is borderline OOD."""
        is_borderline = scores["novelty"] > self.borderline_ood_score
        min_peaks = np.where(is_borderline, self.borderline_min_peak, self.min_peak)
        return np.where(scores["peak"] >= min_peaks, CLASSIFY, NO_CLEAR_TUMOUR)


class ScreeningThresholds(DecisionRule):
    """The rule of a model with `ScreeningHeads`. `fit_screening` selects its values.

    Attributes
    ----------
    min_t1ce_probability : float
        The probability of T1-CE with the skull that a valid input requires.
    min_clear_tumour_probability : float
        The probability of a clear tumour that a class requires.
    min_peak : float
        The peak tumour probability that a class requires too.
    max_tumour_probability : float
        Without a clear tumour, a lower probability of any tumour gives `NO_TUMOUR`.
    min_tumour_fraction : float
        More than this fraction of a scan's slices must have a clear tumour. Among many
        slices, a few false positives are to be expected.
    """

    min_t1ce_probability: float = Field(ge=0, le=1)
    min_clear_tumour_probability: float = Field(ge=0, le=1)
    min_peak: float = Field(default=0.5, ge=0, le=1)
    max_tumour_probability: float = Field(ge=0, le=1)
    min_tumour_fraction: float = Field(default=0.05, ge=0, lt=1)

    @override
    def check_inputs(self, scores: SliceScores) -> np.ndarray:
        """Name the most probable other input, and otherwise test the OOD score."""
        is_t1ce = scores["t1ce_probability"] >= self.min_t1ce_probability
        reasons = [INPUT_REASONS[name] for name in scores["other_input"]]
        return np.where(is_t1ce, super().check_inputs(scores), reasons)

    @override
    def check_tumours(self, scores: SliceScores) -> np.ndarray:
        """Require strong evidence for a class, and strong evidence for `NO_TUMOUR`."""
        clear_tumour_probabilities = scores["clear_tumour_probability"]
        is_clear = clear_tumour_probabilities >= self.min_clear_tumour_probability
        is_clear &= scores["peak"] >= self.min_peak
        is_absent = scores["tumour_probability"] < self.max_tumour_probability
        return np.select([is_clear, is_absent], [CLASSIFY, NO_TUMOUR], NO_CLEAR_TUMOUR)

    @override
    def has_enough_tumour_slices(self, has_tumour: np.ndarray) -> bool:
        """Compare the fraction of such slices with `min_tumour_fraction`."""
        return bool(has_tumour.mean() > self.min_tumour_fraction)


def _find_mode(reasons: np.ndarray) -> str:
    return Counter(reasons.tolist()).most_common(1)[0][0]
