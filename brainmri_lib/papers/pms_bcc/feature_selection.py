"""Three searches for a small subset of features with a low classification error.

They share one fitness function, and have the same budget of evaluations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin, f_classif
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from brainmri_lib.deadline import check_deadline
from brainmri_lib.papers.pms_bcc.ant_lion import run_ant_lion_search

ERROR_WEIGHT = 0.8  # w in equation 10
NEIGHBOUR_COUNT = 5

FitnessFunction = Callable[[np.ndarray], float]  # of a boolean feature mask


class _Partition(NamedTuple):
    """One split, with a row per feature, so that a subset copies contiguous memory."""

    train_columns: np.ndarray
    train_labels: np.ndarray
    test_columns: np.ndarray
    test_labels: np.ndarray


def predict_nearest_neighbours(
    train_features: np.ndarray, train_labels: np.ndarray, test_features: np.ndarray
) -> np.ndarray:
    """Predict the majority label of the five nearest training samples.

    This is `KNeighborsClassifier` without its input validation and conversion, which
    would take most of the time of a search's thousand evaluations.

    Parameters
    ----------
    train_features : ndarray, shape (train_count, feature_count)
    train_labels : ndarray, shape (train_count,)
    test_features : ndarray, shape (test_count, feature_count)

    Returns
    -------
    ndarray, shape (test_count,)
        A tied vote selects the first label in sorted order.
    """
    # |a - b|² = |a|² - 2 a·b + |b|², and |b|² is the same for all neighbours of b.
    squared_norms = np.einsum("ij,ij->i", train_features, train_features)
    distances = squared_norms - 2 * (test_features @ train_features.T)
    count = min(NEIGHBOUR_COUNT, len(train_labels))
    neighbours = np.argpartition(distances, count - 1, axis=1)[:, :count]
    classes = np.unique(train_labels)
    votes = (train_labels[neighbours, None] == classes).sum(axis=1)
    return classes[votes.argmax(axis=1)]


class SubsetSelector(SelectorMixin, BaseEstimator):
    """The base class of selectors that search for the subset with the lowest fitness.

    The fitness (equation 10) is 0.8 × error rate + 0.2 × fraction of features selected.

    Parameters
    ----------
    estimator : scikit-learn classifier, optional
        The classifier whose error rate is measured. The default is five nearest
        neighbours.
    cv : int, splitter or iterable of splits, default 3
        For a patient-level split, pass a group splitter here, and `groups` to `fit`.
    ant_count : int, default 20
    iteration_count : int, default 50
        With `ant_count`, it determines `evaluation_budget`.
    random_state : int or None, default 0

    Attributes
    ----------
    support_ : ndarray of bool, shape (feature_count,)
        The best subset.
    fitness_, error_ : float
        Its fitness and its error rate, in [0, 1].
    curve_ : ndarray, shape (evaluation_count,)
        The best fitness so far, after each evaluation.
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        cv: Any = 3,
        ant_count: int = 20,
        iteration_count: int = 50,
        random_state: int | None = 0,
    ) -> None:
        self.estimator, self.cv, self.random_state = estimator, cv, random_state
        self.ant_count, self.iteration_count = ant_count, iteration_count

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search for the best subset of features.

        Parameters
        ----------
        X : array-like, shape (sample_count, feature_count)
        y : array-like, shape (sample_count,)
            The class labels.
        groups : array-like, shape (sample_count,), optional
            The patient IDs, for a group splitter.

        Returns
        -------
        Self
        """
        features, labels = validate_data(
            self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2
        )
        splitter = check_cv(self.cv, labels, classifier=True)
        splits = list(splitter.split(features, labels, groups))
        partitions = [
            _Partition(
                features[train].T.copy(),
                labels[train],
                features[test].T.copy(),
                labels[test],
            )
            for train, test in splits
        ]
        fitness_history: list[float] = []
        self.support_, self.fitness_ = np.ones(features.shape[1], bool), np.inf

        def compute_fitness(feature_mask: np.ndarray) -> float:
            error = self._compute_error_rate(partitions, feature_mask)
            fitness = ERROR_WEIGHT * error + (1 - ERROR_WEIGHT) * feature_mask.mean()
            fitness_history.append(fitness)
            if feature_mask.any() and fitness < self.fitness_:
                self.support_, self.fitness_, self.error_ = feature_mask, fitness, error
            return fitness

        self._search_subsets(compute_fitness, features, labels, splits)
        self.curve_ = np.minimum.accumulate(fitness_history)
        return self

    @property
    def evaluation_budget(self) -> int:
        """The maximum number of subsets to evaluate: as many as the ant lion search."""
        return self.ant_count * (self.iteration_count + 1)

    def _compute_error_rate(
        self, partitions: list[_Partition], feature_mask: np.ndarray
    ) -> float:
        if not feature_mask.any():
            return 1
        is_misclassified = []
        for train_columns, train_labels, test_columns, test_labels in partitions:
            train, test = train_columns[feature_mask].T, test_columns[feature_mask].T
            if self.estimator is None:
                predicted_labels = predict_nearest_neighbours(train, train_labels, test)
            else:
                model = clone(self.estimator).fit(train, train_labels)
                predicted_labels = model.predict(test)
            is_misclassified.append(predicted_labels != test_labels)
        return np.concatenate(is_misclassified).mean()

    def _search_subsets(
        self,
        compute_fitness: FitnessFunction,
        features: np.ndarray,
        labels: np.ndarray,
        splits: list,
    ) -> None:
        """Call `compute_fitness`, which records the best subset, on each candidate."""
        raise NotImplementedError

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class AntLionSelector(SubsetSelector):
    """Selects features with the ant lion optimiser.

    A position has one coordinate in [0, 1] per feature, and selects those above 0.5.

    Parameters
    ----------
    estimator, cv, ant_count, iteration_count, random_state
        See `SubsetSelector`.
    """

    def _search_subsets(
        self, compute_fitness: FitnessFunction, features: np.ndarray, *_: Any
    ) -> None:
        iterations = run_ant_lion_search(
            lambda position: compute_fitness(position > 0.5),
            lower_bounds=np.zeros(features.shape[1]),
            upper_bounds=np.ones(features.shape[1]),
            ant_count=self.ant_count,
            iteration_count=self.iteration_count,
            rng=np.random.default_rng(self.random_state),
        )
        list(iterations)  # runs the generator to its end


class RandomSelector(SubsetSelector):
    """Selects features by random search.

    Each candidate samples a probability from [0, 1], and includes each feature
    with that probability.

    Parameters
    ----------
    estimator, cv, ant_count, iteration_count, random_state
        See `SubsetSelector`.
    """

    def _search_subsets(
        self, compute_fitness: FitnessFunction, features: np.ndarray, *_: Any
    ) -> None:
        rng = np.random.default_rng(self.random_state)
        for probability in rng.random(self.evaluation_budget):
            check_deadline()
            compute_fitness(rng.random(features.shape[1]) < probability)


class RankingSelector(SubsetSelector):
    """A univariate filter: evaluates the top k features by the ANOVA F statistic.

    Parameters
    ----------
    estimator, cv, ant_count, iteration_count, random_state
        See `SubsetSelector`.

    Examples
    --------
    >>> labels = np.arange(30) % 2
    >>> features = np.random.default_rng(0).normal(size=(30, 3))
    >>> features[:, 1] += 10 * labels
    >>> RankingSelector().fit(features, labels).get_support().tolist()
    [False, True, False]
    """

    def _search_subsets(
        self,
        compute_fitness: FitnessFunction,
        features: np.ndarray,
        labels: np.ndarray,
        splits: list,
    ) -> None:
        feature_count = features.shape[1]
        f_statistics = np.zeros(feature_count)
        for train_rows, _ in splits:
            is_varying = np.ptp(features[train_rows], axis=0) > 0
            if is_varying.any():  # F is undefined for a constant feature
                varying = features[train_rows][:, is_varying]
                f_statistics[is_varying] += f_classif(varying, labels[train_rows])[0]
        ranks = np.argsort(np.argsort(-f_statistics, kind="stable"))
        candidate_count = min(feature_count, self.evaluation_budget)
        for subset_size in np.linspace(1, feature_count, candidate_count).round():
            check_deadline()
            compute_fitness(ranks < subset_size)
