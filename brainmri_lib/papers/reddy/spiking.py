"""The fast-linking modified spiking cortical model, FL-MSCM (Reddy, section 3.5).

Each pixel is a neuron. The firing threshold falls in steps, and the neurons that fire
during one step are a *wave*. Within a wave, the update is iterated until convergence.
"""

import numpy as np
from numba import njit
from scipy.signal.windows import gaussian
from skimage.filters import threshold_otsu

from brainmri_lib.imaging.intensity import normalise_min_max

ACTIVITY_DECAY = 0.2  # f: the fraction of its activity that a neuron retains
THRESHOLD_STEP = 0.02  # Δ: the decrease of the threshold between two waves
LINKING_RADIUS = 3  # pixels; the linking kernel is 7 × 7
MAX_WAVE_COUNT = 49  # in wave 50 the threshold is 0, so the background could fire
MAX_ITERATION_COUNT = 10_000  # per wave; real slices converge within a few hundred

# Fixed-point weights can be added and subtracted again without rounding error.
WEIGHT_SCALE = 2**50
_window = gaussian(2 * LINKING_RADIUS + 1, std=1)
LINKING_WEIGHTS = (
    np.rint(WEIGHT_SCALE * np.outer(_window, _window) / _window.sum() ** 2)
    / WEIGHT_SCALE
)


def compute_linking_strength(stimulus: np.ndarray) -> np.ndarray:
    """Compute the linking strength β of equation 17.

    Parameters
    ----------
    stimulus : ndarray of float, shape (height, width)
        Intensities in [0, 1].

    Returns
    -------
    ndarray of float, shape (height, width)
        The sigmoid of the gradient magnitude: 0.5 in uniform tissue, more on an edge.
    """
    row_gradient, column_gradient = np.gradient(stimulus)
    return 1 / (1 + np.exp(-np.sqrt(row_gradient**2 + column_gradient**2)))


def count_waves(stimulus: np.ndarray) -> int:
    """Compute the number of waves, from equations 18 and 19.

    Parameters
    ----------
    stimulus : ndarray of float, shape (height, width)
        Intensities in [0, 1].

    Returns
    -------
    int
        From 0 to `MAX_WAVE_COUNT`. Algorithm 2 runs one more wave than equation 19's N.
    """
    final_threshold = _compute_otsu_threshold(stimulus) / (1 - ACTIVITY_DECAY)
    wave_count = np.floor((stimulus.max() - final_threshold) / THRESHOLD_STEP + 1) + 1
    return int(np.clip(wave_count, 0, MAX_WAVE_COUNT))


def compute_firing_map(image: np.ndarray) -> np.ndarray:
    """Run FL-MSCM on an image, and return the wave in which each neuron fires.

    Parameters
    ----------
    image : ndarray, shape (height, width)
        Intensities in any range. They are rescaled to [0, 1].

    Returns
    -------
    ndarray of int32, shape (height, width)
        Wave numbers from 1, and 0 for a neuron that never fires.

    Examples
    --------
    >>> image = np.zeros((20, 40), np.uint8)
    >>> image[5:15, 2:10], image[5:15, 28:36] = 255, 150
    >>> compute_firing_map(image)[10, [5, 20, 30]].tolist()
    [1, 0, 14]
    """
    stimulus = normalise_min_max(image).astype(float)
    firing_map = np.zeros(image.shape, np.int32)
    # A stimulus of 0 never fires, so only the brain's bounding box is simulated.
    rows, columns = (np.flatnonzero(stimulus.any(axis)) for axis in (1, 0))
    if len(rows):
        # The gradient needs one more pixel on each side.
        box = tuple(slice(max(i[0] - 1, 0), i[-1] + 2) for i in (rows, columns))
        padded = np.pad(stimulus[box], LINKING_RADIUS)  # removes the bounds checks
        beta = np.pad(compute_linking_strength(stimulus[box]), LINKING_RADIUS)
        waves = simulate_waves(
            padded.ravel(), beta.ravel(), padded.shape[1], count_waves(stimulus)
        )
        interior = slice(LINKING_RADIUS, -LINKING_RADIUS)
        firing_map[box] = waves.reshape(padded.shape)[interior, interior]
    return firing_map


