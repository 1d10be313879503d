"""The joint network's training set: head crops, and how often each is sampled."""

from collections.abc import Sequence

import numpy as np
import torch

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.readers import read_image
from brainmri_lib.imaging.head_crop import crop_heads
from brainmri_lib.methods.joint.screening_data import load_auxiliary_cohort
from brainmri_lib.methods.joint.settings import JointSettings
from brainmri_lib.methods.joint.views import IGNORED_LABEL
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.weighted_sampler import WeightedSampler


def load_head_crops(cohort: Cohort, classes: Sequence[str]) -> TensorBatch:
    """Crop each slice and its mask to the head.

    Parameters
    ----------
    cohort : Cohort
    classes : sequence of str
        A label that is not among them becomes `IGNORED_LABEL`.

    Returns
    -------
    TensorBatch
        Images and masks of shape (image_count, 1, 256, 256).
    """
    head_crops, cropped_images = crop_heads(map(read_image, cohort.get_paths()))
    pairs = zip(head_crops, cohort.read_masks(), strict=True)
    masks = np.stack([head_crop.crop(mask) >= 0.5 for head_crop, mask in pairs])
    indices = [
        classes.index(x) if x in classes else IGNORED_LABEL for x in cohort.labels
    ]
    return TensorBatch.from_arrays(cropped_images, np.array(indices), masks)


def create_sampler(
    train: Cohort, head_crops: TensorBatch, settings: JointSettings
) -> TensorBatch | WeightedSampler:
    """Apply `settings.balance_patients` and `settings.auxiliary_fraction`.

    Parameters
    ----------
    train : Cohort
    head_crops : TensorBatch
        The result of `load_head_crops` for `train`.
    settings : JointSettings

    Returns
    -------
    TensorBatch or WeightedSampler
        An epoch has as many of `train`'s slices, on average, as `train` has rows.
    """
    fraction = settings.auxiliary_fraction
    if not (fraction or settings.balance_patients):
        return head_crops
    exponent = 0.5 if settings.balance_patients else 0
    weights = (1 - fraction) * _normalise_inverse_counts(train.patients, exponent)
    if fraction:
        auxiliary = load_auxiliary_cohort("tcga_lgg_t1ce", "train")
        # All its tumours are gliomas, so a class would be learned from the scanner.
        auxiliary_crops = load_head_crops(auxiliary, classes=[])
        head_crops = TensorBatch(
            torch.cat([head_crops.images, auxiliary_crops.images]),
            torch.cat([head_crops.get_labels(), auxiliary_crops.get_labels()]),
            torch.cat([head_crops.get_masks(), auxiliary_crops.get_masks()]),
        )
        auxiliary_weights = _normalise_inverse_counts(auxiliary.labels, 1)
        weights = np.append(weights, fraction * auxiliary_weights)
    sample_count = round(len(train) / (1 - fraction))
    return WeightedSampler(head_crops, torch.tensor(weights), sample_count)


def _normalise_inverse_counts(groups: np.ndarray, exponent: float) -> np.ndarray:
    _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / counts[inverse] ** exponent
    return weights / weights.sum()
