from .classification import TumourClassifier
from .classifiers import make_selection_pipeline, make_svm, select_svm_parameters
from .entropy_selection import EntropySelector
from .experiments import (
    CLAIMS,
    CLASSIFICATION,
    CLASSIFIER_PROFILES,
    EXPERIMENTS,
    REGION,
    SEGMENTATION,
    SEGMENTER_PROFILES,
)
from .preprocessing import apply_linear_stretch, apply_log_stretch, enhance_contrast
from .region import RegionClassifier
from .segmentation import TumourSegmenter
from .segmentation_network import Segmenter17, build_convolution_block
from .settings import ClassifierSettings, RegionSettings, SegmenterSettings
from .transfer_network import TransferNetwork

__all__ = [
    "CLAIMS",
    "CLASSIFICATION",
    "CLASSIFIER_PROFILES",
    "EXPERIMENTS",
    "REGION",
    "SEGMENTATION",
    "SEGMENTER_PROFILES",
    "ClassifierSettings",
    "EntropySelector",
    "RegionClassifier",
    "RegionSettings",
    "Segmenter17",
    "SegmenterSettings",
    "TransferNetwork",
    "TumourClassifier",
    "TumourSegmenter",
    "apply_linear_stretch",
    "apply_log_stretch",
    "build_convolution_block",
    "enhance_contrast",
    "make_selection_pipeline",
    "make_svm",
    "select_svm_parameters",
]
