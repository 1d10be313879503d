"""Detecting truncated or modified files."""

import csv
import hashlib
import io
from pathlib import Path


def compute_checksum(path: Path) -> str:
    """Compute the SHA-256 digest of a file.

    Parameters
    ----------
    path : Path
        The file. Line endings in a CSV file are normalised, since Git converts them.

    Returns
    -------
    str
        The digest in hexadecimal.
    """
    contents = path.read_bytes()
    if path.suffix == ".csv":
        contents = contents.replace(b"\r\n", b"\n")
    return hashlib.sha256(contents).hexdigest()


def check_csv_structure(path: Path) -> None:
    """Check that a CSV file has no incomplete row, which pandas would pad with NaN.

    Parameters
    ----------
    path : Path
        A UTF-8 file with a header row.

    Raises
    ------
    ValueError
        If the file is truncated, contains null bytes or has rows of unequal length.
    """
    text = path.read_text("utf-8")
    if not text.endswith("\n") or "\0" in text:
        raise ValueError(f"{path.name} is truncated or contains null bytes.")
    try:
        field_counts = set(map(len, csv.reader(io.StringIO(text), strict=True)))
    except csv.Error as error:
        raise ValueError(f"{path.name} is not valid CSV ({error}).") from error
    if len(field_counts - {0}) > 1:
        raise ValueError(f"{path.name} has rows of {sorted(field_counts)} fields.")
