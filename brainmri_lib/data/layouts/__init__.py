"""Dataset layouts on disk, each of which is read into a `Cohort`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from brainmri_lib.data.cohort import NO_PATIENT_IDS, Cohort
from brainmri_lib.data.duplicates import (
    Signature,
    group_duplicates,
    group_similar_images,
    read_signature,
)
from brainmri_lib.data.layouts.bids import is_bids, list_bids
from brainmri_lib.data.layouts.class_directories import list_directory_tree
from brainmri_lib.data.layouts.decathlon import is_decathlon, list_decathlon
from brainmri_lib.data.layouts.listing import (
    Listing,
    escape_undecodable,
    list_entries,
    list_files,
)
from brainmri_lib.data.layouts.manifest import find_manifest, read_manifest
from brainmri_lib.data.layouts.patient_ids import infer_patient_ids
from brainmri_lib.data.partitions import find_split_column
from brainmri_lib.data.readers import is_scan_file
from brainmri_lib.errors import InputError

__all__ = ["contains_cohort", "group_images_without_ids", "list_images", "read_cohort"]


def read_cohort(path: str | Path) -> Cohort:
    """Read a dataset in any supported layout.

    Parameters
    ----------
    path : str or Path
        A manifest, or a directory: with a manifest, with class directories, with image
        and mask directories, or in the Decathlon, nnU-Net or BIDS layout.

    Returns
    -------
    Cohort
        If no patient ID exists, `patient` names groups of similar images, and
        `has_patient_ids` is False.

    Raises
    ------
    InputError
        If the layout is not recognised, or a label, mask or patient ID is ambiguous.
    """
    cohort = list_images(path, strict=True)
    if unlabelled := cohort.table["id"][cohort.labels == ""].tolist():
        raise InputError(
            f"{cohort.root / unlabelled[0]} is in no class directory. Move it into "
            "one, or write a manifest.csv. A directory named like a partition or a "
            "patient, such as test_1 or p7, is not a class."
        )
    if "patient" in cohort.table:
        return cohort
    signatures = list(map(read_signature, cohort.get_paths()))
    return cohort.assign_groups_as_patients(
        group_images_without_ids(cohort, signatures)
    )


def list_images(path: str | Path, strict: bool) -> Cohort:
    """List a dataset as it is stored, which may be without a `patient` column.

    Parameters
    ----------
    path : str or Path
        As in `read_cohort`.
    strict : bool
        If False, a row may repeat another, lack a label or name a missing file, and
        an ambiguous patient ID is a note instead of an error.

    Returns
    -------
    Cohort
    """
    root, listing = _read_layout(Path(path).resolve(), strict)
    table, notes = listing
    # kaggle253's manifest names each group of duplicates as its patient.
    if "patient" not in table or table["patient"].str.fullmatch(r"picture-\d+").all():
        notes += (NO_PATIENT_IDS,)
    is_synthetic = any(
        cell.casefold() in ("yes", "true", "1") for cell in table.get("synthetic", [])
    )
    name = escape_undecodable(root.name)
    return Cohort(name, root, table.reset_index(drop=True), is_synthetic, notes)


def group_images_without_ids(
    cohort: Cohort, signatures: Sequence[Signature]
) -> np.ndarray:
    """Return the groups that substitute for patients in an image-level split.

    Parameters
    ----------
    cohort : Cohort
    signatures : sequence of Signature
        One for each row.

    Returns
    -------
    ndarray of int, shape (image_count,)
    """
    # Similarity must not exclude a given test image, and most volumes are similar.
    if find_split_column(cohort.table) or cohort.has_volumes:
        return group_duplicates(signatures)
    return group_similar_images(signatures)


def contains_cohort(directory: str | Path) -> bool:
    """Return whether `directory` exists, and holds a manifest or any scan.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    bool
    """
    directory = Path(directory)
    return directory.is_dir() and bool(
        find_manifest(directory) or any(map(is_scan_file, list_files(directory)))
    )


def _read_layout(path: Path, strict: bool) -> tuple[Path, Listing]:
    """Return the directory from which the listing's paths start, and the listing."""
    if path.name in ("dataset.json", "dataset_description.json", "participants.tsv"):
        path = path.parent
    root = _find_described_directory(path) if path.is_dir() else path
    if manifest := find_manifest(root) if root.is_dir() else root:
        root = manifest.parent
        return root, infer_patient_ids(read_manifest(manifest, strict), root, strict)
    if is_bids(root):
        return root, list_bids(root, strict)
    if not is_decathlon(root):
        return root, infer_patient_ids(list_directory_tree(root), root, strict)
    cases = list_decathlon(root)
    table, notes = infer_patient_ids(cases, root, strict)
    # A volume is one patient's scan, but a 2D case may be any slice of anyone.
    if "patient" not in table and Cohort("", root, table).has_volumes:
        table = table.assign(patient=table["id"])
    return root, Listing(table, notes)


def _find_described_directory(root: Path) -> Path:
    """Descend through single subdirectories to a metadata file, or return `root`."""
    directory = root
    while not (
        find_manifest(directory) or is_bids(directory) or is_decathlon(directory)
    ):
        children = [path for path in list_entries(directory) if path.is_dir()]
        if len(children) != 1 or children[0].is_symlink():
            return root
        directory = children[0]
    return directory
