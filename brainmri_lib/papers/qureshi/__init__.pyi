from .classifiers import make_svm
from .experiments import (
    CLAIMS,
    CLASSIFICATION,
    EXPERIMENTS,
    PROFILES,
    READINGS,
    SIZE_CLAIMS,
)
from .metrics import compute_paper_accuracy
from .network import UltraLight, build_stage
from .pipeline import HybridClassifier
from .preprocessing import preprocess_image, sample_affine_transform
from .settings import HybridSettings
from .texture import (
    compute_co_occurrence_matrix,
    compute_glcm_features,
    compute_histogram_features,
    extract_texture_features,
)
from .wavelet import compute_haar_bands, remove_horizontal_and_vertical_detail

__all__ = [
    "CLAIMS",
    "CLASSIFICATION",
    "EXPERIMENTS",
    "PROFILES",
    "READINGS",
    "SIZE_CLAIMS",
    "HybridClassifier",
    "HybridSettings",
    "UltraLight",
    "build_stage",
    "compute_co_occurrence_matrix",
    "compute_glcm_features",
    "compute_haar_bands",
    "compute_histogram_features",
    "compute_paper_accuracy",
    "extract_texture_features",
    "make_svm",
    "preprocess_image",
    "remove_horizontal_and_vertical_detail",
    "sample_affine_transform",
]
