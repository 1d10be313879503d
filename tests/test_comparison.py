"""`compare_records`, `brainmri compare` and the HTML report."""

import base64
import io
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image, ImageColor
from synthetic_records import make_history, make_predictions, make_record

from brainmri_lib import InputError, Run, compare_records, get_experiment
from brainmri_lib.evaluation.intervals import BOOTSTRAP_RESAMPLE_COUNT
from brainmri_lib.plots import write_comparison_report
from brainmri_lib.plots.style import ORANGE, SKY
from brainmri_lib.results import RESULTS_DIRECTORY

CLASS_COLUMNS = ["predicted", "score_glioma", "score_meningioma", "score_pituitary"]
MASK_COLUMNS = ["dice", "tumour_share"]


@pytest.fixture
def first():
    return make_record(make_predictions(1), experiment="first")


@pytest.fixture
def second():
    return make_record(make_predictions(2), experiment="second")


@pytest.fixture
def run_directories(first, second, tmp_path):
    first.save(tmp_path / "first")
    second.save(tmp_path / "second")
    return [tmp_path / "first", tmp_path / "second"]


def drop_columns(record, columns):
    return replace(record, predictions=record.predictions.drop(columns=columns))


def compute_reference_metrics(rows):
    """Return accuracy, balanced accuracy and Dice of a NumPy record array."""
    is_correct = rows["label"] == rows["predicted"]
    recalls = [is_correct[rows["label"] == name].mean() for name in set(rows["label"])]
    dice = rows["dice"][rows["tumour_share"] > 0].mean()
    return np.array([is_correct.mean(), np.mean(recalls), dice])


def render_report(records, tmp_path, cohort=None):
    write_comparison_report(compare_records(records), tmp_path / "report.html", cohort)
    return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")


def get_section(page, title):
    """Return the elements between a second-level heading and the next one."""
    markup = str(page).split(f"<h2>{title}</h2>")[1].split("<h2>")[0]
    return BeautifulSoup(markup, "html.parser")


def decode_data_url(image_element):
    return base64.b64decode(image_element["src"].partition(",")[2])


def test_scores_match_brute_force_bootstrap(first, second):
    tables = [record.predictions.to_records() for record in (first, second)]
    patient_rows = list(first.predictions.groupby("patient").indices.values())
    patient_count = len(patient_rows)
    # The library's random stream, so that the two results can be compared exactly.
    copy_counts = np.random.default_rng(0).multinomial(
        patient_count, [1 / patient_count] * patient_count, BOOTSTRAP_RESAMPLE_COUNT
    )
    resamples = []
    for counts in copy_counts:
        patients = np.repeat(range(patient_count), counts)
        indices = np.concatenate([patient_rows[patient] for patient in patients])
        resamples.append([compute_reference_metrics(rows[indices]) for rows in tables])
    first_resamples, second_resamples = np.swapaxes(resamples, 0, 1)
    first_values, second_values = map(compute_reference_metrics, tables)
    expected = [
        second_values,
        *np.quantile(second_resamples, [0.025, 0.975], axis=0),
        second_values - first_values,
        *np.quantile(second_resamples - first_resamples, [0.025, 0.975], axis=0),
    ]

    shuffled = second.predictions.sample(frac=1, random_state=0)
    scores = compare_records([first, replace(second, predictions=shuffled)]).scores
    second_scores = scores.xs("second", level="run")
    assert list(second_scores.index) == ["accuracy", "balanced accuracy", "Dice"]
    np.testing.assert_allclose(second_scores, np.transpose(expected), atol=1e-12)
    assert scores.xs("first", level="run")["difference"].isna().all()


