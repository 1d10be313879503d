"""Hashes by which a saved model recognises its training images and their copies.

An identical image is recognised by its SHA-256 digest. A resized, re-encoded, flipped
or rotated copy is recognised by a perceptual hash of the detail that `group_duplicates`
compares. Each bit of that hash comes from one fixed pseudorandom projection of the
detail: it is the parity of the quantisation bin in which the projection falls. The
Hamming distance of two hashes grows with the distance between their images, and
saturates at half of the bits.

Model files are shared, so a hash must not show the scan. The sign of a projection would
let a linear back-projection recover the detail, and its parity does not. A hash is not
encryption, though: anyone who has a scan can test whether the model was trained on it.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.duplicates import BLOCK_SIZE, Signature, read_signature
from brainmri_lib.data.thumbnails import apply_dihedral_transforms, extract_detail
from brainmri_lib.errors import InputError

# The hashes are a stored format. Any change to their values needs a new version.
HASH_VERSION = 1
BIT_COUNT = 1024
BIN_WIDTH = 1.0  # in standard deviations of a projection
VIEWS = ("whole", "cropped")  # in the order of `Signature.thumbnails`
DIGEST_KEY = "digests"
PERCEPTUAL_KEYS = {
    (kind, view): f"{kind}_{view}_v{HASH_VERSION}"
    for kind in ("slice", "volume")
    for view in VIEWS
}
BYTE_COUNTS = {DIGEST_KEY: 32} | dict.fromkeys(PERCEPTUAL_KEYS.values(), BIT_COUNT // 8)
# A pair at the correlation thresholds of `group_duplicates` differs in about 258 and
# 357 bits. Different patients of the public datasets differ in at least 362 and 414.
MAX_HAMMING_DISTANCES = {"whole": 300, "cropped": 390}

log = logging.getLogger(__name__)


def compute_image_hashes(cohort: Cohort) -> dict[str, np.ndarray]:
    """Hash the distinct images or volumes in a cohort's `image` column.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    dict of str to ndarray of uint8, shape (hash_count, byte_count)
        "digests" has 32 bytes per image. The perceptual hashes have 128 bytes per image
        and view, under keys such as "slice_whole_v1". A blank image has no hash, and a
        nearly empty one has only a digest. Each array is sorted, so the result does
        not depend on the order of the cohort's rows.

    Raises
    ------
    InputError
        If an image cannot be read.
    """
    signatures, _ = _read_distinct_signatures(cohort)
    digests = b"".join(s.digest for s in signatures if not s.is_blank)
    hashes = {DIGEST_KEY: np.frombuffer(digests, np.uint8).reshape(-1, 32).copy()}
    for key, _, _, detail in _iterate_detail(signatures):
        block = np.packbits(_compute_hash_bits(detail), axis=1)
        hashes[key] = np.concatenate([hashes.get(key, block[:0]), block])
    return {key: np.unique(array, axis=0) for key, array in hashes.items()}


def find_known_images(cohort: Cohort, hashes: dict[str, np.ndarray]) -> np.ndarray:
    """Find the rows whose image is a hashed image, or a copy of one.

    As in `group_duplicates`, a blank image never matches, and a nearly empty one only
    if it is identical. Another slice of the same patient usually does not match.

    Parameters
    ----------
    cohort : Cohort
    hashes : dict of str to ndarray
        From `compute_image_hashes`. Keys of another version are ignored with a warning.

    Returns
    -------
    ndarray of bool, shape (image_count,)

    Raises
    ------
    InputError
        If an image cannot be read, or an array in `hashes` has the wrong shape or type.
    """
    _validate_hashes(hashes)
    signatures, signature_indices = _read_distinct_signatures(cohort)
    digests = set(map(bytes, hashes.get(DIGEST_KEY, [])))
    is_known = np.array(
        [s.digest in digests and not s.is_blank for s in signatures], bool
    )
    known_signs = {
        key: _convert_to_signs(np.unpackbits(hashes[key], axis=1))
        for key in PERCEPTUAL_KEYS.values()
        if len(hashes.get(key, []))
    }
    for key, view, indices, detail in _iterate_detail(signatures):
        for transformed_detail in apply_dihedral_transforms(detail):
            is_pending = ~is_known[indices]
            if key not in known_signs or not is_pending.any():
                break
            signs = _convert_to_signs(
                _compute_hash_bits(transformed_detail[is_pending])
            )
            distances = (BIT_COUNT - (signs @ known_signs[key].T).max(axis=1)) / 2
            is_known[indices[is_pending]] = distances <= MAX_HAMMING_DISTANCES[view]
    return is_known[signature_indices]


def _validate_hashes(hashes: dict[str, np.ndarray]) -> None:
    for key, array in hashes.items():
        if key not in BYTE_COUNTS:
            log.warning(
                "Ignored the image hashes '%s', because this library reads version %d. "
                "Resized or re-encoded copies of training images may go undetected.",
                key,
                HASH_VERSION,
            )
        elif array.dtype != np.uint8 or array.shape[1:] != (BYTE_COUNTS[key],):
            raise InputError(
                f"The image hashes '{key}' are corrupt: expected uint8 of shape "
                f"(n, {BYTE_COUNTS[key]}), got {array.dtype} of shape {array.shape}."
            )


def _read_distinct_signatures(cohort: Cohort) -> tuple[list[Signature], list[int]]:
    """Return the distinct signatures in digest order, and each row's index in them."""
    paths = cohort.get_paths()
    by_path = {path: read_signature(path) for path in dict.fromkeys(paths)}
    by_digest = {signature.digest: signature for signature in by_path.values()}
    indices = {digest: index for index, digest in enumerate(sorted(by_digest))}
    signatures = [by_digest[digest] for digest in indices]
    return signatures, [indices[by_path[path].digest] for path in paths]


