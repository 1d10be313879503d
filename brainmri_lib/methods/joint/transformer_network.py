"""The multi-task network with a vision transformer as its encoder."""

from itertools import pairwise
from typing import Any, override

import torch
from torch import Tensor, nn

from brainmri_lib.methods.joint.base_network import (
    BaseJointNetwork,
    build_convolution_unit,
)
from brainmri_lib.methods.probe.settings import DINOV2_SMALL
from brainmri_lib.models.backbones import load_backbone, normalise_input
from brainmri_lib.models.unet import UNetDecoder

# timm resamples the pretrained filters from 14 pixels, so every stride is a power of 2.
PATCH_SIZE = 16
TOKEN_SIZE, STEM_CHANNEL_COUNTS = 384, (16, 24, 32)
DECODED_BLOCK_INDICES, FROZEN_BLOCK_COUNT = [3, 7, 11], 3
# The ratio of the last block's learning rate to the decoder's, and between two blocks.
ENCODER_RATE_SCALE, LAYER_DECAY = 0.03, 0.9


class TransformerJointNetwork(BaseJointNetwork):
    """DINOv2-S, a U-Net decoder, and two classification heads.

    The tokens have a stride of 16, so a convolutional stem supplies the decoder's skip
    connections.

    Parameters
    ----------
    class_count : int
    size : int
        The side length of the input, in pixels. A multiple of 16.
    width : int, default 48
        The number of channels at the decoder's coarsest level.
    pretrained : bool, default True
        Whether to initialise the encoder with DINOv2's weights.
    """

    channel_counts = (*STEM_CHANNEL_COUNTS, TOKEN_SIZE, TOKEN_SIZE, TOKEN_SIZE)
    ood_feature_count = TOKEN_SIZE
    upright_fraction = 0.8
    # The passes are averaged, so flipping one of them is an augmentation at no cost.
    transforms_by_pass = ((0,), (4,), (0,))

    def __init__(
        self, class_count: int, size: int, width: int = 48, pretrained: bool = True
    ) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.encoder: Any = load_backbone(
            DINOV2_SMALL,
            pretrained,
            num_classes=0,
            img_size=size,
            patch_size=PATCH_SIZE,
            drop_path_rate=0.1,
        )
        self.stem = nn.ModuleList(
            build_convolution_unit(in_channels, out_channels, 3, stride=2)
            for in_channels, out_channels in pairwise((1, *STEM_CHANNEL_COUNTS))
        )
        self.projection = build_convolution_unit(3 * TOKEN_SIZE, 4 * width, 1)
        self.decoder = UNetDecoder(
            [*STEM_CHANNEL_COUNTS, 4 * width], [width // 3, 2 * width // 3, width], 1
        )
        self.add_classification_heads(class_count)

    @override
    def encode_images(self, images: Tensor) -> list[Tensor]:
        """Compute the stem's three maps, and the tokens of blocks 4, 8 and 12."""
        images = normalise_input(images, self.encoder)
        feature_maps = [images]
        for layer in self.stem:
            feature_maps.append(layer(feature_maps[-1]))
        return feature_maps[1:] + self.encoder.forward_intermediates(
            images, DECODED_BLOCK_INDICES, norm=True, intermediates_only=True
        )

    @override
    def decode_mask(self, feature_maps: list[Tensor]) -> Tensor:
        """Merge the three blocks' tokens, and upsample them past the stem's maps."""
        tokens = self.projection(torch.cat(feature_maps[-3:], dim=1))
        return self.decoder([*feature_maps[:-3], tokens])

    @override
    def select_ood_features(self, statistics: list[Tensor]) -> Tensor:
        """Select block 8's mean token. The stem's maps are too sensitive to JPEG."""
        return statistics[-2][:, :TOKEN_SIZE]

    @override
    def freeze_early_blocks(self) -> None:
        """Freeze the embeddings and the first three blocks."""
        self.encoder.requires_grad_(False)
        self.encoder.blocks[FROZEN_BLOCK_COUNT:].requires_grad_(True)
        self.encoder.norm.requires_grad_(True)

    def get_rate_scale(self, parameter_name: str) -> float:
        """Return a parameter's learning rate, relative to the schedule's.

        Parameters
        ----------
        parameter_name : str
            As in `named_parameters`.

        Returns
        -------
        float
            1 outside a pretrained encoder. Earlier blocks have more general features,
            so their rates are lower.
        """
        if not self.pretrained:
            return 1
        match parameter_name.split("."):
            case ["encoder", "blocks", index, *_]:
                later_block_count = len(self.encoder.blocks) - 1 - int(index)
                return ENCODER_RATE_SCALE * LAYER_DECAY**later_block_count
            case ["encoder", *_]:
                return ENCODER_RATE_SCALE
        return 1
