from .external_validation import evaluate_model
from .files import predict
from .model_checks import load_recorded_checks
from .saved_model import SavedModel, load_model
from .scan_prediction import SHIPPED_MODEL_PATH

__all__ = [
    "SHIPPED_MODEL_PATH",
    "SavedModel",
    "evaluate_model",
    "load_model",
    "load_recorded_checks",
    "predict",
]
