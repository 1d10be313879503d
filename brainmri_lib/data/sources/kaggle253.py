"""Importing Navoneel Chakrabarty's 253 images, with duplicates grouped as patients."""

import logging
import shutil
from pathlib import Path

import pandas as pd

from brainmri_lib.data.duplicates import group_similar_images, read_signature
from brainmri_lib.data.formats import raster
from brainmri_lib.data.storage import ManifestRows
from brainmri_lib.errors import InputError

KAGGLE_HANDLE = "navoneel/brain-mri-images-for-brain-tumor-detection"
LABELS = {"no": "normal", "yes": "tumour"}
EXPECTED_COUNTS = {"no": 98, "yes": 155}
# Duplicates that correlate too weakly for the detector. They are model-labelled.
UNDETECTED_DUPLICATES = [
    ("yes/Y113.JPG", "yes/Y59.JPG"),
    ("yes/Y195.JPG", "yes/Y26.jpg"),
]

log = logging.getLogger(__name__)


def convert_dataset(source: str | Path, output_directory: str | Path) -> ManifestRows:
    """Copy the images unchanged, and give each group of duplicates one `patient`.

    Parameters
    ----------
    source : str or Path
        The extracted download.
    output_directory : str or Path

    Returns
    -------
    list of dict
        The manifest's rows.

    Raises
    ------
    InputError
        If the directory `yes` or `no` has no images.
    """
    image_paths = find_images(source)
    ids = sorted(image_paths)
    signatures = [read_signature(image_paths[image_id]) for image_id in ids]
    groups = pd.Series(group_similar_images(signatures), ids)
    for pair in UNDETECTED_DUPLICATES:
        if set(pair) <= set(ids):
            groups = groups.replace(groups[pair[1]], groups[pair[0]])
    for directory in LABELS:
        Path(output_directory, directory).mkdir()
    rows = []
    for image_id, group_index in zip(ids, groups.factorize()[0], strict=True):
        shutil.copyfile(image_paths[image_id], Path(output_directory, image_id))
        label = LABELS[image_paths[image_id].parent.name]
        patient = f"picture-{group_index}"  # the IDs that the records store
        rows.append(
            {"id": image_id, "image": image_id, "label": label, "patient": patient}
        )
    return rows


def find_images(source: str | Path) -> dict[str, Path]:
    """Find each image once, although Kaggle's zip contains the dataset twice.

    Parameters
    ----------
    source : str or Path
        The extracted download.

    Returns
    -------
    dict of str to Path
        Each image's path by its ID, such as "yes/Y1.jpg".

    Raises
    ------
    InputError
        If the directory `yes` or `no` has no images.
    """
    image_paths = {
        f"{directory}/{path.name}": path
        for directory in LABELS
        for path in sorted(Path(source).rglob(f"{directory}/[!.]*"))
        if path.suffix.lower() in raster.SUFFIXES
    }
    counts = {
        name: sum(path.parent.name == name for path in image_paths.values())
        for name in LABELS
    }
    message = (
        f"kaggle253 has {EXPECTED_COUNTS['yes']} images in a directory 'yes' and "
        f"{EXPECTED_COUNTS['no']} in 'no', but this has {counts['yes']} and "
        f"{counts['no']}"
    )
    if not all(counts.values()):
        raise InputError(f"{message}. Give Kaggle's zip, or the directory from it.")
    if counts != EXPECTED_COUNTS:
        log.warning("%s, so runs will not match the book's.", message)
    return image_paths
