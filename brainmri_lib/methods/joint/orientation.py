"""A small network that finds which way up a head is."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from brainmri_lib.methods.joint import dihedral
from brainmri_lib.methods.joint.base_network import build_convolution_unit
from brainmri_lib.training.augmentation import augment_batch
from brainmri_lib.training.batches import TensorBatch

THUMBNAIL_SIZE, CHANNEL_COUNTS = 32, (1, 16, 32, 64)


class OrientationNetwork(nn.Module):
    """Scores how upright each of an image's eight dihedral transforms is.

    An image and its rotated or flipped copies have the same eight transforms, so the
    one with the highest score is the same for all of them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(
                build_convolution_unit(in_channels, out_channels, 3, stride=2)
                for in_channels, out_channels in pairwise(CHANNEL_COUNTS)
            ),
            nn.Flatten(),
            nn.Linear(CHANNEL_COUNTS[-1] * (THUMBNAIL_SIZE // 8) ** 2, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Score every transform of each image.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, size, size)
            Head crops with intensities in [0, 1].

        Returns
        -------
        Tensor, shape (image_count, 8)
            One logit for each transform index.
        """
        thumbnails = F.adaptive_avg_pool2d(images, THUMBNAIL_SIZE)
        transformed = [
            dihedral.apply_dihedral_transform(thumbnails, index)
            for index in range(dihedral.TRANSFORM_COUNT)
        ]
        return self.layers(torch.cat(transformed)).view(-1, len(images)).T


def compute_orientation_loss(logits: Tensor, batch: TensorBatch) -> dict[str, Tensor]:
    """Compute the cross-entropy of "the stored image or its mirror image is upright".

    Parameters
    ----------
    logits : Tensor, shape (image_count, 8)
    batch : TensorBatch
        Unused, because the target is the same for every image.

    Returns
    -------
    dict of str to Tensor
        The scalars `loss` and `accuracy`.
    """
    # Transform indices 0 and 4 are the identity and the horizontal flip.
    log_probabilities = logits.log_softmax(dim=1)[:, ::4].logsumexp(dim=1)
    is_correct = logits.argmax(dim=1) % 4 == 0
    return {"loss": -log_probabilities.mean(), "accuracy": is_correct.float().mean()}


def augment_thumbnails(batch: TensorBatch) -> TensorBatch:
    """Downsample head crops, which saves time, and apply `augment_batch`.

    Parameters
    ----------
    batch : TensorBatch

    Returns
    -------
    TensorBatch
        Images of twice the thumbnail size, without labels or masks.
    """
    images = F.adaptive_avg_pool2d(batch.images, 2 * THUMBNAIL_SIZE)
    return augment_batch(TensorBatch(images), intensity_scale=0.4)