def _iterate_detail(
    signatures: Sequence[Signature],
) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield the key, view, signature indices and detail of each block of images."""
    indices = np.flatnonzero(
        [not (s.is_blank or s.is_nearly_empty) for s in signatures]
    )
    for start in range(0, len(indices), BLOCK_SIZE):
        block_indices = indices[start : start + BLOCK_SIZE]
        views = np.stack([signatures[i].thumbnails for i in block_indices], axis=1)
        kind = "slice" if views.shape[2] == 1 else "volume"
        for view, thumbnails in zip(VIEWS, views, strict=True):
            detail = extract_detail(thumbnails)
            # A uniform view has zero detail, and all such views would share one hash.
            has_detail = np.square(detail).sum(axis=(1, 2, 3)) > 0.5
            key = PERCEPTUAL_KEYS[kind, view]
            yield key, view, block_indices[has_detail], detail[has_detail]


def _compute_hash_bits(detail: np.ndarray) -> np.ndarray:
    """Map unit-length detail to bits of shape (image_count, BIT_COUNT)."""
    matrix, offsets = _make_projection(int(np.prod(detail.shape[1:])))
    projections = detail.reshape(-1, len(matrix)) @ matrix
    return np.floor(projections / BIN_WIDTH + offsets).astype(np.int32) & 1


@cache
def _make_projection(feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a (feature_count, BIT_COUNT) matrix of ±1, and bin offsets in [0, 2)."""
    # SHAKE-256 is a standard, whereas NumPy's random streams may change with a release.
    generator = hashlib.shake_256(f"brainmri image hash {HASH_VERSION}".encode())
    byte_count = BIT_COUNT + feature_count * BIT_COUNT // 8
    stream = np.frombuffer(generator.digest(byte_count), np.uint8)
    bits = np.unpackbits(stream[BIT_COUNT:]).reshape(feature_count, BIT_COUNT)
    return _convert_to_signs(bits), (stream[:BIT_COUNT] + np.float32(0.5)) / 128


def _convert_to_signs(bits: np.ndarray) -> np.ndarray:
    """Map 0 and 1 to -1 and 1, so that a matrix product counts equal bits."""
    return 2 * bits.astype(np.float32) - 1
