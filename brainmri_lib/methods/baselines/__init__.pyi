from .experiments import EXPERIMENT, EXPERIMENTS
from .tasks import assign_random_labels

__all__ = ["EXPERIMENT", "EXPERIMENTS", "assign_random_labels"]
