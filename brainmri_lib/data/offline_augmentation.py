"""Offline augmentation: augmented copies as rows that a split treats as images."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from brainmri_lib.data.cohort import COPY_NUMBER_COLUMN, Cohort
from brainmri_lib.data.readers import read_image
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.geometry import warp_image
from brainmri_lib.imaging.resize import resize_image

# Takes a copy's number, from 1, and returns the matrix of a random affine transform.
TransformSampler = Callable[[int, np.random.Generator], np.ndarray]


def add_augmented_copies(cohort: Cohort, copy_count: int) -> Cohort:
    """Append rows for augmented copies. `render_augmented_images` computes the pixels.

    Parameters
    ----------
    cohort : Cohort
    copy_count : int
        The number of copies per image, besides the original.

    Returns
    -------
    Cohort
        The column `augmented_copy_number` is 0 for an original, and `source_id` is the
        `id` of each row's original.

    Raises
    ------
    InputError
        If the cohort already has the `id` of a copy.

    Examples
    --------
    >>> cohort = Cohort("example", ".", pd.DataFrame({"id": ["a", "b"]}))
    >>> add_augmented_copies(cohort, 1).table["id"].tolist()
    ['a', 'b', 'a#1', 'b#1']
    """
    table = cohort.table.assign(source_id=cohort.table["id"])
    id_columns = [
        table["id"],
        *(table["id"] + f"#{n}" for n in range(1, copy_count + 1)),
    ]
    copies = [
        table.assign(id=ids, **{COPY_NUMBER_COLUMN: copy_number})
        for copy_number, ids in enumerate(id_columns)
    ]
    table = pd.concat(copies, ignore_index=True)
    if duplicate_ids := table["id"][table["id"].duplicated()].tolist():
        raise InputError(
            f"Rename the id '{duplicate_ids[0]}': an augmented copy needs it."
        )
    return replace(cohort, table=table)


def has_augmented_copies(cohort: Cohort) -> bool:
    """Return whether `add_augmented_copies` has been applied to a cohort.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    bool
    """
    return COPY_NUMBER_COLUMN in cohort.table


def render_augmented_images(
    cohort: Cohort,
    preprocess_image: Callable[[np.ndarray], np.ndarray],
    sample_transform: TransformSampler,
    size: int,
    seed: int,
) -> np.ndarray:
    """Compute the pixels of every row, whether an original or an augmented copy.

    Parameters
    ----------
    cohort : Cohort
    preprocess_image : callable
        Maps a uint8 image at full resolution to another, before any augmentation.
    sample_transform : callable
        Takes a copy's number, from 1, and a random generator, and returns the matrix
        for `warp_image`.
    size : int
        The output's height and width, in pixels.
    seed : int
        Seeds each transform together with the copy's `id`, so that a copy's pixels do
        not depend on the split.

    Returns
    -------
    ndarray of uint8, shape (image_count, size, size)
    """
    table = cohort.table
    copy_numbers = table.get(COPY_NUMBER_COLUMN, [0] * len(table))
    images = np.zeros((len(table), size, size), np.uint8)
    for name, indices in table.groupby("image").indices.items():
        original = preprocess_image(read_image(cohort.root / name))
        for index in indices:
            image = original
            if copy_numbers[index]:
                id_hash = zlib.crc32(table["id"][index].encode())
                rng = np.random.default_rng([seed, id_hash])
                image = warp_image(original, sample_transform(copy_numbers[index], rng))
            # Downsampling comes last, or a copy would be blurrier than its original.
            images[index] = resize_image(image, (size, size))
    return images
