"""Finding patient IDs, rejecting damaged ones, and naming a split that has none."""

import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pydicom
import pytest
from scan_files import write_mat
from synthetic_scans import (
    LABELS,
    get_partition,
    make_head,
    save_manifest,
    save_scan,
    write_slices,
)
from thumbnails import THUMBNAILS

from brainmri_lib.audit import audit
from brainmri_lib.audit.report import write_report
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.layouts.damaged_ids import find_damaged_ids
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.evaluation.scoreboard import build_scoreboard
from brainmri_lib.papers.headlines import HEADLINES
from brainmri_lib.results import find_records


@pytest.fixture
def table(tmp_path):
    return write_slices(tmp_path)


@pytest.mark.parametrize(
    "column",
    [
        "mrn",
        "Patient ID",
        "PatientID",
        "participant_id",
        "subj",
        "case_no",
        "NHS number",
    ],
)
def test_id_column_is_used_as_patient(table, tmp_path, column):
    renamed = table.rename(columns={"patient": column}).assign(patient_age="50")
    cohort = load_cohort(save_manifest(tmp_path, renamed))
    assert cohort.has_patient_ids
    assert cohort.patients.tolist() == table["patient"].tolist()


@pytest.mark.parametrize("column", ["accession", "study_uid", "kennung", "donor id"])
def test_possible_id_column_is_named_in_an_error(table, tmp_path, column):
    save_manifest(tmp_path, table.rename(columns={"patient": column}))
    with pytest.raises(InputError, match=f"may be the column '{column}'"):
        load_cohort(tmp_path)
    assert f"'{column}'" in repr(audit(tmp_path))


