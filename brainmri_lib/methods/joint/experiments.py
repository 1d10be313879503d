"""The experiment of the joint model, which segments and classifies a tumour."""

from functools import partial
from typing import Any

from brainmri_lib.evaluation.experiment import Experiment
from brainmri_lib.evaluation.planning import MainResult, PlannedRun, Priority
from brainmri_lib.lazy import LazyCallable
from brainmri_lib.methods.joint.settings import JointSettings
from brainmri_lib.options import Profile, Protocol

_create_settings = partial(
    JointSettings, optimiser="adamw", learning_rate=3e-3, weight_decay=0.05
)
PROFILES = {
    Profile.QUICK: _create_settings(size=96, epochs=8, batch_size=16),
    Profile.COURSE: _create_settings(size=128, epochs=36, batch_size=16),
    Profile.PAPER: _create_settings(
        encoder="dinov2",
        size=192,
        epochs=80,
        batch_size=32,
        distort=True,
        balance_patients=True,
    ),
}
# They assume T1-CE slices and download other datasets, so no profile has them.
AUXILIARY_CHANGES: dict[str, Any] = {"auxiliary_fraction": 0.2, "screening": True}
# The settings in which the shipped model differs from the `course` profile.
SHIPPED_CHANGES: dict[str, Any] = AUXILIARY_CHANGES | {
    "encoder": "dinov2",
    "size": 192,
    "epochs": 24,
    "learning_rate": 0.002,
    "balance_patients": True,
}

EXPERIMENT = Experiment(
    "joint",
    LazyCallable(f"{__package__}.pipeline", "JointPipeline"),
    PROFILES,
    needs_masks=True,
    quick_training_patient_count=44,
    description="The book's multi-task network, which segments and classifies",
    main_result=MainResult(
        "Our joint model",
        "figshare",
        None,
        "tumour type, Figshare; DINOv2,\nalso trained on TCGA slices",
        SHIPPED_CHANGES,
    ),
    planned_runs=[
        PlannedRun(Priority.SEGMENTATION, "figshare", changes=AUXILIARY_CHANGES),
        PlannedRun(Priority.COMPARISON, "figshare", (Protocol.OFFICIAL,)),
    ],
)
EXPERIMENTS = (EXPERIMENT,)
