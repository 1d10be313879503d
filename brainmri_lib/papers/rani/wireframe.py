"""The CLAP wireframe, and the counts of its 256 patterns (Rani, sections 3.2, 3.3)."""

from itertools import combinations, product

import numpy as np

from brainmri_lib.imaging.filters import compute_local_range

# A window's positions are numbered from 1 in row-major order. These eight define its
# pattern: the centre's neighbours in two dimensions, and the corners in three.
PATTERN_POSITIONS = {2: (1, 2, 3, 4, 6, 7, 8, 9), 3: (1, 3, 7, 9, 19, 21, 25, 27)}
GROUP_LETTERS = "PQRSTUVWX"  # indexed by the number of missing positions
# In Table 2's order. A pattern lists the missing ones of the eight, as indices from 0.
PATTERNS = [bits for length in range(9) for bits in combinations(range(8), length)]
PATTERN_CODES = [sum(2**bit for bit in bits) for bits in PATTERNS]


def extract_wireframe(
    image: np.ndarray, threshold: float, direct_neighbours: bool = False
) -> np.ndarray:
    """Set a pixel to 0 unless its window's intensity range exceeds a threshold.

    Parameters
    ----------
    image : ndarray of uint8
        A slice, whose window is 3 × 3, or a volume, whose window is 3 × 3 × 3.
    threshold : float
        An intensity difference, from 0 to 255.
    direct_neighbours : bool, default False
        Whether the range is that of the four or six direct neighbours. They are the
        smallest convex polygon or polyhedron around the pixel.

    Returns
    -------
    ndarray of uint8
        Of the same shape. Edge pixels keep their intensity.

    Examples
    --------
    >>> image = np.array([[10, 10, 10, 90, 90, 90]], np.uint8)
    >>> extract_wireframe(image, threshold=16).tolist()
    [[0, 0, 10, 90, 0, 0]]
    """
    compute_range = (
        _compute_neighbour_range if direct_neighbours else compute_local_range
    )
    return image * (compute_range(image) > threshold)


def _compute_neighbour_range(image: np.ndarray) -> np.ndarray:
    padded, interior = np.pad(image, 1, mode="edge"), (slice(1, -1),) * image.ndim
    shifts = product((-1, 1), range(image.ndim))
    return np.ptp([np.roll(padded, *shift)[interior] for shift in shifts], axis=0)


def compute_pattern_vector(wireframe: np.ndarray, stride: int = 3) -> np.ndarray:
    """Count each pattern among the windows of a wireframe.

    Parameters
    ----------
    wireframe : ndarray
        A slice or a volume, in which 0 is missing. It is padded to a multiple of 3.
    stride : int, default 3
        The distance between windows, in pixels. With 3, they do not overlap.

    Returns
    -------
    ndarray of int, shape (256,)
        The counts, in the order of `list_pattern_names`.

    Examples
    --------
    >>> counts = compute_pattern_vector(np.ones((3, 6)))
    >>> list_pattern_names(2)[counts.argmax()], int(counts.max())
    ('P1', 2)
    """
    is_missing = np.pad(wireframe, [(0, -size % 3) for size in wireframe.shape]) == 0
    codes = np.zeros([(size - 3) // stride + 1 for size in is_missing.shape], np.uint8)
    for bit, position in enumerate(PATTERN_POSITIONS[wireframe.ndim]):
        offsets = np.unravel_index(position - 1, (3,) * wireframe.ndim)
        in_every_window = tuple(slice(o, o - 2 or None, stride) for o in offsets)
        codes += is_missing[in_every_window] * np.uint8(2**bit)
    return np.bincount(codes.ravel(), minlength=256)[PATTERN_CODES]


def list_pattern_names(dimension_count: int = 3) -> list[str]:
    """List the names of the 256 patterns, in Table 2's order.

    Parameters
    ----------
    dimension_count : {2, 3}, default 3

    Returns
    -------
    list of str
        Each is its group's letter, followed by the missing positions.

    Examples
    --------
    >>> list_pattern_names()[:3], list_pattern_names()[9]
    (['P1', 'Q1', 'Q3'], 'R1,3')
    """
    positions = PATTERN_POSITIONS[dimension_count]
    return [
        GROUP_LETTERS[len(bits)] + (",".join(str(positions[b]) for b in bits) or "1")
        for bits in PATTERNS
    ]
