"""Learning-rate schedules and early stopping."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from brainmri_lib.training.settings import TrainingSettings

WARM_UP_FRACTION = 0.15  # of all steps


def compute_learning_rate(
    settings: TrainingSettings, progress_fraction: float
) -> float:
    """Compute the scheduled learning rate.

    The one-cycle schedule is a linear warm-up followed by cosine decay to 0.

    Parameters
    ----------
    settings : TrainingSettings
        Gives the schedule and its peak, `learning_rate`.
    progress_fraction : float
        The fraction of all training steps that are finished, in [0, 1].

    Returns
    -------
    float

    Examples
    --------
    >>> settings = TrainingSettings(epochs=10, batch_size=32, learning_rate=0.01)
    >>> [compute_learning_rate(settings, fraction) for fraction in (0, 0.15, 1)]
    [0.0, 0.01, 0.0]
    """
    if settings.schedule == "constant":
        return settings.learning_rate
    if progress_fraction < WARM_UP_FRACTION:
        return settings.learning_rate * (progress_fraction / WARM_UP_FRACTION)
    angle = math.pi * (progress_fraction - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION)
    return settings.learning_rate * ((1 + math.cos(angle)) / 2)


class Plateau(NamedTuple):
    """A rule that reduces the learning rate on a plateau, and finally stops training.

    Attributes
    ----------
    metric : {"accuracy", "dice", "loss"}
        The validation metric to monitor.
    patience : int
        The number of epochs without a new best value that make a plateau.
    reduction_count : int, default 0
        This many plateaus each divide the learning rate by 10, and the next one ends
        training. With 0, the rule is early stopping.
    """

    metric: Literal["accuracy", "dice", "loss"]
    patience: int
    reduction_count: int = 0

    def count_plateaus(self, history: Sequence[dict[str, float]]) -> int:
        """Count the plateaus so far.

        Parameters
        ----------
        history : sequence of dict of str to float
            The metrics of each finished epoch.

        Returns
        -------
        int
        """
        sign = -1 if self.metric == "loss" else 1
        best_score, epochs_without_improvement, plateau_count = -math.inf, 0, 0
        for metrics in history:
            score = sign * metrics[f"validation_{self.metric}"]
            if score > best_score:
                best_score, epochs_without_improvement = score, 0
            else:
                epochs_without_improvement += 1
            if epochs_without_improvement == self.patience:
                plateau_count, epochs_without_improvement = plateau_count + 1, 0
        return plateau_count
