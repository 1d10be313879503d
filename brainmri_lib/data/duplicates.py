"""Duplicate detection: the same image or volume under several file names.

Two heads can correlate above 0.99, because the skull and the background dominate a
thumbnail. Duplicates are therefore matched on fine detail, which resizing, compression
and intensity changes preserve, and which differs between two patients.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from brainmri_lib.data.readers import is_volume, read_image, read_volume
from brainmri_lib.data.thumbnails import (
    apply_dihedral_transforms,
    extract_detail,
    make_thumbnails,
    standardise_vectors,
)

FOREGROUND_THRESHOLD = 0.15  # fraction of the intensity range
MIN_FOREGROUND_FRACTION = 0.02
MIN_FOREGROUND_PIXEL_COUNT = 64
# For the whole view and the cropped one. Different patients of the public datasets
# reach 0.89 and 0.76.
MIN_DETAIL_CORRELATIONS = (0.95, 0.9)
MIN_CANDIDATE_CORRELATION = 0.85
MIN_THUMBNAIL_CORRELATION = 0.96
BLOCK_SIZE = 256  # images compared at a time, which bounds the memory
MAX_CACHED_SIGNATURES = 20_000

FileKey = tuple[Path, int, int]


class Signature(NamedTuple):
    """The features of one image or volume that duplicate detection compares.

    Attributes
    ----------
    digest : bytes
        The SHA-256 digest of the shape and the pixel values.
    thumbnails : ndarray, shape (2, slab_count, 48, 48)
        Two views: the whole image, and its crop to the foreground's bounding box.
    foreground_count : int
        The number of pixels above `FOREGROUND_THRESHOLD`.
    foreground_fraction : float
        `foreground_count` as a fraction of all pixels.
    """

    digest: bytes
    thumbnails: np.ndarray
    foreground_count: int
    foreground_fraction: float

    @property
    def is_blank(self) -> bool:
        """Whether even an identical image may be another patient's."""
        return self.foreground_count < MIN_FOREGROUND_PIXEL_COUNT

    @property
    def is_nearly_empty(self) -> bool:
        """Whether the foreground is too small for its detail to identify the image."""
        return self.foreground_fraction < MIN_FOREGROUND_FRACTION


_signature_cache: dict[FileKey, Signature] = {}


def compute_signature(pixels: np.ndarray) -> Signature:
    """Compute the signature of an image or a volume.

    Parameters
    ----------
    pixels : ndarray
        A uint8 image of shape (height, width), or a volume in RAS axis order.

    Returns
    -------
    Signature
    """
    digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
    low, high = float(pixels.min()), float(pixels.max())
    foreground = pixels > low + FOREGROUND_THRESHOLD * (high - low)
    views = (pixels, pixels[_compute_bounding_box(foreground)])
    thumbnails = np.stack([make_thumbnails(view) for view in views])
    foreground_count = int(np.count_nonzero(foreground))
    return Signature(
        digest, thumbnails, foreground_count, foreground_count / pixels.size
    )


def cache_signature(path: str | Path, pixels: np.ndarray) -> Signature:
    """Compute and cache the signature of a file that the caller has already decoded.

    Parameters
    ----------
    path : str or Path
        The file. The cache entry is valid until its size or modification time changes.
    pixels : ndarray
        Its contents, as `compute_signature` takes them.

    Returns
    -------
    Signature
    """
    if len(_signature_cache) >= MAX_CACHED_SIGNATURES:
        _signature_cache.clear()
    signature = _signature_cache[_get_file_key(path)] = compute_signature(pixels)
    return signature


def read_signature(path: str | Path) -> Signature:
    """Return the signature of a file, and decode the file only if it is not cached.

    Parameters
    ----------
    path : str or Path
        An image or a volume, in any supported format.

    Returns
    -------
    Signature

    Raises
    ------
    InputError
        If the file cannot be read.
    """
    path = Path(path)
    if signature := _signature_cache.get(_get_file_key(path)):
        return signature
    if is_volume(path):
        return cache_signature(path, np.asarray(read_volume(path).dataobj))
    return cache_signature(path, read_image(path))


def group_duplicate_files(paths: Iterable[str | Path]) -> np.ndarray:
    """Apply `group_duplicates` to files. The result is cached until a file changes.

    Parameters
    ----------
    paths : iterable of str or Path
        Of images only, or of volumes only.

    Returns
    -------
    ndarray of int, shape (image_count,)
        A group index per file.
    """
    return _group_duplicate_files(tuple(map(_get_file_key, paths))).copy()


