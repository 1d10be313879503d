"""The slices on which the screening heads are trained and validated."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import skimage.data
from PIL import Image

from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.readers import read_image
from brainmri_lib.imaging.skull import segment_brain
from brainmri_lib.methods.joint.perturbations import (
    reflect_healthy_half,
    sample_photograph_crop,
    simulate_export,
)
from brainmri_lib.methods.joint.screening import T1CE

type Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("test", "validation", "train", "train", "train")
TCGA_DATASETS = ("tcga_lgg_t1ce", "tcga_lgg")  # two sequences of the same patients
AUXILIARY_DATASETS = (*TCGA_DATASETS, "kaggle253")
# Model-labelled: one image of each duplicate group, unless its sequence is unclear.
KAGGLE_SEQUENCES_PATH = Path(__file__).with_name("kaggle253_sequences.csv")
# Those of scikit-image that need no download.
PHOTOGRAPHS: dict[Part, tuple[str, ...]] = {
    "train": ("camera", "coffee", "coins", "hubble_deep_field", "moon", "retina"),
    "validation": ("astronaut", "chelsea", "immunohistochemistry", "text"),
    "test": ("brick", "cell", "clock", "grass", "gravel", "page", "rocket"),
}
MAX_TUMOUR_SLICE_COUNT = 900  # about as many as the auxiliary datasets have of T1-CE
SKULL_STRIPPING_FRACTION, SKULL_THICKNESS = 0.08, 14  # the second is in pixels
# Small sources are repeated, so that their classes are not outweighed.
KAGGLE_COPY_COUNT, PHOTOGRAPH_CROP_COUNTS = 5, {"train": 50, "validation": 10}
CLEAR, FAINT, ABSENT, REFLECTED = "clear", "faint", "absent", "reflected"


class ScreeningExample(NamedTuple):
    """One image with its targets.

    Attributes
    ----------
    image : ndarray of uint8, shape (height, width)
    input_class : str
        One of `INPUT_CLASSES`.
    tumour : {"clear", "faint", "absent", "reflected", ""}
        "reflected" is a synthetic tumour-free head. With "", the tumour heads ignore
        the image.
    """

    image: np.ndarray
    input_class: str
    tumour: str = ""


def load_auxiliary_cohort(name: str, part: Part) -> Cohort:
    """Load the patients of one part of an auxiliary dataset.

    The checksum of a patient's ID determines the part, so it is the same for each fold,
    seed and MRI sequence.

    Parameters
    ----------
    name : {"tcga_lgg_t1ce", "tcga_lgg", "kaggle253"}
        The dataset is downloaded on first use.
    part : {"train", "validation", "test"}
        About 60%, 20% and 20% of the patients.

    Returns
    -------
    Cohort
        For kaggle253, the images that have a value in the added column `sequence`.
    """
    cohort = load_cohort(name)
    if name == "kaggle253":
        # The file fixes the groups' names, which an import numbers consecutively.
        labels = pd.read_csv(KAGGLE_SEQUENCES_PATH)
        table = cohort.table.drop(columns="patient").merge(labels, on="id")
        cohort = replace(cohort, table=table)
    checksums = [zlib.crc32(patient.encode()) for patient in cohort.patients]
    return cohort[[PARTS[checksum % len(PARTS)] == part for checksum in checksums]]


def load_photograph(name: str) -> np.ndarray:
    """Load one of scikit-image's example images in greyscale.

    Parameters
    ----------
    name : str
        One of `PHOTOGRAPHS`.

    Returns
    -------
    ndarray of uint8, shape (height, width)
    """
    return np.asarray(Image.fromarray(getattr(skimage.data, name)()).convert("L"))


def generate_examples(
    cohort: Cohort, part: Part, rng: np.random.Generator
) -> Iterator[ScreeningExample]:
    """Yield the examples from a run's own slices and from the auxiliary datasets.

    Parameters
    ----------
    cohort : Cohort
        The run's training or validation set: T1-CE slices with the skull, and masks.
    part : {"train", "validation"}
        Which of the two it is. Only the training images have exported copies.
    rng : numpy.random.Generator

    Yields
    ------
    ScreeningExample
        Constant images are omitted, because `predict` never passes one to the model.
    """
    for example, copy_count in _generate_originals(cohort, part, rng):
        image = example.image
        copy_count *= part == "train"
        copies = [simulate_export(image, rng) for _ in range(copy_count)]
        if example.tumour and copies:  # the tumour heads' features are slow to compute
            examples = [example._replace(image=copies.pop()), example]
            kept, other = (examples[index] for index in rng.permutation(2))
            examples = [kept, other._replace(tumour="")]
        else:
            examples = [example]
        examples += [ScreeningExample(copy, example.input_class) for copy in copies]
        if example.input_class != "other" and rng.random() < SKULL_STRIPPING_FRACTION:
            brain = image * segment_brain(image, SKULL_THICKNESS)
            examples.append(ScreeningExample(brain, "skull_stripped"))
        yield from (example for example in examples if np.ptp(example.image))


def _generate_originals(
    cohort: Cohort, part: Part, rng: np.random.Generator
) -> Iterator[tuple[ScreeningExample, int]]:
    """Yield each image, with the number of exported copies that it needs."""
    cohort = cohort[rng.permutation(len(cohort))[:MAX_TUMOUR_SLICE_COUNT]]
    for path, mask in zip(cohort.get_paths(), cohort.read_masks(), strict=True):
        image = read_image(path)
        yield ScreeningExample(image, T1CE, CLEAR if mask.any() else ABSENT), 1
        if (reflected := reflect_healthy_half(image, mask)) is not None:
            yield ScreeningExample(reflected, T1CE, REFLECTED), 0
    t1ce, flair, kaggle = (load_auxiliary_cohort(n, part) for n in AUXILIARY_DATASETS)
    for path, label in zip(t1ce.get_paths(), t1ce.labels, strict=True):
        tumour = FAINT if label == "tumour" else ABSENT
        yield ScreeningExample(read_image(path), T1CE, tumour), 1
    for path in flair.get_paths():
        yield ScreeningExample(read_image(path), "flair"), 1
    sequences = kaggle.table["sequence"]
    for path, label, sequence in zip(
        kaggle.get_paths(), kaggle.labels, sequences, strict=True
    ):
        # Several of the T1-CE images that are labelled normal show a lesion.
        tumour = CLEAR if (label, sequence) == ("tumour", T1CE) else ""
        yield ScreeningExample(read_image(path), sequence, tumour), KAGGLE_COPY_COUNT
    for photograph in map(load_photograph, PHOTOGRAPHS[part]):
        for _ in range(PHOTOGRAPH_CROP_COUNTS[part]):
            yield ScreeningExample(sample_photograph_crop(photograph, rng), "other"), 1
