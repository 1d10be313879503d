"""The PyTorch dataset that `Cohort.to_torch_dataset` returns."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import Dataset

from brainmri_lib.data.readers import is_volume, read_image, read_mask
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.resize import resize_image, resize_mask

TARGETS = ("label", "mask", "both")


class SliceDataset(Dataset):
    """A map-style dataset that reads and resizes one slice per item.

    It holds only paths and class indices, so it is cheap to send to the worker
    processes of a `DataLoader`. `Cohort.to_torch_dataset` describes the items.

    Parameters
    ----------
    table : DataFrame
        A cohort's table.
    root : str or Path
        The directory to which the paths in `table` are relative.
    size, target, classes, transform
        As in `Cohort.to_torch_dataset`.

    Attributes
    ----------
    classes : list of str
        The class names, in index order.
    class_indices : list of int or None
        Each item's label. None if the items have no label.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        root: str | Path,
        size: int,
        target: str,
        classes: Sequence[str] | None,
        transform: Callable[[torch.Tensor], Any] | None,
    ) -> None:
        if not isinstance(size, int | np.integer) or size < 1:
            raise InputError(f"size must be a positive integer, got {size!r}.")
        if target not in TARGETS:
            raise InputError(f"target must be one of {TARGETS}, got {target!r}.")
        self.size: int = int(size)
        self.transform: Callable[[torch.Tensor], Any] | None = transform
        root = Path(root).absolute()
        self.image_paths: list[Path] = [root / name for name in table["image"]]
        if self.image_paths and is_volume(self.image_paths[0]):
            raise InputError(
                f"to_torch_dataset needs 2D slices, and {self.image_paths[0]} is a "
                "volume. Load volumes with read_volume and Cohort.get_paths."
            )
        labels = table.get("label", [])
        self.classes = list(
            map(str, sorted(set(labels)) if classes is None else classes)
        )
        self.class_indices: list[int] | None = None
        self.mask_paths: list[Path] | None = None
        if target != "mask" and "label" in table:
            self.class_indices = _encode_labels(list(map(str, labels)), self.classes)
        if target != "label" and ("label" in table or "mask" in table):
            self.mask_paths = [root / name for name in _get_mask_names(table, target)]

    def __len__(self) -> int:
        return len(self.image_paths)

    def __repr__(self) -> str:
        return f"<SliceDataset: {len(self):,} images of {self.size} × {self.size} px>"

    def __getitem__(self, index: int) -> Any:
        image_path, shape = self.image_paths[index], (self.size, self.size)
        pixels = resize_image(read_image(image_path), shape)
        image = torch.tensor(pixels[None], dtype=torch.float32) / 255
        item: list[Any] = [image if self.transform is None else self.transform(image)]
        if self.class_indices is not None:
            item.append(self.class_indices[index])
        if self.mask_paths is not None:
            mask = resize_mask(read_mask(self.mask_paths[index], image_path), shape)
            item.append(torch.tensor(mask[None], dtype=torch.float32))
        return tuple(item) if len(item) > 1 else item[0]


def _encode_labels(labels: list[str], classes: list[str]) -> list[int]:
    indices = {name: index for index, name in enumerate(classes)}
    if len(indices) < len(classes) or not set(labels) <= set(indices):
        raise InputError(
            f"classes must list each of the cohort's labels {sorted(set(labels))} "
            f"exactly once, got {classes}."
        )
    return [indices[label] for label in labels]


def _get_mask_names(table: pd.DataFrame, target: str) -> list[str]:
    names = list(table.get("mask", [""] * len(table)))
    if "" in names:
        raise InputError(
            f"target={target!r} needs a mask for every image, and {names.count('')} of "
            f"{len(names)} have none, such as {table['image'].iloc[names.index('')]}. "
            "Fill in the manifest's mask column, or use target='label'."
        )
    return names
