"""Tables of results, in one style."""

import html
from collections.abc import Mapping, Sequence

import pandas as pd
from pandas.io.formats.style import Styler

from brainmri_lib.evaluation.experiment import Experiment, flatten_settings
from brainmri_lib.evaluation.intervals import (
    Estimate,
    bootstrap_paired_difference,
    estimate,
)
from brainmri_lib.evaluation.metrics import Metric, accuracy
from brainmri_lib.evaluation.records import Record

CSS_RULES = {
    "caption": "caption-side: top; text-align: left; color: inherit",
    "th, td": "text-align: left; vertical-align: top; padding: 0.25em 0.6em",
    "thead": "border-bottom: 1px solid grey",
    "tbody tr": "border-bottom: 1px solid #8883",
}
NO_BREAK_SPACE = "\xa0"


def styled(table: pd.DataFrame, caption: str) -> Styler:
    """Style a table for display, with its cells, headings and caption HTML-escaped.

    Parameters
    ----------
    table : DataFrame
    caption : str

    Returns
    -------
    Styler
    """
    styler = table.style.format(escape="html", na_rep="–", precision=3, thousands=",")
    styler.format_index(escape="html", axis=0).format_index(escape="html", axis=1)
    styler.set_table_styles(
        [{"selector": selector, "props": rule} for selector, rule in CSS_RULES.items()]
    )
    return styler.set_caption(html.escape(caption))


def build_metric_table(
    records: Mapping[str, Record],
    metrics: Mapping[str, Metric],
    format_spec: str = ".1%",
) -> pd.DataFrame:
    """Tabulate metrics with their 95% confidence intervals.

    Parameters
    ----------
    records : mapping of str to Record
        One column each, headed by the key and the record's source.
    metrics : mapping of str to Metric
        One row each.
    format_spec : str, default ".1%"

    Returns
    -------
    DataFrame of str, shape (metric_count, record_count)

    Raises
    ------
    InputError
        If a record lacks a column that a metric reads.

    Examples
    --------
    >>> from brainmri_lib.results import recorded
    >>> records = {"Rani": recorded("rani", "kaggle253", profile="course")}
    >>> build_metric_table(records, {"Accuracy": accuracy}).iloc[0, 0].split()[0]
    '63.2%'
    """
    columns = {
        f"{name}: {record.source}": {
            title: format_estimate(estimate(record.predictions, metric), format_spec)
            for title, metric in metrics.items()
        }
        for name, record in records.items()
    }
    return pd.DataFrame(columns)


def build_ablation_table(variants: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Tabulate each variant's accuracy, and its paired difference from the first.

    Parameters
    ----------
    variants : mapping of str to DataFrame
        Predictions for the same images, with the columns `id`, `patient`, `label` and
        `predicted`.

    Returns
    -------
    DataFrame of str, shape (variant_count, 2)
        The differences are in percentage points.
    """
    (_, reference), *others = variants.items()
    accuracies = {
        name: format_estimate(estimate(predictions, accuracy))
        for name, predictions in variants.items()
    }
    differences = {
        name: format_percentage_points(
            bootstrap_paired_difference(predictions, reference, accuracy)
        )
        for name, predictions in others
    }
    table = pd.DataFrame({"Accuracy": pd.Series(accuracies)})
    table["Difference from the first row, in points"] = pd.Series(differences)
    return table


def build_validation_table(records: Mapping[str, Record]) -> pd.DataFrame:
    """Compare runs by their last epoch's accuracies, without reading any test result.

    Parameters
    ----------
    records : mapping of str to Record
        One row each. A record's `history` must describe one classifier per fold.

    Returns
    -------
    DataFrame of str, shape (record_count, 3)
        The profile and the folds, then the means over the folds. With several folds,
        the validation accuracy is followed by its range.
    """
    rows = {}
    for name, record in records.items():
        last_epochs = record.history.groupby("fold").last()
        accuracies = last_epochs["validation_accuracy"]
        fold_range = f" ({accuracies.min():.0%} to {accuracies.max():.0%})"
        rows[name] = {
            "Run": f"{record.info.profile}, {record.folds_title}",
            "Training accuracy": f"{last_epochs['train_accuracy'].mean():.1%}",
            "Validation accuracy": f"{accuracies.mean():.1%}"
            + (fold_range if len(accuracies) > 1 else ""),
        }
    return pd.DataFrame(rows).T


def build_settings_table(
    experiment: Experiment, live_profile: str, excluded_names: Sequence[str] = ()
) -> pd.DataFrame:
    """Tabulate the hyperparameters of the live run, the records and the paper.

    Parameters
    ----------
    experiment : Experiment
    live_profile : {"quick", "course", "paper"}
        The profile of the run that the chapter executes.
    excluded_names : sequence of str, optional
        The settings to omit.

    Returns
    -------
    DataFrame of str, shape (setting_count, 3)
    """
    profiles = {"Live": live_profile, "Recorded": "course", "For a GPU": "paper"}
    columns = {
        f"{name}: {profile}": flatten_settings(
            experiment.make_settings(profile, {}).model_dump()
        )
        for name, profile in profiles.items()
    }
    return pd.DataFrame(columns, dtype=object).drop(list(excluded_names)).astype(str)


def format_estimate(score: Estimate, format_spec: str = ".1%") -> str:
    """Format an estimate so that no line break falls inside its confidence interval.

    Parameters
    ----------
    score : Estimate
    format_spec : str, default ".1%"

    Returns
    -------
    str

    Examples
    --------
    >>> format_estimate(Estimate(0.9, 0.85, 0.94)).split()
    ['90.0%', '(85.0', 'to', '94.0)']
    """
    value, interval = format(score, format_spec).split(" ", 1)
    return f"{value} {interval.replace(' ', NO_BREAK_SPACE)}"


def format_percentage_points(difference: Estimate) -> str:
    """Format a difference between two fractions in signed percentage points.

    Parameters
    ----------
    difference : Estimate
        In [-1, 1].

    Returns
    -------
    str

    Examples
    --------
    >>> format_percentage_points(Estimate(0.02, -0.01, 0.05)).split()
    ['+2.0', '(−1.0', 'to', '+5.0)']
    """
    return format_estimate(difference, "+.1%").replace("%", "").replace("-", "−")
