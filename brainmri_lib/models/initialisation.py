"""Weight initialisation."""

from torch import nn


def apply_he_initialisation(network: nn.Module) -> None:
    """Sample weights of variance 2 / fan-in, which preserves the scale of ReLU outputs.

    Parameters
    ----------
    network : nn.Module
        Its linear and 2D convolutional layers that have a bias are initialised in
        place, with a bias of 0.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