def group_duplicates(signatures: Sequence[Signature]) -> np.ndarray:
    """Group identical images and their resized, re-encoded, flipped or rotated copies.

    Parameters
    ----------
    signatures : sequence of Signature
        Of images only, or of volumes only.

    Returns
    -------
    ndarray of int, shape (image_count,)
        A group index per image. Blank images are never grouped, and nearly empty ones
        only if they are identical, because those of two patients can match by chance.
    """
    keys = [
        index if signature.is_blank else signature.digest
        for index, signature in enumerate(signatures)
    ]
    groups = pd.factorize(pd.Series(keys))[0]
    first_indices = np.unique(groups, return_index=True)[1]
    indices = first_indices[[not signatures[i].is_nearly_empty for i in first_indices]]
    if len(indices) < 2:
        return groups
    views = np.stack([signatures[i].thumbnails for i in indices], axis=1)
    for view, threshold in zip(views, MIN_DETAIL_CORRELATIONS, strict=True):
        blocks = np.split(view, range(BLOCK_SIZE, len(view), BLOCK_SIZE))
        detail = np.concatenate(list(map(extract_detail, blocks)))
        for first, second in _match_detail(detail, threshold):
            groups = _join_groups(groups, indices[first], indices[second])
    return groups


def group_similar_images(signatures: Sequence[Signature]) -> np.ndarray:
    """Group duplicates, and also images whose thumbnails correlate.

    This is the split unit where no patient ID exists. It joins many neighbouring
    slices of one scan, and also some similar heads, which cannot cause data leakage.

    Parameters
    ----------
    signatures : sequence of Signature

    Returns
    -------
    ndarray of int, shape (image_count,)
        A group index per image.
    """
    groups = group_duplicates(signatures)
    for view in np.stack([signature.thumbnails for signature in signatures], axis=1):
        vectors, flipped = (
            standardise_vectors(view),
            standardise_vectors(view[..., ::-1]),
        )
        for start in range(0, len(view), BLOCK_SIZE):
            block = np.stack(
                [v[start : start + BLOCK_SIZE] for v in (vectors, flipped)]
            )
            correlations = (block @ vectors[start:].T).max(axis=0)
            first, second = np.nonzero(correlations > MIN_THUMBNAIL_CORRELATION)
            groups = _join_groups(groups, start + first, start + second)
    return groups


def merge_groupings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return group indices in which rows that share a group in either input are joined.

    Parameters
    ----------
    first, second : ndarray, shape (row_count,)
        Group names or indices.

    Returns
    -------
    ndarray of int, shape (row_count,)
    """
    groups = np.unique(first, return_inverse=True)[1]
    _, first_rows, inverse = np.unique(second, return_index=True, return_inverse=True)
    return _join_groups(groups, np.arange(len(groups)), first_rows[inverse])


def _get_file_key(path: str | Path) -> FileKey:
    path = Path(path)
    try:
        status = path.stat()
    except OSError:  # the reader reports the cause
        return path, 0, 0
    return path.absolute(), status.st_size, status.st_mtime_ns


@lru_cache(8)
def _group_duplicate_files(keys: tuple[FileKey, ...]) -> np.ndarray:
    return group_duplicates([read_signature(path) for path, *_ in keys])


def _compute_bounding_box(foreground: np.ndarray) -> tuple[slice, ...]:
    axes = set(range(foreground.ndim))
    extents = [np.flatnonzero(foreground.any(tuple(axes - {a}))) for a in sorted(axes)]
    return tuple(slice(e[0], e[-1] + 1) if len(e) else slice(None) for e in extents)


def _match_detail(
    detail: np.ndarray, threshold: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of matching pairs, for one block of images at a time."""
    # The sum over all orientations is the same for every orientation of an image, so
    # one product over a quadrant of it finds the few pairs that need a full comparison.
    half_size = detail.shape[-1] // 2
    invariants = standardise_vectors(
        np.sum(
            [
                view[..., :half_size, :half_size]
                for view in apply_dihedral_transforms(detail)
            ],
            0,
        )
    )
    vectors = detail.reshape(len(detail), -1)
    for start in range(0, len(detail), BLOCK_SIZE):
        correlations = invariants[start : start + BLOCK_SIZE] @ invariants[start:].T
        matches = correlations > MIN_CANDIDATE_CORRELATION
        matches[np.tril_indices(len(matches))] = False  # each pair counts once
        for row in np.flatnonzero(matches.any(axis=1)):
            columns = np.flatnonzero(matches[row])
            views = np.reshape(apply_dihedral_transforms(detail[start + row]), (8, -1))
            best_correlations = (vectors[start + columns] @ views.T).max(axis=1)
            matches[row, columns] = best_correlations > threshold
        first, second = np.unravel_index(np.flatnonzero(matches), matches.shape)
        yield start + first, start + second


def _join_groups(
    groups: np.ndarray, first_rows: np.ndarray, second_rows: np.ndarray
) -> np.ndarray:
    """Merge the groups of each pair of rows, transitively."""
    endpoints = (groups[first_rows], groups[second_rows])
    edges = coo_array((np.ones(len(first_rows), bool), endpoints), (len(groups),) * 2)
    return connected_components(edges, directed=False)[1][groups]
