from . import maqsood, pms_bcc, qureshi, rani, reddy
from .catalogue import EXPERIMENTS, get_experiment
from .headlines import HEADLINES

__all__ = [
    "EXPERIMENTS",
    "HEADLINES",
    "get_experiment",
    "maqsood",
    "pms_bcc",
    "qureshi",
    "rani",
    "reddy",
]
