"""Training data held in memory as tensors, so that a mini-batch is one indexing."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from brainmri_lib.deadline import check_deadline
from brainmri_lib.errors import InputError
from brainmri_lib.training.device import copy_to_device


class TensorBatch(NamedTuple):
    """A dataset or a mini-batch: inputs with class labels, masks or both.

    Attributes
    ----------
    images : Tensor, shape (n, ...)
        The network's inputs. Slices have shape (n, 1, height, width).
    labels : Tensor, shape (n,), optional
        Class indices, from 0.
    masks : Tensor, shape (n, 1, height, width), optional
        Ground-truth masks: the class index of each pixel, with 0 for background.

    Examples
    --------
    >>> images = np.zeros((10, 32, 32), dtype=np.uint8)
    >>> dataset = TensorBatch.from_arrays(images, labels=np.arange(10) % 2)
    >>> dataset.images.shape
    torch.Size([10, 1, 32, 32])
    >>> [len(batch.images) for batch in dataset.iterate_batches(4, torch.device("cpu"))]
    [4, 3, 3]
    """

    images: Tensor
    labels: Tensor | None = None
    masks: Tensor | None = None

    @classmethod
    def from_arrays(
        cls,
        images: np.ndarray,
        labels: np.ndarray | None = None,
        masks: np.ndarray | None = None,
    ) -> "TensorBatch":
        """Wrap NumPy arrays, sharing their memory where possible.

        Parameters
        ----------
        images : ndarray, shape (n, ...)
            An array of shape (n, height, width) gains a channel axis.
        labels : ndarray of int, shape (n,), optional
            Class indices.
        masks : ndarray, shape (n, height, width), optional
            Ground-truth masks, which gain a channel axis.

        Returns
        -------
        TensorBatch
        """
        return cls(
            _convert_to_tensor(images[:, None] if images.ndim == 3 else images),
            None if labels is None else torch.tensor(labels, dtype=torch.long),
            None if masks is None else _convert_to_tensor(masks)[:, None],
        )

    @classmethod
    def from_class_names(
        cls, images: np.ndarray, labels: np.ndarray, classes: np.ndarray
    ) -> "TensorBatch":
        """Wrap NumPy arrays, and encode each label as its index in `classes`.

        Parameters
        ----------
        images : ndarray, shape (n, ...)
            As for `from_arrays`.
        labels : ndarray of str, shape (n,)
        classes : ndarray of str, shape (class_count,)
            The class names, sorted.

        Returns
        -------
        TensorBatch
        """
        return cls.from_arrays(images, np.searchsorted(classes, labels))

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "TensorBatch":
        """Read a PyTorch dataset into memory.

        Parameters
        ----------
        dataset : torch.utils.data.Dataset
            Its items are (image, target) pairs or (image, label, mask) triples, with
            images of one shape. A target with two or more axes is a mask, and any
            other is a label.

        Returns
        -------
        TensorBatch

        Raises
        ------
        InputError
            If `dataset` is empty, its items have another form, or it has a random
            transform, which would be applied only once.
        """
        # The loader's own generator leaves the global random state unchanged.
        loader = DataLoader(dataset, batch_size=64, generator=torch.Generator())
        batches = list(loader)
        if not batches or not all(map(_has_images_and_targets, batches)):
            raise InputError(
                "The dataset must hold at least one item, and each item must be an "
                "(image, target) pair or an (image, label, mask) triple of tensors, "
                "arrays or numbers."
            )
        if not next(iter(loader))[0].allclose(batches[0][0], equal_nan=True):
            raise InputError(
                "The dataset has a random transform. Trainer reads a dataset only "
                "once, so pass the transform as augmentation=, or omit it to use "
                "augment_batch."
            )
        images, *targets = map(torch.cat, zip(*batches, strict=True))
        if len(targets) == 1 and targets[0].ndim <= 2:
            return cls(images, labels=targets[0])
        labels, masks = targets[0] if len(targets) == 2 else None, targets[-1]
        return cls(
            images, labels, masks[:, None] if masks.ndim < images.ndim else masks
        )

    def get_labels(self) -> Tensor:
        """Return `labels`, or raise InputError if there are none."""
        if self.labels is None:
            raise InputError("The loss needs labels, but TensorBatch.labels is None.")
        return self.labels

    def get_masks(self) -> Tensor:
        """Return `masks`, or raise InputError if there are none."""
        if self.masks is None:
            raise InputError("The loss needs masks, but TensorBatch.masks is None.")
        return self.masks

    def count_batches(self, batch_size: int) -> int:
        """Count the mini-batches of one epoch.

        Their sizes differ by at most 1, because batch normalisation cannot train on a
        final mini-batch of one sample.

        Parameters
        ----------
        batch_size : int
            The maximum number of samples in a mini-batch. It is exceeded only to
            avoid a mini-batch of one.

        Returns
        -------
        int
        """
        return count_batches(len(self.images), batch_size)

    def iterate_batches(
        self, batch_size: int, device: torch.device, shuffle: bool = False
    ) -> Iterator["TensorBatch"]:
        """Iterate over the mini-batches, checking the deadline before each.

        Parameters
        ----------
        batch_size : int
            As for `count_batches`.
        device : torch.device
        shuffle : bool, default False
            Whether to use a random order, from PyTorch's global generator.

        Yields
        ------
        TensorBatch
            As for `iterate_rows`.
        """
        order = (torch.randperm if shuffle else torch.arange)(len(self.images))
        yield from self.iterate_rows(order, batch_size, device)

    def iterate_rows(
        self, order: Tensor, batch_size: int, device: torch.device
    ) -> Iterator["TensorBatch"]:
        """Iterate over the given rows in mini-batches.

        Parameters
        ----------
        order : Tensor, shape (sample_count,)
            Row indices, which may repeat.
        batch_size : int
        device : torch.device

        Yields
        ------
        TensorBatch
            On `device`, with float32 images and masks. uint8 images are scaled to
            [0, 1].
        """
        max_intensity = 255 if self.images.dtype == torch.uint8 else 1
        for indices in order.tensor_split(count_batches(len(order), batch_size)):
            check_deadline()
            images, labels, masks = (
                None if tensor is None else copy_to_device(tensor[indices], device)
                for tensor in self
            )
            assert images is not None
            masks = None if masks is None else masks.float()
            yield TensorBatch(images.float() / max_intensity, labels, masks)


def count_batches(sample_count: int, batch_size: int) -> int:
    """Count the mini-batches of an epoch, of which none has only one sample.

    Parameters
    ----------
    sample_count, batch_size : int

    Returns
    -------
    int
    """
    return max(1, min(math.ceil(sample_count / batch_size), sample_count // 2))


def convert_to_tensor_batch(dataset: TensorBatch | Dataset) -> TensorBatch:
    """Read a dataset into a `TensorBatch` if necessary, and validate its lengths.

    Parameters
    ----------
    dataset : TensorBatch or torch.utils.data.Dataset

    Returns
    -------
    TensorBatch

    Raises
    ------
    InputError
        If `dataset` has another type, or does not have one target for each image.
    """
    if isinstance(dataset, Dataset):
        return TensorBatch.from_dataset(dataset)
    if not isinstance(dataset, TensorBatch):
        raise InputError(
            "Expected a TensorBatch or a torch.utils.data.Dataset, got "
            f"{type(dataset).__name__}. For a DataLoader, pass loader.dataset."
        )
    for name, targets in [("labels", dataset.labels), ("masks", dataset.masks)]:
        if targets is not None and len(targets) != len(dataset.images):
            raise InputError(
                f"images of shape {tuple(dataset.images.shape)} and {name} of shape "
                f"{tuple(targets.shape)} must have the same length."
            )
    return dataset


def _has_images_and_targets(value: object) -> bool:
    match value:
        case [Tensor(), Tensor()] | [Tensor(), Tensor(), Tensor()]:
            return True
    return False


def _convert_to_tensor(array: np.ndarray) -> Tensor:
    """Share the array's memory if it is contiguous and writable, or else copy it."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
