"""A dataset's own train, validation and test partitions."""

import pytest
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier
from synthetic_scans import save_manifest, write_slices
from thumbnails import THUMBNAILS

from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.splits import sample_patients, split_cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.runs import Run


def get_images(cohort):
    return set(cohort.table["image"])


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("Training", "Testing"),
        ("seg_train", "seg_test"),
        ("train", "val"),
        ("dev", "hold-out"),
    ],
)
def test_test_directory_is_the_test_set(tmp_path, train_name, test_name):
    write_slices(tmp_path, "{partition}/{label}/{index}.png")
    (tmp_path / "train").rename(tmp_path / train_name)
    (tmp_path / "test").rename(tmp_path / test_name)
    split = split_cohort(load_cohort(tmp_path), "patient", 1)
    assert set(split.test.get_paths()) == set((tmp_path / test_name).rglob("*.png"))
    fitted_paths = {*split.train.get_paths(), *split.validation.get_paths()}
    assert fitted_paths == set((tmp_path / train_name).rglob("*.png"))


def test_directories_in_a_manifest_are_a_given_split(tmp_path):
    table = write_slices(tmp_path, "{label}/{partition}/{index}.png")
    split = split_cohort(load_cohort(save_manifest(tmp_path, table)), "patient", 1)
    assert get_images(split.test) == set(table["image"][16:])
    save_manifest(tmp_path, table.assign(split="train"))
    run = Run(THUMBNAILS, load_cohort(tmp_path), profile="course")
    assert run.folds == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("column", ["split", "Subset"])
def test_overlapping_patients_and_duplicates_are_not_scored(tmp_path, column):
    table = write_slices(tmp_path)
    # The patients of rows 11 and 17 are also in train and in validation.
    table[column] = ["Train"] * 11 + ["ｖａｌ"] * 6 + ["TEST"] * 7
    Image.open(tmp_path / "000.png").resize((90, 90)).save(tmp_path / "023.png")
    cohort = load_cohort(save_manifest(tmp_path, table))
    split = split_cohort(cohort, "patient", 1)
    assert get_images(split.train) == set(table["image"][:11])
    assert get_images(split.validation) == set(table["image"][12:17])
    assert get_images(split.test) == set(table["image"][18:22])

    Run(THUMBNAILS, cohort, profile="course").cross_validate(tmp_path / "run")
    record, pixels = Record.load(tmp_path / "run"), cohort.images(16).reshape(24, -1)
    classifier = KNeighborsClassifier(1).fit(pixels[:11], cohort.labels[:11])
    expected = classifier.predict(pixels[18:22])
    assert record.predictions["predicted"].tolist() == expected.tolist()
    assert "Excluded 3 test images" in record.info.notes[-1]
    assert record.folds_title == "given test set"


def test_duplicate_is_not_scored_without_patient_ids(tmp_path):
    table = write_slices(tmp_path, "{partition}/{label}/{index}.png")
    Image.open(tmp_path / table["image"][0]).save(tmp_path / "test/glioma/copy.jpg")
    split = split_cohort(load_cohort(tmp_path), "patient", 1)
    assert get_images(split.test) == set(table["image"][16:])


@pytest.mark.parametrize(
    ("partitions", "fold", "message"),
    [
        (["train", "test"] * 12, 1, "Every test image"),
        (["train"] * 16 + ["test"] * 8, 2, "no fold 2"),
        (["train"] * 16 + ["test"] * 7 + ["external"], 1, "'023.png' is 'external'"),
        (["train"] * 2 + ["test"] * 22, 1, "too few patients of class 'glioma'"),
    ],
)
def test_unusable_split_is_rejected(tmp_path, partitions, fold, message):
    save_manifest(tmp_path, write_slices(tmp_path).assign(split=partitions))
    with pytest.raises(InputError, match=message):
        split_cohort(load_cohort(tmp_path), "patient", fold)


@pytest.mark.parametrize("seed", range(3))
def test_sample_keeps_every_partition(tmp_path, seed):
    table = write_slices(tmp_path, patient_count=30)
    save_manifest(tmp_path, table.assign(split=["test"] * 4 + ["train"] * 56))
    sample = sample_patients(load_cohort(tmp_path), 10, seed)
    assert sample.table["split"].value_counts().to_dict() == {"train": 16, "test": 4}
