"""The network's inputs: square crops of a head crop, whose coordinates span [-1, 1]."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from brainmri_lib.methods.joint import distortions
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.device import copy_to_device

ROI_FRACTION = 0.5  # of the training crops. The others cover the whole head
RANDOM_ROI_FRACTION = 0.15  # of the ROI crops, which are centred anywhere
MAX_UPRIGHT_DEGREES = 20
IGNORED_LABEL = -100  # the default `ignore_index` of cross-entropy


class CropBoxes(NamedTuple):
    """One square crop box for each image of a batch, in coordinates from -1 to 1.

    Attributes
    ----------
    centres : Tensor, shape (image_count, 2)
        The x and y coordinates.
    half_widths : Tensor, shape (image_count, 1)
        Half of the side length, so 1 covers the whole image.
    """

    centres: Tensor
    half_widths: Tensor

    @classmethod
    def cover_images(cls, images: Tensor) -> Self:
        """Create boxes that cover the whole images.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, size, size)

        Returns
        -------
        CropBoxes
        """
        return cls(images.new_zeros(len(images), 2), images.new_ones(len(images), 1))

    @classmethod
    def from_masks(cls, masks: Tensor) -> Self:
        """Create region-of-interest (ROI) boxes. A smaller tumour is magnified more.

        Parameters
        ----------
        masks : Tensor, shape (image_count, 1, size, size)
            1 or True for tumour.

        Returns
        -------
        CropBoxes
            Centred on each mask's centroid.

        Examples
        --------
        >>> masks = torch.zeros(1, 1, 8, 8)
        >>> masks[..., :4, 4:] = 1  # the top right quadrant
        >>> CropBoxes.from_masks(masks).centres.tolist()
        [[0.5, -0.5]]
        """
        masks, size = masks.float(), masks.shape[-1]
        coordinates = (2 * torch.arange(size, device=masks.device) + 1) / size - 1
        areas = masks.sum((2, 3)).clamp(min=1)
        moments = [masks.sum(axis) @ coordinates for axis in (2, 3)]
        radii = (areas / math.pi).sqrt() * 2 / size
        return cls(torch.cat(moments, dim=1) / areas, (0.2 + 1.6 * radii).clamp(max=1))

    def crop(
        self,
        images: Tensor,
        size: int,
        axes: Tensor | None = None,
        displacements: Tensor | None = None,
    ) -> Tensor:
        """Resample the contents of each box with bilinear interpolation.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, height, width)
        size : int
            The side length of the result, in pixels.
        axes : Tensor, shape (image_count, 2, 2), optional
            The directions of each crop's x and y axes, as columns.
        displacements : Tensor, shape (image_count, 2, size, size), optional
            An elastic deformation: each pixel's x and y offsets, in half-widths.

        Returns
        -------
        Tensor, shape (image_count, 1, size, size)
            0 outside the image.
        """
        axes = torch.eye(2, device=images.device) if axes is None else axes
        scaled_axes = self.half_widths[:, None] * axes
        matrices = torch.cat([scaled_axes, self.centres[..., None]], dim=2)
        grid = F.affine_grid(matrices, [len(images), 1, size, size], False)
        if displacements is not None:
            grid += self.half_widths[..., None, None] * displacements.movedim(1, 3)
        return F.grid_sample(images, grid, align_corners=False)

    def invert_crop(self, crops: Tensor, size: int) -> Tensor:
        """Resample crops onto the grid of the whole image.

        Parameters
        ----------
        crops : Tensor, shape (image_count, 1, crop_size, crop_size)
        size : int
            The side length of the result, in pixels.

        Returns
        -------
        Tensor, shape (image_count, 1, size, size)
            0 outside the box.
        """
        inverse = CropBoxes(-self.centres / self.half_widths, 1 / self.half_widths)
        return inverse.crop(crops, size)


def sample_random_crops(
    batch: TensorBatch, size: int, upright_fraction: float = 0, distort: bool = False
) -> TensorBatch:
    """Augment a batch with whole-head and ROI crops of random rotation and intensity.

    Parameters
    ----------
    batch : TensorBatch
        Head crops in [0, 1], with labels and floating-point masks.
    size : int
        The side length of the result, in pixels.
    upright_fraction : float, default 0
        The fraction of crops that are rotated by at most 20°, and not by any angle.
    distort : bool, default False
        Whether to add an elastic deformation, and `distort_intensities`.

    Returns
    -------
    TensorBatch
        A crop that misses its tumour has the label `IGNORED_LABEL`.
    """
    assert batch.masks is not None
    assert batch.labels is not None

    def sample_uniform(limit: float, column_count: int = 1) -> Tensor:
        shape = (len(batch.images), column_count)
        return limit * (2 * copy_to_device(torch.rand(shape), batch.images.device) - 1)

    # The position and size of each crop:
    tumour_boxes = CropBoxes.from_masks(batch.masks)
    is_roi = sample_uniform(1).abs() < ROI_FRACTION
    has_tumour = batch.masks.flatten(1).any(dim=1)
    is_random_roi = sample_uniform(1).abs() < RANDOM_ROI_FRACTION
    is_random_roi |= ~has_tumour[:, None]
    zoom = 1 - sample_uniform(0.6).abs()  # 1 is the tight ROI, and 0 the whole head
    half_widths = torch.where(is_roi, tumour_boxes.half_widths**zoom, 1)
    half_widths = half_widths * sample_uniform(0.2).exp()
    random_centres = sample_uniform(0.7, 2)
    tumour_centres = tumour_boxes.centres + half_widths * sample_uniform(0.35, 2)
    roi_centres = torch.where(is_random_roi, random_centres, tumour_centres)
    centres = torch.where(is_roi, roi_centres, sample_uniform(0.12, 2))
    boxes = CropBoxes(centres, half_widths)

    # The directions of its two axes:
    angle, stretch = sample_uniform(math.pi), sample_uniform(0.08).exp()
    if upright_fraction:
        is_upright = sample_uniform(1).abs() < upright_fraction
        angle = torch.where(is_upright, angle * MAX_UPRIGHT_DEGREES / 180, angle)
    flip_sign = sample_uniform(1).sign()
    x_axis = torch.cat([angle.cos(), angle.sin()], dim=1) * stretch * flip_sign
    y_axis = torch.cat([-angle.sin(), angle.cos()], dim=1) / stretch
    axes = torch.stack([x_axis, y_axis], dim=2)
    displacements = None
    if distort:
        fields = distortions.sample_smooth_fields(batch.images, 2, size)
        displacements = distortions.MAX_DISPLACEMENT * fields
    images = boxes.crop(batch.images, size, axes, displacements)
    masks = boxes.crop(batch.masks, size, axes, displacements)

    gamma, gain = (sample_uniform(limit).exp()[..., None, None] for limit in (0.3, 0.2))
    images = gain * images**gamma
    if distort:
        images = distortions.distort_intensities(images)
    misses_tumour = has_tumour & (masks.sum((1, 2, 3)) < 4)
    labels = batch.labels.masked_fill(misses_tumour, IGNORED_LABEL)
    return TensorBatch(images.clamp(0, 1), labels, masks)


def resize_whole_heads(batch: TensorBatch, size: int) -> TensorBatch:
    """Resize head crops for validation, without augmentation.

    Parameters
    ----------
    batch : TensorBatch
        Head crops as uint8, with labels and masks.
    size : int
        The side length of the result, in pixels.

    Returns
    -------
    TensorBatch
        Images and masks in [0, 1].
    """
    assert batch.masks is not None
    images, masks = batch.images / 255, batch.masks.float()
    boxes = CropBoxes.cover_images(images)
    return TensorBatch(boxes.crop(images, size), batch.labels, boxes.crop(masks, size))
