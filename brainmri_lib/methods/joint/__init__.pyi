from .abstention import (
    CLASSIFY,
    NO_CLEAR_TUMOUR,
    NO_TUMOUR,
    OUT_OF_DISTRIBUTION,
    AbstentionThresholds,
    DecisionRule,
    ScreeningThresholds,
)
from .base_network import BaseJointNetwork, apply_masked_pooling
from .distortions import distort_intensities
from .experiments import EXPERIMENT, EXPERIMENTS, PROFILES, SHIPPED_CHANGES
from .model import JointModel
from .model_card import ModelCard
from .network import JointNetwork
from .ood_detection import MahalanobisDetector
from .orientation import OrientationNetwork, compute_orientation_loss
from .perturbations import occlude_tumour, reflect_healthy_half, simulate_export
from .pipeline import JointPipeline, compute_joint_loss
from .postprocessing import (
    JointPredictions,
    combine_passes,
    keep_main_component,
    summarise_passes,
)
from .screening import INPUT_REASONS, ScreeningHeads
from .screening_fit import add_screening, select_thresholds
from .transformer_network import TransformerJointNetwork
from .views import CropBoxes, sample_random_crops

__all__ = [
    "CLASSIFY",
    "NO_CLEAR_TUMOUR",
    "NO_TUMOUR",
    "OUT_OF_DISTRIBUTION",
    "AbstentionThresholds",
    "DecisionRule",
    "ScreeningThresholds",
    "EXPERIMENT",
    "EXPERIMENTS",
    "PROFILES",
    "SHIPPED_CHANGES",
    "OrientationNetwork",
    "compute_orientation_loss",
    "distort_intensities",
    "JointModel",
    "ModelCard",
    "JointNetwork",
    "apply_masked_pooling",
    "MahalanobisDetector",
    "occlude_tumour",
    "reflect_healthy_half",
    "simulate_export",
    "JointPipeline",
    "compute_joint_loss",
    "JointPredictions",
    "combine_passes",
    "keep_main_component",
    "summarise_passes",
    "INPUT_REASONS",
    "ScreeningHeads",
    "add_screening",
    "select_thresholds",
    "CropBoxes",
    "BaseJointNetwork",
    "TransformerJointNetwork",
    "sample_random_crops",
]
