"""The errors that a user can correct."""


class InputError(ValueError):
    """Invalid data, settings or paths. The message names the cause and the remedy."""


class TrainingDivergedError(InputError):
    """A loss or a metric became infinite or NaN during training."""
