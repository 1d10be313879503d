"""PMS-BCC (2024): the experiment, its settings and claims."""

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
from brainmri_lib.papers.pms_bcc.settings import ClassifierSettings, PmsBccSettings

# The paper gives the learning rate, which is reduced on plateaus, and the epoch count.
OPTIMISER_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.1,
    "optimiser": "sgdm",
    "momentum": 0,
    "schedule": "constant",
    "batch_size": 32,
}
FULL_TRAINING: dict[str, Any] = OPTIMISER_SETTINGS | {"epochs": 245, "patience": 15}
# At 0.1, the first steps saturate the softmax of a head with 25,088 inputs, and the
# squared error then has no gradient. 0.01 is the schedule's second rate.
FULL_SIZE_TRAINING: dict[str, Any] = FULL_TRAINING | {"learning_rate": 0.01}
QUICK_TRAINING: dict[str, Any] = OPTIMISER_SETTINGS | {"epochs": 25, "patience": 10}
CLASSIFIER_SETTINGS = ClassifierSettings(augment=False, **FULL_TRAINING)
QUICK_CLASSIFIER_SETTINGS = ClassifierSettings(
    augment=False, layer_steps=100, **QUICK_TRAINING
)
PROFILES = {
    Profile.QUICK: PmsBccSettings(
        size=64,
        width=0.125,
        ants=10,
        iterations=20,
        classifier=QUICK_CLASSIFIER_SETTINGS,
        **QUICK_TRAINING,
    ),
    Profile.COURSE: PmsBccSettings(
        size=64,
        width=0.25,
        ants=20,
        iterations=50,
        classifier=CLASSIFIER_SETTINGS,
        **FULL_TRAINING,
    ),
    Profile.PAPER: PmsBccSettings(
        size=224,
        width=1,
        ants=20,
        iterations=50,
        classifier=CLASSIFIER_SETTINGS,
        **FULL_SIZE_TRAINING,
    ),
}

# Normal against abnormal on REMBRANDT. We have not seen the claim for three classes.
CLAIMS = {"conventional": 0.931, "greedy": 0.986}


TASKS_MODULE = f"{__package__}.tasks"

CLASSIFICATION = Experiment(
    "pms-bcc",
    LazyCallable(f"{__package__}.pipeline", "PmsBccClassifier"),
    PROFILES,
    {"tcga_lgg detection": {"accuracy": CLAIMS["greedy"]}},
    claim_notes={"tcga_lgg detection": "on other data"},
    # Only the published protocol samples a balanced cohort.
    metrics={"balanced accuracy": compute_balanced_accuracy},
    tasks={
        "detection": LazyCallable(TASKS_MODULE, "label_for_detection"),
        "grading": LazyCallable(TASKS_MODULE, "label_for_grading"),
        "as-labelled": LazyCallable(TASKS_MODULE, "keep_labels"),
    },
    default_task="detection",
    published_cohort=LazyCallable(TASKS_MODULE, "build_published_cohort"),
    quick_training_patient_count=44,
    description="A VGG with random skip connections, ant lion selection and an MLP",
    main_result=MainResult(
        "PMS-BCC",
        "tcga_lgg",
        "detection",
        "tumour detection, tcga_lgg; claim on other\n"
        "data; as published uses only 200 slices",
    ),
    planned_runs=[
        PlannedRun(Priority.SCOREBOARD, "tcga_lgg", BOTH_PROTOCOLS, "detection"),
        PlannedRun(Priority.COMPARISON, "figshare", task="as-labelled"),
        PlannedRun(Priority.OTHER_TASKS, "tcga_lgg", BOTH_PROTOCOLS, "grading"),
    ],
)
EXPERIMENTS = (CLASSIFICATION,)