def test_result_column_follows_the_interval_of_the_difference(first):
    rows = first.predictions
    variants = {
        "same": rows["predicted"],
        "perfect": rows["label"],
        "constant": "glioma",
    }
    others = [
        make_record(rows.assign(predicted=predicted), experiment=name)
        for name, predicted in variants.items()
    ]
    table = compare_records([first, *others]).format_tables()["accuracy"]
    assert list(table["Result"]) == ["reference", "inconclusive", "higher", "lower"]
    assert table["Difference, points"][1] == "+0.0 (+0.0 to +0.0)"


def test_strings_paths_and_records_are_equivalent(first, second, run_directories):
    from_disk = compare_records([str(run_directories[0]), run_directories[1]])
    from_memory = compare_records(iter([first, second]))
    pd.testing.assert_frame_equal(from_disk.scores, from_memory.scores, atol=1e-4)


def test_only_shared_images_are_scored_and_counted(first, second):
    comparison = compare_records(
        [
            replace(first, predictions=first.predictions[:60]),
            replace(second, predictions=second.predictions[15:]),
        ]
    )
    assert (comparison.image_count, comparison.patient_count) == (45, 15)
    assert comparison.excluded_image_counts == {"first": 15, "second": 30}
    assert "45 test images (15 patients)" in comparison.overview
    assert "15 of first; 30 of second" in comparison.overview
    expected = compute_reference_metrics(second.predictions[15:60].to_records())
    assert comparison.scores.xs("second", level="run")["value"].to_numpy() == (
        pytest.approx(expected)
    )


def test_quick_runs_pair_with_each_other_and_with_five_folds(disc_cohort, tmp_path):
    baselines = get_experiment("baselines")
    runs = {
        "quick": Run(baselines, disc_cohort),
        "other": Run(replace(baselines, name="other"), disc_cohort),
        "course": Run(baselines, disc_cohort, profile="course"),
    }
    quick, other, course = (run.cross_validate(tmp_path / k) for k, run in runs.items())
    assert not any(compare_records([quick, other]).excluded_image_counts.values())
    comparison = compare_records([quick, course])
    assert list(comparison.excluded_image_counts.values()) == [0, 48]
    assert "fewer than 10 patients" in " ".join(comparison.notes)


def test_patients_merged_in_any_run_are_resampled_together(first, second):
    def merge_patients(record, aliases):
        rows = record.predictions
        return replace(record, predictions=rows.replace({"patient": aliases}))

    chained = [
        merge_patients(first, {"patient02": "patient01"}),
        merge_patients(second, {"patient01": "patient00", "patient03": "patient02"}),
    ]
    aliases = {f"patient0{index}": "patient00" for index in (1, 2, 3)}
    expected = compare_records([merge_patients(r, aliases) for r in (first, second)])
    assert compare_records(chained).patient_count == 27
    assert compare_records(chained[::-1]).patient_count == 27
    pd.testing.assert_frame_equal(compare_records(chained).scores, expected.scores)


@pytest.mark.parametrize(
    ("info_fields", "expected_names"),
    [
        ({"seed": 1}, ["model, seed=0", "model, seed=1"]),
        ({"changes": {"epochs": 3}}, ["model", "model, epochs=3"]),
        ({"protocol": "published"}, ["model, patient", "model, published (leaky)"]),
        ({"experiment": "b", "protocol": "official"}, ["model", "b, official (leaky)"]),
        ({}, ["model #1", "model #2"]),
    ],
)
def test_runs_are_named_by_their_differences(info_fields, expected_names):
    rows = make_predictions()
    comparison = compare_records([make_record(rows), make_record(rows, **info_fields)])
    assert list(comparison.records) == expected_names
    assert ("Data leakage in" in repr(comparison)) == ("protocol" in info_fields)


def test_external_record_is_labelled_external_and_not_leaky(first):
    external = make_record(
        make_predictions(),
        protocol="published",
        model_origin={"dataset": "other", "synthetic": False, "fold": 1},
    )
    text = repr(compare_records([first, external]))
    assert "external validation" in text
    assert "leak" not in text


