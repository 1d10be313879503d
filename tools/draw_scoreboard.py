"""Redraw the figure of the README and the welcome page from the recorded runs."""

from pathlib import Path

from brainmri_lib.papers.headlines import compare_headline_accuracies
from brainmri_lib.plots.claims import AccuracyComparison, plot_scoreboard

FIGURE_PATH = Path(__file__).resolve().parents[1] / "book" / "scoreboard.png"
TITLE = "Five papers, reimplemented at full size (paper profile) or smaller (course)"


def format_description(comparisons: dict[str, AccuracyComparison]) -> str:
    """Format the labels and numbers, by which a test detects a stale figure."""
    return "\n".join(
        f"{name}, {profile}: {', '.join(f'{score:.1%}' for score in scores if score)}"
        for name, (*scores, profile) in comparisons.items()
    )


if __name__ == "__main__":
    comparisons = compare_headline_accuracies()
    metadata = {"Description": format_description(comparisons), "Software": None}
    plot_scoreboard(comparisons, TITLE).savefig(FIGURE_PATH, dpi=170, metadata=metadata)
