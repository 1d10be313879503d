"""`predict` with the shipped weights. Tests that need ground truth use real slices."""

import csv
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest
import skimage.data
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image
from scan_files import (
    LOSSLESS_WRITERS,
    LPS_AFFINE,
    PATIENT_FIELDS,
    write_metaimage,
    write_series,
)

from brainmri_lib import InputError, load_model, predict
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.readers import read_image, read_mask, read_scan
from brainmri_lib.data.scan import Scan
from brainmri_lib.evaluation.overlap import compute_dice
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.methods.joint import SHIPPED_CHANGES, AbstentionThresholds, JointModel
from brainmri_lib.prediction import load_recorded_checks
from brainmri_lib.prediction.joint_predictor import predict_scan
from brainmri_lib.prediction.scan_prediction import (
    NOTICE,
    SHIPPED_DIRECTORY,
    SHIPPED_MODEL_PATH,
)
from brainmri_lib.results import recorded


@pytest.fixture
def head_image(practice_cohort):
    """Not square, so that swapped axes are detected."""
    meningiomas = practice_cohort[practice_cohort.labels == "meningioma"]
    return rescale_to_uint8(meningiomas.images(256)[1][:, 10:-6])


def get_probabilities(table):
    return table.filter(like="probability").to_numpy()


def test_shipped_weights_match_first_fold_of_record():
    record, card = (
        recorded("joint", "figshare", **SHIPPED_CHANGES),
        JointModel.load(SHIPPED_MODEL_PATH).card,
    )
    predictions = record.predictions
    is_first_fold = predictions["fold"] == 1
    assert SHIPPED_MODEL_PATH.stat().st_size < 50_000_000
    assert card.origin["commit"] == record.info.commit
    assert (card.is_unseen(predictions["patient"].to_numpy(str)) == is_first_fold).all()
    text = (SHIPPED_DIRECTORY / "model_card.md").read_text("utf-8")
    assert all(patient in text for patient in card.training_patients)
    # The record's inference has no orientation network and no flipped pass.
    checks = load_recorded_checks().query("check == 'unchanged'")
    expected = predictions[is_first_fold]
    assert checks["id"].tolist() == expected["id"].tolist()
    assert np.mean(checks["predicted"].to_numpy() == expected["predicted"]) > 0.97
    assert checks["dice"].mean() == pytest.approx(expected["dice"].mean(), abs=0.015)


def test_real_slices_reproduce_recorded_predictions(require_real_data, tmp_path):
    accepted = load_recorded_checks().query("check == 'unchanged' and outcome == ''")
    expected = accepted.sample(12, random_state=0)
    test = read_cohort(require_real_data("figshare")).select_ids(expected["id"])
    table = predict(test.get_paths(), tmp_path)
    assert table["predicted"].tolist() == expected["predicted"].tolist()
    masks = [read_mask(tmp_path / name) for name in table["mask"]]
    dice_scores = list(map(compute_dice, masks, test.load_masks(256)))
    assert dice_scores == pytest.approx(expected["dice"].tolist(), abs=0.01)


def test_lossless_formats_give_same_prediction_and_mask(
    head_image, weights_without_ood_check, tmp_path
):
    for name, write_file in LOSSLESS_WRITERS.items():
        write_file(tmp_path / name, head_image)
    paths, output_directory = (
        [tmp_path / name for name in LOSSLESS_WRITERS],
        tmp_path / "out",
    )
    table = predict(paths, output_directory, weights_without_ood_check)
    assert np.ptp(get_probabilities(table), axis=0).max() < 1e-3
    assert table["mask"].is_unique
    first_mask, *masks = (read_mask(output_directory / name) for name in table["mask"])
    assert first_mask.any()
    for mask in masks:
        assert mask.shape == head_image.shape
        assert compute_dice(mask, first_mask) > 0.99


def test_prediction_is_equivariant_to_flips_and_rotations(
    head_image, weights_without_ood_check
):
    model = JointModel.load(weights_without_ood_check)
    expected = predict_scan(Scan.from_raster(head_image), model)
    for transform in (np.rot90, np.transpose, np.flipud):
        actual = predict_scan(Scan.from_raster(transform(head_image)), model)
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=0.005)
        assert compute_dice(actual.mask.T, transform(expected.mask.T)) > 0.98


def test_volume_mask_has_input_grid_and_no_patient_fields(
    head_image, weights_without_ood_check, tmp_path
):
    slices = np.stack([0 * head_image, head_image, 0 * head_image, 0 * head_image])
    Image.fromarray(head_image).save(tmp_path / "slice.png")
    affine = LPS_AFFINE @ nibabel.affines.from_matvec(np.diag([1.0, 1, 5]), [7, 8, 9])
    reorientation = ornt_transform(axcodes2ornt("LPS"), axcodes2ornt("IRA"))
    volume = nibabel.Nifti1Image(slices.T, affine).as_reoriented(reorientation)
    volume.header["descrip"] = PATIENT_FIELDS["PatientName"]
    volume.to_filename(tmp_path / "a.nii.gz")
    write_metaimage(tmp_path / "b.mha", slices)
    write_series(tmp_path / "series", slices)
    paths = [tmp_path / name for name in ("slice.png", "a.nii.gz", "b.mha", "series")]
    output_directory = tmp_path / "out"
    table = predict(paths, output_directory, weights_without_ood_check)

    assert np.ptp(get_probabilities(table), axis=0).max() < 1e-3
    assert table["slices_with_tumour"].tolist() == [1] * 4
    expected_mask = read_mask(output_directory / "slice_mask.png")
    for path, name in zip(paths[1:], table["mask"][1:], strict=True):
        scan, mask = read_scan(path), read_scan(output_directory / name)
        assert mask.voxels.shape == scan.voxels.shape
        assert mask.affine == pytest.approx(scan.affine)
        assert compute_dice(mask.slices[1] > 0, expected_mask) > 0.99
    for path in output_directory.iterdir():
        with nibabel.openers.Opener(path) as file:
            contents = file.read()
        assert NOTICE.encode() in contents
        assert not any(field.encode() in contents for field in PATIENT_FIELDS.values())


