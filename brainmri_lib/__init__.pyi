from .data.catalogue import load_cohort
from .data.cohort import Cohort
from .errors import InputError
from .evaluation.comparison import compare_records
from .evaluation.experiment import Experiment, Predictions
from .evaluation.pipeline import BasePipeline
from .evaluation.records import Record
from .evaluation.runs import Run
from .options import Profile
from .papers.catalogue import get_experiment
from .prediction.files import predict
from .prediction.saved_model import load_model

__all__ = [
    "BasePipeline",
    "Cohort",
    "Experiment",
    "InputError",
    "Predictions",
    "Profile",
    "Record",
    "Run",
    "compare_records",
    "get_experiment",
    "load_cohort",
    "load_model",
    "predict",
]
__version__: str
