"""Augmentations that imitate another anatomy and another scanner."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brainmri_lib.training.device import copy_to_device

CONTROL_POINT_COUNT = 5  # along each axis of a smooth field
MAX_DISPLACEMENT = 0.08  # as a fraction of a crop's half-width
MAX_LOG_BIAS, MAX_NOISE = 0.25, 0.04


def sample_smooth_fields(images: Tensor, channel_count: int, size: int) -> Tensor:
    """Interpolate uniform random values on a coarse grid, with a random amplitude.

    Parameters
    ----------
    images : Tensor, shape (image_count, ...)
        It determines the number of fields, and their device.
    channel_count : int
    size : int
        The side length of each field, in pixels.

    Returns
    -------
    Tensor, shape (image_count, channel_count, size, size)
        Approximately in [-1, 1].
    """
    shape = len(images), channel_count, CONTROL_POINT_COUNT, CONTROL_POINT_COUNT
    values = (2 * torch.rand(shape) - 1) * torch.rand(len(images), 1, 1, 1)
    values = copy_to_device(values, images.device)
    return F.interpolate(values, size, mode="bicubic", align_corners=True)


def distort_intensities(images: Tensor) -> Tensor:
    """Apply a random blur or sharpening, a bias field, and Gaussian noise.

    Parameters
    ----------
    images : Tensor, shape (image_count, 1, size, size)
        Intensities in [0, 1].

    Returns
    -------
    Tensor, of the same shape
        Not clipped.
    """
    # Each is negative for half of the images, which are sharpened or get no noise.
    amounts = 2 * torch.rand(2, len(images), 1, 1, 1) - 1
    blur, noise = copy_to_device(amounts, images.device)
    images = images.lerp(F.avg_pool2d(images, 3, stride=1, padding=1), blur)
    bias_fields = (MAX_LOG_BIAS * sample_smooth_fields(images, 1, images.size(3))).exp()
    return images * bias_fields + MAX_NOISE * noise.relu() * torch.randn_like(images)