@pytest.mark.parametrize(
    "pixels",
    [
        skimage.data.camera(),
        np.full((64, 64), 7, np.uint8),
        np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8),
        np.array([[0, 255]], np.uint8),
        np.tile(np.arange(250, dtype=np.uint8), (3, 40)),
    ],
    ids=["photograph", "blank", "noise", "two pixels", "strip"],
)
def test_non_mri_image_is_undetermined(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    row = predict(tmp_path / "a.png", tmp_path / "out").iloc[0]
    assert (row["predicted"], bool(row["reason"])) == ("undetermined", True)
    assert not read_mask(tmp_path / "out" / row["mask"]).any()


def test_abstention_uses_thresholds_of_model_file(tmp_path):
    Image.fromarray(skimage.data.camera()).save(image_path := tmp_path / "a.png")
    model = JointModel.load(SHIPPED_MODEL_PATH)
    model.card.abstention = AbstentionThresholds(
        max_ood_score=1000, min_peak=0, borderline_min_peak=0
    )
    model.save(model_path := tmp_path / "model.safetensors")
    row = predict(image_path, tmp_path / "out", model_path).iloc[0]
    assert row["predicted"] in model.card.classes


def test_predict_does_not_modify_loaded_joint_model(
    head_image, weights_without_ood_check, tmp_path
):
    Image.fromarray(head_image).save(path := tmp_path / "a.png")
    model = load_model(weights_without_ood_check)
    expected_names = list(model.pipeline.model.state_dict())
    expected = predict(path, tmp_path / "first", str(weights_without_ood_check))
    pd.testing.assert_frame_equal(predict(path, tmp_path / "second", model), expected)
    assert list(model.pipeline.model.state_dict()) == expected_names


def test_default_model_imports_no_training_code(tmp_path):
    script = "import sys; from brainmri_lib import predict; predict(*sys.argv[1:]); "
    command = [sys.executable, "-c", script + "print(*sys.modules)"]
    command += [tmp_path / "missing.png", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    slow_modules = {"sklearn", "brainmri_lib.papers", "brainmri_lib.training.loop"}
    assert not slow_modules & set(result.stdout.split())


def test_unreadable_file_is_reported_and_others_are_predicted(
    run_cli, head_image, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(head_image).save("=1+1.png")
    (tmp_path / "corrupt.png").write_text("not an image")
    status, output = run_cli(
        "predict", "corrupt.png", "missing.nii", "=1+1.png", "--out", "out"
    )
    assert (status, NOTICE in output) == (1, True)
    assert "corrupt.png" in caplog.text
    assert "missing.nii" in caplog.text
    lines = (tmp_path / "out/predictions.csv").read_text().splitlines()
    assert lines[0] == (
        "file,predicted,reason,probability_glioma,probability_meningioma,"
        "probability_pituitary,slices,slices_with_tumour,mask,overlay,notice"
    )
    corrupt, missing, valid = csv.DictReader(lines)
    assert corrupt["predicted"] == missing["predicted"] == "unreadable"
    assert (valid["file"], valid["mask"]) == ("'=1+1.png", "'=1+1_mask.png")
    assert read_image(tmp_path / "out/=1+1_mask.png").shape == head_image.shape


def test_existing_files_and_inputs_are_not_replaced(head_image, tmp_path):
    directory = tmp_path / "scans"
    directory.mkdir()
    Image.fromarray(head_image).save(directory / "a.png")
    expected = shutil.copy(directory / "a.png", directory / "a_mask.png").read_bytes()
    with pytest.raises(InputError, match="a_mask.png exists"):
        predict(directory / "a.png", directory)
    with pytest.raises(InputError, match="would replace"):
        predict(directory, directory, overwrite=True)
    assert (directory / "a_mask.png").read_bytes() == expected
    assert len(predict(directory, tmp_path / "out")) == 2
    assert len(predict(directory / "a.png", tmp_path / "out", overwrite=True)) == 1


def test_prediction_is_independent_of_batching(
    practice_cohort, weights_without_ood_check, tmp_path, monkeypatch
):
    monkeypatch.setattr("brainmri_lib.prediction.files.MAX_BATCH_SCANS", 3)
    Image.new("L", (64, 64)).save(tmp_path / "blank.png")
    heads = practice_cohort[::150].get_paths()
    paths = [*heads[:2], tmp_path / "blank.png", *heads[2:], tmp_path / "missing.png"]
    table = predict(paths, tmp_path / "out", weights_without_ood_check)
    table = table.set_index("file")
    assert list(table.index) == list(map(str, paths))
    assert table["slices_with_tumour"].sum() >= 2
    unfused_model = JointModel.load(weights_without_ood_check)
    for path in paths[:-1]:
        expected = predict_scan(read_scan(path), unfused_model)
        row = table.loc[str(path)]
        assert row["predicted"] == expected.predicted
        for label, probability in expected.probabilities.items():
            assert row[f"probability_{label}"] == pytest.approx(probability, abs=1e-3)
        mask = read_mask(tmp_path / "out" / row["mask"])
        assert compute_dice(mask, expected.slice_masks[0]) > 0.99
