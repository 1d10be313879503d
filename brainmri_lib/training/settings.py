"""The hyperparameters of training, which each paper's settings extend."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """The base class of hyperparameters.

    An instance is validated on creation and immutable, so a record holds the values
    that were used.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TrainingSettings(Settings):
    """The hyperparameters of `Trainer`.

    Attributes
    ----------
    epochs : int
        The maximum number of passes over the training set.
    batch_size : int
        The number of samples in a mini-batch, at least 2.
    learning_rate : float
        The constant rate, or the peak of the one-cycle schedule.
    optimiser : str, default "adam"
        "adam", "adamw", "adamax", "nadam", "adagrad", "adadelta", "rmsprop", or "sgdm"
        for stochastic gradient descent with momentum.
    momentum : float, default 0.9
        In [0, 1). Only "sgdm" uses it.
    epsilon : float, default 1e-8
        The term that the other optimisers add to their denominator.
    weight_decay : float, default 0
        The coefficient of the L2 penalty. It is decoupled for "adamw".
    schedule : {"one_cycle", "constant"}, default "one_cycle"
        The learning-rate schedule.
    augment : bool, default True
        Whether to augment the training mini-batches.
    """

    epochs: int = Field(ge=0)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    optimiser: Literal[
        "adam", "adamw", "adamax", "nadam", "adagrad", "adadelta", "rmsprop", "sgdm"
    ] = "adam"
    momentum: float = Field(default=0.9, ge=0, lt=1)
    epsilon: float = Field(default=1e-8, gt=0)
    weight_decay: float = Field(default=0, ge=0)
    schedule: Literal["constant", "one_cycle"] = "one_cycle"
    augment: bool = True
