"""The slices and the labels of each of PMS-BCC's tasks."""

import logging
import re
from dataclasses import replace

import numpy as np

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.offline_augmentation import add_augmented_copies
from brainmri_lib.data.readers import read_image
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.morphology import keep_largest_component
from brainmri_lib.imaging.resize import resize_image
from brainmri_lib.papers.pms_bcc.settings import PmsBccSettings

MIN_HEAD_FRACTION = 0.15  # of the image's area
FOREGROUND_MARGIN = 10  # above the background, on the intensity scale of 0 to 255
ROMAN_NUMERALS = {"1": "I", "2": "II", "3": "III", "4": "IV"}
NORMAL_LABEL_PATTERN = r"normal|healthy|control|negative|no|(no|non)[ _-]?tumou?r"

log = logging.getLogger(__name__)


def label_for_detection(cohort: Cohort) -> Cohort:
    """Label each slice `normal` or `tumour`, and exclude the near-empty slices.

    Parameters
    ----------
    cohort : Cohort
        `normal` and synonyms such as `healthy` mean normal. Other labels mean tumour.

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        If no slice is normal, or all slices of a class are near-empty.
    """
    tumour_labels = sorted(set(cohort.labels[~_find_normal_slices(cohort)]))
    if tumour_labels != ["tumour"]:
        names = ", ".join(tumour_labels) or "none"
        log.info("These labels count as tumour: %s.", names)
    return drop_empty_slices(_relabel_slices(cohort, np.full(len(cohort), "tumour")))


def label_for_grading(cohort: Cohort) -> Cohort:
    """Label each slice `normal` or with its grade, and exclude the near-empty slices.

    Parameters
    ----------
    cohort : Cohort
        The grades are its `grade` column or, without that column, its labels. A tumour
        slice with a missing grade is excluded.

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        If no slice is normal, there are fewer than two grades, or all slices of a class
        are near-empty.
    """
    if "grade" in cohort.table:
        grades = cohort.table["grade"].map(_normalise_grade).to_numpy(dtype=str)
        has_label = (grades != "") | _find_normal_slices(cohort)
        if not has_label.all():
            log.info("Excluded %d tumour slices with no grade.", (~has_label).sum())
        cohort = _relabel_slices(cohort, grades)[has_label]
    else:
        cohort = _relabel_slices(cohort, cohort.labels)
    if len(cohort.classes) < 3:
        raise InputError(
            f"The grading task needs two grades or more, and {cohort.name} has only: "
            f"{', '.join(cohort.classes)}. Give them as labels, or in a 'grade' column."
        )
    return drop_empty_slices(cohort)


def keep_labels(cohort: Cohort) -> Cohort:
    """Leave every slice and label unchanged, for a dataset without normal slices.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    Cohort
    """
    return cohort


def compute_head_fraction(image: np.ndarray) -> float:
    """Compute the fraction of an image that its largest foreground component covers.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)

    Returns
    -------
    float
        In [0, 1]. The component's holes are filled, and no label is used.

    Examples
    --------
    >>> image = np.zeros((64, 64), np.uint8)
    >>> image[16:48, 16:48] = 200
    >>> compute_head_fraction(image)
    0.25
    """
    thumbnail = resize_image(image, (64, 64))
    foreground = thumbnail > np.quantile(thumbnail, 0.1) + FOREGROUND_MARGIN
    return float(keep_largest_component(foreground).mean())


def drop_empty_slices(cohort: Cohort) -> Cohort:
    """Exclude the slices in which the head covers less than 15% of the image.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        If that excludes every slice of a class.
    """
    images = map(read_image, cohort.get_paths())
    head_fractions = np.array([compute_head_fraction(image) for image in images])
    retained = cohort[head_fractions >= MIN_HEAD_FRACTION]
    if missing_classes := set(cohort.classes) - set(retained.classes):
        raise InputError(
            f"In every '{min(missing_classes)}' slice of {cohort.name}, the head "
            f"covers under {MIN_HEAD_FRACTION:.0%} of the image. Crop the images to "
            "the head."
        )
    if len(retained) < len(cohort):
        log.info("Excluded %d near-empty slices.", len(cohort) - len(retained))
    return retained


def sample_slices(
    cohort: Cohort, slice_count: int, prefer_largest_tumours: bool, seed: int
) -> Cohort:
    """Sample a class-balanced subset, independently of the order of the rows.

    Parameters
    ----------
    cohort : Cohort
    slice_count : int
        If one class has too few slices, the other classes make up the number.
    prefer_largest_tumours : bool
        Whether to take each class's largest masks, instead of a random sample.
    seed : int

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        If `prefer_largest_tumours` is True and a slice has no mask.
    """
    id_order = np.argsort(cohort.table["id"].to_numpy(dtype=str))
    cohort = cohort[np.random.RandomState(seed).permutation(id_order)]
    if prefer_largest_tumours:
        if not cohort.has_masks:
            raise InputError("clearest=true needs a mask for every slice.")
        tumour_fractions = np.array([mask.mean() for mask in cohort.read_masks()])
        cohort = cohort[np.argsort(-tumour_fractions, kind="stable")]
    # Sorting by the index within each class gives a round-robin order of the classes.
    index_in_class = cohort.table.groupby("label").cumcount().to_numpy()
    return cohort[np.argsort(index_in_class, kind="stable")[:slice_count]]


def build_published_cohort(
    cohort: Cohort, settings: PmsBccSettings, seed: int
) -> Cohort:
    """Sample the slices that the published protocol splits.

    Parameters
    ----------
    cohort : Cohort
    settings : PmsBccSettings
        Its `slices` and `clearest` are passed to `sample_slices`. If `copies` is
        positive, each sampled slice receives that many augmented copies.
    seed : int

    Returns
    -------
    Cohort
    """
    sample = sample_slices(cohort, settings.slices, settings.clearest, seed)
    return add_augmented_copies(sample, settings.copies) if settings.copies else sample


def _normalise_grade(value: str) -> str:
    """Map II, 2, 2.0 and "WHO grade 2" to "grade II", and a missing grade to ""."""
    grade = re.sub(r"WHO|GRADE|[.,]0$|[\W_]", "", value.upper())
    if grade in ("", "NA", "NAN", "NONE", "NULL", "UNKNOWN"):
        return ""
    return f"grade {ROMAN_NUMERALS.get(grade, grade)}"


def _find_normal_slices(cohort: Cohort) -> np.ndarray:
    """Return one boolean per slice, or raise InputError if no slice is normal."""
    is_normal = cohort.table["label"].str.fullmatch(NORMAL_LABEL_PATTERN, case=False)
    if not is_normal.any():
        raise InputError(
            f"pms-bcc needs slices that are labelled 'normal', and {cohort.name} has "
            f"only: {', '.join(cohort.classes)}. Try the task as-labelled."
        )
    return is_normal.to_numpy(bool)


def _relabel_slices(cohort: Cohort, tumour_labels: np.ndarray) -> Cohort:
    labels = np.where(_find_normal_slices(cohort), "normal", tumour_labels)
    return replace(cohort, table=cohort.table.assign(label=labels))