def test_runs_with_equal_options_are_named_by_directory(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first.save("before")
    first.save("after")
    names = list(compare_records(["before", "after"]).records)
    assert names == ["first (before)", "first (after)"]


def test_difference_is_given_only_for_metrics_of_the_reference(first, second):
    scores = compare_records([drop_columns(first, MASK_COLUMNS), second]).scores
    assert list(scores.loc["Dice"].index) == ["second"]
    assert np.isnan(scores.loc[("Dice", "second"), "difference"])
    assert np.isfinite(scores.loc[("accuracy", "second"), "difference"])


@pytest.mark.parametrize(
    ("columns", "info_fields", "message"),
    [
        ({}, {"dataset": "other", "fingerprint": "4567"}, "different datasets.*other"),
        ({}, {"fingerprint": "4567"}, "different datasets.*0123.*4567"),
        ({"id": lambda rows: rows["id"] + "b"}, {"seed": 4}, "No test image.*seed 4"),
        ({"label": "tumour"}, {"task": "detection"}, "different labels.*detection"),
        ({"tumour_share": 0.5}, {}, "different ground-truth masks"),
    ],
)
def test_incompatible_runs_are_refused(first, columns, info_fields, message):
    other = make_record(make_predictions().assign(**columns), **info_fields)
    with pytest.raises(InputError, match=message):
        compare_records([first, other])


def test_runs_without_a_common_metric_are_refused(first, second):
    segmenter = drop_columns(second, CLASS_COLUMNS)
    with pytest.raises(InputError, match="no metric in common"):
        compare_records([drop_columns(first, MASK_COLUMNS), segmenter])
    without_tumour = make_record(segmenter.predictions.query("tumour_share == 0"))
    with pytest.raises(InputError, match="at least one slice with tumour"):
        compare_records([segmenter, without_tumour])


@pytest.mark.parametrize("records", [[], ["runs/a"], "runs/a"])
def test_fewer_than_two_runs_are_refused(records):
    with pytest.raises(InputError, match="at least two runs"):
        compare_records(records)


def test_dataset_without_ids_is_not_said_to_have_patients():
    records = [make_record(make_predictions(n), has_patient_ids=False) for n in (1, 2)]
    text = repr(compare_records(records))
    assert "30 distinct images" in text
    assert "patients" not in text


def test_names_are_escaped_in_terminal_and_notebook(first):
    name = "<b>\x1b[2J\n"
    comparison = compare_records(
        [make_record(make_predictions(), experiment=name, notes=[name]), first]
    )
    assert r"<b>\x1b[2J\n  " in repr(comparison)
    assert "\x1b" not in repr(comparison)
    assert "<b>" not in comparison._repr_html_()


def test_command_and_report_do_not_import_torch(tmp_path):
    script = (
        "import sys; from brainmri_lib.cli import app; app(standalone_mode=False); "
        "assert 'torch' not in sys.modules"
    )
    directories = [
        RESULTS_DIRECTORY / name / "kaggle253-patient-course"
        for name in ("rani", "reddy")
    ]
    arguments = ["compare", *directories, "--out", tmp_path / "report.html"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments])
    assert b"253 test images" in output
    assert (tmp_path / "report.html").is_file()


