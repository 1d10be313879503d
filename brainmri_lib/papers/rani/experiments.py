"""Rani and colleagues (2022): the experiment, its settings and claims."""

from typing import Any

from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.metrics import compute_balanced_accuracy
from brainmri_lib.evaluation.planning import (
    BOTH_PROTOCOLS,
    MainResult,
    PlannedRun,
    Priority,
)
from brainmri_lib.lazy import LazyCallable
from brainmri_lib.options import Profile
from brainmri_lib.papers.rani.settings import WireframeSettings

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


CLASSIFICATION = Experiment(
    "rani",
    LazyCallable(f"{__package__}.pipeline", "WireframeClassifier"),
    PROFILES,
    CLAIMS,
    claim_notes={"volumes grading": "on BraTS 2019"},
    metrics={"balanced accuracy": compute_balanced_accuracy},
    tasks={"grading": LazyCallable(f"{__package__}.tasks", "select_graded_gliomas")},
    reads_volumes=True,
    published_parts=10,
    published_folds=10,
    description="Wireframe pattern vectors and a 3D AlexNet, for slices or volumes",
    main_result=MainResult("Rani", "figshare", None, "tumour type, Figshare"),
    planned_runs=[
        PlannedRun(Priority.SCOREBOARD, "figshare", BOTH_PROTOCOLS),
        PlannedRun(Priority.OTHER_TASKS, "kaggle253", BOTH_PROTOCOLS),
        # The published ten folds need ten LGG volumes, and the dataset has seven.
        PlannedRun(Priority.OTHER_TASKS, "volumes", task="grading"),
        PlannedRun(Priority.OTHER_TASKS, "volumes"),
    ],
)
EXPERIMENTS = (CLASSIFICATION,)
