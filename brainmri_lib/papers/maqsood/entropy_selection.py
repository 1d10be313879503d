"""Entropy-controlled feature selection."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data


class EntropySelector(SelectorMixin, BaseEstimator):
    """Selects the features whose histogram has at least the mean entropy.

    Parameters
    ----------
    bin_count : int, default 32
        The number of equal bins into which each feature's range is divided.

    Attributes
    ----------
    entropies_ : ndarray, shape (feature_count,)
        In bits, from 0 to log2(`bin_count`).

    Examples
    --------
    >>> features = np.array([[0, 0], [0, 1], [0, 2], [1, 3]])
    >>> selector = EntropySelector().fit(features)
    >>> selector.entropies_.round(2).tolist(), selector.get_support().tolist()
    ([0.81, 2.0], [False, True])
    """

    def __init__(self, bin_count: int = 32) -> None:
        self.bin_count = bin_count

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Estimate the entropy of each feature.

        Parameters
        ----------
        X : array-like, shape (sample_count, feature_count)
        y : array-like, optional
            Ignored.

        Returns
        -------
        Self
        """
        features = validate_data(self, X, dtype=np.float64)
        counts = [np.histogram(feature, self.bin_count)[0] for feature in features.T]
        self.entropies_ = entropy(counts, base=2, axis=1)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        # The tolerance selects every feature when all are tied and the mean rounds up.
        return self.entropies_ >= self.entropies_.mean() - 1e-12
