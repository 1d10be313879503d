"""Writing the corrected manifest, and choosing the command that uses it."""

import csv
import hashlib
import os
import re
import shlex
import subprocess
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from brainmri_lib.atomic import write_atomically
from brainmri_lib.audit.correction import correct_table
from brainmri_lib.audit.findings import Audit
from brainmri_lib.data.cohort import FILE_COLUMNS, Cohort
from brainmri_lib.data.layouts.listing import escape_undecodable
from brainmri_lib.data.layouts.manifest import (
    MANIFEST_NAME,
    find_manifest,
    read_manifest,
)
from brainmri_lib.data.partitions import (
    TRAIN,
    find_directory_partition,
    find_partition_columns,
)
from brainmri_lib.data.splits import sample_patients, split_cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import FORMULA_START
from brainmri_lib.evaluation.runs import QUICK_PATIENT_COUNT
from brainmri_lib.options import Protocol

# Layout detection skips hidden entries, so this does not change how a dataset is read.
HIDDEN_DIRECTORY_NAME = ".brainmri_audit"
LINK_DIRECTORY_NAME = "links"
MAX_NAME_LENGTH = 50  # characters, so that the name fits in 255 bytes


class CorrectedManifest(NamedTuple):
    """The result of `write_corrected_manifest`.

    Attributes
    ----------
    path : Path
        The absolute path of the manifest.
    changes : list of str
        A sentence for each kind of difference from the audited dataset.
    omitted : list of tuple of (str, str)
        The image and the reason, for each row that the manifest lacks.
    command : str
        A quoted shell command that uses the manifest from the current directory. It
        runs an experiment or, if there is an `obstacle`, repeats the audit.
    obstacle : str
        Why no experiment can run on the manifest yet, or "" if one can.
    """

    path: Path
    changes: list[str]
    omitted: list[tuple[str, str]]
    command: str
    obstacle: str


def write_corrected_manifest(
    result: Audit, output_directory: str | Path = "."
) -> CorrectedManifest:
    """Write a manifest in which no patient and no duplicate crosses a split.

    Patients who share a duplicate get one ID, and each such group is moved to one
    partition. No file is replaced: an identical manifest is reused, and a different
    one makes the new directory's name end in a number.

    Parameters
    ----------
    result : Audit
    output_directory : str or Path
        The directory in which to create `NAME_corrected/manifest.csv`, where NAME is
        the dataset's name.

    Returns
    -------
    CorrectedManifest
    """
    table, changes, omitted = correct_table(result)
    parent_directory = Path(output_directory).expanduser().resolve()
    if parent_directory.is_relative_to(result.path) and not find_manifest(result.path):
        parent_directory /= HIDDEN_DIRECTORY_NAME
    name = re.sub(r"\W+", "_", result.cohort.name)[:MAX_NAME_LENGTH].strip("_")
    name = re.sub(r"_corrected(_\d+)?$", "", name) or "dataset"
    directory = parent_directory / f"{name}_corrected"
    cells, links = _relocate_paths(table, result.cohort.root, directory)
    path = _write_to_unused_directory(_encode_csv(cells), links, directory)

    manifest_argument = _format_path(path)
    try:
        read_manifest(path, strict=True)
        cohort = replace(result.cohort, table=table.reset_index(drop=True))
        experiment = _select_experiment(cohort)
    except InputError as error:
        command, obstacle = ["audit", manifest_argument], str(error)
    else:
        run_directory = _format_path(path.parent / "runs" / experiment)
        command = [
            "run",
            experiment,
            "--data",
            manifest_argument,
            "--out",
            run_directory,
        ]
        obstacle = ""
    return CorrectedManifest(
        path, changes, omitted, _join_command(["brainmri", *command]), obstacle
    )


