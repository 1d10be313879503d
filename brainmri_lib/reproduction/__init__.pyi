from .backlog import Backlog
from .plan import Job

__all__ = ["Backlog", "Job"]
