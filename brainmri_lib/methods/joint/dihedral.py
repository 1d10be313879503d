"""The eight flips and right-angle rotations of a square image (the dihedral group)."""

import torch
from torch import Tensor

TRANSFORM_COUNT = 8


def apply_dihedral_transform(images: Tensor, transform_index: int) -> Tensor:
    """Flip and rotate a batch of images.

    Parameters
    ----------
    images : Tensor, shape (image_count, channel_count, size, size)
    transform_index : int
        From 0 (the identity) to 7. Indices from 4 flip horizontally first. The images
        are then rotated anticlockwise by ``90 * (transform_index % 4)`` degrees.

    Returns
    -------
    Tensor, of the same shape
    """
    images = images.flip(3) if transform_index >= 4 else images
    return images.rot90(transform_index % 4, (2, 3))


def invert_dihedral_transform(images: Tensor, transform_index: int) -> Tensor:
    """Apply the inverse of `apply_dihedral_transform`.

    Parameters
    ----------
    images : Tensor, shape (image_count, channel_count, size, size)
    transform_index : int
        From 0 to 7.

    Returns
    -------
    Tensor, of the same shape
    """
    images = images.rot90(-(transform_index % 4), (2, 3))
    return images.flip(3) if transform_index >= 4 else images


def find_canonical_transforms(images: Tensor) -> list[int]:
    """Find the transform that moves each image's intensity most to the top, then left.

    An image and its rotated or flipped copies have the same canonical orientation, and
    therefore the same prediction.

    Parameters
    ----------
    images : Tensor, shape (image_count, 1, size, size)

    Returns
    -------
    list of int
        One transform index per image.
    """
    ramp = torch.linspace(1, -1, images.shape[-1], device=images.device)
    pixel_weights = (2 * ramp[:, None] + ramp)[None, None]
    scores = [
        (images * invert_dihedral_transform(pixel_weights, index)).sum((1, 2, 3))
        for index in range(TRANSFORM_COUNT)
    ]
    return torch.stack(scores).argmax(dim=0).tolist()


def transform_each_image(
    images: Tensor, transform_indices: list[int], inverse: bool = False
) -> Tensor:
    """Apply a different dihedral transform to each image.

    Parameters
    ----------
    images : Tensor, shape (image_count, channel_count, size, size)
    transform_indices : list of int, length image_count
    inverse : bool, default False
        Whether to apply the inverse transforms.

    Returns
    -------
    Tensor, of the same shape
    """
    transform = invert_dihedral_transform if inverse else apply_dihedral_transform
    return torch.cat(list(map(transform, images.split(1), transform_indices)))
