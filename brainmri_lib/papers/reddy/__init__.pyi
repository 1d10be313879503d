from .classification import Classifier
from .experiments import (
    CLASSIFICATION,
    CLASSIFIER_PROFILES,
    EXPERIMENTS,
    METRIC_NAMES,
    OPTIMISER_CLAIMS,
    PIXEL_CLAIMS,
    SEGMENTATION,
    SEGMENTER_PROFILES,
)
from .network import LightweightCNN, ResidualBlock, build_convolution_unit
from .preprocessing import AUGMENTATION_OPERATORS, strip_skull
from .readout import (
    Candidates,
    ReadOut,
    Segmentation,
    clip_low_intensities,
    compute_spiking_waves,
    compute_threshold_waves,
)
from .regions import (
    Regions,
    compute_pixel_features,
    compute_region_features,
    find_regions,
)
from .segmentation import Segmenter, segment_with_fixed_rules
from .settings import ClassifierSettings, NetworkSettings
from .spiking import (
    THRESHOLD_STEP,
    compute_firing_map,
    compute_linking_strength,
    simulate_waves,
    update_activity,
    update_linking,
)

__all__ = [
    "AUGMENTATION_OPERATORS",
    "CLASSIFICATION",
    "CLASSIFIER_PROFILES",
    "Candidates",
    "Classifier",
    "ClassifierSettings",
    "EXPERIMENTS",
    "LightweightCNN",
    "METRIC_NAMES",
    "NetworkSettings",
    "OPTIMISER_CLAIMS",
    "PIXEL_CLAIMS",
    "ReadOut",
    "Regions",
    "ResidualBlock",
    "SEGMENTATION",
    "SEGMENTER_PROFILES",
    "Segmentation",
    "Segmenter",
    "THRESHOLD_STEP",
    "build_convolution_unit",
    "clip_low_intensities",
    "compute_firing_map",
    "compute_linking_strength",
    "compute_pixel_features",
    "compute_region_features",
    "compute_spiking_waves",
    "compute_threshold_waves",
    "find_regions",
    "segment_with_fixed_rules",
    "simulate_waves",
    "strip_skull",
    "update_activity",
    "update_linking",
]
