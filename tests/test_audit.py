"""`brainmri audit`, on datasets with injected faults and on the real ones."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from brainmri_lib.audit import audit
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.splits import assign_folds
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.intensity import rescale_to_uint8


def make_smoothed_noise(seed, shape=(64, 64)):
    return rescale_to_uint8(
        gaussian_filter(np.random.default_rng(seed).random(shape), 3)
    )


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.fixture
def dataset_directory(tmp_path):
    """Forty distinct images, of which class 'yes' is wider, and three duplicates."""
    root = tmp_path / "scans"
    for index in range(40):
        label, shape = [("no", (64, 64)), ("yes", (64, 80))][index % 2]
        partition = "Training" if index < 30 else "Testing"
        save_image(
            root / partition / label / f"{index}.png",
            Image.fromarray(make_smoothed_noise(index, shape)),
        )
    first, second = (Image.open(root / f"Training/no/{index}.png") for index in (0, 2))
    save_image(root / "Training/no/same.bmp", first)
    save_image(root / "Testing/no/small.jpg", ImageOps.mirror(second).resize((56, 56)))
    save_image(
        root / "Training/yes/mislabelled.png", Image.open(root / "Training/no/4.png")
    )
    return root


def list_file_names(groups):
    return sorted(sorted(name.split("/")[-1] for name in group) for group in groups)


def test_audit_reports_exactly_the_injected_faults(run_cli, dataset_directory):
    (dataset_directory / "Testing/no/corrupt.png").write_text("not an image")
    status, output = run_cli("audit", dataset_directory, "--json")
    result = json.loads(output)
    assert (status, result["images"], result["distinct_images"]) == (0, 43, 40)
    assert list_file_names(result["exact_duplicates"]) == [
        ["0.png", "same.bmp"],
        ["4.png", "mislabelled.png"],
    ]
    assert list_file_names(result["near_duplicates"]) == [["2.png", "small.jpg"]]
    assert list_file_names(result["duplicates_across_split"]) == [
        ["2.png", "small.jpg"]
    ]
    assert list_file_names(result["duplicates_across_labels"]) == [
        ["4.png", "mislabelled.png"]
    ]
    assert list(result["unreadable"]) == ["Testing/no/corrupt.png"]
    scores = {
        (row["split"], row["baseline"]): row["accuracy"] for row in result["baselines"]
    }
    assert scores["split", "shape"]["value"] == 1
    assert scores["split", "commonest"]["value"] == pytest.approx(6 / 11)


def test_audit_finds_patients_that_cross_a_split_or_share_an_image(disc_cohort):
    table = disc_cohort.table.assign(split=["Train"] * 31 + ["TEST"] * 28 + [""])
    shutil.copy(disc_cohort.get_paths()[0], disc_cohort.get_paths()[6])
    table.to_csv(disc_cohort.root / "manifest.csv", index=False)
    result = audit(disc_cohort.root).to_dict()
    assert result["patients"] == 20
    assert list_file_names(result["patients_across_split"]) == [
        [f"p10-{index}.png" for index in "012"]
    ]
    assert ["p0-0.png", "p2-0.png"] in list_file_names(
        result["duplicates_across_patients"]
    )


def test_thumbnail_baseline_matches_scikit_learn(disc_cohort):
    pixels = disc_cohort.images(32).reshape(-1, 16, 2, 16, 2).mean(axis=(2, 4))
    folds = PredefinedSplit(assign_folds(disc_cohort, "patient"))
    predicted_labels = cross_val_predict(
        KNeighborsClassifier(1), pixels.reshape(-1, 256), disc_cohort.labels, cv=folds
    )
    scores = {(s.split, s.baseline): s.accuracy for s in audit(disc_cohort.root).scores}
    assert (
        scores["grouped", "thumbnail"].value
        == (predicted_labels == disc_cohort.labels).mean()
    )


def test_duplicate_volume_is_found_in_any_axis_order(tmp_path):
    volumes = [
        nibabel.Nifti1Image(make_smoothed_noise(index, (40,) * 3), np.eye(4))
        for index in (0, 1)
    ]
    volumes.append(volumes[0].as_reoriented([[2, -1], [0, 1], [1, 1]]))
    volumes.append(nibabel.Nifti1Image(3.0 * volumes[1].get_fdata(), np.eye(4)))
    for index, volume in enumerate(volumes):
        volume.to_filename(tmp_path / f"{index}.nii")
    rows = "".join(f"{index}.nii,glioma,p{index}\n" for index in range(4))
    (tmp_path / "manifest.csv").write_text("image,label,patient\n" + rows)
    result = audit(tmp_path).to_dict()
    assert result["exact_duplicates"] == [["0.nii", "2.nii"]]
    assert result["near_duplicates"] == [["1.nii", "3.nii"]]
    assert "at least 5 patients" in result["baselines_skipped"]["grouped"]


def test_report_escapes_file_names_and_replaces_only_a_report(
    run_cli, dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    markup_name = '"><script>alert(1) é.png'
    shutil.copy(
        dataset_directory / "Training/no/6.png",
        dataset_directory / "Training/no" / markup_name,
    )
    assert run_cli("audit", "scans")[0] == run_cli("audit", "scans")[0] == 0
    page = BeautifulSoup((tmp_path / "audit.html").read_text("utf-8"), "html.parser")
    assert markup_name in page.text
    assert not page.script
    assert page.img["src"].startswith("data:image/jpeg")
    (tmp_path / "mine.html").write_text("my work")
    assert (
        "not an earlier audit"
        in run_cli("audit", dataset_directory, "--out", "mine.html")[0]
    )
    assert (tmp_path / "mine.html").read_text() == "my work"


def test_unlabelled_images_are_audited_but_not_loaded_for_training(dataset_directory):
    shutil.copy(
        dataset_directory / "Training/no/8.png",
        dataset_directory / "Testing/unknown.png",
    )
    result = audit(dataset_directory).to_dict()
    assert ["8.png", "unknown.png"] in list_file_names(
        result["duplicates_across_split"]
    )
    assert len(result["duplicates_across_labels"]) == 1
    with pytest.raises(InputError, match="unknown.png is in no class"):
        read_cohort(dataset_directory)


def test_ambiguous_class_directories_are_refused(dataset_directory):
    save_image(
        dataset_directory / "Training/no/anna/2020/t1/1.png",
        Image.fromarray(make_smoothed_noise(99)),
    )
    with pytest.raises(InputError, match="class is unclear"):
        audit(dataset_directory)


def test_kaggle253_has_about_199_distinct_images(require_real_data, tmp_path):
    for class_name in ("yes", "no"):
        shutil.copytree(
            require_real_data("kaggle253") / class_name,
            tmp_path / "kaggle" / class_name,
        )
    result = audit(tmp_path / "kaggle")
    assert len(result.cohort) == 253
    assert result.distinct_image_count == pytest.approx(199, abs=2)
    assert "shape" in [score.baseline for score in result.shortcuts]


@pytest.mark.parametrize("name", ["brats2018_slices", "volumes"])
def test_different_patients_are_not_reported_as_duplicates(require_real_data, name):
    result = audit(require_real_data(name))
    assert result.distinct_image_count == len(result.cohort)


def test_every_file_is_audited_or_reported_as_skipped(dataset_directory, tmp_path):
    shutil.copy(
        dataset_directory / "Training/no/6.png", dataset_directory / "loose.png"
    )
    Image.open(dataset_directory / "Training/no/8.png").save(
        dataset_directory / "Testing/no/a.jfif", "jpeg"
    )
    (dataset_directory / "Testing/no/b.psd").write_text("an unsupported format")
    (dataset_directory / "Testing/no/broken.png").symlink_to(tmp_path / "missing.png")
    (dataset_directory / "Testing/no/loop").symlink_to(dataset_directory)
    (dataset_directory / "Testing/no/0.dcm").write_text(
        "corrupt, and first in sorted order"
    )
    result = audit(dataset_directory).to_dict()
    assert ["6.png", "loose.png"] in list_file_names(result["exact_duplicates"])
    assert ["8.png", "a.jfif"] in list_file_names(result["duplicates_across_split"])
    assert list_file_names([result["unreadable"]]) == [["0.dcm", "broken.png"]]
    assert "Testing/no/b.psd" in result["notes"][0]


def test_enclosing_directory_does_not_change_scores(dataset_directory, tmp_path):
    shutil.copytree(dataset_directory, tmp_path / "archive/Brain scans")
    assert audit(tmp_path / "archive").scores == audit(dataset_directory).scores


def test_partitions_without_classes_are_searched_for_duplicates(tmp_path):
    for name in ("train/a.png", "test/b.png"):
        save_image(tmp_path / name, Image.fromarray(make_smoothed_noise(0)))
    result = audit(tmp_path).to_dict()
    assert list_file_names(result["duplicates_across_split"]) == [["a.png", "b.png"]]
    assert result["baselines_skipped"]["grouped"] == "No image has a label."


def test_class_spellings_merge_across_partitions_but_not_within_one(tmp_path):
    for index, name in enumerate(
        ["test/no_tumor", "train/NoTumor", "test/IDH", "test/IDH-"]
    ):
        save_image(
            tmp_path / name / "1.png", Image.fromarray(make_smoothed_noise(index))
        )
    assert read_cohort(tmp_path).classes == ["IDH", "IDH-", "no_tumor"]


def test_audit_accepts_a_manifest_that_training_refuses(disc_cohort):
    table = disc_cohort.table[["image", "label", "patient"]].assign(Subset="Training")
    test_rows = table[:2].assign(Subset="test", label="")
    missing_file_row = table[:1].assign(image="missing.nii")
    (disc_cohort.root / "manifest.csv").unlink()
    pd.concat([missing_file_row, table, test_rows]).to_csv(
        disc_cohort.root / "Manifest.CSV", index=False
    )
    result = audit(disc_cohort.root).to_dict()
    assert len(result["duplicates_across_subset"]) == 2
    assert len(result["patients_across_subset"]) == 1
    assert list(result["unreadable"]) == ["missing.nii"]
    with pytest.raises(InputError, match="label '' is empty"):
        read_cohort(disc_cohort.root)


def test_audit_does_not_read_files_again_for_its_folds(disc_cohort, monkeypatch):
    def reject_second_search(paths):
        pytest.fail("The duplicates were searched for twice.")

    monkeypatch.setattr(
        "brainmri_lib.data.splits.group_duplicate_files", reject_second_search
    )
    assert "grouped" in {score.split for score in audit(disc_cohort.root).scores}
