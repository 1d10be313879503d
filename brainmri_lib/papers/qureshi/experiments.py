"""Qureshi and colleagues (2022): the experiment, its settings and claims."""

from typing import Any

from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.planning import (
    BOTH_PROTOCOLS,
    MainResult,
    PlannedRun,
    Priority,
)
from brainmri_lib.lazy import LazyCallable
from brainmri_lib.options import Profile, Protocol
from brainmri_lib.papers.qureshi.metrics import compute_paper_accuracy
from brainmri_lib.papers.qureshi.settings import HybridSettings

# Table 3. Offline augmentation replaces the training loop's own augmentation.
TRAINING_SETTINGS: dict[str, Any] = {
    "batch_size": 16,
    "learning_rate": 1e-4,
    "optimiser": "sgdm",
    "momentum": 0.97,
    "weight_decay": 5e-4,
    "schedule": "constant",
    "augment": False,
}
PROFILES = {
    Profile.QUICK: HybridSettings(size=32, epochs=5, **TRAINING_SETTINGS),
    Profile.COURSE: HybridSettings(size=64, epochs=20, **TRAINING_SETTINGS),
    Profile.PAPER: HybridSettings(size=224, epochs=20, **TRAINING_SETTINGS),
}

# Table 4 at 224 px. The paper prints the second figure, and its counts give the first.
CLAIMS = {"figshare": {"accuracy": 606 / 613, "paper's accuracy": 0.9924}}
# Table 7: the paper's accuracy in percent, by image size in pixels.
SIZE_CLAIMS = {64: 97.04, 128: 97.92, 224: 99.24, 256: 97.60}

# Other readings of the text, each of which adds one change to the previous one.
READINGS: dict[str, dict[str, Any]] = {
    "Unscaled kernel": {"scale_kernel": False, "rivals": False},
    "Unscaled kernel, centred inputs": {
        "scale_kernel": False,
        "centre_inputs": True,
        "rivals": False,
    },
}
ABLATIONS: list[dict[str, Any]] = [
    {"size": 128},
    {"size": 256},
    {"variant": "plain"},
    {"variant": "wavelet"},
    *READINGS.values(),
]

CLASSIFICATION = Experiment(
    "qureshi",
    LazyCallable(f"{__package__}.pipeline", "HybridClassifier"),
    PROFILES,
    CLAIMS,
    claim_notes={"figshare": "at 224 px"},
    metrics={"paper's accuracy": compute_paper_accuracy},
    published_folds=1,
    description="UL-BTD: a small CNN, texture features and an SVM",
    main_result=MainResult(
        "Qureshi", "figshare", None, "tumour type, Figshare;\nclaim from its counts"
    ),
    planned_runs=[
        PlannedRun(Priority.SCOREBOARD, "figshare", BOTH_PROTOCOLS),
        *(
            PlannedRun(
                Priority.ABLATION, "figshare", (Protocol.PUBLISHED,), changes=changes
            )
            for changes in ABLATIONS
        ),
    ],
)
EXPERIMENTS = (CLASSIFICATION,)
