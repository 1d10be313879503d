"""Charts of records. Each panel is titled with its data, protocol and profile."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.calibration import (
    assign_confidence_bins,
    compute_confidence,
)
from brainmri_lib.evaluation.intervals import Estimate, estimate
from brainmri_lib.evaluation.metrics import accuracy, compute_roc_auc
from brainmri_lib.evaluation.records import Record
from brainmri_lib.plots.style import BLUE, ORANGE, RED, create_figure

PARTITION_COLOURS = {"train": BLUE, "validation": ORANGE}


def plot_training_curves(records: Sequence[Record], *metric_names: str) -> Figure:
    """Plot the loss and other metrics by epoch, with one line per fold.

    Parameters
    ----------
    records : sequence of Record
        One column of panels each. A history must describe a single network.
    *metric_names : str
        One row of panels each, below the loss. The name "dice" selects the history's
        columns `train_dice` and `validation_dice`.

    Returns
    -------
    Figure

    Raises
    ------
    InputError
        If a history is empty, lacks a metric, or describes several networks.
    """
    row_names = ["loss", *metric_names]
    for record in records:
        _check_history(record, row_names)
    figure, axes = create_figure(len(row_names), len(records), 2.2 * len(row_names))
    axes_grid = axes.reshape(len(row_names), -1)
    for row_axes, name in zip(axes_grid, row_names, strict=True):
        row_axes[0].set_ylabel(name)
        for ax, record in zip(row_axes, records, strict=True):
            _draw_history(ax, record.history, name)
            if ax is not row_axes[0]:
                ax.sharey(row_axes[0])
                ax.autoscale(axis="y")
    for column_axes, record in zip(axes_grid.T, records, strict=True):
        column_axes[0].set_title(_format_title(record))
        column_axes[-1].set_xlabel("epoch")
    axes[0].legend(frameon=True, edgecolor="none")  # curves may pass behind it
    return figure


def plot_confusion_matrices(records: Sequence[Record]) -> Figure:
    """Plot image counts, shaded by their fraction of the ground-truth class.

    Parameters
    ----------
    records : sequence of Record
        One panel each.

    Returns
    -------
    Figure

    Raises
    ------
    InputError
        If a record has no predicted labels.

    Examples
    --------
    >>> from brainmri_lib.results import recorded
    >>> figure = plot_confusion_matrices([recorded("reddy", "kaggle253")])
    >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
    ['normal', 'tumour']
    """
    for record in records:
        _check_columns(record, ["predicted"], "A confusion matrix needs class labels")
    figure, axes = create_figure(1, len(records), height=3.2)
    for ax, record in zip(axes, records, strict=True):
        predictions = record.predictions
        counts = pd.crosstab(
            predictions["label"], predictions["predicted"].fillna("(none)")
        )
        classes = counts.index.union(counts.columns)
        counts = counts.reindex(index=classes, columns=classes, fill_value=0)
        fractions = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
        style = {"cmap": "Blues", "vmin": 0, "vmax": 1, "cbar": False, "square": True}
        sns.heatmap(fractions, annot=counts, fmt="d", ax=ax, **style)
        ax.set(title=_format_title(record), xlabel="predicted", ylabel="ground truth")
        ax.tick_params(labelsize="x-small", length=0)
    return figure


def plot_roc_curves(records: Sequence[Record]) -> Figure:
    """Plot each class's one-versus-rest ROC curve, with the folds' scores pooled.

    Parameters
    ----------
    records : sequence of Record
        One panel each.

    Returns
    -------
    Figure

    Raises
    ------
    InputError
        If a record has only one class, or lacks a `score_CLASS` column or value.
    """
    for record in records:
        _check_class_scores(record)
    figure, axes = create_figure(1, len(records), height=3.6)
    for ax, record in zip(axes, records, strict=True):
        predictions, legend_labels = record.predictions, []
        for label in sorted(set(predictions["label"])):
            # Ranks give the same curve, and are finite where a log-probability is not.
            ranks = predictions[f"score_{label}"].rank()
            false_positive_rates, sensitivities, _ = roc_curve(
                predictions["label"] == label, ranks
            )
            ax.plot(false_positive_rates, sensitivities)
            auc = estimate(predictions, partial(compute_roc_auc, label=label))
            legend_labels.append(f"{label}\nAUC {auc:.3f}")
        ax.set(title=_format_title(record), xlabel="1 − specificity", ylim=(0, 1.02))
        ax.legend(ax.lines, legend_labels, loc="lower right", fontsize="small")
    axes[0].set_ylabel("sensitivity")
    return figure


def plot_reliability_diagram(records: Sequence[Record]) -> Figure:
    """Plot accuracy against confidence, with each bin labelled by its image count.

    Parameters
    ----------
    records : sequence of Record
        One panel each.

    Returns
    -------
    Figure

    Raises
    ------
    InputError
        If a record has no predicted labels, or its scores are not log-probabilities.
    """
    for record in records:
        _check_columns(
            record, ["predicted"], "A reliability diagram needs class labels"
        )
    bin_indices = [assign_confidence_bins(record.predictions) for record in records]
    figure, axes = create_figure(1, len(records), height=3.8)
    below = {"xytext": (0, -11), "textcoords": "offset points", "ha": "center"}
    for ax, record, indices in zip(axes, records, bin_indices, strict=True):
        for _, rows in record.predictions.groupby(indices):
            confidence = compute_confidence(rows).mean()
            value, low, high = estimate(rows, accuracy)
            ax.vlines(confidence, low, high, color=BLUE)
            ax.plot(confidence, value, "o", color=BLUE)
            ax.annotate(f"{len(rows):,}", (confidence, low), size="x-small", **below)
        ax.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
        ax.set(title=_format_title(record), xlabel="predicted probability")
        ax.set(xlim=(0.35, 1.02), ylim=(-0.08, 1.03))
    axes[0].set_ylabel("accuracy")
    return figure


def plot_estimates_against_claim(
    estimates: Mapping[str, Estimate], claim: float, title: str
) -> Figure:
    """Plot accuracies with their confidence intervals, and a line at a paper's claim.

    Parameters
    ----------
    estimates : mapping of str to Estimate
        Accuracies in [0, 1], by row label.
    claim : float
        The claimed accuracy, in [0, 1].
    title : str

    Returns
    -------
    Figure
    """
    figure, (ax,) = create_figure(height=1.2 + 0.45 * len(estimates), title=title)
    values, lows, highs = np.array(list(estimates.values())).T
    ax.hlines(list(estimates), lows, highs)
    ax.plot(values, list(estimates), "o")
    background = {"color": "white", "pad": 0.5}  # the claim's line may cross a label
    above = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
    for name, value in zip(estimates, values, strict=True):
        ax.annotate(f"{value:.1%}", (value, name), bbox=background, **above)
    ax.axvline(claim, color=RED, linestyle="--", label=f"claimed: {claim:.2%}")
    ax.set_xlabel("accuracy, with its 95% confidence interval")
    ax.set_ylim(len(values) - 0.5, -0.7)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower right")
    return figure


def _draw_history(ax: Axes, history: pd.DataFrame, metric_name: str) -> None:
    for partition, colour in PARTITION_COLOURS.items():
        if (column := f"{partition}_{metric_name}") in history:
            curves = history.pivot(index="epoch", columns="fold", values=column)
            marker = "o" if len(curves) == 1 else ""  # one epoch makes no line
            lines = ax.plot(curves, color=colour, linewidth=1, marker=marker)
            lines[0].set_label(partition)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _check_history(record: Record, metric_names: Iterable[str]) -> None:
    history, experiment = record.history, record.info.experiment
    if history.empty or "epoch" not in history:
        raise InputError(
            f"Training curves need epochs, and this record of {experiment} has none."
        )
    for name in metric_names:
        if f"train_{name}" not in history and f"validation_{name}" not in history:
            raise InputError(
                f"The history of {experiment} has no column train_{name} or "
                f"validation_{name}. Its columns are: {', '.join(history)}."
            )
    if history.duplicated(["fold", "epoch"]).any():
        raise InputError(
            f"The history of {experiment} repeats an epoch within a fold. If it "
            "describes several networks, select the rows of one by its network column."
        )


def _check_columns(record: Record, columns: Iterable[str], requirement: str) -> None:
    if missing := [column for column in columns if column not in record.predictions]:
        raise InputError(
            f"{requirement}, and this record of {record.info.experiment} has no column "
            f"{' or '.join(map(repr, missing))}."
        )


def _check_class_scores(record: Record) -> None:
    columns = [f"score_{label}" for label in sorted(set(record.predictions["label"]))]
    _check_columns(record, columns, "ROC curves need a score for each class")
    subject = f"this record of {record.info.experiment}"
    if len(columns) < 2:
        raise InputError(f"ROC curves need two classes, and {subject} tested only one.")
    if record.predictions[columns].isna().any(axis=None):
        raise InputError(f"ROC curves need every score, and {subject} has NaN scores.")


def _format_title(record: Record) -> str:
    options = [record.protocol, record.info.profile, record.folds_title]
    changes = [f"{key}={value}" for key, value in record.info.changes.items()]
    if len(changes) > 3:  # a line for each would leave no room for the axes
        changes = [f"{len(changes)} settings changed"]
    return "\n".join([*changes, record.data, ", ".join(options)])
