"""The ant lion optimiser against mealpy's OriginalALO, in objective value and time."""

from collections.abc import Callable, Iterator

import numpy as np
from mealpy import ALO, FloatVar
from scipy.optimize import rosen
from scipy.stats import mannwhitneyu

from benchmarks.measuring import BenchmarkResult, Clock
from brainmri_lib.papers.pms_bcc.ant_lion import run_ant_lion_search

DIMENSION_COUNT, ANT_COUNT, ITERATION_COUNT, SEEDS = 30, 30, 100, range(10)


def compute_rastrigin(x: np.ndarray) -> float:
    return np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10)


def compute_ackley(x: np.ndarray) -> float:
    mean_radius, mean_cosine = np.sqrt(np.mean(x**2)), np.mean(np.cos(2 * np.pi * x))
    return 20 + np.e - 20 * np.exp(-0.2 * mean_radius) - np.exp(mean_cosine)


def compute_griewank(x: np.ndarray) -> float:
    return 1 + x @ x / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


# Each function has a minimum of 0, and is searched within ± its bound.
TEST_FUNCTIONS = {
    "sphere": (lambda x: x @ x, 100),
    "Rosenbrock": (rosen, 30),
    "Rastrigin": (compute_rastrigin, 5.12),
    "Ackley": (compute_ackley, 32),
    "Griewank": (compute_griewank, 600),
}


def run_library_search(
    function: Callable, upper_bounds: np.ndarray, seed: int
) -> float:
    rng = np.random.default_rng(seed)
    *_, (_, best) = run_ant_lion_search(
        function, -upper_bounds, upper_bounds, ANT_COUNT, ITERATION_COUNT, rng
    )
    return best


def run_mealpy_search(function: Callable, upper_bounds: np.ndarray, seed: int) -> float:
    problem = {
        "bounds": FloatVar(-upper_bounds, upper_bounds),
        "obj_func": function,
        "log_to": None,
    }
    return (
        ALO.OriginalALO(ITERATION_COUNT, ANT_COUNT)
        .solve(problem, seed=seed)
        .target.fitness
    )


def time_search(
    search: Callable, function: Callable, upper_bounds: np.ndarray, clock: Clock
) -> tuple[list[float], float]:
    """Return the best value for each seed, and the mean duration in seconds."""
    start_time = clock()
    values = [search(function, upper_bounds, seed) for seed in SEEDS]
    return values, (clock() - start_time) / len(SEEDS)


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    run_library_search(rosen, np.ones(2), 0)  # triggers Numba compilation
    for name, (function, bound) in TEST_FUNCTIONS.items():
        upper_bounds = np.full(DIMENSION_COUNT, bound)
        values, seconds = time_search(run_library_search, function, upper_bounds, clock)
        peer_values, peer_seconds = time_search(
            run_mealpy_search, function, upper_bounds, clock
        )
        details = (
            f"{seconds:.3f} s against {peer_seconds:.2f}; median value "
            f"{np.median(values):.3g} against {np.median(peer_values):.3g}, "
            f"p = {mannwhitneyu(values, peer_values).pvalue:.2f}"
        )
        yield BenchmarkResult(f"Ant lion: {name}", peer_seconds / seconds, 10, details)
