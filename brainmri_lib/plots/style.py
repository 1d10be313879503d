"""The colours and the layout that all figures share."""

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

# The Okabe-Ito palette, which suits the common colour vision deficiencies.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED = "#56B4E9", "#D55E00"
PAGE_WIDTH = 8  # inches


def create_figure(
    row_count: int = 1, column_count: int = 1, height: float = 3, title: str = ""
) -> tuple[Figure, np.ndarray]:
    """Create a figure of the page's width, in the book's style.

    This sets Matplotlib's global style. It also disables mathtext, so that a label with
    dollar signs is drawn literally.

    Parameters
    ----------
    row_count, column_count : int, default 1
        The shape of the grid of axes.
    height : float, default 3
        In inches.
    title : str, optional

    Returns
    -------
    figure : Figure
    axes : ndarray of Axes, shape (row_count * column_count,)
        In row-major order.

    Examples
    --------
    >>> figure, axes = create_figure(2, 3, height=4)
    >>> axes.shape
    (6,)
    """
    sns.set_theme(
        "paper",
        "ticks",
        [BLUE, ORANGE, GREEN, PINK, SKY, RED],
        font="DejaVu Sans",
        rc={"axes.spines.top": False, "axes.spines.right": False},
    )
    plt.rcParams |= {"legend.frameon": False, "text.parse_math": False}
    figure, axes = plt.subplots(
        row_count,
        column_count,
        figsize=(PAGE_WIDTH, height),
        layout="constrained",
        squeeze=False,
    )
    figure.suptitle(title, fontsize="medium")
    return figure, axes.ravel()
