"""The joint model's screening heads, their decision rule, and the shipped checks."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from brainmri_lib import InputError, Run, load_model, predict
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.readers import read_mask
from brainmri_lib.data.storage import write_dataset, write_slice
from brainmri_lib.methods import joint
from brainmri_lib.methods.joint import (
    CLASSIFY,
    INPUT_REASONS,
    NO_CLEAR_TUMOUR,
    NO_TUMOUR,
    OUT_OF_DISTRIBUTION,
    JointModel,
    ScreeningThresholds,
    screening_data,
    screening_fit,
)
from brainmri_lib.methods.joint.screening import INPUT_CLASSES
from brainmri_lib.methods.joint.screening_data import load_auxiliary_cohort
from brainmri_lib.prediction import (
    evaluate_model,
    load_recorded_checks,
)

RULE = ScreeningThresholds(
    max_ood_score=1.5,
    min_t1ce_probability=0.6,
    min_clear_tumour_probability=0.4,
    max_tumour_probability=0.03,
)
SCORE_NAMES = [
    "t1ce_probability",
    "other_input",
    "novelty",
    "clear_tumour_probability",
    "tumour_probability",
    "peak",
]
SLICES = {
    "unsegmented": (0.9, "t2", 1, 0.9, 0.9, 0.1),
    "tumour": (0.9, "t2", 1, 0.9, 0.9, 1),
    "unclear": (0.9, "t2", 1, 0.1, 0.5, 1),
    "healthy": (0.9, "t2", 1, 0.01, 0.01, 1),
    "contradictory": (0.9, "t2", 1, 0.9, 0.01, 1),
    "flair": (0.1, "flair", 2, 0.9, 0.9, 1),
    "t2": (0.1, "t2", 1, 0.01, 0.01, 1),
    "unfamiliar": (0.9, "t2", 2, 0.01, 0.01, 1),
}
TINY_SETTINGS = {"pretrained": False, "size": 64, "width": 8, "epochs": 1}


@pytest.mark.parametrize(
    ("slice_counts", "expected"),
    [
        ({"tumour": 1}, CLASSIFY),
        ({"unsegmented": 1}, NO_CLEAR_TUMOUR),
        ({"unclear": 1}, NO_CLEAR_TUMOUR),
        ({"healthy": 1}, NO_TUMOUR),
        ({"contradictory": 1}, CLASSIFY),
        ({"flair": 1}, INPUT_REASONS["flair"]),
        ({"t2": 1}, INPUT_REASONS["t2"]),
        ({"unfamiliar": 1}, OUT_OF_DISTRIBUTION),
        ({"healthy": 30}, NO_TUMOUR),
        ({"healthy": 30, "unclear": 1}, NO_CLEAR_TUMOUR),
        ({"healthy": 30, "t2": 1}, NO_CLEAR_TUMOUR),
        ({"healthy": 30, "tumour": 1}, NO_CLEAR_TUMOUR),
        ({"healthy": 30, "tumour": 2}, CLASSIFY),
        ({"t2": 1, "flair": 3, "tumour": 4}, INPUT_REASONS["flair"]),
        ({"healthy": 9, "flair": 2, "tumour": 1}, INPUT_REASONS["flair"]),
    ],
    ids=str,
)
def test_scan_outcome_follows_thresholds(slice_counts, expected):
    rows = [SLICES[name] for name, count in slice_counts.items() for _ in range(count)]
    columns = map(np.array, zip(*rows, strict=True))
    assert RULE.decide_scan(dict(zip(SCORE_NAMES, columns, strict=True))) == expected


def make_screening_set(model, rng, image_count, input_shift):
    """Random features, of which a few are shifted according to the targets."""
    input_classes = rng.choice([*INPUT_CLASSES, *["t1ce"] * 6], image_count)
    tumours = rng.choice(["absent", "faint", "clear"], image_count)
    tumours[input_classes != "t1ce"] = ""
    statistics = [
        torch.tensor(rng.normal(size=(image_count, 2 * count)), dtype=torch.float32)
        for count in model.network.channel_counts
    ]
    one_hot_classes = torch.tensor(input_classes[:, None] == INPUT_CLASSES)
    statistics[0][:, :6] += input_shift * one_hot_classes
    shifts = np.select([tumours == "faint", tumours == "clear"], [0.5, 1], 0)
    summary = torch.tensor(rng.normal(shifts[:, None], size=(image_count, 10))).float()
    return screening_fit.ScreeningSet(statistics, summary, input_classes, tumours)


@pytest.mark.parametrize("input_shift", [3, 6])
def test_thresholds_give_permitted_error_rates_on_new_data(input_shift, monkeypatch):
    model = JointModel(joint.ModelCard(classes=["a", "b"], size=64, width=8))
    monkeypatch.setattr(model.network, "channel_counts", (3, 24, 40, 2))
    rng = np.random.default_rng(0)
    train, validation, test = (
        make_screening_set(model, rng, 8000, input_shift) for _ in range(3)
    )
    screening_fit.fit_screening(model, train, validation)
    with torch.no_grad():
        probabilities = model.screening(test.statistics, test.pass_summary).numpy()
    scores = screening_fit.name_screening_scores(probabilities) | {
        "novelty": 0,
        "peak": 1,
    }
    is_valid = model.card.abstention.check_inputs(scores) == ""
    outcomes = model.card.abstention.check_tumours(scores)
    error_rates = [
        (outcomes[test.tumours == "absent"] == CLASSIFY).mean(),
        (outcomes[test.tumours == "faint"] == NO_TUMOUR).mean(),
    ]
    assert error_rates == pytest.approx([0.02, 0.02], abs=0.012)
    acceptance_rates = pd.Series(is_valid).groupby(test.input_classes).mean()
    if input_shift == 3:  # the classes overlap, so the limit on rejections applies
        assert acceptance_rates["t1ce"] == pytest.approx(0.99, abs=0.008)
    else:
        assert acceptance_rates.pop("t1ce") > 0.99
        assert acceptance_rates.max() == pytest.approx(0.03, abs=0.02)
    assert (outcomes[test.tumours == "clear"] == CLASSIFY).mean() > 0.8


def write_auxiliary_datasets(data_directory, monkeypatch):
    """Forty patients of one noisy image, and in half of them a square tumour."""
    rng = np.random.default_rng(0)

    def write_files(directory):
        rows = []
        for index in range(40):
            mask = np.zeros((48, 48), dtype=bool)
            mask[20:28, 20:28] = index % 2
            image = rng.integers(50, 100, mask.shape) + 150 * mask
            label = "tumour" if mask.any() else "normal"
            cells = write_slice(directory, f"a{index}", image, mask)
            rows.append(cells | {"label": label, "patient": f"auxiliary{index}"})
        return rows

    for name in screening_data.AUXILIARY_DATASETS:
        write_dataset(data_directory / name, write_files)
    sequences = np.resize(["t1", "t2", "t1ce"], 40)
    table = pd.DataFrame({"id": [f"a{i}" for i in range(40)], "sequence": sequences})
    table["patient"] = [f"auxiliary{index}" for index in range(40)]
    table.to_csv(path := data_directory / "sequences.csv", index=False)
    monkeypatch.setattr(screening_data, "KAGGLE_SEQUENCES_PATH", path)
    monkeypatch.setattr(screening_data, "KAGGLE_COPY_COUNT", 1)
    crop_counts = {"train": 1, "validation": 1}
    monkeypatch.setattr(screening_data, "PHOTOGRAPH_CROP_COUNTS", crop_counts)


@pytest.mark.parametrize(
    "changes",
    [{}, joint.SHIPPED_CHANGES | {"distort": True}],
    ids=["mobilenet", "dinov2"],
)
def test_run_saves_screening_and_reads_no_auxiliary_test_patient(
    changes, disc_cohort, data_directory, tmp_path, monkeypatch
):
    write_auxiliary_datasets(data_directory, monkeypatch)
    for name in screening_data.AUXILIARY_DATASETS:
        for path in load_auxiliary_cohort(name, "test").get_paths():
            path.write_text("not an image")
    changes = changes | TINY_SETTINGS | {"screening": True}
    run = Run(joint.EXPERIMENT, disc_cohort, changes=changes)
    record = run.cross_validate(tmp_path / "run")
    model = load_model(tmp_path / "run")
    card, details = model.pipeline.model.card, record.info.folds[0].details
    assert card.format == 2
    assert card.abstention.model_dump().items() <= details.items()
    test = disc_cohort.select_ids(record.predictions["id"])
    columns = model.predict(test, include_variants=False).columns
    for name in ("t1ce_probability", "tumour_probability", "score_large"):
        expected = record.predictions[name].to_numpy()
        assert columns[name] == pytest.approx(expected, abs=1e-3)
    auxiliary = load_auxiliary_cohort("tcga_lgg", "train")
    auxiliary.table["label"] = np.resize(card.classes, len(auxiliary))
    with pytest.raises(InputError, match="are in the model's training set"):
        evaluate_model(tmp_path / "run", auxiliary, tmp_path / "evaluation")


@pytest.mark.parametrize("changes", [{"screening": True}, {"auxiliary_fraction": 0.2}])
def test_run_refuses_to_test_on_its_auxiliary_data(
    changes, data_directory, monkeypatch
):
    write_auxiliary_datasets(data_directory, monkeypatch)
    cohort = read_cohort(data_directory / "tcga_lgg")
    run = Run(joint.EXPERIMENT, cohort, changes=TINY_SETTINGS | changes)
    with pytest.raises(InputError, match="That would be data leakage"):
        run.fit_fold(1)


def test_missing_auxiliary_dataset_stops_run_before_training(disc_cohort, monkeypatch):
    def fail_download(name):
        raise InputError(f"Could not download {name}.")

    monkeypatch.setattr("brainmri_lib.data.catalogue.fetch_dataset", fail_download)
    monkeypatch.delattr("brainmri_lib.methods.joint.pipeline.Trainer")
    run = Run(joint.EXPERIMENT, disc_cohort, changes=TINY_SETTINGS | {"screening": 1})
    with pytest.raises(InputError, match="download tcga_lgg_t1ce"):
        run.fit_fold(1)


def test_auxiliary_parts_share_no_patient_across_sequences(
    require_real_data, monkeypatch
):
    monkeypatch.setenv("BRAINMRI_DATA", str(require_real_data("kaggle253").parent))
    patients = {
        part: {
            patient
            for name in screening_data.AUXILIARY_DATASETS
            for patient in load_auxiliary_cohort(name, part).patients
        }
        for part in ("train", "validation", "test")
    }
    labelled_count = len(pd.read_csv(screening_data.KAGGLE_SEQUENCES_PATH))
    assert sum(map(len, patients.values())) == 110 + labelled_count
    checks = load_recorded_checks()
    checks = checks[checks["check"].str.match("tcga_(t1ce|flair)|kaggle")]
    assert set(checks["patient"]) == patients["test"]


@pytest.mark.parametrize(
    ("check", "dataset", "outcome"),
    [
        ("tcga_t1ce", "tcga_lgg_t1ce", NO_TUMOUR),
        ("tcga_t1ce", "tcga_lgg_t1ce", NO_CLEAR_TUMOUR),
        ("tcga_flair", "tcga_lgg", INPUT_REASONS["flair"]),
        ("kaggle_t2", "kaggle253", INPUT_REASONS["t2"]),
    ],
)
def test_predict_reproduces_recorded_outcomes(
    check, dataset, outcome, require_real_data, tmp_path
):
    checks = load_recorded_checks().query("check == @check and outcome == @outcome")
    cohort = read_cohort(require_real_data(dataset)).select_ids(checks["id"][:3])
    table = predict(cohort.get_paths(), tmp_path)
    expected = [NO_TUMOUR, ""] if outcome == NO_TUMOUR else ["undetermined", outcome]
    assert table[["predicted", "reason"]].to_numpy().tolist() == [expected] * 3
    assert table.filter(like="probability").isna().all(axis=None)
    assert not any(read_mask(tmp_path / name).any() for name in table["mask"])


def test_shipped_model_rarely_classifies_invalid_or_tumour_free_slices():
    checks = load_recorded_checks()
    is_classified = checks["outcome"] == CLASSIFY
    is_tumour_free = (checks["check"] == "tcga_t1ce") & (checks["label"] == "normal")
    is_invalid = checks["check"].str.contains("flair|t2|brats|photograph")
    assert is_classified[is_tumour_free].mean() < 0.05
    assert is_classified[is_invalid].mean() < 0.03
    assert is_classified[checks["check"] == "unchanged"].mean() > 0.85


@pytest.mark.parametrize("seed", range(5))
def test_simulated_export_keeps_an_image_recognisable(seed):
    image = np.zeros((120, 80), np.uint8)
    image[20:60, 20:60], image[60:100, 20:60] = 200, 80
    exported = joint.simulate_export(image, np.random.default_rng(seed))
    resized = np.asarray(Image.fromarray(exported).resize((80, 120)))
    assert resized[40, 40] > resized[80, 40] > resized[0, 0]
