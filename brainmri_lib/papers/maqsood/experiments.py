"""Maqsood, Damaševičius and Maskeliūnas (2022): experiments, settings and claims."""

from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.planning import (
    BOTH_PROTOCOLS,
    MainResult,
    PlannedRun,
    Priority,
)
from brainmri_lib.lazy import LazyCallable
from brainmri_lib.options import Profile
from brainmri_lib.papers.maqsood.settings import (
    ClassifierSettings,
    RegionSettings,
    SegmenterSettings,
)

SEGMENTER_PROFILES = {
    Profile.QUICK: SegmenterSettings(
        size=64, width=0.5, epochs=6, batch_size=8, learning_rate=1e-3
    ),
    Profile.COURSE: SegmenterSettings(
        size=96, width=0.5, epochs=18, batch_size=16, learning_rate=1e-3
    ),
    Profile.PAPER: SegmenterSettings(
        size=256,
        width=1,
        epochs=50,
        batch_size=128,
        learning_rate=1e-3,
        schedule="constant",
        augment=False,
        loss="cross_entropy",
    ),
}
CLASSIFIER_PROFILES = {
    Profile.QUICK: ClassifierSettings(
        size=128, epochs=4, batch_size=32, learning_rate=1e-3
    ),
    Profile.COURSE: ClassifierSettings(
        size=160, epochs=12, batch_size=32, learning_rate=5e-4
    ),
    Profile.PAPER: ClassifierSettings(
        size=224, epochs=30, batch_size=32, learning_rate=5e-4
    ),
}

# The paper's Tables 5 and 3. We read its "Dice coefficient index" as the F1 score.
CLAIMS = {
    "figshare": {
        "accuracy": 0.9892,
        "sensitivity": 0.9882,
        "specificity": 0.9902,
        "F1": 0.9787,
    },
    "brats2018_slices": {
        "accuracy": 0.9747,
        "sensitivity": 0.9722,
        "specificity": 0.9794,
        "F1": 0.9671,
    },
}

CLASSIFICATION = Experiment(
    "maqsood",
    LazyCallable(f"{__package__}.classification", "TumourClassifier"),
    CLASSIFIER_PROFILES,
    CLAIMS,
    description="MobileNetV2 features, entropy-based selection and an SVM",
    main_result=MainResult("Maqsood", "figshare", None, "tumour type, Figshare"),
    planned_runs=[
        PlannedRun(Priority.SCOREBOARD, "figshare", BOTH_PROTOCOLS),
        PlannedRun(Priority.OTHER_TASKS, "brats2018_slices", BOTH_PROTOCOLS),
    ],
)
SEGMENTATION = Experiment(
    "maqsood-segmentation",
    LazyCallable(f"{__package__}.segmentation", "TumourSegmenter"),
    SEGMENTER_PROFILES,
    needs_masks=True,
    needs_classes=False,
    description="Maqsood's 17-layer segmentation network",
    planned_runs=[PlannedRun(Priority.SEGMENTATION, "figshare")],
)
REGION = Experiment(
    "maqsood-region",
    LazyCallable(f"{__package__}.region", "RegionClassifier"),
    {
        profile: RegionSettings(**dict(settings), segmenter=SEGMENTER_PROFILES[profile])
        for profile, settings in CLASSIFIER_PROFILES.items()
    },
    needs_masks=True,
    description="Maqsood's classifier on a crop around the predicted mask",
    planned_runs=[PlannedRun(Priority.OTHER_TASKS, "figshare")],
)
EXPERIMENTS = (CLASSIFICATION, SEGMENTATION, REGION)