@njit(cache=True)
def simulate_waves(
    stimulus: np.ndarray, beta: np.ndarray, width: int, wave_count: int
) -> np.ndarray:
    """Run Algorithm 2 on a flattened image.

    Parameters
    ----------
    stimulus, beta : ndarray of float, shape (neuron_count,)
        S and β. Nothing checks that they have a zero border of `LINKING_RADIUS`.
    width : int
        The length of a row of the image.
    wave_count : int

    Returns
    -------
    ndarray of int, shape (neuron_count,)
        The flattened firing map.
    """
    size = len(stimulus)
    firing_map, linking = np.zeros(size, np.int32), np.zeros(size)
    # Only the neurons that can still fire are updated. They are packed into the first
    # slots of neurons, drive, activity and is_firing. The others share a spare slot.
    neurons = np.flatnonzero(stimulus)
    active_count = spare_slot = len(neurons)
    slots = np.full(size, spare_slot, np.uint32)
    slots[neurons] = np.arange(active_count)
    drive = np.append(stimulus[neurons], 0.0)
    activity = np.zeros(active_count)
    is_firing = np.zeros(active_count + -active_count % 8, np.bool_)
    state, threshold = (stimulus, beta, linking, drive, slots, width), 1.0
    fired_slots = neurons[:0]
    for wave in range(1, wave_count + 1):
        threshold -= THRESHOLD_STEP  # equation 15
        active_drive = drive[:active_count]
        for iteration in range(MAX_ITERATION_COUNT):
            changed = update_activity(active_drive, activity, is_firing, threshold)
            if iteration == 0 and len(fired_slots):  # the previous wave stops linking
                linking[:] = 0
                for slot in range(active_count):
                    drive[slot] = stimulus[neurons[slot]]
            elif len(changed) == 0:
                break
            for slot in changed:
                is_firing[slot] = not is_firing[slot]
                neuron = neurons[int(slot)]
                update_linking(neuron, 1 if is_firing[slot] else -1, *state)
        fired_slots = _find_nonzero_indices(is_firing)
        firing_map[neurons[fired_slots]] = wave
        # h raises their threshold, so they never fire again and their slots are reused.
        for slot in fired_slots[::-1]:
            last = active_count = active_count - 1
            slots[neurons[last]], slots[neurons[slot]] = slot, spare_slot
            neurons[slot], is_firing[slot] = neurons[last], False
            drive[slot], activity[slot] = drive[last], activity[last]
    return firing_map


@njit(cache=True)
def update_activity(
    drive: np.ndarray, activity: np.ndarray, is_firing: np.ndarray, threshold: float
) -> np.ndarray:
    """Apply one iteration of equations 12 and 13.

    Parameters
    ----------
    drive, activity, is_firing : ndarray
        S (1 + β L), U and Y, for at least ``len(drive)`` neurons. `activity` is updated
        in place.
    threshold : float
        E, in (0, 1).

    Returns
    -------
    ndarray of int, shape (changed_count,)
        The indices of the neurons whose output Y must change.
    """
    has_changed = np.zeros(len(drive) + -len(drive) % 8, np.bool_)
    for neuron in range(len(drive)):
        activity[neuron] = ACTIVITY_DECAY * activity[neuron] + drive[neuron]
        has_changed[neuron] = (activity[neuron] > threshold) != is_firing[neuron]
    return _find_nonzero_indices(has_changed)


@njit(cache=True)
def update_linking(
    neuron: int,
    sign: int,
    stimulus: np.ndarray,
    beta: np.ndarray,
    linking: np.ndarray,
    drive: np.ndarray,
    slots: np.ndarray,
    width: int,
) -> None:
    """Apply equation 11 around one neuron whose output has changed.

    Parameters
    ----------
    neuron : int
        Its index in the flattened image.
    sign : int
        1 if it has started to fire, and -1 if it has stopped.
    stimulus, beta, linking : ndarray, shape (neuron_count,)
        S, β and L. The last changes in place.
    drive : ndarray, shape (slot_count,)
        S (1 + β L), which changes in place.
    slots : ndarray of int, shape (neuron_count,)
        Each neuron's index in `drive`.
    width : int
        The length of a row of the image.
    """
    top_left = neuron - LINKING_RADIUS * (width + 1)
    for row in range(2 * LINKING_RADIUS + 1):
        for column in range(2 * LINKING_RADIUS + 1):
            index = np.uint64(top_left + row * width + column)
            linking[index] += sign * LINKING_WEIGHTS[row, column]
            drive[slots[index]] = stimulus[index] * (1 + beta[index] * linking[index])


def _compute_otsu_threshold(stimulus: np.ndarray) -> float:
    """Compute `threshold_otsu`, but bin only the pixels above the background."""
    low, high = stimulus.min(), stimulus.max()
    if low == high:
        return low
    counts, edges = np.histogram(stimulus[stimulus > low], 256, (low, high))
    counts[0] += stimulus.size - counts.sum()
    return threshold_otsu(hist=(counts, (edges[:-1] + edges[1:]) / 2))


@njit(cache=True)
def _find_nonzero_indices(flags: np.ndarray) -> np.ndarray:
    """Compute `np.flatnonzero` of sparse flags, whose count is a multiple of 8."""
    words = flags.view(np.uint64)  # tests eight flags at a time
    indices, index_count = np.empty(len(flags), np.int64), 0
    for word_index in range(len(words)):
        if words[word_index]:
            for index in range(8 * word_index, 8 * word_index + 8):
                indices[index_count] = index
                index_count += flags[index]
    return indices[:index_count]
