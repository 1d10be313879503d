"""Layer fusion, which speeds up inference without changing the predictions."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fuse_batch_norms(network: nn.Module) -> None:
    """Fold each batch normalisation layer into the convolution registered before it.

    Parameters
    ----------
    network : nn.Module
        It is modified in place, and can then no longer be trained or saved.
    """
    for parent in list(network.eval().modules()):
        children = list(parent.named_children())
        for (layer_name, layer), (norm_name, norm) in pairwise(children):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, layer_name, fuse_conv_bn_eval(layer, norm))
                # timm's batch normalisation layers include the activation function.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
