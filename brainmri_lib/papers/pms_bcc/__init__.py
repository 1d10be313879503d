"""PMS-BCC (2024): the experiment, its settings and claims."""

from typing import Any

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.metrics import sensitivity
from brainmri_lib.options import Profile
from brainmri_lib.papers.pms_bcc import tasks
from brainmri_lib.papers.pms_bcc.greedy import ClassifierSettings
from brainmri_lib.papers.pms_bcc.pipeline import System, SystemSettings

# The paper gives the rate and the epochs. The plateau rule lowers the rate.
TRAINING: dict[str, Any] = {
    "learning_rate": 0.1,
    "optimiser": "sgdm",
    "momentum": 0,
    "schedule": "constant",
    "batch_size": 32,
}
FULL: dict[str, Any] = TRAINING | {"epochs": 245, "patience": 15}
SHORT: dict[str, Any] = TRAINING | {"epochs": 25, "patience": 10}
CLASSIFIER = ClassifierSettings(augment=False, **FULL)
QUICK_CLASSIFIER = ClassifierSettings(augment=False, layer_steps=100, **SHORT)
PROFILES = {
    Profile.QUICK: SystemSettings(
        size=64,
        width=0.125,
        ants=10,
        iterations=20,
        classifier=QUICK_CLASSIFIER,
        **SHORT,
    ),
    Profile.COURSE: SystemSettings(
        size=64, width=0.25, ants=20, iterations=50, classifier=CLASSIFIER, **FULL
    ),
    Profile.PAPER: SystemSettings(
        size=224, width=1, ants=20, iterations=50, classifier=CLASSIFIER, **FULL
    ),
}

# Normal against abnormal on REMBRANDT. We have not seen the claim for three classes.
CLAIMS = {"conventional": 0.931, "greedy": 0.986}


def published_cohort(cohort: Cohort, settings: SystemSettings, seed: int) -> Cohort:
    return tasks.draw_slices(cohort, settings.slices, settings.clearest, seed)


CLASSIFICATION = Experiment(
    "pms-bcc",
    System,
    PROFILES,
    {"tcga_lgg detection": {"accuracy": CLAIMS["greedy"]}},
    claim_notes={"tcga_lgg detection": "on other data"},
    metrics={"mean sensitivity": sensitivity},  # only the published draw is balanced
    tasks={
        "detection": tasks.detection,
        "grading": tasks.grading,
        "as-labelled": tasks.as_labelled,
    },
    default_task="detection",
    published_cohort=published_cohort,
    quick_patients=60,
)