def _relocate_paths(
    table: pd.DataFrame, root: Path, directory: Path
) -> tuple[pd.DataFrame, dict[str, Path]]:
    """Return the table with paths from `directory`, and the symbolic links it needs."""
    is_same_drive = root.drive == directory.drive
    prefix = Path(os.path.relpath(root, directory)) if is_same_drive else root
    links = {}

    def relocate_path(name: str) -> str:
        if not name:
            return name
        cell = (prefix / name).as_posix()
        # A manifest is UTF-8, and its reader strips spaces and converts backslashes.
        if cell == escape_undecodable(cell).strip() and "\\" not in cell:
            return cell
        digest = hashlib.sha256(os.fsencode(root / name)).hexdigest()[:16]
        suffix = re.sub(r"[^A-Za-z0-9.]", "_", "".join(Path(name).suffixes[-2:]))
        links[cell := f"{LINK_DIRECTORY_NAME}/{digest}{suffix}"] = root / name
        return cell

    columns = table.columns.intersection(FILE_COLUMNS)
    table = table.assign(**{name: table[name].map(relocate_path) for name in columns})
    # Without a split column, the reader would take one from the longer paths.
    if "split" not in table and not find_partition_columns(table):
        partitions = set(map(find_directory_partition, table["image"]))
        if len(partitions) > 1 and "" not in partitions:
            table["split"] = TRAIN
    return table, links


def _encode_csv(table: pd.DataFrame) -> bytes:
    """Encode a table so that a spreadsheet evaluates none of its cells."""

    def escape_formula(cell: str) -> str:
        # Unlike an apostrophe, a leading space is removed by the manifest's reader.
        return f" {cell}" if re.match(FORMULA_START, cell) else cell

    cells = table.map(escape_formula).rename(columns=escape_formula)
    text = cells.to_csv(index=False, quoting=csv.QUOTE_ALL, lineterminator="\n")
    return text.encode("utf-8-sig")  # without the byte-order mark, Excel assumes ANSI


def _write_to_unused_directory(
    contents: bytes, links: dict[str, Path], base_directory: Path
) -> Path:
    """Return the path of an identical manifest, or of one in a new directory."""
    directory, numbers = base_directory, count(2)
    while os.path.lexists(directory):
        path = directory / MANIFEST_NAME
        is_readable = path.is_file() and os.access(path, os.R_OK)
        if is_readable and not directory.is_symlink() and path.read_bytes() == contents:
            return path
        directory = Path(f"{base_directory}_{next(numbers)}")
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / MANIFEST_NAME).write_bytes(contents)
        for name, target in links.items():
            (temporary_directory / LINK_DIRECTORY_NAME).mkdir(exist_ok=True)
            (temporary_directory / name).symlink_to(target)
    return directory / MANIFEST_NAME


def _select_experiment(cohort: Cohort) -> str:
    """Return the cheapest experiment whose quick run can split `cohort`."""
    candidates = {}  # whether each needs every class in every partition
    if len(cohort.classes) > 1:
        candidates["rani" if cohort.has_volumes else "baselines"] = True
    if cohort.has_masks:
        candidates["unet3d" if cohort.has_volumes else "unet"] = False
    obstacle = "An experiment needs two classes or more, or a mask for every image."
    sample = sample_patients(cohort, QUICK_PATIENT_COUNT)
    # Duplicates are already grouped, and without `image` they are not searched again.
    sample = replace(sample, table=sample.table.drop(columns="image"))
    for experiment, needs_classes in candidates.items():
        try:
            split_cohort(sample, Protocol.PATIENT, 1, needs_classes=needs_classes)
        except InputError as error:
            obstacle = str(error)
        else:
            return experiment
    raise InputError(obstacle)


def _format_path(path: Path) -> str:
    """Return a relative path if it is within the current directory."""
    if path.is_relative_to(Path.cwd()):
        relative_path = str(path.relative_to(Path.cwd()))
        if not relative_path.startswith(("-", "~")):  # an option, or a home directory
            return relative_path
    return str(path)


def _join_command(arguments: list[str]) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline(arguments)
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    """Quote for a POSIX shell, with escapes in place of unprintable characters."""
    if argument.isprintable():
        return shlex.quote(argument)
    escaped_bytes = re.sub(
        rb"[^\w/. -]", lambda match: rb"\x%02x" % match[0][0], os.fsencode(argument)
    )
    return f"$'{escaped_bytes.decode()}'"
