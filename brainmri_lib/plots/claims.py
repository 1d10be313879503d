"""The scoreboard as one figure: claimed, as published, and on unseen patients."""

from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from brainmri_lib.evaluation.intervals import Estimate
from brainmri_lib.plots.style import BLUE, GREEN, ORANGE, create_figure

# For each field of `AccuracyComparison`: vertical offset, colour, marker and label.
SERIES_STYLES = {
    "claimed": (-0.28, "black", "D", "Claimed in the paper"),
    "published": (0, ORANGE, "s", "Our run, as published (with data leakage)"),
    "unseen": (0.28, BLUE, "o", "Our run, unseen patients (patient-level split)"),
    "image_level": (0.28, GREEN, "^", "Our run, image-level split (no patient IDs)"),
}


class AccuracyComparison(NamedTuple):
    """The accuracies of one method, in [0, 1].

    Attributes
    ----------
    claimed : float or None
        The paper's result. None for the book's own methods.
    published : Estimate or None
        Our result under the paper's protocol. None for the book's own methods.
    unseen : Estimate or None
        Our result with a patient-level split, if the dataset has patient IDs.
    image_level : Estimate or None
        Our result with an image-level split, if it has none.
    profile : str or None
        The profile of our results.
    """

    claimed: float | None
    published: Estimate | None
    unseen: Estimate | None
    image_level: Estimate | None = None
    profile: str | None = None


def plot_scoreboard(
    comparisons: Mapping[str, AccuracyComparison], title: str
) -> Figure:
    """Plot each method's accuracies and confidence intervals in a row of its own.

    Parameters
    ----------
    comparisons : mapping of str to AccuracyComparison
        Each key is a row's label. Its first line is set in bold.
    title : str

    Returns
    -------
    Figure
    """
    figure, (ax,) = create_figure(height=1.5 + 0.72 * len(comparisons), title=title)
    left_margin = {"transform": ax.get_yaxis_transform(), "ha": "right"}
    handles, x_min = {}, 0.6
    for row, (name, comparison) in enumerate(comparisons.items()):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95" if row % 2 == 0 else "white")
        method, _, details = name.partition("\n")
        ax.text(-0.02, row - 0.08, method, size=13, weight="bold", **left_margin)
        ax.text(-0.02, row + 0.02, details, size=9.5, va="top", **left_margin)
        if comparison.profile:
            ax.text(
                0.008,
                row - 0.42,
                f"{comparison.profile} profile",
                transform=ax.get_yaxis_transform(),
                size=9.5,
                style="italic",
                va="top",
            )
        for field, (offset, colour, marker, label) in SERIES_STYLES.items():
            if (score := getattr(comparison, field)) is None:
                continue
            value, low, high = score if isinstance(score, Estimate) else [score] * 3
            x_min = min(x_min, low - 0.04)  # leaves room for the value's label
            y = row + (offset if comparison.claimed else 0)
            ax.plot([low, high], [y, y], color=colour, linewidth=2)
            (handles[label],) = ax.plot(value, y, marker, color=colour, markersize=7)
            ax.text(
                low - 0.008, y, f"{100 * value:.1f}", ha="right", va="center", size=11
            )
    ax.set(xlim=(x_min, 1.008), ylim=(len(comparisons) - 0.5, -0.5), yticks=[])
    ax.set_xlabel("accuracy, with its 95% confidence interval", size=11)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.tick_params(labelsize=11)
    ax.spines["left"].set_visible(False)
    style = {"ncols": 2, "fontsize": 10.5, "handletextpad": 0, "columnspacing": 1}
    figure.legend(handles.values(), handles, loc="outside lower center", **style)
    return figure
