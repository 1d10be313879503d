"""The joint model's outputs, and the steps that combine its inference passes."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainmri_lib.imaging.morphology import select_main_component
from brainmri_lib.methods.joint.screening import name_screening_scores


class InferencePassOutput(NamedTuple):
    """The network's output for one crop box in each image.

    Attributes
    ----------
    tumour_maps : Tensor, shape (image_count, 1, 256, 256)
        The tumour probability of each pixel of the head crop. 0 outside the crop box.
    logits : Tensor, shape (image_count, 2, class_count)
        The class logits of the masked head and the global head.
    statistics : list of Tensor, shape (image_count, 2 * channel_count)
        The texture statistics of each of the encoder's feature maps.
    """

    tumour_maps: Tensor
    logits: Tensor
    statistics: list[Tensor]


class JointPredictions(NamedTuple):
    """The joint model's predictions for a batch of head crops.

    Attributes
    ----------
    tumour_maps : ndarray, shape (image_count, 256, 256)
        In [0, 1]. The pixels above 0.5 form the segmentation mask.
    logits : ndarray, shape (image_count, class_count)
    peaks : ndarray, shape (image_count,)
        The highest tumour probability in each image. Records store it as `peak`.
    ood_scores : ndarray, shape (image_count,)
        The out-of-distribution score. Records store it as `novelty`.
    screening_probabilities : ndarray, shape (image_count, 8) or (image_count, 0)
        The output of `ScreeningHeads`, if the model has them.
    """

    tumour_maps: np.ndarray
    logits: np.ndarray
    peaks: np.ndarray
    ood_scores: np.ndarray
    screening_probabilities: np.ndarray

    def get_scores(self) -> dict[str, np.ndarray]:
        """Return the values that a `DecisionRule` reads, by their names in a record."""
        scores = {"peak": self.peaks, "novelty": self.ood_scores}
        if self.screening_probabilities.size:
            scores |= name_screening_scores(self.screening_probabilities)
        return scores


def combine_passes(passes: list[InferencePassOutput]) -> tuple[Tensor, Tensor]:
    """Average the last two passes' tumour maps, and the logits of every pass and head.

    Parameters
    ----------
    passes : list of InferencePassOutput
        The three results of `JointModel.predict_coarse_to_fine`.

    Returns
    -------
    tumour_maps : Tensor, shape (image_count, 1, 256, 256)
    logits : Tensor, shape (image_count, class_count)
    """
    tumour_maps = (passes[1].tumour_maps + passes[2].tumour_maps) / 2
    logits = torch.cat([output.logits for output in passes], dim=1).mean(dim=1)
    return tumour_maps, logits


def summarise_passes(passes: list[InferencePassOutput]) -> Tensor:
    """Measure how confident and how consistent the three passes are.

    Parameters
    ----------
    passes : list of InferencePassOutput

    Returns
    -------
    Tensor, shape (image_count, 10)
        For each pass, the log-odds of its peak and the logarithm of its mask's area.
        For each pair of passes, a soft Dice coefficient. Last, the logarithm of the
        highest class probability.
    """
    maps = [output.tumour_maps.flatten(1) for output in passes]
    peaks = [tumour_map.amax(dim=1).logit(eps=1e-6) for tumour_map in maps]
    areas = [(tumour_map > 0.5).sum(dim=1).log1p() for tumour_map in maps]
    overlaps = [
        2 * (first * second).sum(dim=1) / ((first**2 + second**2).sum(dim=1) + 1)
        for first, second in combinations(maps, 2)
    ]
    confidences = combine_passes(passes)[1].log_softmax(dim=1).amax(dim=1)
    return torch.stack([*peaks, *areas, *overlaps, confidences], dim=1)


def keep_main_component(tumour_maps: Tensor) -> Tensor:
    """Keep the connected component with the highest total probability in each map.

    A map whose peak is below 0.75 is first scaled to that peak, so that the next pass
    always has a candidate region. The abstention rules use the unscaled peak.

    Parameters
    ----------
    tumour_maps : Tensor, shape (image_count, 1, height, width)
        Probabilities in [0, 1].

    Returns
    -------
    Tensor, shape (image_count, 1, height, width)
        The scaled maps, with every other component above 0.5 set to 0.

    Examples
    --------
    >>> tumour_maps = torch.tensor([[[[0.9, 0.0, 0.8, 0.8]]]])
    >>> (keep_main_component(tumour_maps) > 0.5).flatten().tolist()
    [False, False, True, True]
    """
    peaks = tumour_maps.amax((2, 3), keepdim=True)
    scaled_maps = tumour_maps / (peaks / 0.75).clamp(1e-12, 1)
    is_kept = []
    for scaled_map in scaled_maps[:, 0].cpu().numpy():
        foreground = scaled_map > 0.5
        is_kept.append(~foreground | select_main_component(foreground, scaled_map))
    return scaled_maps * torch.tensor(np.stack(is_kept))[:, None].to(tumour_maps.device)
