"""Reddy and Dhuli's lightweight CNN (their Table 3)."""

import torch.nn.functional as F
from torch import Tensor, nn

from brainmri_lib.papers.reddy.softplus import Softplus


def build_convolution_unit(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Build the paper's "ConvNet" module: convolution, batch norm and softplus.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size : int
        There is no padding, so each side shrinks by ``kernel_size - 1`` pixels.
    stride : int, default 1

    Returns
    -------
    torch.nn.Sequential
    """
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride),
        nn.BatchNorm2d(out_channels),
        Softplus(),
    )


class ResidualBlock(nn.Module):
    """Two 3 × 3 units, a 1 × 1 unit with a residual connection, and average pooling.

    Parameters
    ----------
    in_channels, out_channels : int
    stride : int, default 1
        The stride of the first convolution.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.first = build_convolution_unit(in_channels, out_channels, 3, stride)
        self.second = build_convolution_unit(out_channels, out_channels, 3)
        self.pointwise = build_convolution_unit(out_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, in_channels, H, W) to (batch, out_channels, h, w), h < H / 2.

        Parameters
        ----------
        features : Tensor

        Returns
        -------
        Tensor
        """
        features = self.second(self.first(features))
        return F.avg_pool2d(features + self.pointwise(features), 2)


class LightweightCNN(nn.Module):
    """A stem, three residual blocks, global average pooling and a linear layer.

    Parameters
    ----------
    class_count : int, default 2

    Examples
    --------
    >>> sum(parameter.numel() for parameter in LightweightCNN().parameters())
    347954
    """

    def __init__(self, class_count: int = 2) -> None:
        super().__init__()
        self.stem = build_convolution_unit(3, 32, 5, stride=2)
        self.blocks = nn.Sequential(
            ResidualBlock(32, 48, stride=2),
            ResidualBlock(48, 64),
            ResidualBlock(64, 128),
        )
        self.head = nn.Linear(128, class_count)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, 1 or 3, H, W), H, W ≥ 141, to logits (batch, classes).

        Parameters
        ----------
        images : Tensor

        Returns
        -------
        Tensor
        """
        rgb_images = images.expand(-1, 3, -1, -1)  # Table 3's input has three channels
        return self.head(self.blocks(self.stem(rgb_images)).mean(dim=(2, 3)))
