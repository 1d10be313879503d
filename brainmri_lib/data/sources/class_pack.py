"""A class pack: prepared datasets and ImageNet weights, in one zip."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from brainmri_lib.atomic import write_atomically
from brainmri_lib.data.cohort import FILE_COLUMNS, Cohort
from brainmri_lib.data.layouts.manifest import MANIFEST_NAME
from brainmri_lib.data.sources.cards import DATASET_CARDS
from brainmri_lib.data.storage import (
    ManifestRows,
    create_scratch_directory,
    extract_zip,
    write_dataset,
)
from brainmri_lib.directories import get_data_directory, get_imagenet_weights_path
from brainmri_lib.errors import InputError

INDEX_NAME = "class_pack.json"
INDEX_MEMBER_PATTERN = re.compile(rf"([^/]+/)?{re.escape(INDEX_NAME)}")
CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
    FileNotFoundError,
    ValidationError,
)
ALL_DATASETS = "pack"  # the name under which `fetch` installs every dataset of a pack
SafeFileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class PackIndex(BaseModel):
    """The contents of a class pack's `class_pack.json`.

    Attributes
    ----------
    format : int
        The version of the pack format.
    sets : list of str
        The names of the datasets.
    weights : list of str
        The timm names of the networks whose ImageNet weights are included.
    """

    format: Literal[1] = 1
    sets: list[SafeFileName]
    weights: list[SafeFileName]


def check_terms(name: str) -> None:
    """Check that a dataset's terms allow redistribution in a class pack.

    Parameters
    ----------
    name : str

    Raises
    ------
    InputError
        If they do not, or the dataset has no card.
    """
    if name not in DATASET_CARDS or not DATASET_CARDS[name].may_share:
        shareable_names = ", ".join(
            key for key, card in DATASET_CARDS.items() if card.may_share
        )
        raise InputError(
            f"Cannot pack '{name}': only the terms of {shareable_names} allow it."
        )


def write_pack(
    path: str | Path, cohorts: Sequence[Cohort], weights: Mapping[str, bytes]
) -> None:
    """Write a class pack atomically.

    Parameters
    ----------
    path : str or Path
        The zip file to write.
    cohorts : sequence of Cohort
        Each is named after its public dataset, and has a manifest in its root.
    weights : mapping of str to bytes
        Each network's timm name, and its weights in the safetensors format.

    Raises
    ------
    InputError
        If a dataset's terms do not allow redistribution.
    """
    index = PackIndex(sets=[cohort.name for cohort in cohorts], weights=list(weights))
    with (
        write_atomically(Path(path)) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as pack,
    ):
        pack.writestr(INDEX_NAME, index.model_dump_json())
        for cohort in cohorts:
            check_terms(cohort.name)
            card = DATASET_CARDS[cohort.name].format_markdown(cohort.table)
            pack.writestr(f"{cohort.name}/CARD.md", card)
            for file in (MANIFEST_NAME, *_list_files(cohort.table)):
                pack.write(cohort.root / file, f"{cohort.name}/{file}")
        for name, contents in weights.items():
            pack.writestr(f"imagenet/{name}.safetensors", contents)


def is_pack(path: str | Path) -> bool:
    """Return whether a path is a class pack.

    Parameters
    ----------
    path : str or Path
        A zip file or a directory. The pack may be nested one directory deep in it.

    Returns
    -------
    bool
    """
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as pack:
            return any(map(INDEX_MEMBER_PATTERN.fullmatch, pack.namelist()))
    return _find_index(Path(path)) is not None


def unpack_datasets(path: str | Path, name: str) -> Path:
    """Install datasets and weights from a class pack, and replace no existing file.

    Parameters
    ----------
    path : str or Path
        The pack, zipped or not.
    name : str
        One dataset's name, or "pack" for all. The weights are always installed.

    Returns
    -------
    Path
        The dataset's directory, or the data directory for "pack".

    Raises
    ------
    InputError
        If `path` is not a class pack, is damaged, or lacks the dataset.
    """
    path = Path(path)
    try:
        if not is_pack(path):
            raise InputError(
                f"{path.name} is not a class pack, or is truncated. A URL must point "
                "to the file itself, and not to a page about it."
            )
        with create_scratch_directory(get_data_directory() / name) as scratch_directory:
            directory = path if path.is_dir() else extract_zip(path, scratch_directory)
            index_path = _find_index(directory)
            assert index_path
            index = PackIndex.model_validate_json(index_path.read_bytes())
            _install_contents(index, index_path.parent, name)
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path.name} is damaged, or from a later version. Download it again. "
            f"({error})"
        ) from error
    return get_data_directory() if name == ALL_DATASETS else get_data_directory() / name


def _find_index(directory: Path) -> Path | None:
    return next(
        chain(directory.glob(INDEX_NAME), directory.glob(f"*/{INDEX_NAME}")), None
    )


def _install_contents(index: PackIndex, pack_directory: Path, name: str) -> None:
    if name not in (ALL_DATASETS, *index.sets):
        raise InputError(
            f"This pack lacks '{name}', and contains only: {', '.join(index.sets)}."
        )
    for dataset_name in index.sets if name == ALL_DATASETS else [name]:
        copy_files = partial(_copy_dataset, pack_directory / dataset_name)
        write_dataset(get_data_directory() / dataset_name, copy_files)
    for path in map(get_imagenet_weights_path, index.weights):
        if not path.exists():
            with write_atomically(path) as temporary_path:
                shutil.copyfile(pack_directory / "imagenet" / path.name, temporary_path)


def _copy_dataset(source: Path, output_directory: Path) -> ManifestRows:
    manifest = pd.read_csv(source / MANIFEST_NAME, dtype=str, keep_default_na=False)
    for file in _list_files(manifest):
        if not (source / file).is_file():
            raise FileNotFoundError(f"{source.name}/{file} is missing.")
    shutil.copytree(source, output_directory, dirs_exist_ok=True)
    return manifest.to_dict("records")


def _list_files(table: pd.DataFrame) -> list[str]:
    return sorted(set(table.filter(FILE_COLUMNS).stack()) - {""})
