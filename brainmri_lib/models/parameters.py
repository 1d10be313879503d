"""The size of a network."""

from torch import nn


def count_parameters(network: nn.Module) -> int:
    """Count a network's scalar parameters, frozen ones included.

    Parameters
    ----------
    network : nn.Module

    Returns
    -------
    int

    Examples
    --------
    >>> count_parameters(nn.Linear(10, 2))
    22
    """
    return sum(parameter.numel() for parameter in network.parameters())
