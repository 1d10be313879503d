"""The book's networks, configured identically for both training loops."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from brainmri_lib.data.label_maps import REGIONS
from brainmri_lib.methods.joint.network import JointNetwork
from brainmri_lib.methods.joint.pipeline import compute_joint_loss
from brainmri_lib.methods.unet.pipeline import compute_slice_loss
from brainmri_lib.models.initialisation import apply_he_initialisation
from brainmri_lib.models.unet import PretrainedUNet, UNet
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.papers.maqsood.segmentation_network import Segmenter17
from brainmri_lib.papers.maqsood.transfer_network import TransferNetwork
from brainmri_lib.papers.pms_bcc.network import RandomSkipVGG, sample_skip_connections
from brainmri_lib.papers.qureshi.network import UltraLight
from brainmri_lib.papers.rani.network import build_alexnet3d
from brainmri_lib.papers.reddy.network import LightweightCNN
from brainmri_lib.training.losses import (
    LossFunction,
    compute_cross_entropy_dice_loss,
    compute_cross_entropy_loss,
    compute_region_loss,
)

CLASS_COUNT, SEQUENCE_COUNT = 3, 4


class NetworkSpecification(NamedTuple):
    experiment: str
    build_model: Callable[[Any], nn.Module]  # from the experiment's settings
    loss_function: LossFunction = compute_cross_entropy_loss

    @property
    def needs_masks(self) -> bool:
        return EXPERIMENTS[self.experiment].needs_masks

    @property
    def reads_volumes(self) -> bool:
        return self.experiment == "unet3d"

    @property
    def dataset(self) -> str:
        return "practice_volumes" if self.reads_volumes else "practice"

    def make_settings(self, profile: str, **changes: Any) -> Any:
        """Override the paper's optimiser and augmentation with common ones."""
        common_changes = {
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "weight_decay": 0,
            "schedule": "one_cycle",
            "augment": self.experiment != "rani",  # its inputs are not images
        }
        return EXPERIMENTS[self.experiment].make_settings(
            profile, common_changes | changes
        )


def _build_vgg(settings: Any) -> nn.Module:
    network = RandomSkipVGG(
        settings.size, CLASS_COUNT, sample_skip_connections(0.5, 0), settings.width
    )
    apply_he_initialisation(network)
    return network


def _build_joint_network(settings: Any) -> nn.Module:
    network = JointNetwork(CLASS_COUNT, settings.width)
    network.freeze_early_blocks()
    return network


NETWORKS = {
    "MobileNetV2": NetworkSpecification(
        "maqsood", lambda s: TransferNetwork(s.backbone, CLASS_COUNT)
    ),
    "17-layer segmenter": NetworkSpecification(
        "maqsood-segmentation",
        lambda s: Segmenter17(s.width),
        compute_cross_entropy_dice_loss,
    ),
    "UL-DLA": NetworkSpecification("qureshi", lambda s: UltraLight(s.size)),
    "Reddy's CNN": NetworkSpecification("reddy", lambda s: LightweightCNN(CLASS_COUNT)),
    "VGG16 with skips": NetworkSpecification("pms-bcc", _build_vgg),
    "3D AlexNet": NetworkSpecification(
        "rani", lambda s: build_alexnet3d((1, 8, 8, 4), CLASS_COUNT, s.width)
    ),
    "joint model": NetworkSpecification(
        "joint", _build_joint_network, compute_joint_loss
    ),
    "2D U-Net": NetworkSpecification(
        "unet", lambda s: PretrainedUNet(s.encoder, True, s.width), compute_slice_loss
    ),
    "3D U-Net": NetworkSpecification(
        "unet3d",
        lambda s: UNet(SEQUENCE_COUNT, len(REGIONS), s.width, s.level_count, 3),
        compute_region_loss,
    ),
}
