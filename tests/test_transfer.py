import pytest
import torch

from brainmri_lib.methods.joint.network import JointNetwork
from brainmri_lib.papers.maqsood.transfer_network import TransferNetwork

IMAGES = torch.linspace(0, 1, 96 * 96).reshape(1, 1, 96, 96)


@pytest.mark.parametrize(
    ("backbone", "mean", "std"),
    [("mobilenetv2_100.ra_in1k", 0.449, 0.226), ("inception_v3.tv_in1k", 0.5, 0.5)],
)
def test_backbone_receives_its_pretraining_normalisation(backbone, mean, std):
    network = TransferNetwork(backbone, 3, pretrained=False).eval()
    expected = network.backbone((IMAGES - mean) / std)
    assert torch.equal(network.compute_feature_map(IMAGES), expected)


def test_joint_encoder_receives_imagenet_normalisation():
    network = JointNetwork(3, pretrained=False).eval()
    expected = network.encoder((IMAGES - 0.449) / 0.226)
    assert torch.equal(network.compute_feature_map(IMAGES), expected[-1])
