"""The manifest layout: a CSV file with one row per image."""

import csv
from pathlib import Path

import pandas as pd

from brainmri_lib.data.cohort import FILE_COLUMNS
from brainmri_lib.data.layouts.damaged_ids import find_damaged_ids
from brainmri_lib.data.layouts.listing import Listing
from brainmri_lib.data.layouts.patient_columns import find_patient_column
from brainmri_lib.data.partitions import (
    find_directory_partition,
    find_partition_columns,
)
from brainmri_lib.data.readers import is_volume
from brainmri_lib.errors import InputError

MANIFEST_NAME = "manifest.csv"


def find_manifest(directory: str | Path) -> Path | None:
    """Find the `manifest.csv` directly in a directory, in any letter case.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    Path or None
    """
    paths = Path(directory).glob("*")
    return max((p for p in paths if p.name.casefold() == MANIFEST_NAME), default=None)


def read_manifest(path: str | Path, strict: bool) -> Listing:
    """Read and validate a manifest.

    Parameters
    ----------
    path : str or Path
        The CSV file.
    strict : bool
        If False, a row may repeat another, lack a label or name a missing file.

    Returns
    -------
    Listing
        Its table is indexed by row number, as a spreadsheet shows it.

    Raises
    ------
    InputError
        If a row is invalid. The message gives its number and the value.
    """
    path = Path(path)
    table, notes = read_cells(path, ("image", "label")), []
    patient_column = "patient" if "patient" in table else find_patient_column(table)
    if patient_column not in ("patient", None):
        table["patient"] = table[patient_column]
        notes.append(f"The patient IDs are those of the column '{patient_column}'.")
    for column in table.columns.intersection(FILE_COLUMNS):
        table[column] = table[column].str.replace("\\", "/")
    if "id" not in table:
        table.insert(0, "id", table["image"])

    def reject_rows(is_invalid: pd.Series, column: str, problem: str) -> None:
        if is_invalid.any():
            row = is_invalid.idxmax()
            value = table.at[row, column]
            name = patient_column if column == "patient" else column
            raise InputError(f"{path}, row {row}: {name} '{value}' {problem}.")

    for column in table.columns.intersection(["id", "image", "patient"]):
        reject_rows(table[column] == "", column, "is empty")
    if strict:
        reject_rows(table["label"] == "", "label", "is empty")
        for column in ("id", "image"):
            reject_rows(table[column].duplicated(), column, "is in an earlier row too")
        for column in table.columns.intersection(FILE_COLUMNS):
            file_exists = table[column].map(
                lambda name: not name or (path.parent / name).exists()
            )
            reject_rows(
                ~file_exists,
                column,
                "does not exist. Paths are relative to the manifest",
            )
    elif not table["id"].is_unique:
        table["id"] = table.index.astype(str)
    for column in table.columns.intersection(["label", "patient"]):
        lower_case_values = table[column].str.normalize("NFKC").str.casefold()
        keys = lower_case_values.str.split().str.join(" ")
        table[column] = table[column].groupby(keys).transform("first")
    volumes = _detect_volumes(table["image"].map(path.parent.joinpath), strict)
    is_mixed = volumes != volumes.head(1).any()
    reject_rows(is_mixed, "image", "mixes volumes with 2D images")
    if "patient" in table:
        for is_damaged, problem in find_damaged_ids(table["patient"]):
            reject_rows(is_damaged, "patient", problem)
    if "split" not in table and not find_partition_columns(table):
        partitions = table["image"].map(find_directory_partition)
        if (partitions != "").all() and partitions.nunique() > 1:
            table["split"] = partitions
    return Listing(table, tuple(notes))


def _detect_volumes(paths: pd.Series, strict: bool) -> pd.Series:
    volumes = {}
    for row, path in paths.items():
        try:
            if path.exists():
                volumes[row] = is_volume(path)
        except InputError:
            if strict:
                raise
    return pd.Series(volumes, dtype=bool)


def read_cells(path: str | Path, required_columns: tuple[str, ...]) -> pd.DataFrame:
    """Read a CSV or TSV file as text, with lower-case column names.

    Parameters
    ----------
    path : str or Path
    required_columns : tuple of str

    Returns
    -------
    DataFrame
        Without blank rows, and indexed by row number, as a spreadsheet shows it.

    Raises
    ------
    InputError
        If the file is not UTF-8 CSV, lacks a required column, or has no rows.
    """
    path = Path(path)
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is a zip. Unzip it, and pass the directory.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = max(",;\t", key=file.readline().count)
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            header, *rows = [[cell.strip() for cell in row] for row in reader] or [[]]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 CSV. Save it as 'CSV UTF-8'.") from error
    header = [name.casefold() for name in header]
    column_names = [name for name in header if name]
    if not set(required_columns) <= set(column_names) or len(set(column_names)) < len(
        column_names
    ):
        required_names = " and ".join(map(repr, required_columns))
        raise InputError(
            f"{path}, row 1: this row must name the columns, each once, with "
            f"{required_names} among them. It has: "
            f"{', '.join(column_names) or 'nothing'}."
        )
    rows_by_number = {
        row_number: row for row_number, row in enumerate(rows, start=2) if any(row)
    }
    for row_number, row in rows_by_number.items():
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, row {row_number}: more cells than there are columns. Put "
                f"quotes around a value that holds '{separator}'."
            )
    if not rows_by_number:
        raise InputError(f"{path} has no rows below its header.")
    cells = [dict(zip(header, row, strict=False)) for row in rows_by_number.values()]
    return pd.DataFrame(cells, index=list(rows_by_number), columns=column_names).fillna(
        ""
    )
