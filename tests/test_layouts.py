"""Image and mask directories, Decathlon, nnU-Net and BIDS."""

import json
import os
import sys

import numpy as np
import pytest
from synthetic_scans import LABELS, make_head, make_mask, save_scan, write_slices
from thumbnails import THUMBNAILS

from brainmri_lib.audit import audit
from brainmri_lib.audit.report import write_report
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.readers import read_volume
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run

SHAPE = (24, 26, 22)


def write_pairs(root, image_template, mask_template):
    pairs = {}
    for index in range(6):
        fields = {"i": index, "label": LABELS[index % 2], "half": index // 2}
        image, mask = image_template.format(**fields), mask_template.format(**fields)
        shape = SHAPE if image.endswith(".nii") else (64, 64)
        save_scan(root / image, make_head(index, shape))
        save_scan(root / mask, make_mask(index, shape))
        pairs[image] = mask
    return pairs


def read_voxels(cohort, column, row):
    return np.asarray(read_volume(cohort.get_paths(column)[row]).dataobj)


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("images/{i}.png", "masks/{i}.png"),
        ("set/JPEGImages/{i}.jpg", "set/Annotations/{i}.png"),
        ("img/img_{i}.png", "ground_truth/gt_{i}.png"),
        ("flair/{i}.png", "labels/{i}_seg.png"),
        ("bilder/{i}.png", "umrisse/{i}.png"),
        ("bilder/{i}.png", "umrisse/{i}.jpg"),
        ("{i}.tif", "{i}_mask.tif"),
        ("patient{i}/image.png", "patient{i}/mask.png"),
        ("volumes/volume-{i}.nii", "segmentations/segmentation-{i}.nii"),
        ("images/{label}/{half}.png", "masks/{label}/{half}.png"),
        ("{label}/images/{half}.png", "{label}/masks/{half}.png"),
        ("{label}/{i}.png", "masks/{i}.png"),
    ],
)
def test_masks_are_paired_with_images(tmp_path, image_template, mask_template):
    expected = write_pairs(tmp_path, image_template, mask_template)
    cohort = load_cohort(tmp_path)
    assert cohort.table.set_index("image")["mask"].to_dict() == expected
    has_classes = "{label}" in image_template
    assert cohort.classes == (list(LABELS) if has_classes else ["unlabelled"])


def test_classifier_does_not_run_on_images_against_masks(tmp_path):
    write_pairs(tmp_path, "images/{i}.png", "masks/{i}.png")
    with pytest.raises(InputError, match="masks are segmentation targets"):
        Run(THUMBNAILS, load_cohort(tmp_path))


@pytest.mark.parametrize("directory", ["masks", "umrisse"])
def test_unpaired_masks_are_not_a_class(tmp_path, directory):
    write_pairs(tmp_path, "images/{i}.png", directory + "/x{i}.png")
    with pytest.raises(InputError, match="x0.png is a segmentation mask"):
        load_cohort(tmp_path)


def test_unpaired_masks_beside_their_images_are_not_images(tmp_path):
    write_pairs(tmp_path, "{label}/sub-{i}_flair.png", "{label}/sub-{i}_seg.png")
    with pytest.raises(InputError, match="sub-0_seg.png is a segmentation mask"):
        load_cohort(tmp_path)


def test_masks_are_paired_within_their_partition(tmp_path):
    expected = write_pairs(tmp_path, "train_images/{i}.png", "train_masks/{i}.png")
    expected |= write_pairs(tmp_path, "test_images/{i}.png", "test_masks/{i}.png")
    table = load_cohort(tmp_path).table
    assert table.set_index("image")["mask"].to_dict() == expected
    assert table["split"].tolist() == ["test"] * 6 + ["train"] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in names")
def test_latin1_names_reach_the_record_and_the_report(tmp_path):
    root = tmp_path / os.fsdecode(b"donn\xe9es")
    write_slices(root, os.fsdecode(b"{label}\xe9/cr\xe2ne{index}.png"))
    save_scan(root / os.fsdecode(b"glioma\xe9/cr\xe8ne0.png"), make_head(0))
    Run(THUMBNAILS, load_cohort(root), profile="course").cross_validate(
        tmp_path / "run"
    )
    ids = set(Record.load(tmp_path / "run").predictions["id"])
    assert len(ids) == 25
    assert r"glioma\xe9/cr\xe2ne0.png" in ids
    write_report(result := audit(root), tmp_path / "audit.html")
    assert result.distinct_image_count == 24


