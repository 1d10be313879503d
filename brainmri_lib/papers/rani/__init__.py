"""Rani and colleagues (2022): the experiment, its settings and claims."""

from typing import Any

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.metrics import sensitivity
from brainmri_lib.options import Profile
from brainmri_lib.papers.rani.pipeline import WireframeClassifier, WireframeSettings

# Table 3.
TRAINING: dict[str, Any] = {
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "epochs": 65,
}
PROFILES = {
    Profile.QUICK: WireframeSettings(
        size=128, voxel=4, orientations=3, width=0.125, **TRAINING
    ),
    Profile.COURSE: WireframeSettings(
        size=256, voxel=2, orientations=3, width=0.25, **TRAINING
    ),
    Profile.PAPER: WireframeSettings(
        size=256, voxel=2, orientations=30, width=1, **TRAINING
    ),
}

CLAIMS = {
    "figshare": {"accuracy": 0.9904},
    "kaggle253": {"accuracy": 0.9917},
    "volumes grading": {"accuracy": 0.9691},
}
# Table 9, in percent: accuracy, sensitivity, specificity and F1.
CLASS_CLAIMS = {
    "glioma": (98.94, 98.94, 98.79, 97.3),
    "meningioma": (99.18, 98.11, 99.01, 98.7),
    "pituitary": (99.02, 98.72, 98.19, 98.69),
}
# Table 6: accuracy, sensitivity and specificity.
EDGE_CLAIMS = {
    "CLAP": (0.99, 0.87, 1),
    "Roberts": (0.82, 0.15, 0.85),
    "Sobel": (0.81, 0.14, 0.85),
    "Prewitt": (0.85, 0.19, 0.90),
}


def grading(cohort: Cohort) -> Cohort:
    """High-grade against low-grade glioma, without the healthy."""
    grades = cohort.table["label"].str.upper()
    if not {"HGG", "LGG"} <= set(grades):
        raise InputError(
            f"The grading task needs the labels HGG and LGG, and {cohort.name} has: "
            f"{', '.join(cohort.classes)}. Leave the task out to use those."
        )
    return cohort[grades.isin(["HGG", "LGG"])]


CLASSIFICATION = Experiment(
    "rani",
    WireframeClassifier,
    PROFILES,
    CLAIMS,
    claim_notes={"volumes grading": "on BraTS 2019"},
    metrics={"mean sensitivity": sensitivity},  # the classes are unequal
    tasks={"grading": grading},
    reads_volumes=True,
    published_parts=10,
    published_folds=10,
)
