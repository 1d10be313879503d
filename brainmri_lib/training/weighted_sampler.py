"""Sampling a training set with unequal probabilities."""

from collections.abc import Iterator

import torch
from torch import Tensor

from brainmri_lib.errors import InputError
from brainmri_lib.training.batches import TensorBatch, count_batches


class WeightedSampler:
    """A training set for `Trainer` that samples its rows at random, with replacement.

    Parameters
    ----------
    dataset : TensorBatch
    weights : Tensor, shape (n,)
        Non-negative, and proportional to each row's probability.
    sample_count : int
        The number of samples in an epoch.

    Examples
    --------
    >>> dataset = TensorBatch(torch.zeros(3, 1), labels=torch.tensor([0, 1, 2]))
    >>> sampler = WeightedSampler(dataset, torch.tensor([0.0, 1, 0]), sample_count=4)
    >>> next(sampler.iterate_batches(4, torch.device("cpu"))).labels
    tensor([1, 1, 1, 1])
    """

    def __init__(
        self, dataset: TensorBatch, weights: Tensor, sample_count: int
    ) -> None:
        if weights.shape != (len(dataset.images),):
            raise InputError(
                f"Expected a weight for each of {len(dataset.images)} images, got "
                f"weights of shape {tuple(weights.shape)}."
            )
        self.dataset, self.weights, self.sample_count = dataset, weights, sample_count
        self.labels, self.masks = dataset.labels, dataset.masks

    def __iter__(self) -> Iterator[object]:
        """Yield the values that determine the samples, for a checkpoint's key."""
        yield from (self.sample_count, self.weights, *self.dataset)

    def count_batches(self, batch_size: int) -> int:
        """Count the mini-batches of one epoch.

        Parameters
        ----------
        batch_size : int

        Returns
        -------
        int
        """
        return count_batches(self.sample_count, batch_size)

    def iterate_batches(
        self, batch_size: int, device: torch.device, shuffle: bool = True
    ) -> Iterator[TensorBatch]:
        """Sample the mini-batches of one epoch, with PyTorch's global generator.

        Parameters
        ----------
        batch_size : int
        device : torch.device
        shuffle : bool
            Ignored, since the samples are always random.

        Returns
        -------
        iterator of TensorBatch
        """
        order = torch.multinomial(self.weights, self.sample_count, replacement=True)
        return self.dataset.iterate_rows(order, batch_size, device)