def test_decathlon_channels_follow_dataset_json(tmp_path):
    root = tmp_path / "download" / "Task01"
    channels = [make_head(seed, SHAPE) for seed in range(8)]
    for index in range(2):
        stack = np.stack(channels[4 * index : 4 * index + 4], axis=-1)
        save_scan(root / f"imagesTr/BRATS_{index}.nii.gz", stack)
        save_scan(root / f"labelsTr/BRATS_{index}.nii.gz", make_mask(index, SHAPE))
    save_scan(root / "imagesTs/BRATS_9.nii.gz", stack)
    modality = dict(enumerate(["FLAIR", "T1w", "t1gd", "T2w"]))
    (root / "dataset.json").write_text(json.dumps({"modality": modality}))
    cohort = load_cohort(root.parent)
    assert cohort.patients.tolist() == ["BRATS_0", "BRATS_1"]
    for index, column in enumerate(["flair", "image", "t1ce", "t2"], start=4):
        np.testing.assert_array_equal(read_voxels(cohort, column, 1), channels[index])
    np.testing.assert_array_equal(read_voxels(cohort, "mask", 1), make_mask(1, SHAPE))
    del modality[3]
    (root / "dataset.json").write_text(json.dumps({"modality": modality}))
    with pytest.raises(InputError, match="names 3 channels"):
        load_cohort(root)


def test_nnunet_visits_share_a_patient(tmp_path):
    cases = {"sub-1_ses-1": "Tr", "sub-1_ses-2": "Tr", "sub-2_ses-1": "Ts"}
    for case, suffix in cases.items():
        for name in (
            f"images{suffix}/{case}_0000",
            f"images{suffix}/{case}_0001",
            f"labels{suffix}/{case}",
        ):
            save_scan(tmp_path / f"{name}.nii", make_head(0, SHAPE))
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "T2", "1": "T1"}}')
    table = load_cohort(tmp_path).table
    assert table["patient"].tolist() == ["sub-1", "sub-1", "sub-2"]
    assert table["split"].tolist() == ["train", "train", "test"]
    assert table.loc[2, ["image", "t2", "mask"]].tolist() == [
        "imagesTs/sub-2_ses-1_0001.nii",
        "imagesTs/sub-2_ses-1_0000.nii",
        "labelsTs/sub-2_ses-1.nii",
    ]
    (tmp_path / table["t2"][2]).unlink()
    with pytest.raises(InputError, match=r"no file for channel 0 \(T2\)"):
        load_cohort(tmp_path)
    (tmp_path / "dataset.json").write_text("{")
    with pytest.raises(InputError, match="dataset.json must be JSON"):
        load_cohort(tmp_path)


@pytest.fixture
def bids_root(tmp_path):
    for index, session in enumerate(["sub-a_ses-1", "sub-a_ses-2", "sub-b_ses-1"]):
        for suffix in ("T1w", "ce-gad_T1w", "FLAIR"):
            name = f"{session.replace('_', '/')}/anat/{session}_{suffix}.nii"
            save_scan(tmp_path / name, make_head(index, SHAPE))
    return tmp_path


def test_bids_sessions_share_a_patient_and_a_label(bids_root):
    participants = "participant_id\tage\tdiagnosis\nsub-b\t61\tLGG\nsub-a\tn/a\tHGG\n"
    (bids_root / "participants.tsv").write_text(participants)
    mask = "derivatives/manual/sub-b/ses-1/anat/sub-b_ses-1_label-tumor_mask.nii"
    save_scan(bids_root / mask, make_mask(0, SHAPE))
    cohort = load_cohort(bids_root)
    assert cohort.patients.tolist() == ["sub-a", "sub-a", "sub-b"]
    assert cohort.labels.tolist() == ["HGG", "HGG", "LGG"]
    assert cohort.sequences == ["image", "t1ce", "flair"]
    assert cohort.table["t1ce"][1] == "sub-a/ses-2/anat/sub-a_ses-2_ce-gad_T1w.nii"
    assert cohort.table["mask"].tolist() == ["", "", mask]


@pytest.mark.parametrize(
    ("participants", "message"),
    [
        (None, "needs one label column"),
        ("participant_id\tgroup\tgrade\nsub-a\tx\t2\n", "Candidates: group, grade"),
        ("participant_id\tgroup\nsub-a\tx\nsub-b\tn/a\n", "no 'group' for sub-b"),
    ],
)
def test_bids_without_clear_labels_is_only_audited(bids_root, participants, message):
    if participants:
        (bids_root / "participants.tsv").write_text(participants)
    with pytest.raises(InputError, match=message):
        load_cohort(bids_root)
    assert audit(bids_root).patient_count == 2
