"""A slice in the MATLAB 7.3 layout of the Figshare dataset."""

import re
from pathlib import Path
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from brainmri_lib.data.scan import Scan, check_shape
from brainmri_lib.errors import InputError

SUFFIXES = (".mat",)
LABELS = {1: "meningioma", 2: "glioma", 3: "pituitary"}
FOLDS_FILE = "cvind.mat"  # published beside the slices
DECODING_ERRORS = (OSError, KeyError, ValueError, AttributeError)


class Metadata(NamedTuple):
    """A slice's class and patient ID, as Figshare publishes them.

    Attributes
    ----------
    label : str
        "meningioma", "glioma" or "pituitary".
    published_id : str
        The patient ID, with any scan letter.
    """

    label: str
    published_id: str


def read(path: str | Path, field_name: str = "image") -> Scan:
    """Read the image or the tumour mask of one slice.

    Parameters
    ----------
    path : str or Path
        A `.mat` file with a `cjdata` structure.
    field_name : str, default "image"
        The field of `cjdata`: "image" or "tumorMask".

    Returns
    -------
    Scan
        One slice without geometry.

    Raises
    ------
    InputError
        If the file is damaged, or lacks the field.
    """
    try:
        with h5py.File(path) as file:
            dataset = file["cjdata"][field_name]
            check_shape((*dataset.shape[:2], 1, *dataset.shape[2:]), path)
            return Scan.from_raster(read_field(file, field_name))
    except InputError:
        raise
    except DECODING_ERRORS as error:
        raise InputError(
            f"Cannot read {path} as one of Figshare's slices, which are MATLAB 7.3 "
            f"files that hold cjdata.{field_name}."
        ) from error


def read_metadata(source: str | Path | BinaryIO) -> Metadata:
    """Read `cjdata.label` and `cjdata.PID`, without reading pixels.

    Parameters
    ----------
    source : str, Path or binary file

    Returns
    -------
    Metadata
        Empty strings if the file lacks these fields, or is damaged.
    """
    try:
        with h5py.File(source) as file:
            label = LABELS.get(int(read_field(file, "label").item()), "")
            character_codes = read_field(file, "PID").ravel()
            return Metadata(label, "".join(map(chr, character_codes)).strip("\0 "))
    except (*DECODING_ERRORS, TypeError):  # `read` reports a damaged file
        return Metadata("", "")


def remove_scan_letter(published_id: str) -> str:
    """Remove the final letter that distinguishes the scans of one patient.

    MR040240 and MR040240B appear to be two scans of one person, so they are merged.

    Parameters
    ----------
    published_id : str

    Returns
    -------
    str
    """
    return re.sub(r"(?<=\d)[A-Z]$", "", published_id)


def read_field(file: h5py.File, field_name: str) -> np.ndarray:
    """Read one field of the `cjdata` structure.

    Parameters
    ----------
    file : h5py.File
    field_name : str

    Returns
    -------
    ndarray
        In MATLAB's index order. MATLAB is column-major, so h5py's array is transposed.
    """
    return np.asarray(file["cjdata"][field_name]).T
