from .edges import (
    EDGE_DETECTORS,
    compute_ground_truth_edges,
    evaluate_edge_detector,
    generate_shape_images,
    score_edges,
    tune_edge_threshold,
)
from .experiments import (
    CLAIMS,
    CLASS_CLAIMS,
    CLASSIFICATION,
    EDGE_CLAIMS,
    EXPERIMENTS,
    PROFILES,
)
from .network import build_alexnet3d
from .pipeline import WireframeClassifier, build_logistic_regression
from .preprocessing import denoise_and_stretch, generate_orientations
from .resampling import resample_to_cube
from .settings import WireframeSettings
from .wireframe import (
    PATTERN_POSITIONS,
    PATTERNS,
    compute_pattern_vector,
    extract_wireframe,
    list_pattern_names,
)

__all__ = [
    "CLAIMS",
    "CLASSIFICATION",
    "CLASS_CLAIMS",
    "EDGE_CLAIMS",
    "EDGE_DETECTORS",
    "EXPERIMENTS",
    "PATTERNS",
    "PATTERN_POSITIONS",
    "PROFILES",
    "WireframeClassifier",
    "WireframeSettings",
    "build_alexnet3d",
    "build_logistic_regression",
    "compute_ground_truth_edges",
    "compute_pattern_vector",
    "denoise_and_stretch",
    "evaluate_edge_detector",
    "extract_wireframe",
    "generate_orientations",
    "generate_shape_images",
    "list_pattern_names",
    "resample_to_cube",
    "score_edges",
    "tune_edge_threshold",
]
