"""The ant lion optimiser (PMS-BCC's equations 1 to 9): derivative-free minimisation."""

from collections.abc import Callable, Iterator

import numpy as np
from numba import njit

from brainmri_lib.deadline import check_deadline

# After each of these fractions of the iterations, the traps shrink tenfold.
SHRINKAGE_THRESHOLDS = (0.1, 0.5, 0.75, 0.9, 0.95)


def run_ant_lion_search(
    compute_fitness: Callable[[np.ndarray], float],
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    ant_count: int,
    iteration_count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float]]:
    """Minimise a function within bounds.

    Parameters
    ----------
    compute_fitness : callable
        Maps a position to its fitness. Lower is better.
    lower_bounds, upper_bounds : ndarray, shape (dimension_count,)
    ant_count : int
        The population size, which is the number of evaluations per iteration.
    iteration_count : int
    rng : numpy.random.Generator

    Yields
    ------
    position : ndarray, shape (dimension_count,)
        The elite, which is the best position so far: after initialisation, and then
        after each iteration.
    fitness : float
    """

    def select_fittest(
        positions: np.ndarray, fitness: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        indices = np.argsort(fitness, kind="stable")[:ant_count]
        return positions[indices], fitness[indices]

    lions = rng.uniform(lower_bounds, upper_bounds, (ant_count, len(lower_bounds)))
    fitness = np.array([compute_fitness(lion) for lion in lions])
    lions, fitness = select_fittest(lions, fitness)
    yield lions[0], fitness[0]
    elite_indices = np.zeros(ant_count, int)
    for iteration in range(1, iteration_count + 1):
        check_deadline()
        # Each ant walks in the elite's trap, and in one that is selected by roulette.
        centres = lions[np.stack([select_by_roulette(fitness, rng), elite_indices])]
        # Equations 4 to 7 give the bounds of each trap.
        ratio = compute_shrinkage_ratio(iteration / iteration_count)
        scales = rng.choice([-1, 1], (2, 2, ant_count, 1)) / ratio
        start = centres + scales[0] * lower_bounds
        end = centres + scales[1] * upper_bounds
        # Equation 3 rescales each walk to its trap, and equation 8 averages the two.
        walks = sample_random_walks(centres.size, iteration, iteration_count, rng)
        positions = start + walks.reshape(centres.shape) * (end - start)
        ants = positions.mean(axis=0).clip(lower_bounds, upper_bounds)
        # Equation 9: the fitter half of all positions become the ant lions.
        fitness = np.append(fitness, [compute_fitness(ant) for ant in ants])
        lions, fitness = select_fittest(np.vstack([lions, ants]), fitness)
        yield lions[0], fitness[0]


def compute_shrinkage_ratio(progress_fraction: float) -> float:
    """Compute the ratio I by which the bounds of the traps are divided.

    Parameters
    ----------
    progress_fraction : float
        The iteration number divided by the iteration count, in [0, 1].

    Returns
    -------
    float
        From 1 to 1,000,001.

    Examples
    --------
    >>> compute_shrinkage_ratio(0.1), compute_shrinkage_ratio(0.25)
    (1, 26.0)
    """
    stage = sum(progress_fraction > threshold for threshold in SHRINKAGE_THRESHOLDS)
    return 1 + 10 ** (stage + 1) * progress_fraction if stage else 1


def select_by_roulette(fitness: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Select an ant lion for each ant by roulette wheel selection.

    Parameters
    ----------
    fitness : ndarray, shape (ant_count,)
        An ant lion's probability is proportional to how far its fitness lies below the
        worst. If all are equal, the selection is uniform.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int, shape (ant_count,)
        Indices into `fitness`, sampled with replacement.
    """
    margins = fitness.max() - fitness
    probabilities = margins / margins.sum() if margins.any() else None
    return rng.choice(len(fitness), len(fitness), p=probabilities)


def sample_random_walks(
    walk_count: int, step_number: int, step_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample random walks with steps of ±1, and return their positions at one step.

    Parameters
    ----------
    walk_count : int
    step_number : int
        From 1 to `step_count`.
    step_count : int
        The length of each walk.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (walk_count,)
        From 0, at the walk's minimum, to 1, at its maximum.
    """
    bit_count = step_count * walk_count
    random_bytes = rng.integers(0, 256, (bit_count + 7) // 8, dtype=np.uint8)
    bits = np.unpackbits(random_bytes, count=bit_count)
    return compute_walk_positions(bits.reshape(step_count, walk_count), step_number)


@njit(cache=True)
def compute_walk_positions(step_bits: np.ndarray, step_number: int) -> np.ndarray:
    """Accumulate random walks (equations 1 and 2), and min-max normalise each one.

    Parameters
    ----------
    step_bits : ndarray of int, shape (step_count, walk_count)
        1 for a step of +1, and 0 for a step of -1. Every walk starts at 0.
    step_number : int
        From 1 to `step_count`.

    Returns
    -------
    ndarray, shape (walk_count,)
        The positions after `step_number` steps, in [0, 1].
    """
    step_count, walk_count = step_bits.shape
    position, minimum, maximum = np.zeros((3, walk_count), np.int32)
    position_at_step = position
    for step in range(step_count):
        for walk in range(walk_count):  # the inner loop, so that it is vectorised
            position[walk] += 2 * np.int32(step_bits[step, walk]) - 1
            minimum[walk] = min(minimum[walk], position[walk])
            maximum[walk] = max(maximum[walk], position[walk])
        if step + 1 == step_number:
            position_at_step = position.copy()
    return (position_at_step - minimum) / (maximum - minimum)
