"""The ant lion optimiser, and the feature selectors that PMS-BCC compares."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from brainmri_lib.papers.pms_bcc import ant_lion, feature_selection
from brainmri_lib.papers.pms_bcc.feature_selection import (
    AntLionSelector,
    RandomSelector,
    RankingSelector,
)

SELECTOR_CLASSES = [AntLionSelector, RandomSelector, RankingSelector]


@pytest.mark.parametrize("step_number", [1, 17, 40])
def test_walk_positions_match_equations_1_to_3(step_number):
    rng = np.random.default_rng(step_number)
    step_bits = rng.integers(0, 2, (40, 50), dtype=np.uint8)
    walks = np.vstack([np.zeros(50), np.cumsum(2.0 * step_bits - 1, axis=0)])
    expected = (walks[step_number] - walks.min(axis=0)) / np.ptp(walks, axis=0)
    positions = ant_lion.compute_walk_positions(step_bits, step_number)
    assert positions == pytest.approx(expected)


def test_shrinkage_ratio_follows_standard_schedule():
    progress_fractions = [0.1, 0.2, 0.6, 0.8, 0.92, 1]
    ratios = list(map(ant_lion.compute_shrinkage_ratio, progress_fractions))
    assert ratios == pytest.approx([1, 21, 601, 8001, 92001, 1000001])


def test_roulette_favours_low_fitness_and_handles_ties():
    rng, fitness = np.random.default_rng(0), np.array([-5.0, -3, -2])
    indices = [ant_lion.select_by_roulette(fitness, rng) for _ in range(1000)]
    frequencies = np.bincount(np.ravel(indices)) / 3000
    assert frequencies == pytest.approx([0.75, 0.25], abs=0.03)
    assert len(set(ant_lion.select_by_roulette(np.ones(50), rng))) > 10


@pytest.mark.parametrize("seed", range(3))
def test_search_finds_off_centre_minimum_within_bounds(seed):
    rng, bounds, evaluated_positions = np.random.default_rng(seed), np.full(5, 10.0), []
    target = rng.uniform(-8, 8, 5)

    def compute_distance(position):
        evaluated_positions.append(position)
        return np.linalg.norm(position - target)

    elites = list(
        ant_lion.run_ant_lion_search(compute_distance, -bounds, bounds, 20, 200, rng)
    )
    assert elites[-1][0] == pytest.approx(target, abs=0.01)
    assert (np.diff([fitness for _, fitness in elites]) <= 0).all()
    assert len(evaluated_positions) == 20 * 201
    assert np.abs(evaluated_positions).max() <= 10


@pytest.mark.parametrize("selector_class", SELECTOR_CLASSES)
def test_selector_selects_informative_feature_and_reports_equation_10(selector_class):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    features, groups = rng.normal(size=(120, 20)), np.arange(120) // 6
    features[:, 7] += 4 * labels
    features[:, 0] = 1
    selector = selector_class(cv=GroupKFold(3), ant_count=8, iteration_count=10)
    feature_mask = selector.fit(features, labels, groups).get_support()
    assert feature_mask[7]
    assert feature_mask.sum() < 8
    assert len(selector.curve_) == (20 if selector_class is RankingSelector else 88)
    predicted_labels = cross_val_predict(
        KNeighborsClassifier(),
        features[:, feature_mask],
        labels,
        groups=groups,
        cv=selector.cv,
    )
    expected = 0.8 * np.mean(predicted_labels != labels) + 0.2 * feature_mask.sum() / 20
    assert selector.curve_[-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("selector_class", "expected_count"),
    [(AntLionSelector, 4), (RandomSelector, 10), (RankingSelector, 6)],
)
def test_selector_checks_deadline_in_every_iteration(
    selector_class, expected_count, monkeypatch
):
    calls = []
    for module in (ant_lion, feature_selection):
        monkeypatch.setattr(module, "check_deadline", lambda: calls.append(None))
    features, labels = np.random.default_rng(0).normal(size=(20, 6)), np.arange(20) % 2
    selector_class(ant_count=2, iteration_count=4).fit(features, labels)
    assert len(calls) == expected_count


@pytest.mark.parametrize("selector_class", SELECTOR_CLASSES)
def test_selector_passes_scikit_learn_estimator_checks(selector_class):
    selector = selector_class(cv=2, ant_count=2, iteration_count=1)
    checks = check_estimator(selector, on_fail=None, on_skip=None)
    failures = [check["check_name"] for check in checks if check["status"] == "failed"]
    assert failures == []
