"""Creating the optimiser that the settings specify."""

from collections import defaultdict
from typing import Any

from torch import nn, optim

from brainmri_lib.training.settings import TrainingSettings


def make_optimiser(model: nn.Module, settings: TrainingSettings) -> optim.Optimizer:
    """Create an optimiser for all the parameters of a model.

    Parameters
    ----------
    model : nn.Module
        Frozen parameters receive no gradient, so they are never updated. A method
        ``get_rate_scale(parameter_name)``, if any, multiplies each learning rate.
    settings : TrainingSettings
        Gives the algorithm and its hyperparameters.

    Returns
    -------
    torch.optim.Optimizer
    """
    common_options: dict[str, Any] = {
        "params": _group_parameters(model, settings.learning_rate),
        "lr": settings.learning_rate,
        "weight_decay": settings.weight_decay,
    }
    adaptive_options: dict[str, Any] = common_options | {"eps": settings.epsilon}
    match settings.optimiser:
        case "adam":
            return optim.Adam(**adaptive_options, fused=True)
        case "adamw":
            return optim.AdamW(**adaptive_options, fused=True)
        case "adamax":
            return optim.Adamax(**adaptive_options)
        case "nadam":
            return optim.NAdam(**adaptive_options)
        case "adagrad":
            return optim.Adagrad(**adaptive_options)
        case "adadelta":
            return optim.Adadelta(**adaptive_options, rho=0.95)
        case "rmsprop":
            return optim.RMSprop(**adaptive_options, alpha=0.9)
        case "sgdm":
            return optim.SGD(**common_options, momentum=settings.momentum)


def _group_parameters(model: nn.Module, learning_rate: float) -> list[dict[str, Any]]:
    get_rate_scale = getattr(model, "get_rate_scale", lambda name: 1)
    parameters_by_scale = defaultdict(list)
    for name, parameter in model.named_parameters():
        parameters_by_scale[get_rate_scale(name)].append(parameter)
    return [
        {"params": parameters, "lr": scale * learning_rate, "rate_scale": scale}
        for scale, parameters in parameters_by_scale.items()
    ]
