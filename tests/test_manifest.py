"""Manifests and class directories, with their validation errors."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import adjusted_rand_score

from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.readers import read_image, read_mask
from brainmri_lib.errors import InputError


def read_edited_manifest(cohort, edit_text):
    path = cohort.root / "edited.csv"
    text = (cohort.root / "manifest.csv").read_text()
    path.write_text(edit_text(text), "utf-8", newline="")
    return read_cohort(path)


FORMATTING_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "blank rows": lambda text: text.replace("\n", "\n,,,,\n\n"),
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
    "wide letters": lambda text: text.replace("2-1.png,small,p2", "2-1.png,small,ｐ２"),
    "capital header": lambda text: text.replace("label,patient", "Label,PATIENT"),
    "capital cells": lambda text: text.replace(
        "p2-1.png,small,p2", "p2-1.png,Small,P2"
    ),
}


@pytest.mark.parametrize(
    "edit_text", FORMATTING_VARIANTS.values(), ids=FORMATTING_VARIANTS
)
def test_formatting_variants_give_the_same_cohort(disc_cohort, edit_text):
    pd.testing.assert_frame_equal(
        read_edited_manifest(disc_cohort, edit_text).table, disc_cohort.table
    )


def test_patient_ids_are_read_as_strings(disc_cohort):
    def rename_patients(text):
        return text.replace(",p0\n", ",007\n").replace(",p1\n", ",NA\n")

    assert list(
        read_edited_manifest(disc_cohort, rename_patients).patients[[0, 3]]
    ) == ["007", "NA"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("images/p0-1.png", "gone.png", "row 3: image 'gone.png' does not exist"),
        ("p0-1.png,small,p0", "p0-1.png,small,", "row 3: patient '' is empty"),
        ("p0-1.png,small,p0", "p0-1.png,small,p-00", "row 3: patient 'p-00' differs"),
        ("p0-1,", "p0-0,", "row 3: id 'p0-0' is in an earlier row"),
        ("p0-1.png,small", "p0-1.png,small,odd", "row 3: more cells"),
        ("label", "class", "'image' and 'label'"),
    ],
)
def test_invalid_manifest_error_names_the_row_and_cause(disc_cohort, old, new, message):
    with pytest.raises(InputError, match=message):
        read_edited_manifest(disc_cohort, lambda text: text.replace(old, new))


def test_verify_reports_invalid_images_and_masks(disc_cohort):
    Image.new("L", (8, 8)).save(disc_cohort.get_paths("mask")[4])
    with pytest.raises(InputError, match="p1-1.png has shape"):
        disc_cohort.verify()
    disc_cohort.get_paths()[0].write_text("not an image")
    with pytest.raises(InputError, match="Cannot read .*p0-0.png"):
        disc_cohort.verify()


def test_class_directories_group_duplicates_and_add_a_note(practice_cohort, tmp_path):
    root = tmp_path / "mine"
    for name, row in {"yes/a.png": 0, "yes/b.png": 304, "no/c d.PNG": 608}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(practice_cohort.get_paths()[row], root / name)
    with Image.open(root / "yes/a.png") as original:
        ImageOps.mirror(original).resize((150, 150)).save(root / "yes/mirrored.jpg")
        ImageOps.expand(original, 40).save(root / "yes/padded.png")
    (root / "yes/._a.png").write_text("left by macOS")
    cohort = read_cohort(root)
    assert cohort.classes == ["no", "yes"]
    assert list(pd.factorize(cohort.patients)[0]) == [0, 1, 2, 1, 1]
    assert "image-level split" in cohort.notes[0]


def test_kaggle_duplicates_match_its_manifest(require_real_data, tmp_path):
    expected_cohort = read_cohort(require_real_data("kaggle253"))
    for label in ("yes", "no"):
        shutil.copytree(expected_cohort.root / label, tmp_path / "raw" / label)
    table = (
        read_cohort(tmp_path / "raw")
        .table.set_index("id")
        .loc[expected_cohort.table["id"]]
    )
    assert table["patient"].nunique() == pytest.approx(199, abs=3)
    assert adjusted_rand_score(expected_cohort.patients, table["patient"]) > 0.9


def test_loading_does_not_modify_the_data_directory(disc_cohort, monkeypatch):
    def get_modification_times():
        return {
            path: path.stat().st_mtime_ns for path in disc_cohort.root.parent.rglob("*")
        }

    monkeypatch.setenv("BRAINMRI_DATA", str(disc_cohort.root.parent))
    original_times = get_modification_times()
    load_cohort("discs").verify()
    assert get_modification_times() == original_times


def test_unknown_name_does_not_fall_back_to_synthetic_data():
    with pytest.raises(InputError, match="no data ?set 'figshar'"):
        load_cohort("figshar")


def test_every_bit_depth_and_colour_mode_gives_the_same_pixels(tmp_path):
    intensities = np.arange(256, dtype=np.uint8).reshape(8, 32)
    image = Image.fromarray(intensities)
    variants = [image.convert(mode) for mode in ("RGB", "RGBA", "P", "LA")]
    for variant in [*variants, Image.fromarray(intensities.astype(np.uint16) * 16)]:
        variant.save(tmp_path / "variant.png")
        assert (read_image(tmp_path / "variant.png") == intensities).all()
        assert (read_mask(tmp_path / "variant.png") == (intensities > 0)).all()


def test_oversized_image_is_rejected(tmp_path):
    Image.new("1", (5000, 5000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="Downsample it"):
        read_image(tmp_path / "huge.png")


def test_multi_page_tiff_is_rejected(tmp_path):
    page = Image.new("L", (8, 8))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match="several pages"):
        read_image(tmp_path / "stack.tif")


def test_duplicate_groups_do_not_depend_on_row_order(disc_cohort):
    def compute_fingerprint(table):
        table.assign(patient="unknown").to_csv(
            disc_cohort.root / "bare.csv", index=False
        )
        return read_cohort(disc_cohort.root / "bare.csv").compute_fingerprint()

    assert compute_fingerprint(disc_cohort.table) == compute_fingerprint(
        disc_cohort.table[::-1]
    )


def test_name_of_both_a_directory_and_a_dataset_is_rejected(
    disc_cohort, data_directory, monkeypatch
):
    monkeypatch.chdir(disc_cohort.root.parent)
    assert load_cohort("discs").root == disc_cohort.root
    shutil.copytree(disc_cohort.root, data_directory / "discs")
    with pytest.raises(InputError, match="both a"):
        load_cohort("discs")


def test_images_are_selected_by_id(disc_cohort):
    assert list(disc_cohort.select_ids(["p3-1", "p0-2"]).patients) == ["p3", "p0"]
    with pytest.raises(KeyError):
        disc_cohort.select_ids(["p99-0"])