def test_conflicting_id_columns_are_both_named(table, tmp_path):
    renamed = table.rename(columns={"patient": "mrn"}).assign(subject=table.index // 4)
    with pytest.raises(InputError, match="column 'mrn' or the column 'subject'"):
        load_cohort(save_manifest(tmp_path, renamed))


def test_other_columns_are_not_taken_for_ids(table, tmp_path):
    other_columns = {
        "age": 30 + table.index // 2,
        "site": table.index % 3,
        "width": 512,
    }
    table = table.drop(columns="patient").assign(**other_columns)
    assert not load_cohort(save_manifest(tmp_path, table)).has_patient_ids


@pytest.mark.parametrize(
    "template",
    [
        "{label}/P{patient:03}_slice{slice}.png",
        "{label}/{index}_patient-{patient}.png",
        "{label}/sub-{patient:02}_ses-{slice}.png",
        "{label}/Subject {patient}/{slice}.png",
        "case{patient}/{label}/{index}.png",
        "{label}/TCGA_DU_{patient:04}_1996_{slice}.png",
        "{label}/K{patient}X_t{slice}_slice_{index}.png",
        "{label}/z{slice:03}-{patient:06}.png",
    ],
)
def test_id_in_file_name_is_used_as_patient(tmp_path, template):
    table = write_slices(tmp_path, template)
    from_tree = load_cohort(tmp_path).select_ids(table["image"])
    from_manifest = load_cohort(save_manifest(tmp_path, table.drop(columns="patient")))
    for cohort in (from_tree, from_manifest):
        assert cohort.has_patient_ids
        assert get_partition(cohort.patients) == get_partition(table["patient"])
        assert cohort.labels.tolist() == table["label"].tolist()


@pytest.mark.parametrize("stem", ["P{patient:03}_{slice}", "K{patient}_slice{slice}"])
@pytest.mark.parametrize(
    "directories", [("train/a", "test/a"), ("tumour", "normal")], ids=["split", "class"]
)
def test_id_is_found_across_partitions_and_classes(tmp_path, stem, directories):
    table = write_slices(tmp_path, f"{{slice}}/{stem}.png")
    for index, directory in enumerate(directories):
        os.renames(tmp_path / str(index), tmp_path / directory)
    cohort = load_cohort(tmp_path)
    assert cohort.has_patient_ids
    assert cohort.table["patient"].value_counts().tolist() == [2] * (len(table) // 2)


@pytest.mark.parametrize(
    ("labels", "template"),
    [
        (("case", "control"), "{label}/{label}_{index}.png"),
        (("0", "1"), "{label}/p{index}.png"),
        (("0", "1"), "{label}/image{index}_slice1.png"),
    ],
)
def test_per_class_counter_is_not_taken_for_an_id(tmp_path, labels, template):
    for seed in range(24):
        name = template.format(label=labels[seed % 2], index=seed // 2)
        save_scan(tmp_path / name, make_head(seed))
    assert not load_cohort(tmp_path).has_patient_ids


@pytest.mark.parametrize(
    ("directories", "expected_labels"),
    [
        (("small", "large"), ("small", "large")),
        (("data", "data"), LABELS),
        (("", ""), LABELS),
        (("brainTumorDataPublic_1-3", "brainTumorDataPublic_4-6"), LABELS),
    ],
)
def test_figshare_files_give_ids_and_labels(tmp_path, directories, expected_labels):
    published_ids = ["MR01", "MR01B", "MR01", "100360", "100360", "100361"]
    names = [Path(directories[index // 3], f"{index}.mat") for index in range(6)]
    for index, published_id in enumerate(published_ids):
        (path := tmp_path / names[index]).parent.mkdir(exist_ok=True)
        write_mat(path, make_head(index))
        with h5py.File(path, "r+") as file:
            file["cjdata/PID"] = np.array([list(map(ord, published_id))], np.uint16).T
            file["cjdata/label"] = [[2.0 - index // 3]]
    (tmp_path / "cvind.mat").touch()
    cohort = load_cohort(tmp_path).select_ids(name.as_posix() for name in names)
    assert cohort.has_patient_ids
    assert cohort.patients.tolist() == ["MR01"] * 3 + published_ids[3:]
    assert cohort.labels.tolist() == np.repeat(expected_labels, 3).tolist()


def test_dicom_patient_id_is_used_as_patient(tmp_path):
    for index in range(6):
        dataset = pydicom.Dataset()
        dataset.PatientID = f"X{index // 2}"
        dataset.SOPClassUID = pydicom.uid.MRImageStorage
        dataset.set_pixel_data(make_head(index), "MONOCHROME2", 8)
        (path := tmp_path / "glioma" / f"{index}.dcm").parent.mkdir(exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
    assert load_cohort(tmp_path).patients.tolist() == [
        "X0",
        "X0",
        "X1",
        "X1",
        "X2",
        "X2",
    ]
    names = [f"series{index}" for index in range(6)]
    for index, name in enumerate(names):
        os.renames(tmp_path / f"glioma/{index}.dcm", tmp_path / name / "1.dcm")
    save_manifest(tmp_path, pd.DataFrame({"image": names, "label": "glioma"}))
    assert load_cohort(tmp_path).patients.tolist() == [f"X{i // 2}" for i in range(6)]


def test_ambiguous_file_name_is_named_in_an_error(tmp_path):
    table = write_slices(tmp_path, "{label}/{patient:05}_{slice}.png")
    with pytest.raises(InputError, match="may be '00000' in 'glioma/00000_0.png'"):
        load_cohort(tmp_path)
    save_manifest(tmp_path, table.assign(patient="unknown"))
    assert not load_cohort(tmp_path).has_patient_ids


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{index}.png",
        "{label}/p{index}.png",
        "{label}/patch{index}.png",
        "{label}/Tr-gl_{index:04}.png",
        "{label}/image ({index}).png",
        "{label}/{label}_slice{index}.png",
    ],
)
def test_image_counter_is_not_taken_for_an_id(tmp_path, template):
    write_slices(tmp_path, template)
    assert not load_cohort(tmp_path).has_patient_ids


def test_outputs_without_ids_say_image_level_split(run_cli, tmp_path):
    write_slices(tmp_path / "scans", "{label}/{index}.png")
    Run(THUMBNAILS, load_cohort(tmp_path / "scans")).cross_validate(tmp_path / "run")
    write_report(audit(tmp_path / "scans"), tmp_path / "audit.html")
    outputs = [
        run_cli("results", tmp_path / "run")[1],
        Record.load(tmp_path / "run").source,
        (tmp_path / "audit.html").read_text("utf-8"),
    ]
    for output in map(str.lower, outputs):
        assert "image-level" in output
        assert "unseen patients" not in output
        assert "resampling patients" not in output


def test_only_kaggle253_records_have_no_patient_ids():
    records = find_records()
    for record in records:
        assert record.info.has_patient_ids == (record.info.dataset != "kaggle253")
    record = HEADLINES["Reddy"].load_record("patient")
    assert list(build_scoreboard([record], {}))[-1] == "Image-level split"
    assert HEADLINES["Reddy"].compare_accuracies().unseen is None


@pytest.mark.parametrize(
    "value",
    [
        *["1.23457E+11", "1,23E+11", "1E+05", "2.5e-3", "1.2E11", "#NAME?", "#N/A"],
        *[
            "1-Mar",
            "Mar-01",
            "01-MAR-24",
            "1 March 2024",
            "01. Mrz",
            "1-févr.",
            "Sept-2",
        ],
        *["3/1/2024", "3/1/24", "01.03.2024", "2024-03-01", "2024-03-01 00:00:00"],
        *["Mar 1, 2024", "3月1日", "3:01:00"],
    ],
)
def test_spreadsheet_conversion_is_detected(value):
    problems = [
        problem
        for is_damaged, problem in find_damaged_ids(pd.Series(["P1", value]))
        if is_damaged.tolist() == [False, True]
    ]
    assert "spreadsheet conversion" in problems[0]


def test_ordinary_ids_are_accepted():
    ids = ["3-1", "007", "NA", "MAR01", "Mar-002", "Jan", "12E45", "01-02-03", "#12"]
    ids += ["1.2.840.1", "MR040240B", "2024-001", "123456789012", "TCGA_CS_4941"]
    assert not any(mask.any() for mask, _ in find_damaged_ids(pd.Series(ids)))


@pytest.mark.parametrize("column", ["patient", "mrn"])
@pytest.mark.parametrize(
    "pair",
    [
        ("3-1", "1-Mar"),
        ("7", "n/a"),
        ("7", "unknown"),
        ("1234", "1,234"),
        ("1234567890123456", "1234567890123450"),
    ],
)
def test_damaged_id_is_reported_with_its_row(table, tmp_path, column, pair):
    table.loc[[0, 1], "patient"] = pair
    save_manifest(tmp_path, table.rename(columns={"patient": column}))
    with pytest.raises(InputError, match=f"row 3: {column} '{pair[1]}'"):
        load_cohort(tmp_path)
