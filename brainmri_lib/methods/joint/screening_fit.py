"""Fitting the screening heads of a trained joint model, and their thresholds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.imaging.head_crop import crop_heads
from brainmri_lib.methods.joint.abstention import ScreeningThresholds
from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.methods.joint.postprocessing import summarise_passes
from brainmri_lib.methods.joint.screening import (
    PASS_SUMMARY_SIZE,
    T1CE,
    ScreeningHeads,
    join_input_features,
    join_tumour_features,
    name_screening_scores,
)
from brainmri_lib.methods.joint.screening_data import (
    ABSENT,
    CLEAR,
    FAINT,
    REFLECTED,
    ScreeningExample,
    generate_examples,
)
from brainmri_lib.methods.probe.linear_probe import fit_linear_probe

# The error rates that the thresholds permit on the validation set.
OTHER_INPUT_ACCEPTANCE_RATE = 0.03  # of each input class but T1-CE
MAX_REJECTION_RATE = 0.01  # of clear tumours. It has priority over the previous rate
FALSE_POSITIVE_RATE = 0.02  # tumour-free slices that receive a class
FALSE_NEGATIVE_RATE = 0.02  # faint tumours that receive `no_tumour`
# A linear head can be confident far from all its training data, where this limit holds.
MAX_OOD_SCORE = 2


class ScreeningSet(NamedTuple):
    """The features and targets of a set of `ScreeningExample`.

    Attributes
    ----------
    statistics : list of Tensor, shape (image_count, 2 * channel_count)
    pass_summary : Tensor, shape (image_count, 10)
        0 for the images that the tumour heads ignore.
    input_classes, tumours : ndarray of str, shape (image_count,)
    """

    statistics: list[Tensor]
    pass_summary: Tensor
    input_classes: np.ndarray
    tumours: np.ndarray


def add_screening(
    model: JointModel, train: Cohort, validation: Cohort, seed: int = 0
) -> None:
    """Fit a trained model's screening heads to its own and the auxiliary datasets.

    Parameters
    ----------
    model : JointModel
        It is modified in place, apart from its network.
    train, validation : Cohort
        The network's own sets: T1-CE slices with the skull, and masks.
    seed : int, default 0
        The seed of the perturbed copies.
    """
    rng = np.random.default_rng(seed)
    fit_screening(
        model,
        compute_screening_set(model, generate_examples(train, "train", rng)),
        compute_screening_set(model, generate_examples(validation, "validation", rng)),
    )


def compute_screening_set(
    model: JointModel, examples: Iterable[ScreeningExample]
) -> ScreeningSet:
    """Compute the features that `ScreeningHeads` reads.

    Parameters
    ----------
    model : JointModel
        With a trained network.
    examples : iterable of ScreeningExample

    Returns
    -------
    ScreeningSet
    """
    originals, *targets = zip(*examples, strict=True)
    _, images = crop_heads(originals)
    input_classes, tumours = map(np.array, targets)

    def compute_statistics(batch: Tensor) -> list[Tensor]:
        return model.compute_statistics(model.orient_images(batch))

    def compute_summary(batch: Tensor) -> list[Tensor]:
        passes = model.predict_coarse_to_fine(model.orient_images(batch))
        return [summarise_passes(passes)]

    statistics = model.run_in_batches(images, compute_statistics)
    summary = np.zeros((len(images), PASS_SUMMARY_SIZE), np.float32)
    [summary[tumours != ""]] = model.run_in_batches(
        images[tumours != ""], compute_summary
    )
    return ScreeningSet(
        list(map(torch.tensor, statistics)),
        torch.tensor(summary),
        input_classes,
        tumours,
    )


def fit_screening(
    model: JointModel, train: ScreeningSet, validation: ScreeningSet
) -> None:
    """Give a model screening heads, their thresholds, and a wider OOD detector.

    Parameters
    ----------
    model : JointModel
        It is modified in place, apart from its network.
    train : ScreeningSet
        The heads and the detector are fitted to it.
    validation : ScreeningSet
        It selects each head's L2 penalty, and the thresholds.
    """
    heads, datasets = ScreeningHeads(model.network.channel_counts), (train, validation)
    heads.input_head = _fit_input_head(datasets)
    heads.clear_tumour_head = _fit_tumour_head(datasets, positives=[CLEAR])
    heads.tumour_head = _fit_tumour_head(datasets, positives=[CLEAR, FAINT])
    features = model.network.select_ood_features(train.statistics)
    # Some tumour-free slices are almost empty, and would dominate the scale.
    has_tumour = torch.tensor(np.isin(train.tumours, [CLEAR, FAINT]))
    is_valid = torch.tensor(train.input_classes == T1CE)
    model.novelty.fit(features[has_tumour], features[is_valid & ~has_tumour])
    model.card.abstention = select_thresholds(heads, validation)
    model.card.format, model.screening = 2, heads


@torch.no_grad()
def select_thresholds(
    heads: ScreeningHeads, validation: ScreeningSet
) -> ScreeningThresholds:
    """Set each threshold to the quantile that gives its permitted error rate.

    Parameters
    ----------
    heads : ScreeningHeads
    validation : ScreeningSet

    Returns
    -------
    ScreeningThresholds
    """
    probabilities = heads(validation.statistics, validation.pass_summary)
    scores = name_screening_scores(probabilities.numpy())
    t1ce_scores, input_classes = scores["t1ce_probability"], validation.input_classes
    # A rate over all the other inputs would conceal a rare class, such as plain T1.
    strictest_threshold = max(
        np.quantile(t1ce_scores[input_classes == name], 1 - OTHER_INPUT_ACCEPTANCE_RATE)
        for name in set(input_classes) - {T1CE}
    )
    limit = np.quantile(t1ce_scores[validation.tumours == CLEAR], MAX_REJECTION_RATE)
    negatives = scores["clear_tumour_probability"][validation.tumours == ABSENT]
    faint_tumours = scores["tumour_probability"][validation.tumours == FAINT]
    return ScreeningThresholds(
        max_ood_score=MAX_OOD_SCORE,
        min_t1ce_probability=min(strictest_threshold, limit),
        min_clear_tumour_probability=np.quantile(negatives, 1 - FALSE_POSITIVE_RATE),
        max_tumour_probability=np.quantile(faint_tumours, FALSE_NEGATIVE_RATE),
    )


def _fit_input_head(datasets: tuple[ScreeningSet, ScreeningSet]) -> nn.Linear:
    def select_rows(dataset: ScreeningSet) -> tuple[np.ndarray, np.ndarray]:
        return join_input_features(dataset.statistics).numpy(), dataset.input_classes

    return fit_linear_probe(*map(select_rows, datasets)).head


def _fit_tumour_head(
    datasets: tuple[ScreeningSet, ScreeningSet], positives: list[str]
) -> nn.Linear:
    def select_rows(dataset: ScreeningSet) -> tuple[np.ndarray, np.ndarray]:
        features = join_tumour_features(dataset.statistics, dataset.pass_summary)
        is_positive = np.isin(dataset.tumours, positives)
        is_used = is_positive | np.isin(dataset.tumours, [ABSENT, REFLECTED])
        return features.numpy()[is_used], is_positive[is_used]

    return fit_linear_probe(*map(select_rows, datasets)).head
