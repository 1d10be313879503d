"""PMS-BCC's feature extractor: VGG16's convolutions, with random skip connections."""

from collections.abc import Collection

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from brainmri_lib.papers.pms_bcc.settings import DOWNSAMPLING_FACTOR

BLOCK_CHANNEL_COUNTS = (
    (64, 64),
    (128, 128),
    (256, 256, 256),
    (512, 512, 512),
    (512, 512, 512),
)
CONVOLUTION_COUNT = sum(map(len, BLOCK_CHANNEL_COUNTS))


def sample_skip_connections(probability: float, seed: int) -> list[int]:
    """Sample the convolutions that have a skip connection. The first never has one.

    Parameters
    ----------
    probability : float
        For each convolution independently, in [0, 1].
    seed : int

    Returns
    -------
    list of int
        Convolution numbers, from 2 to 13.

    Examples
    --------
    >>> sample_skip_connections(0.5, seed=0)
    [5, 7, 10]
    """
    samples = np.random.RandomState(seed).random(CONVOLUTION_COUNT)
    numbers = range(2, CONVOLUTION_COUNT + 1)
    return [number for number in numbers if samples[number - 1] < probability]


class SkipConvolution(nn.Conv2d):
    """A padded 3 × 3 convolution and a ReLU, with an optional skip connection.

    Parameters
    ----------
    in_channels, out_channels : int
    has_skip : bool
        Whether the input is added to the convolution's output before the ReLU.
    batch_norm : bool, default False
        Whether batch normalisation follows the convolution.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        has_skip: bool,
        batch_norm: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size=3, padding=1)
        self.has_skip = has_skip
        self.normalise = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer.

        Parameters
        ----------
        inputs : Tensor, shape (batch, in_channels, height, width)

        Returns
        -------
        Tensor, shape (batch, out_channels, height, width)
        """
        outputs = self.normalise(super().forward(inputs))
        if self.has_skip:
            # If the layer adds channels, the shortcut is zero-padded to match.
            padding = self.out_channels - self.in_channels
            shortcut = F.pad(inputs, (0, 0, 0, 0, 0, padding)) if padding else inputs
            # Without the division, each skip connection would double the variance.
            outputs = (outputs + shortcut) / 2**0.5
        return F.relu(outputs)


class RandomSkipVGG(nn.Module):
    """VGG16's 13 convolutions, and a linear head through which they are trained.

    Parameters
    ----------
    size : int
        The height and width of the input, in pixels. At least 32.
    class_count : int
    skip_layers : collection of int
        The convolutions that have a skip connection, numbered from 1.
    width : float, default 1
        The factor that scales every layer's channel count.
    batch_norm : bool, default False
        Whether batch normalisation follows each convolution.
    standardise : bool, default False
        Whether each input image is converted to z-scores.
    """

    def __init__(
        self,
        size: int,
        class_count: int,
        skip_layers: Collection[int],
        width: float = 1,
        batch_norm: bool = False,
        standardise: bool = False,
    ) -> None:
        super().__init__()
        self.normalise = nn.InstanceNorm2d(1) if standardise else nn.Identity()
        self.layers, in_channels, layer_number = nn.Sequential(), 1, 0
        for block in BLOCK_CHANNEL_COUNTS:
            if layer_number:
                self.layers.append(nn.MaxPool2d(2))
            for out_channels in (round(width * count) for count in block):
                layer_number += 1
                has_skip = layer_number in skip_layers
                self.layers.append(
                    SkipConvolution(in_channels, out_channels, has_skip, batch_norm)
                )
                in_channels = out_channels
        self.pool = nn.Sequential(nn.MaxPool2d(2), nn.Flatten())
        feature_count = in_channels * (size // DOWNSAMPLING_FACTOR) ** 2
        self.head = nn.Linear(feature_count, class_count)

    def compute_feature_map(self, images: Tensor) -> Tensor:
        """Compute the output of the last convolution.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)
            Intensities in [0, 1].

        Returns
        -------
        Tensor, shape (batch, channel_count, size // 16, size // 16)
        """
        return self.layers(self.normalise(images))

    def extract_features(self, images: Tensor) -> Tensor:
        """Max-pool and flatten the feature map.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)

        Returns
        -------
        Tensor, shape (batch, feature_count)
        """
        return self.pool(self.compute_feature_map(images))

    def forward(self, images: Tensor) -> Tensor:
        """Compute the class logits.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)

        Returns
        -------
        Tensor, shape (batch, class_count)
        """
        return self.head(self.extract_features(images))
