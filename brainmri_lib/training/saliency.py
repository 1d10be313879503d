"""Saliency maps, which show the image regions that support a network's prediction."""

from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from brainmri_lib.training.inference import run_inference


class FeatureMapClassifier(Protocol):
    """An `nn.Module` whose logits are ``head(pool(compute_feature_map(images)))``."""

    @property
    def pool(self) -> nn.Module:
        """Maps a feature map to vectors of shape (batch, feature_count)."""

    @property
    def head(self) -> nn.Module:
        """Maps those vectors to logits of shape (batch, class_count)."""

    def compute_feature_map(self, images: Tensor, /) -> Tensor:
        """Compute the last convolutional feature map.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, height, width)

        Returns
        -------
        Tensor, shape (batch, channels, map_height, map_width)
        """


def compute_grad_cam(network: FeatureMapClassifier, images: np.ndarray) -> np.ndarray:
    """Compute each image's Grad-CAM saliency map for its predicted class.

    Parameters
    ----------
    network : FeatureMapClassifier
    images : ndarray of uint8, shape (n, height, width)

    Returns
    -------
    ndarray, shape (n, map_height, map_width)
        Non-negative and not normalised, at the resolution of the feature map.
    """
    from captum.attr import LayerGradCam  # slow to import

    # Only the layers after the feature map need gradients, which saves most work.
    classifier = nn.Sequential(nn.Identity(), network.pool, network.head)
    explainer = LayerGradCam(classifier, layer=classifier[0])

    def explain_batch(batch: Tensor) -> Tensor:
        feature_map = network.compute_feature_map(batch).requires_grad_()
        predictions = classifier(feature_map).argmax(dim=1)
        # cuDNN cannot differentiate an LSTM in evaluation mode.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            maps = explainer.attribute(feature_map, predictions, relu_attributions=True)
        return maps[:, 0].detach()

    return run_inference(cast(nn.Module, network), images, explain_batch)


def make_centre_saliency_maps(image_count: int) -> np.ndarray:
    """Make baseline saliency maps that ignore the image and peak at its centre.

    Parameters
    ----------
    image_count : int

    Returns
    -------
    ndarray of int, shape (image_count, 5, 5)
        A read-only view of one map.
    """
    centre_map = np.outer([0, 1, 2, 1, 0], [0, 1, 2, 1, 0])
    return np.broadcast_to(centre_map, (image_count, *centre_map.shape))
