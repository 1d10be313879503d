"""Qureshi and colleagues' ultra-light network, UL-DLA (their section 2.4)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

CHANNEL_COUNTS = (1, 64, 128, 256, 256)
DEEP_FEATURE_COUNT = 1024
DROPOUT_PROBABILITY = 0.05


def build_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    """Create a padded 3 × 3 convolution, a 2 × 2 max-pool and a ReLU.

    Pooling before the ReLU gives the same output as after it, with less computation.

    Parameters
    ----------
    in_channels, out_channels : int

    Returns
    -------
    nn.Sequential
        It halves the height and the width.
    """
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()
    )


class UltraLight(nn.Module):
    """UL-DLA: four convolutional stages and two fully connected layers.

    Parameters
    ----------
    size : int
        The height and width of the input, in pixels. At least 16.
    class_count : int, default 3

    Examples
    --------
    >>> import torch
    >>> UltraLight(size=16).extract_features(torch.zeros(2, 1, 16, 16)).shape
    torch.Size([2, 1024])
    """

    def __init__(self, size: int, class_count: int = 3) -> None:
        super().__init__()
        stages = [build_stage(*channels) for channels in pairwise(CHANNEL_COUNTS)]
        self.stages = nn.Sequential(*stages)
        self.fc1 = nn.Linear(CHANNEL_COUNTS[-1] * (size // 16) ** 2, DEEP_FEATURE_COUNT)
        self.dropout = nn.Dropout(DROPOUT_PROBABILITY)
        self.fc2 = nn.Linear(DEEP_FEATURE_COUNT, class_count)
        # He and Glorot initialisation preserve the variance of the activations from
        # layer to layer. PyTorch's default initialisation reduces it.
        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.xavier_normal_(self.fc1.weight)

    def extract_features(self, images: Tensor) -> Tensor:
        """Compute the deep features, which are the output of `fc1`.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)
            Intensities in [0, 1].

        Returns
        -------
        Tensor, shape (batch, 1024)
        """
        return self.fc1(self.stages(images).flatten(1))

    def forward(self, images: Tensor) -> Tensor:
        """Compute the class logits.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)

        Returns
        -------
        Tensor, shape (batch, class_count)
        """
        return self.fc2(self.dropout(self.extract_features(images)))


class CentredUltraLight(UltraLight):
    """UL-DLA on zero-centred intensities of 0 to 255, with Glorot initialisation.

    The paper states a range of 0 to 1, but also that its slices are bitmap files. It
    specifies neither centring nor initialisation.

    Parameters
    ----------
    size, class_count
        As in `UltraLight`.

    Attributes
    ----------
    mean_image : Tensor, shape (size, size)
        Set it to the training set's mean image, in [0, 255], before training.
    """

    mean_image: Tensor

    def __init__(self, size: int, class_count: int = 3) -> None:
        super().__init__(size, class_count)
        self.register_buffer("mean_image", torch.zeros(size, size))
        for name, parameter in self.named_parameters():
            is_bias = name.endswith("bias")
            (nn.init.zeros_ if is_bias else nn.init.xavier_uniform_)(parameter)

    def extract_features(self, images: Tensor) -> Tensor:
        """Rescale and centre the images, and compute the deep features.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, size, size)
            Intensities in [0, 1].

        Returns
        -------
        Tensor, shape (batch, 1024)
        """
        return super().extract_features(255 * images - self.mean_image)
