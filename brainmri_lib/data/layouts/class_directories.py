"""Directory trees of images: by class, by partition, by patient, and with masks."""

from pathlib import Path, PurePosixPath

import pandas as pd

from brainmri_lib.data.cohort import UNLABELLED
from brainmri_lib.data.formats import matlab
from brainmri_lib.data.layouts.listing import Listing, escape_undecodable, list_files
from brainmri_lib.data.layouts.mask_directories import is_image_directory, pair_masks
from brainmri_lib.data.layouts.patient_names import EXPLICIT_ID, SHORT_ID
from brainmri_lib.data.partitions import find_directory_partition, parse_partition
from brainmri_lib.data.readers import (
    SCAN_SUFFIXES,
    SLICE_SUFFIXES,
    has_suffix,
    is_scan_file,
)
from brainmri_lib.errors import InputError

VOLUME_SUFFIXES = tuple(set(SCAN_SUFFIXES) - set(SLICE_SUFFIXES))
FIGSHARE_ARCHIVE_PREFIX = "brainTumorDataPublic"


def list_directory_tree(root: str | Path) -> Listing:
    """List the scans under a directory that has no manifest.

    Parameters
    ----------
    root : str or Path

    Returns
    -------
    Listing
        With `split` and `mask` columns where the tree has partitions and masks. An
        image in no class directory has an empty label, unless the tree has masks and
        no classes. Of 2D and volume formats, only the more frequent is listed.

    Raises
    ------
    InputError
        If there is no image, or an image's class or mask is ambiguous.
    """
    root = Path(root)
    names = {path.relative_to(root).as_posix(): path for path in list_files(root)}
    files = {name: path for name, path in names.items() if is_scan_file(path)}
    slices = [
        name for name, path in files.items() if not has_suffix(path, VOLUME_SUFFIXES)
    ]
    volumes = [
        name for name, path in files.items() if has_suffix(path, VOLUME_SUFFIXES)
    ]
    scans = max(slices, volumes, key=len)
    if not scans:
        raise InputError(f"{root} has no manifest.csv and no images in a known format.")
    masks = pair_masks(root, scans)
    has_masks = any(masks.values())
    directories = [
        PurePosixPath(escape_undecodable(name)).parent.parts for name in masks
    ]
    table = pd.DataFrame(
        {
            "id": list(map(escape_undecodable, masks)),
            "image": pd.Series(list(masks), dtype=object),  # may not be valid Unicode
            "label": _find_labels(root, directories, has_masks),
            "split": list(map(find_directory_partition, masks)),
            "mask": pd.Series(list(masks.values()), dtype=object),
        }
    ).sort_values("id")
    table["label"] = _unify_class_spellings(table)
    is_archive = table["label"].str.startswith(FIGSHARE_ARCHIVE_PREFIX)
    has_class_directories = table["label"].nunique() > 1 and not is_archive.all()
    if not has_class_directories and all(
        has_suffix(files[name], matlab.SUFFIXES) for name in masks
    ):
        labels = [matlab.read_metadata(root / name).label for name in table["image"]]
        if any(labels):
            table["label"] = labels
    unused_columns = [name for name in ("split", "mask") if (table[name] == "").all()]
    notes = []
    if omitted_names := sorted(
        name for name in names.keys() - set(scans) if "/" in name
    ):
        notes.append(
            f"Left out {len(omitted_names)} files of other formats, such as "
            f"{escape_undecodable(omitted_names[0])}."
        )
    if has_masks and (unpaired := table["id"][table["mask"] == ""].tolist()):
        notes.append(f"{len(unpaired)} images have no mask, such as {unpaired[0]}.")
    return Listing(table.drop(columns=unused_columns), tuple(notes))


def _find_labels(
    root: Path, directories: list[tuple[str, ...]], has_masks: bool
) -> list[str]:
    """Return the one directory of each path that has no other role."""
    classes = {
        path: [name for name in path if not _has_other_role(name)]
        for path in dict.fromkeys(directories)
    }
    # A directory in every path wraps the dataset, as unzipping often leaves it.
    wrappers = set.intersection(*map(set, classes.values()))
    labels = {}
    for path, names in classes.items():
        remaining = list(names)
        for wrapper in wrappers:
            remaining.remove(wrapper)
        if len(remaining) > 1:
            raise InputError(
                f"{root.joinpath(*path)} lies in both '{remaining[0]}' and "
                f"'{remaining[1]}', so its class is unclear. If one is a patient, "
                "start each patient directory's name with 'sub-'. Otherwise pass the "
                "directory that holds the class directories, or write a manifest.csv."
            )
        labels[path] = "".join(remaining)
    if not any(labels.values()):
        labels = {
            path: UNLABELLED if has_masks else "".join(names[-1:])
            for path, names in classes.items()
        }
    return [labels[path] for path in directories]


def _has_other_role(name: str) -> bool:
    is_patient = EXPLICIT_ID.match(name) or SHORT_ID.fullmatch(name)
    return bool(is_patient or parse_partition(name) or is_image_directory(name))


def _unify_class_spellings(table: pd.DataFrame) -> pd.Series:
    """train/No_Tumor is test/notumor, but siblings IDH and IDH- are two classes."""
    lower_case_labels = table["label"].str.casefold()
    normalised_labels = lower_case_labels.str.replace(r"[ _-]", "", regex=True)
    has_sibling_spelling = (
        lower_case_labels.groupby([normalised_labels, table["split"]]).transform(
            "nunique"
        )
        > 1
    )
    keys = lower_case_labels.where(
        has_sibling_spelling.groupby(normalised_labels).transform("any"),
        normalised_labels,
    )
    return table["label"].groupby(keys).transform("first")
