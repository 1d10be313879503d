"""The part of the multi-task network that does not depend on its encoder."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class JointOutputs(NamedTuple):
    """The outputs of a joint network.

    Attributes
    ----------
    mask_logits : Tensor, shape (batch_size, 1, size / 2, size / 2)
        The log-odds of tumour.
    masked_class_logits : Tensor, shape (batch_size, class_count)
        From the features pooled under the predicted mask.
    global_class_logits : Tensor, shape (batch_size, class_count)
        From the features pooled over the whole image.
    """

    mask_logits: Tensor
    masked_class_logits: Tensor
    global_class_logits: Tensor


class BaseJointNetwork(nn.Module, ABC):
    """The classification heads and the forward pass, for any encoder and decoder.

    Attributes
    ----------
    channel_counts : tuple of int
        The number of channels in each feature map of `encode_images`.
    ood_feature_count : int
        The number of values that `select_ood_features` returns for each image.
    upright_fraction : float
        The fraction of training crops that are rotated by at most 20°. The others are
        rotated by any angle.
    transforms_by_pass : tuple of tuple of int
        For each of the three inference passes, the indices of the dihedral transforms
        that its test-time augmentation averages. The first pass starts with 0.
    """

    channel_counts: tuple[int, ...]
    ood_feature_count: int
    upright_fraction: float
    transforms_by_pass: tuple[tuple[int, ...], ...]

    def add_classification_heads(self, class_count: int) -> None:
        """Create the masked head and the global head.

        Parameters
        ----------
        class_count : int
        """
        self.mask_head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(sum(self.channel_counts[-2:]), class_count)
        )
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(self.channel_counts[-1], class_count)

    def forward(self, images: Tensor) -> JointOutputs:
        """Compute the segmentation logits and both heads' class logits.

        Parameters
        ----------
        images : Tensor, shape (batch_size, 1, size, size)
            Intensities in [0, 1]. The size is a multiple of 32.

        Returns
        -------
        JointOutputs
        """
        return self.decode_features(self.encode_images(images))

    def decode_features(self, feature_maps: list[Tensor]) -> JointOutputs:
        """Apply the decoder and both classification heads.

        Parameters
        ----------
        feature_maps : list of Tensor
            The result of `encode_images`.

        Returns
        -------
        JointOutputs
        """
        mask_logits = self.decode_mask(feature_maps)
        # Detached, so that the classification loss has no gradient through the mask.
        tumour_maps = mask_logits.detach().float().sigmoid()
        pooled = [apply_masked_pooling(tumour_maps, maps) for maps in feature_maps[-2:]]
        masked_features = torch.cat(pooled, dim=1)
        global_logits = self.head(self.pool(feature_maps[-1]))
        return JointOutputs(mask_logits, self.mask_head(masked_features), global_logits)

    @abstractmethod
    def encode_images(self, images: Tensor) -> list[Tensor]:
        """Compute the encoder's feature maps.

        Parameters
        ----------
        images : Tensor, shape (batch_size, 1, size, size)

        Returns
        -------
        list of Tensor
            From early to late, with `channel_counts` channels.
        """

    @abstractmethod
    def decode_mask(self, feature_maps: list[Tensor]) -> Tensor:
        """Decode the feature maps to a segmentation.

        Parameters
        ----------
        feature_maps : list of Tensor
            The result of `encode_images`.

        Returns
        -------
        Tensor, shape (batch_size, 1, size / 2, size / 2)
            The log-odds of tumour.
        """

    @abstractmethod
    def freeze_early_blocks(self) -> None:
        """Freeze the first blocks, which are slow to train and need no fine-tuning."""

    @abstractmethod
    def select_ood_features(self, statistics: list[Tensor]) -> Tensor:
        """Select the statistics that the out-of-distribution (OOD) detector scores.

        Parameters
        ----------
        statistics : list of Tensor, shape (image_count, 2 * channel_count)
            The channel means and standard deviations of each feature map.

        Returns
        -------
        Tensor, shape (image_count, ood_feature_count)
        """

    def compute_feature_map(self, images: Tensor) -> Tensor:
        """Compute the last feature map, which Grad-CAM uses.

        Parameters
        ----------
        images : Tensor, shape (batch_size, 1, size, size)

        Returns
        -------
        Tensor, shape (batch_size, channel_count, height, width)
        """
        return self.encode_images(images)[-1]


def apply_masked_pooling(tumour_maps: Tensor, feature_maps: Tensor) -> Tensor:
    """Average each channel, weighted by the tumour probability at each position.

    Parameters
    ----------
    tumour_maps : Tensor, shape (batch_size, 1, mask_height, mask_width)
        Probabilities in [0, 1]. An all-zero map gives the unweighted mean.
    feature_maps : Tensor, shape (batch_size, channel_count, height, width)

    Returns
    -------
    Tensor, shape (batch_size, channel_count)

    Examples
    --------
    >>> tumour_maps = torch.tensor([[[[0.0, 1.0]]]])
    >>> feature_maps = torch.tensor([[[[3.0, 5.0]]]])
    >>> round(apply_masked_pooling(tumour_maps, feature_maps).item(), 2)
    5.0
    """
    grid_shape = feature_maps.size(2), feature_maps.size(3)
    weights = F.adaptive_avg_pool2d(tumour_maps, grid_shape) + 1e-4
    return (feature_maps * weights).sum((2, 3)) / weights.sum((2, 3))


def build_convolution_unit(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Build a padded convolution with batch normalisation and a ReLU.

    Parameters
    ----------
    in_channels, out_channels, kernel_size : int
    stride : int, default 1

    Returns
    -------
    nn.Sequential
    """
    padding = kernel_size // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
