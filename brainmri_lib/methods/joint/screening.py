"""Linear heads that recognise the kind of input, and the presence of a tumour."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

T1CE = "t1ce"
INPUT_REASONS = {
    "flair": "probably FLAIR, not T1-CE",
    "other": "probably not an MR image of a head",
    "skull_stripped": "probably skull-stripped",
    "t1": "probably T1 without contrast, not T1-CE",
    "t2": "probably T2, not T1-CE",
}
INPUT_CLASSES = sorted([T1CE, *INPUT_REASONS])  # in the order of the logits
PASS_SUMMARY_SIZE = 10  # the number of values that `summarise_passes` returns


class ScreeningHeads(nn.Module):
    """Three logistic regressions on the features of a trained joint network.

    Parameters
    ----------
    channel_counts : sequence of int
        The number of channels in each of the encoder's feature maps.

    Attributes
    ----------
    input_head : nn.Linear
        Its classes are `INPUT_CLASSES`.
    clear_tumour_head : nn.Linear
        It separates tumours like the training set's from tumour-free slices.
    tumour_head : nn.Linear
        It separates all tumours, even faint ones, from tumour-free slices.
    """

    def __init__(self, channel_counts: Sequence[int]) -> None:
        super().__init__()
        self.input_head = nn.Linear(2 * sum(channel_counts[:-1]), len(INPUT_CLASSES))
        feature_count = 2 * sum(channel_counts) + PASS_SUMMARY_SIZE
        self.clear_tumour_head = nn.Linear(feature_count, 2)
        self.tumour_head = nn.Linear(feature_count, 2)

    def forward(self, statistics: list[Tensor], pass_summary: Tensor) -> Tensor:
        """Compute the heads' probabilities.

        Parameters
        ----------
        statistics : list of Tensor, shape (image_count, 2 * channel_count)
            The texture statistics of each feature map of the whole head.
        pass_summary : Tensor, shape (image_count, 10)
            The result of `summarise_passes`.

        Returns
        -------
        Tensor, shape (image_count, 8)
            The probabilities of `INPUT_CLASSES`, of a clear tumour, and of any tumour.
        """
        input_logits = self.input_head(join_input_features(statistics))
        features = join_tumour_features(statistics, pass_summary)
        heads = self.clear_tumour_head, self.tumour_head
        tumour_probabilities = [head(features).softmax(dim=1)[:, 1:] for head in heads]
        return torch.cat([input_logits.softmax(dim=1), *tumour_probabilities], dim=1)


def join_input_features(statistics: list[Tensor]) -> Tensor:
    """Concatenate the input head's features.

    Parameters
    ----------
    statistics : list of Tensor, shape (image_count, 2 * channel_count)

    Returns
    -------
    Tensor, shape (image_count, feature_count)
        Without the last feature map, which training has specialised for tumours.
    """
    return torch.cat(statistics[:-1], dim=1)


def join_tumour_features(statistics: list[Tensor], pass_summary: Tensor) -> Tensor:
    """Concatenate the two tumour heads' features.

    Parameters
    ----------
    statistics : list of Tensor, shape (image_count, 2 * channel_count)
    pass_summary : Tensor, shape (image_count, 10)

    Returns
    -------
    Tensor, shape (image_count, feature_count)
    """
    return torch.cat([*statistics, pass_summary], dim=1)


def name_screening_scores(probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Convert the output of `ScreeningHeads` to the columns of a record.

    Parameters
    ----------
    probabilities : ndarray, shape (image_count, 8)

    Returns
    -------
    dict of str to ndarray, each of shape (image_count,)
        Three probabilities, and `other_input`, the most probable input but T1-CE.
    """
    other_classes = np.array(list(INPUT_REASONS))
    other_indices = np.searchsorted(INPUT_CLASSES, other_classes)
    return {
        "t1ce_probability": probabilities[:, INPUT_CLASSES.index(T1CE)],
        "other_input": other_classes[probabilities[:, other_indices].argmax(axis=1)],
        "clear_tumour_probability": probabilities[:, -2],
        "tumour_probability": probabilities[:, -1],
    }
