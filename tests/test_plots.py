"""The values that charts and tables show, and their errors for incomplete records."""

import ast
import inspect
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score
from synthetic_records import CLASSES, make_history, make_predictions, make_record

from brainmri_lib import InputError, plots
from brainmri_lib.evaluation import accuracy
from brainmri_lib.plots import page
from brainmri_lib.training import Trainer


@pytest.fixture
def record():
    return make_record(make_predictions())


def test_confusion_matrix_matches_scikit_learn(record):
    rows = record.predictions.replace({"predicted": {"pituitary": "glioma"}})
    (ax,) = plots.plot_confusion_matrices([make_record(rows)]).axes
    expected = confusion_matrix(rows["label"], rows["predicted"])
    assert [int(text.get_text()) for text in ax.texts] == expected.ravel().tolist()


def test_roc_areas_match_scikit_learn_with_infinite_scores(record):
    rows = record.predictions
    with_infinity = rows.replace(rows["score_glioma"].min(), -np.inf)
    (ax,) = plots.plot_roc_curves([make_record(with_infinity)]).axes
    for label, line, text in zip(CLASSES, ax.lines, ax.get_legend().texts, strict=True):
        expected = roc_auc_score(rows["label"] == label, rows[f"score_{label}"])
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(
            expected
        )
        assert text.get_text().startswith(f"{label}\nAUC {expected:.3f}")


def test_training_curves_have_a_line_per_fold_and_partition(record):
    history = pd.concat([make_history(3), make_history(2).assign(fold=2)])
    history = history.drop(columns="validation_accuracy")
    figure = plots.plot_training_curves([replace(record, history=history)], "accuracy")
    loss_axes, accuracy_axes = figure.axes
    assert (len(loss_axes.lines), len(accuracy_axes.lines)) == (4, 2)
    np.testing.assert_allclose(loss_axes.lines[1].get_ydata(), [1, 0.5, np.nan])


@pytest.mark.parametrize(
    ("plot_records", "column", "message"),
    [
        (plots.plot_roc_curves, "score_glioma", "no column 'score_glioma'"),
        (plots.plot_confusion_matrices, "predicted", "no column 'predicted'"),
        (plots.plot_reliability_diagram, "predicted", "no column 'predicted'"),
        (plots.plot_reliability_diagram, "score_glioma", "score_CLASS"),
    ],
)
def test_missing_column_raises_input_error(record, plot_records, column, message):
    incomplete = make_record(record.predictions.drop(columns=column))
    with pytest.raises(InputError, match=message):
        plot_records([record, incomplete])
    assert not plt.get_fignums()


def test_undefined_roc_curve_raises_input_error(record):
    with pytest.raises(InputError, match="two classes"):
        plots.plot_roc_curves([make_record(record.predictions.assign(label="glioma"))])
    with pytest.raises(InputError, match="NaN scores"):
        plots.plot_roc_curves(
            [make_record(record.predictions.assign(score_glioma=np.nan))]
        )


@pytest.mark.parametrize(
    ("history", "metric_name", "message"),
    [
        (pd.DataFrame({"fold": []}), "accuracy", "need epochs"),
        (make_history(), "dice", "no column train_dice"),
        (pd.concat([make_history()] * 2), "accuracy", "several networks"),
    ],
)
def test_unusable_history_raises_input_error(record, history, metric_name, message):
    with pytest.raises(InputError, match=message):
        plots.plot_training_curves([replace(record, history=history)], metric_name)


def test_record_without_masks_raises_input_error(record, disc_cohort):
    with pytest.raises(InputError, match="no predicted masks"):
        plots.plot_recorded_masks(record, disc_cohort)


def test_metric_table_names_the_missing_column(record):
    segmenter = make_record(record.predictions.drop(columns="predicted"))
    with pytest.raises(InputError, match="needs the column 'predicted'"):
        plots.build_metric_table({"Segmenter": segmenter}, {"Accuracy": accuracy})


def test_ablation_table_subtracts_the_first_variant(record):
    rows = record.predictions
    variants = {"constant": rows.assign(predicted="glioma")}
    variants["perfect"] = rows.assign(predicted=rows["label"])
    accuracy_cell, difference_cell = plots.build_ablation_table(variants).loc["perfect"]
    assert accuracy_cell.startswith("100.0%")
    assert difference_cell.startswith("+66.7")


def test_validation_table_averages_last_epoch_of_each_fold(record):
    history = pd.DataFrame(
        {
            "fold": [1, 1, 2, 2, 2],
            "train_accuracy": [0.1, 0.8, 0.1, 0.1, 0.9],
            "validation_accuracy": [1, 0.5, 1, 1, 0.7],
        }
    )
    records = {
        "two folds": replace(record, history=history),
        "one fold": replace(record, history=history[:2]),
    }
    cells = plots.build_validation_table(records).drop(columns="Run").to_numpy()
    assert cells.tolist() == [["85.0%", "60.0% (50% to 70%)"], ["80.0%", "50.0%"]]


def test_image_grid_has_a_legend_entry_per_mask_type():
    image = np.eye(8)
    panels = [plots.Panel(image), plots.Panel(image, predicted_mask=image > 0)]
    (legend,) = plots.plot_image_grid(panels, "source").legends
    assert [text.get_text() for text in legend.texts] == ["predicted mask"]
    with pytest.raises(InputError, match="at least one panel"):
        plots.plot_image_grid([], "source")


def test_shown_source_keeps_code_and_docstring_summaries(monkeypatch):
    shown = []
    monkeypatch.setattr(page, "say", shown.append)
    page.show_source(Trainer)
    tree = ast.parse(shown[0].removeprefix("```python").removesuffix("```"))
    original = ast.parse(inspect.getsource(Trainer))
    assert "Parameters" not in shown[0]
    assert ast.get_docstring(tree.body[0]) == Trainer.__doc__.splitlines()[0]
    assert len(list(ast.walk(tree))) == len(list(ast.walk(original)))
