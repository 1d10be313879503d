"""Maqsood's 17-layer segmentation network, as the paper's text describes it."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class Segmenter17(nn.Module):
    """Five convolutions, two max-pools, a transposed convolution and a linear head.

    Parameters
    ----------
    width : float, default 1.0
        The factor that scales every layer's channel count.

    Examples
    --------
    >>> import torch
    >>> Segmenter17(width=0.25)(torch.zeros(1, 1, 32, 32)).shape
    torch.Size([1, 2, 32, 32])
    """

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        channels = [round(width * count) for count in (32, 64, 128, 128, 256)]
        self.layers: Any = nn.Sequential(
            *build_convolution_block(1, channels[0]),
            *build_convolution_block(channels[0], channels[1]),
            *build_convolution_block(channels[1], channels[2]),
            nn.MaxPool2d(5, stride=2, padding=2),
            *build_convolution_block(channels[2], channels[3]),
            nn.MaxPool2d(5, stride=2, padding=2),
            *build_convolution_block(channels[3], channels[4]),
            # No activation follows, so the last layer's bias serves both layers.
            nn.ConvTranspose2d(channels[4], channels[4], 4, stride=4, bias=False),
            nn.Conv2d(channels[4], 2, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Compute two logits per pixel: background and tumour.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, height, width)
            Intensities in [0, 1]. The height and the width are multiples of 4.

        Returns
        -------
        Tensor, shape (batch, 2, height, width)
        """
        centred = images - images.mean(dim=(2, 3), keepdim=True)
        *encoder, upsampler, head = self.layers
        # He initialisation assumes inputs with a standard deviation of about 1.
        feature_map = nn.Sequential(*encoder)(4 * centred)
        # The last two layers are linear, so they compose into one transposed
        # convolution, which gives the same logits in under half the time.
        kernel = F.conv2d(upsampler.weight, head.weight, padding=2)
        return F.conv_transpose2d(feature_map, kernel, head.bias, stride=4, padding=1)


def build_convolution_block(
    in_channels: int, out_channels: int
) -> tuple[nn.Module, nn.Module]:
    """Create a padded 3 × 3 convolution with He initialisation, and its ReLU.

    Parameters
    ----------
    in_channels, out_channels : int

    Returns
    -------
    convolution : nn.Conv2d
    activation : nn.ReLU
    """
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    # Without batch normalisation, the default weights make the activations vanish.
    nn.init.kaiming_normal_(convolution.weight)
    return convolution, nn.ReLU(inplace=True)
