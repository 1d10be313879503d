"""Programs and files of the release at commit 99aa3a1 still work."""

import json
import pkgutil
import shutil
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scan_files import write_series
from scipy.special import log_softmax

from brainmri_lib import InputError, Record, load_cohort, load_model
from brainmri_lib.data.catalogue import fetch_dataset
from brainmri_lib.prediction.external_validation import evaluate_model

ARCHIVE_PATH = Path(__file__).parent / "released/99aa3a1.tar.xz"
RELEASED_NAMES = """
    data.catalogue:load_cohort data.cohort:Cohort data.readers:read_scan
    data.practice.patient:Patient evaluation.experiment:Experiment
    evaluation.experiment:Predictions evaluation.runs:Run evaluation.records:Record
    evaluation.intervals:estimate evaluation.metrics:accuracy
    training.checkpoints:Checkpoints training.settings:Settings training.loop:Trainer
    papers.maqsood:CLASSIFICATION papers.catalogue:EXPERIMENTS audit:audit
    prediction:predict results:recorded options:Profile errors:InputError
    plots.page:say plots.page:say_which_data plots.page:show plots.page:show_source
    plots.volumes:show_in_3d plots.slider:show_slider plots.tables:styled
    reproduction.backlog:Backlog chapters.notebooks:write_notebooks
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected(released_directory):
    return json.loads((released_directory / "expected.json").read_text("utf-8"))


@pytest.fixture
def run_samples(released_directory, tmp_path, monkeypatch):
    """Return a function that executes a released page's Python listings unchanged."""
    samples = json.loads((released_directory / "samples.json").read_text("utf-8"))
    pages = {"audit", "data", "predict", "runs", "sixth_paper", "writing"}
    assert set(samples) == {f"{page}.md" for page in pages}
    monkeypatch.chdir(tmp_path)

    def execute_page(name, **variables):
        namespace = {"__name__": __name__} | variables
        exec("\n".join(samples[name]), namespace)
        return namespace

    return execute_page


def test_released_names_import_from_their_paths():
    objects = [pkgutil.resolve_name(f"brainmri_lib.{name}") for name in RELEASED_NAMES]
    assert [type(item) for item in objects].count(type(pkgutil)) == 0  # not a module


def test_audit_sample(run_samples, disc_cohort, capsys):
    shutil.copytree(disc_cohort.root, "scans")
    run_samples("audit.md")
    assert "60 images" in capsys.readouterr().out


def test_synthetic_patient_sample(run_samples):
    variables = run_samples("data.md")
    assert variables["image"].shape == variables["labels"].shape
    assert variables["image"].any()


def test_predict_sample(run_samples, disc_cohort):
    shutil.copy(disc_cohort.get_paths()[0], "scan.png")
    slices = disc_cohort.images(32)[:3]
    nibabel.save(nibabel.Nifti1Image(slices.T, np.eye(4)), "volume.nii.gz")
    write_series(Path("dicom_folder"), slices)
    table = run_samples("predict.md")["table"]
    assert len(table) == len(pd.read_csv("answers/predictions.csv")) == 3
    assert "unreadable" not in set(table["predicted"])


def test_run_sample(run_samples, disc_cohort, monkeypatch):
    """A small cohort and backbone stand in for `practice` and a download."""
    from brainmri_lib.papers import maqsood

    profiles = maqsood.CLASSIFICATION.profiles
    changes = {"backbone": "test_resnet", "pretrained": False, "size": 32}
    monkeypatch.setitem(profiles, "quick", profiles["quick"].model_copy(update=changes))
    monkeypatch.setattr(
        "brainmri_lib.data.catalogue.load_cohort", {"practice": disc_cohort}.get
    )
    variables = run_samples("runs.md")
    assert len(variables["pipeline"].history) == 3
    saved = Record.load("runs/python").predictions
    assert list(saved["predicted"]) == list(
        variables["record"].predictions["predicted"]
    )


def test_sixth_paper_sample(run_samples, disc_cohort, monkeypatch, capsys):
    monkeypatch.setattr(
        "brainmri_lib.data.catalogue.load_cohort", {"practice": disc_cohort}.get
    )
    variables = run_samples("sixth_paper.md")
    assert capsys.readouterr().out.count("course, 5 folds: ") == 2
    model = load_model("runs/patient", experiment=variables["EXPERIMENT"])
    first_fold = variables["record"].select_fold(1).predictions
    outputs = model.predict(disc_cohort.select_ids(first_fold["id"]))
    assert list(outputs.columns["predicted"]) == list(first_fold["predicted"])


def test_exercise_sample(run_samples):
    assert run_samples("writing.md", np=np, seed=0)["area"](np.eye(3)) == 3


def test_manifest_opens_whole(released_directory, expected):
    cohort = load_cohort(released_directory / "figshare")
    assert cohort.table.to_dict("list") == expected["table"]
    assert cohort.compute_fingerprint() == expected["fingerprint"]
    assert cohort.synthetic


def test_class_pack_opens_whole(released_directory, expected, data_directory):
    fetch_dataset("pack", released_directory / "pack.zip")
    cohort, original = map(load_cohort, ["figshare", released_directory / "figshare"])
    assert cohort.table.to_dict("list") == expected["table"]
    np.testing.assert_array_equal(cohort.images(32), original.images(32))
    np.testing.assert_array_equal(cohort.load_masks(32), original.load_masks(32))
    weights_path = data_directory / "imagenet/test_resnet.safetensors"
    assert weights_path.read_bytes() == b"weights"


def test_record_opens_whole(released_directory, expected):
    record = Record.load(released_directory / "run")
    stored = json.loads((released_directory / "run/record.json").read_text("utf-8"))
    assert stored.items() <= record.info.model_dump(mode="json").items()
    for name in ("predictions", "history"):
        table, expected_table = getattr(record, name), pd.DataFrame(expected[name])
        pd.testing.assert_frame_equal(
            table, expected_table, check_dtype=False, rtol=1e-4
        )
    areas = {id_: mask.sum() for id_, mask in record.masks.items()}
    assert areas == expected["mask_areas"]


def test_weights_give_released_outputs(released_directory, expected):
    cohort = load_cohort(released_directory / "figshare")[:4]
    model = load_model(released_directory / "run")
    columns = model.predict(cohort).columns
    scores = np.column_stack([columns["score_large"], columns["score_small"]])
    np.testing.assert_allclose(scores, log_softmax(expected["logits"], 1), atol=1e-4)
    for name in ("peak", "novelty"):
        np.testing.assert_allclose(columns[name], expected[name], rtol=1e-2)


def test_weights_option_accepts_released_file(released_directory, run_cli, tmp_path):
    status, _ = run_cli(
        "predict",
        load_cohort(released_directory / "figshare").get_paths()[0],
        *("--weights", released_directory / "run/fold-1.safetensors"),
        *("--out", tmp_path / "output"),
    )
    assert status == 0
    assert "probability_large" in pd.read_csv(tmp_path / "output/predictions.csv")


def test_weights_without_image_hashes_are_not_evaluated(
    released_directory, disc_cohort, tmp_path
):
    with pytest.raises(InputError, match="no hashes of its training images"):
        evaluate_model(released_directory / "run", disc_cohort, tmp_path / "output")
