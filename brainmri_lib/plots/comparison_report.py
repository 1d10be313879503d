"""A comparison of runs as one self-contained HTML file."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.comparison import Comparison
from brainmri_lib.evaluation.html_reports import check_report_path, write_html_report
from brainmri_lib.evaluation.intervals import BOOTSTRAP_RESAMPLE_COUNT
from brainmri_lib.evaluation.records import Record
from brainmri_lib.plots.charts import (
    plot_confusion_matrices,
    plot_roc_curves,
    plot_training_curves,
)
from brainmri_lib.plots.worst_cases import find_confident_errors, find_lowest_dice
from brainmri_lib.terminal import escape_control_characters

REPORT_TYPE = "comparison"
CHART_WIDTH = 4  # inches, so that the labels are legible on a phone


class _Chart(NamedTuple):
    title: str
    url: str = ""
    reason: str = ""  # why the run cannot supply the chart


class _ChartSection(NamedTuple):
    title: str
    description: str
    charts: list[_Chart]


def write_comparison_report(
    comparison: Comparison, path: str | Path, cohort: Cohort | None = None
) -> None:
    """Write a comparison's tables, charts and worst cases as one HTML file.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare_records`.
    path : str or Path
        The file to write. Only an earlier comparison report is replaced.
    cohort : Cohort, optional
        The runs' dataset. With it, the report shows the scans of the worst cases.

    Raises
    ------
    InputError
        If `path` cannot be written or is another file, or `cohort` is another dataset.
    """
    check_report_path(path, REPORT_TYPE)
    reference = comparison.records[comparison.reference_name]
    if (
        cohort is not None
        and cohort.compute_fingerprint() != reference.info.fingerprint
    ):
        raise InputError(
            f"{cohort.title} is not the dataset of these runs, {reference.data}: the "
            "image IDs, labels or patients differ. Correct --data, or omit it."
        )
    context = {
        "comparison": comparison,
        "has_scans": cohort is not None,
        "resample_count": BOOTSTRAP_RESAMPLE_COUNT,
        "chart_sections": _build_chart_sections(comparison),
        "confident_errors": {
            name: find_confident_errors(comparison, name, cohort)
            for name in comparison.records
        },
        "lowest_dice": {
            name: find_lowest_dice(comparison, name, cohort)
            for name in comparison.records
        },
    }
    write_html_report(path, REPORT_TYPE, "plots/comparison_report.html", context)


def _build_chart_sections(comparison: Comparison) -> list[_ChartSection]:
    records = {
        name: replace(record, predictions=comparison.predictions[name])
        for name, record in comparison.records.items()
    }
    return [
        _ChartSection(
            "Confusion matrices",
            "Counts of the paired images, shaded by their fraction of the row.",
            [_render_chart(plot_confusion_matrices, *run) for run in records.items()],
        ),
        _ChartSection(
            "ROC curves",
            "Each class against the rest on the paired images, with the folds pooled.",
            [_render_chart(plot_roc_curves, *run) for run in records.items()],
        ),
        _ChartSection(
            "Training curves",
            "One line per fold. Each chart has its own axes, and runs may use "
            "different loss functions.",
            [
                _render_chart(_plot_history, title, network_record)
                for name, record in records.items()
                for title, network_record in _split_networks(name, record).items()
            ],
        ),
    ]


def _split_networks(name: str, record: Record) -> dict[str, Record]:
    """Return a titled record for each network in the training history."""
    if "network" not in record.history or record.history.empty:
        return {name: record}
    return {
        f"{name}: {network}": replace(record, history=history)
        for network, history in record.history.groupby("network", sort=False)
    }


def _plot_history(records: Sequence[Record]) -> Figure:
    columns = records[0].history.dropna(axis="columns", how="all").columns
    metric_names = [
        column.removeprefix("train_")
        for column in columns
        if column.startswith("train_") and column != "train_loss"
    ]
    return plot_training_curves(records, *metric_names)


def _render_chart(
    plot_records: Callable[[Sequence[Record]], Figure], title: str, record: Record
) -> _Chart:
    """Draw one run's chart as an SVG data URL, or return why it cannot be drawn."""
    buffer = io.StringIO()
    # The SVG keeps its labels as text, so the browser supplies any missing glyph.
    with warnings.catch_warnings(), plt.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently")
        try:
            figure = plot_records([record])
        except InputError as error:
            return _Chart(title, reason=str(error))
        figure.axes[0].set_title("")
        figure.set_figwidth(CHART_WIDTH)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
        plt.close(figure)
    svg = escape_control_characters(buffer.getvalue())  # XML forbids most of them
    return _Chart(
        title, f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    )