def test_command_replaces_only_a_comparison_report(run_cli, run_directories, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("<!doctype html><!-- brainmri comparison -->stale")
    status, output = run_cli("compare", *run_directories, "--out", path)
    assert status == 0
    assert "Balanced accuracy" in output
    assert "How to read a paired difference" in path.read_text("utf-8")
    for contents in ("user's page", "<!doctype html><!-- brainmri audit -->"):
        path.write_text(contents)
        status, _ = run_cli("compare", *run_directories, "--out", path)
        assert "not an earlier comparison report" in status
        assert path.read_text() == contents


def test_command_explains_invalid_options(
    run_cli, run_directories, disc_cohort, tmp_path
):
    command, path = ["compare", *run_directories], tmp_path / "report.html"
    assert "needs --out" in run_cli(*command, "--data", disc_cohort.root)[0]
    status, _ = run_cli(*command, "--data", disc_cohort.root, "--out", path)
    assert "not the dataset of these runs" in status
    assert not path.exists()
    status, _ = run_cli(*command, "--out", disc_cohort.get_paths()[0] / "report.html")
    assert "not a writable directory" in status


def test_report_lists_worst_cases_with_every_runs_prediction(first, second, tmp_path):
    page = render_report([first, second], tmp_path)
    rows, other_rows = first.predictions, second.predictions
    errors = rows[rows["label"] != rows["predicted"]].filter(like="score_").max(axis=1)
    index = errors.idxmax()
    caption = get_section(page, "Most confident errors").figcaption.text
    assert rows["id"][index] in caption
    assert (
        f"first: {rows['predicted'][index]} (p\xa0=\xa0{np.exp(errors.max()):.2f})"
        in caption
    )
    assert f"second: {other_rows['predicted'][index]}" in caption
    index = rows["dice"].idxmin()
    caption = get_section(page, "Lowest Dice").figcaption.text
    assert rows["id"][index] in caption
    assert f"second: Dice {other_rows['dice'][index]:.2f}" in caption
    assert [image["src"][:18] for image in page("img")] == ["data:image/svg+xml"] * 6


def test_report_explains_each_missing_section(first, second, tmp_path):
    networks = [make_history().assign(network=name) for name in ("encoder", "head")]
    records = [
        replace(first, history=pd.concat(networks)),
        replace(
            drop_columns(second, CLASS_COLUMNS), history=pd.DataFrame({"fold": []})
        ),
        make_record(make_predictions().drop(columns=CLASS_COLUMNS[1:] + MASK_COLUMNS)),
    ]
    page = render_report(records, tmp_path)
    for title, expected in [
        ("Confusion matrices", "second has no column 'predicted'"),
        ("ROC curves", "model has no column 'score_glioma'"),
        ("Training curves", "second has none"),
        ("Training curves", "first: head"),
        ("Most confident errors", "no class labels"),
        ("Most confident errors", "no class scores"),
        ("Lowest Dice", "no scored segmentation masks"),
    ]:
        assert expected in get_section(page, title).text


def test_report_keeps_labels_and_ids_as_text(tmp_path):
    classes = ["<script>alert(1)</script>", r"$\unknown{$", "_胶质瘤\x07"]
    records = [
        make_record(
            make_predictions(seed, classes).assign(
                id=lambda rows: '"><i>' + rows["id"]
            ),
            experiment=f'"><script>{seed}',
        )
        for seed in (1, 2)
    ]
    page = render_report(records, tmp_path)
    assert not page.script
    assert '"><i>image' in page.text
    for title in ("Confusion matrices", "ROC curves"):
        svg = ElementTree.fromstring(decode_data_url(get_section(page, title).img))
        assert {*classes[:2], r"_胶质瘤\x07"} <= set(svg.itertext())


def test_report_draws_scans_and_masks_given_the_dataset(disc_cohort, tmp_path):
    rows = disc_cohort.table[["id", "patient", "label"]].assign(
        fold=1, tumour_share=0.1, dice=0.0
    )
    predicted_mask = np.zeros((32, 32), bool)
    predicted_mask[1:4, 1:4] = True
    record = make_record(rows, fingerprint=disc_cohort.compute_fingerprint())
    record = replace(record, masks={"p7-1": predicted_mask})
    section = get_section(
        render_report([record] * 2, tmp_path, disc_cohort), "Lowest Dice"
    )
    assert "p7-1" in section.figcaption.text
    assert "does not store this predicted mask" in section("figcaption")[1].text
    pixels = np.asarray(Image.open(io.BytesIO(decode_data_url(section.img))), int)
    for colour in (SKY, ORANGE):
        assert np.abs(pixels - ImageColor.getrgb(colour)).max(axis=2).min() < 20
