"""Image and mask directories: telling masks from images, and pairing the two."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np

from brainmri_lib.data.layouts.listing import get_stem
from brainmri_lib.data.partitions import split_words
from brainmri_lib.data.readers import read_scan
from brainmri_lib.errors import InputError

MASK_WORD = re.compile(
    r"(mask|label|labelmap|annotation|ann|anno|seg|segmentation|gt|groundtruth|truth)s?"
)
IMAGE_WORD = re.compile(r"(image|img|scan|slice|volume|vol|input|original|raw|mri)s?")
SAMPLE_COUNT = 5  # files of a directory that are decoded to see whether they are masks
MAX_LABEL_COUNT = 8


def is_image_directory(name: str) -> bool:
    """Return whether a directory's name is a generic word for images.

    Parameters
    ----------
    name : str
        Such as "images" or "scans".

    Returns
    -------
    bool
    """
    return bool(IMAGE_WORD.fullmatch(name.casefold()))


def pair_masks(root: str | Path, names: Sequence[str]) -> dict[str, str]:
    """Separate masks from images, and match each mask to its image by name.

    Parameters
    ----------
    root : str or Path
    names : sequence of str
        The POSIX path of each file, from `root`.

    Returns
    -------
    dict of str to str
        For each image, the path of its mask, or "" if it has none.

    Raises
    ------
    InputError
        If a mask has no image or several, or if an image has several masks.
    """
    root = Path(root)
    masks = _find_masks_by_name(root, names) or _find_masks_by_content(root, names)
    pairs = {name: "" for name in names if name not in masks}
    images_by_key = defaultdict(list)
    for image in pairs:
        images_by_key[_get_pairing_key(image)].append(image)
    for mask in sorted(masks):
        images = images_by_key[_get_pairing_key(mask)]
        scores = [_score_directories(image, mask) for image in images]
        best_images = [
            image
            for image, score in zip(images, scores, strict=True)
            if score == max(scores)
        ]
        if len(best_images) != 1 or pairs[best_images[0]]:
            problem = f"it matches {len(best_images)} images by name"
            if len(best_images) == 1:
                [image] = best_images
                problem = f"its image, {image}, also has the mask {pairs[image]}"
            raise InputError(
                f"{root / mask} is a segmentation mask, but {problem}. Give each mask "
                "the name of one image, or pair them in the 'image' and 'mask' columns "
                "of a manifest.csv."
            )
        pairs[best_images[0]] = mask
    return pairs


def _find_masks_by_name(root: Path, names: Sequence[str]) -> set[str]:
    """A mask has more words such as `mask` in its path than the images have."""
    mask_word_counts = {
        name: sum(bool(MASK_WORD.fullmatch(word)) for word in split_words(name))
        for name in names
    }
    min_count = min(mask_word_counts.values())
    masks = {name for name, count in mask_word_counts.items() if count > min_count}
    # In `seg_train/` or `label_1/`, such a word names a partition or a class.
    image_keys = {_get_pairing_key(name) for name in names if name not in masks}
    is_paired = any(_get_pairing_key(mask) in image_keys for mask in masks)
    has_mask_directory = any(
        MASK_WORD.fullmatch(part.casefold())
        for mask in masks
        for part in PurePosixPath(mask).parent.parts
    )
    are_masks = is_paired or has_mask_directory or _are_label_maps(root, sorted(masks))
    return masks if are_masks else set()


def _find_masks_by_content(root: Path, names: Sequence[str]) -> set[str]:
    """Find directories of label maps, if the other directories hold intensities."""
    directories = defaultdict(list)
    for name in names:
        directories[PurePosixPath(name).parent].append(name)
    if len(directories) < 2:
        return set()
    masks = set()
    for files in directories.values():
        if len(files) > 1 and _are_label_maps(root, files):
            masks.update(files)
    return masks if len(masks) < len(names) else set()


def _are_label_maps(root: Path, names: Sequence[str]) -> bool:
    """Decide from an evenly spaced sample of the files."""
    has_foreground = False
    for name in names[:: math.ceil(len(names) / SAMPLE_COUNT) or 1]:
        try:
            values = read_scan(root / name).voxels
        except InputError:  # reported when the cohort is verified or audited
            return False
        # JPEG compression scatters a binary mask's values around 0 and 255.
        _, intermediate_count, bright_count = np.histogram(values, [0, 48, 208, 256])[0]
        is_binary = values.max() == 255 and intermediate_count < 0.1 * bright_count
        if not is_binary and len(np.unique(values)) > MAX_LABEL_COUNT:
            return False
        has_foreground |= bool(values.min() < values.max())
    return has_foreground


@lru_cache(2**16)
def _remove_role_words(name: str) -> tuple[str, ...]:
    return tuple(
        word
        for word in split_words(name)
        if not (
            MASK_WORD.fullmatch(word) or IMAGE_WORD.fullmatch(word) or word == "ground"
        )
    )


def _get_pairing_key(name: str) -> tuple[str, ...]:
    return _remove_role_words(get_stem(name))


def _score_directories(image: str, mask: str) -> int:
    """Count the words in both directory paths, such as a class or a partition."""
    words = [set(_remove_role_words(name.rpartition("/")[0])) for name in (image, mask)]
    return len(words[0] & words[1])
