"""An experiment's entries in the book's scoreboard and in the queue of full runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from brainmri_lib.options import Protocol

BOTH_PROTOCOLS = (Protocol.PUBLISHED, Protocol.PATIENT)


class MainResult(NamedTuple):
    """The result that represents an experiment in the scoreboard figure.

    Attributes
    ----------
    title : str
        The name of the paper or the method.
    dataset : str
        The dataset of the records.
    task : str or None
        The task of the records.
    caption : str
        One or two short lines that describe the problem and the data.
    changes : mapping of str to object
        The records' settings that differ from those of their profile.
    """

    title: str
    dataset: str
    task: str | None
    caption: str
    changes: Mapping[str, Any] = {}


class Priority(Enum):
    """The groups of planned runs, from the first to be executed to the last."""

    SCOREBOARD = "The papers' main claims"
    SEGMENTATION = "The segmentation models"
    COMPARISON = "The rest of the comparison on Figshare"
    OTHER_TASKS = "The papers' other datasets and tasks"
    ABLATION = "The papers' ablation studies"


@dataclass(frozen=True)
class PlannedRun:
    """Runs at the `paper` profile that `brainmri reproduce` makes.

    Attributes
    ----------
    priority : Priority
    dataset : str
    protocols : tuple of Protocol
        One run is made for each. A paper's claim needs `BOTH_PROTOCOLS`.
    task : str, optional
    changes : mapping of str to object
        The settings that differ from those of the profile.
    """

    priority: Priority
    dataset: str
    protocols: tuple[Protocol, ...] = (Protocol.PATIENT,)
    task: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
