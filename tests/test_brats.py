import nibabel
import numpy as np
import pytest

from brainmri_lib.data.catalogue import fetch_dataset, is_fetched
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.readers import read_volume
from brainmri_lib.data.sources.brats import find_cases
from brainmri_lib.errors import InputError

SUFFIXES_2018 = ["_t1", "_t1ce", "_t2", "_flair", "_seg"]
SUFFIXES_2023 = ["-t1n", "-t1c", "-t2w", "-t2f", "-seg"]
LAYOUTS = {  # year: (case directory, suffixes, label, patient)
    2018: ("HGG/Brats18_CBICA_AAB_1", SUFFIXES_2018, "HGG", "Brats18_CBICA_AAB_1"),
    2019: ("LGG/BraTS19_TMC_09043_1", SUFFIXES_2018, "LGG", "BraTS19_TMC_09043_1"),
    2020: (
        "Training/BraTS20_Training_001",
        SUFFIXES_2018,
        "LGG",
        "BraTS20_Training_001",
    ),
    2021: ("BraTS2021_00002", SUFFIXES_2018, "glioma", "BraTS2021_00002"),
    2023: ("BraTS-GLI-00008-001", SUFFIXES_2023, "glioma", "BraTS-GLI-00008"),
    2024: ("BraTS-GLI-02405-101", SUFFIXES_2023, "glioma", "BraTS-GLI-02405"),
}


def write_case(root, year):
    """Write a cuboid brain in BraTS's axis order, with a right frontal tumour."""
    path, suffixes, *_ = LAYOUTS[year]
    case_directory = root / path
    case_directory.mkdir(parents=True)
    brain, labels = np.zeros((2, 40, 40, 31), np.int16)
    brain[4:36, 4:36, 4:28] = 100
    labels[6:16, 6:16, 16:26] = 2
    labels[8:12, 8:12, 18:22] = 3 if year >= 2023 else 4
    volumes = [brain, brain + 50 * (labels > 0).astype(np.int16), brain, brain, labels]
    if year == 2024:
        labels[22:30, 22:30, 8:16] = 4  # the resection cavity
    for suffix, voxels in zip(suffixes, volumes, strict=True):
        name = case_directory.name + suffix + (".nii" if year == 2020 else ".nii.gz")
        nibabel.Nifti1Image(voxels, np.diag([-1, -1, 1, 1])).to_filename(
            case_directory / name
        )
    if year == 2020:
        mapping = f"Grade,BraTS_2020_subject_ID\nLGG,{case_directory.name}\n"
        (case_directory.parent / "name_mapping.csv").write_text(mapping)
    return case_directory


@pytest.mark.parametrize("year", LAYOUTS)
def test_every_edition_imports_to_the_same_slices_and_label_codes(tmp_path, year):
    write_case(tmp_path / "download", year)
    slices = read_cohort(fetch_dataset(f"brats{year}_slices", tmp_path / "download"))
    assert list(slices.table["plane"]) == ["axial", "coronal", "sagittal"]
    assert {*zip(slices.labels, slices.patients, strict=True)} == {LAYOUTS[year][2:]}
    for image, mask in zip(slices.images(192), slices.load_masks(192), strict=True):
        assert image[mask].mean() > 240  # the mask lies on the T1-CE's bright block
        # In the radiological convention, the tumour is at the upper left.
        assert mask[:96, :96].sum() == mask.sum() > 0

    volumes = read_cohort(fetch_dataset(f"brats{year}_volumes", tmp_path / "download"))
    labels = read_volume(volumes.get_paths("mask")[0])
    codes = np.asarray(labels.dataobj)
    assert set(np.unique(codes)) == {0, 2, 4}
    centre = nibabel.affines.apply_affine(
        labels.affine, np.argwhere(codes == 4).mean(0)
    )
    assert centre == pytest.approx([-9.5, -9.5, 19.5])


def test_invalid_download_raises_and_writes_no_dataset(tmp_path):
    source = tmp_path / "download"
    case_directory = write_case(source, 2018)
    with pytest.raises(InputError, match="registration.*--from"):
        fetch_dataset("brats2018_slices")
    with pytest.raises(InputError, match="is BraTS 2018"):
        fetch_dataset("brats2021_slices", source)
    t1ce_path = next(case_directory.glob("*t1ce*"))
    t1ce_path.write_bytes(t1ce_path.read_bytes()[:150])
    with pytest.raises(InputError, match="Cannot read .*t1ce"):
        fetch_dataset("brats2018_slices", source)
    t1ce_path.unlink()
    t1ce_path.with_suffix("").touch()
    with pytest.raises(InputError, match="Cannot read .*t1ce"):
        fetch_dataset("brats2018_slices", source)
    t1ce_path.with_suffix("").unlink()
    with pytest.raises(InputError, match="has no t1ce"):
        fetch_dataset("brats2018_slices", source)
    write_case(source, 2019)
    with pytest.raises(InputError, match="cannot be mixed"):
        fetch_dataset("brats2018_slices", source)
    assert not is_fetched("brats2018_slices")


def test_2024_labels_are_not_imported_as_2023(tmp_path):
    case_directory = write_case(tmp_path / "download", 2024)
    with pytest.raises(InputError, match="is BraTS 2024"):
        fetch_dataset("brats2023_volumes", tmp_path / "download")
    case_directory.rename(case_directory.with_name("BraTS-GLI-02405-000"))
    with pytest.raises(
        InputError, match="2024 release, where 4 is the resection cavity"
    ):
        fetch_dataset("brats2023_volumes", tmp_path / "download")


def test_segmentation_saved_without_its_affine_is_not_rotated(tmp_path):
    case_directory = write_case(tmp_path / "download", 2021)
    expected = np.asarray(read_volume(next(case_directory.glob("*seg*"))).dataobj)
    for path in case_directory.iterdir():
        affine = np.eye(4) if "seg" in path.name else np.diag([-2, -2, 2, 1])
        voxels = np.asarray(nibabel.load(path).dataobj)
        nibabel.Nifti1Image(voxels, affine).to_filename(path)
    _, [case] = find_cases(tmp_path / "download")
    assert np.array_equal(case.read_volumes("t1")[0]["seg"], expected)


def test_real_case_imports_to_the_ids_of_the_prepared_dataset(require_real_data):
    imported = read_cohort(
        fetch_dataset("brats2018_slices", require_real_data("originals/brats2018"))
    ).table
    prepared = read_cohort(require_real_data("brats2018_slices")).table
    columns = list(prepared.columns)
    assert len(prepared.merge(imported[columns])) == 3
