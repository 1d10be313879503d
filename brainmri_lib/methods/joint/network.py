"""The multi-task network with a convolutional encoder."""

from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from brainmri_lib.methods.joint.base_network import (
    BaseJointNetwork,
    build_convolution_unit,
)
from brainmri_lib.models.backbones import load_backbone, normalise_input

BACKBONE = "mobilenetv3_large_100.ra_in1k"


class JointNetwork(BaseJointNetwork):
    """An ImageNet encoder, a top-down decoder, and two classification heads.

    Parameters
    ----------
    class_count : int
    width : int, default 48
        The number of channels in the decoder.
    pretrained : bool, default True
        Whether to initialise the encoder with ImageNet weights.
    """

    channel_counts = (16, 24, 40, 112, 960)  # at strides 2, 4, 8, 16 and 32
    ood_feature_count = 2 * sum(channel_counts[1:3])
    upright_fraction = 0
    # The identity, a rotation by 180°, and the reflections in the two diagonals.
    transforms_by_pass = ((0, 2, 5, 7),) * 3

    def __init__(
        self, class_count: int, width: int = 48, pretrained: bool = True
    ) -> None:
        super().__init__()
        # Weights files store the tensors under the names of these attributes.
        self.encoder: Any = load_backbone(
            BACKBONE, pretrained, features_only=True, drop_path_rate=0.1
        )
        self.narrow = nn.ModuleList(
            build_convolution_unit(channel_count, width, 1)
            for channel_count in self.channel_counts[1:]
        )
        self.smooth = nn.ModuleList(
            build_convolution_unit(width, width, 3) for _ in self.channel_counts[2:]
        )
        output_layer = nn.Conv2d(width, 4, 1)
        assert output_layer.bias is not None
        nn.init.constant_(output_layer.bias, -3)  # a low prior probability of tumour
        self.outline = nn.Sequential(output_layer, nn.PixelShuffle(2))
        self.add_classification_heads(class_count)

    @override
    def encode_images(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps at strides 2, 4, 8, 16 and 32."""
        return self.encoder(normalise_input(images, self.encoder))

    @override
    def decode_mask(self, feature_maps: list[Tensor]) -> Tensor:
        """From coarse to fine: upsample, add the encoder's finer map, and convolve."""
        feature_maps = feature_maps[1:]  # the map at stride 2 is not used
        decoded = self.narrow[-1](feature_maps[-1])
        for level in reversed(range(len(self.smooth))):
            upsampled = F.interpolate(decoded, scale_factor=2)
            lateral = self.narrow[level](feature_maps[level])
            decoded = self.smooth[level](upsampled + lateral)
        return self.outline(decoded)

    @override
    def select_ood_features(self, statistics: list[Tensor]) -> Tensor:
        """Select the statistics of the feature maps at strides 4 and 8."""
        return torch.cat(statistics[1:3], dim=1)

    @override
    def freeze_early_blocks(self) -> None:
        """Freeze the first blocks, which are slow to train and need no fine-tuning."""
        encoder = self.encoder
        for module in (encoder.conv_stem, encoder.bn1, encoder.blocks[:2]):
            module.requires_grad_(False)
