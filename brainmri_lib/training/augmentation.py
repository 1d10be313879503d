"""Data augmentation of a whole mini-batch, with a random transform for each image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from brainmri_lib.errors import InputError
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.device import copy_to_device


def augment_batch(
    batch: TensorBatch,
    degrees: float = 15,
    zoom: float = 0.1,
    shift: float = 0.05,
    intensity_scale: float = 0.15,
) -> TensorBatch:
    """Flip, rotate, zoom and shift each image with its mask, and scale its intensities.

    Each image is flipped horizontally with probability 0.5. The other transform
    parameters are sampled uniformly, with PyTorch's global generator on the CPU.

    Parameters
    ----------
    batch : TensorBatch
        Floating-point images of shape (batch, channels, height, width). Intensities
        may have any range, such as z-scores, and are never clipped.
    degrees : float, default 15
        The maximum rotation in either direction.
    zoom : float, default 0.1
        The maximum relative change of scale.
    shift : float, default 0.05
        The maximum translation, as a fraction of the width or the height.
    intensity_scale : float, default 0.15
        The maximum relative change of the intensities above the image's minimum.

    Returns
    -------
    TensorBatch
        Augmented images and masks of the same shapes, with the same labels.

    Raises
    ------
    InputError
        If the images do not have four axes.

    Examples
    --------
    >>> augment_batch(TensorBatch(torch.rand(8, 1, 32, 32))).images.shape
    torch.Size([8, 1, 32, 32])
    """
    if batch.images.ndim != 4:
        raise InputError(
            "augment_batch expects images of shape (batch, channels, height, width), "
            f"got {tuple(batch.images.shape)}. Set augment=False, or give Trainer "
            "another augmentation."
        )
    image_count, _, height, width = batch.images.shape
    device = batch.images.device

    def sample_uniform(limit: float) -> Tensor:
        return limit * (2 * torch.rand(image_count) - 1)

    angle, scale = sample_uniform(math.radians(degrees)), 1 + sample_uniform(zoom)
    flip_sign = torch.where(sample_uniform(1) < 0, -1, 1)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    # Both grid axes run from -1 to 1, so a shift doubles and a rotation needs the
    # aspect ratio.
    x_row = [flip_sign * cos, -sin * (height / width), sample_uniform(2 * shift)]
    y_row = [flip_sign * sin * (width / height), cos, sample_uniform(2 * shift)]
    matrices = copy_to_device(torch.stack(x_row + y_row, dim=1), device).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(batch.images.shape), align_corners=False)

    # Pixels from outside the image take its minimum, which is the background.
    background = batch.images.amin(dim=(2, 3), keepdim=True)
    images = F.grid_sample(batch.images - background, grid, align_corners=False)
    gain = copy_to_device(1 + sample_uniform(intensity_scale), device).view(-1, 1, 1, 1)
    masks = batch.masks
    if masks is not None:  # bilinear interpolation would create intermediate labels
        masks = F.grid_sample(masks, grid, mode="nearest", align_corners=False)
    return TensorBatch(gain * images + background, batch.labels, masks)
