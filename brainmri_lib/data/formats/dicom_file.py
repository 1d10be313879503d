"""One DICOM file, through pydicom: its header and its decoded frames."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.pixels import apply_color_lut, pixel_array

from brainmri_lib.data.formats import itk
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.colour import convert_to_greyscale

SUFFIXES = (".dcm", ".dicom", ".ima")
PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
PIXEL_DESCRIPTION_KEYWORDS = (
    "Rows",
    "Columns",
    "NumberOfFrames",
    "SamplesPerPixel",
    "PlanarConfiguration",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PhotometricInterpretation",
)
PYDICOM_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGBaseline8Bit,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
)
# pydicom needs a plugin for these, and SimpleITK includes their codecs.
ITK_SYNTAXES = (
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
SYNTAX_NAMES_UNKNOWN_TO_PYDICOM = {
    "1.2.840.10008.1.2.4.110": "JPEG XL Lossless",
    "1.2.840.10008.1.2.4.111": "JPEG XL JPEG Recompression",
    "1.2.840.10008.1.2.4.112": "JPEG XL",
}


def is_dicom(path: str | Path) -> bool:
    """Return whether `path` is a file with a DICOM suffix or a DICOM preamble.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    bool
    """
    path = Path(path)
    with suppress(OSError):  # the reader that opens the file next reports the cause
        return path.is_file() and (
            path.suffix.lower() in SUFFIXES or pydicom.misc.is_dicom(path)
        )
    return False


def read_header(path: str | Path) -> FileDataset | None:
    """Read a file's attributes, deferring its pixel data.

    Parameters
    ----------
    path : str or Path
        A DICOM file, with or without a preamble.

    Returns
    -------
    FileDataset or None
        None for an intact object that is not an image, such as a structured report.

    Raises
    ------
    InputError
        If the file is damaged, truncated or not DICOM.
    """
    with convert_errors(path):
        header = pydicom.dcmread(path, defer_size="4 KB", force=True)
        if any(keyword in header for keyword in PIXEL_DATA_KEYWORDS):
            return header
        if "DirectoryRecordSequence" in header:  # a DICOMDIR
            return None
        # An image without pixel data is truncated, and must not be skipped.
        if "SOPInstanceUID" in header and "Image Storage" not in get_class_name(header):
            return None
        raise EOFError


def get_class_name(header: Dataset) -> str:
    """Return the name of a file's SOP class.

    Parameters
    ----------
    header : Dataset

    Returns
    -------
    str
        Such as "MR Image Storage".
    """
    return uid.UID(header.get("SOPClassUID") or "").name


def get_path(header: FileDataset) -> Path:
    """Return the path from which a header was read.

    Parameters
    ----------
    header : FileDataset
        As returned by `read_header`.

    Returns
    -------
    Path
    """
    return Path(str(header.filename))


def get_shape(header: FileDataset) -> tuple[int, int, int]:
    """Return the shape of a file's pixel data.

    Parameters
    ----------
    header : FileDataset
        As returned by `read_header`.

    Returns
    -------
    tuple of int
        The column, row and frame counts.
    """
    with convert_errors(get_path(header)):
        frame_count = int(header.get("NumberOfFrames") or 1)
        return int(header.Columns), int(header.Rows), frame_count


def decode_frames(header: FileDataset) -> np.ndarray:
    """Decode every frame to intensities, before any rescale slope and intercept.

    Parameters
    ----------
    header : FileDataset
        As returned by `read_header`.

    Returns
    -------
    ndarray, shape (frames, rows, columns)
        Higher values are brighter, whatever the photometric interpretation.

    Raises
    ------
    InputError
        If the pixel data is damaged, or its transfer syntax has no decoder.
    """
    with convert_errors(get_path(header)):
        pixels = _decode_pixel_data(header)
        interpretation = header.get("PhotometricInterpretation")
        if interpretation == "PALETTE COLOR":
            pixels = convert_to_greyscale(apply_color_lut(pixels, header))
        elif header.get("SamplesPerPixel", 1) > 1:
            pixels = convert_to_greyscale(pixels)
        elif interpretation == "MONOCHROME1":
            is_signed = pixels.dtype.kind == "i"
            pixels = ~pixels if is_signed else 2**header.BitsStored - 1 - pixels
        return pixels.reshape(get_shape(header)[::-1])


@contextmanager
def convert_errors(path: str | Path) -> Iterator[None]:
    """Replace pydicom's errors and warnings, which may quote a patient's fields.

    pydicom parses an attribute on first access, and a damaged one can raise any
    exception type.

    Parameters
    ----------
    path : str or Path
        The file or directory to name in the error message.

    Raises
    ------
    InputError
        In place of any exception in the block, except `MemoryError`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = isinstance(error, OSError) and error.strerror
        raise InputError(
            f"Cannot read {path}: {cause or 'it is damaged, truncated or not DICOM'}."
        ) from None


def _decode_pixel_data(header: FileDataset) -> np.ndarray:
    if "TransferSyntaxUID" not in header.file_meta:  # a file without a preamble
        is_implicit, is_little_endian = header.original_encoding
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian
            if is_implicit
            else uid.ExplicitVRLittleEndian
            if is_little_endian
            else uid.ExplicitVRBigEndian
        )
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in PYDICOM_SYNTAXES:
        return pixel_array(header)
    if syntax in ITK_SYNTAXES:
        return _decode_with_itk(header)
    name = SYNTAX_NAMES_UNKNOWN_TO_PYDICOM.get(syntax, syntax.name)
    raise InputError(
        f"{get_path(header)} uses the transfer syntax {name} ({syntax}), which has no "
        "decoder here. Export it uncompressed, or as JPEG, JPEG-LS or JPEG 2000."
    )


def _decode_with_itk(header: FileDataset) -> np.ndarray:
    """Decode a copy that has only pixel data, so that ITK applies no rescaling."""
    copy = Dataset()
    for keyword in (*PIXEL_DESCRIPTION_KEYWORDS, "PixelData"):
        if keyword in header:
            copy.add(header[keyword])
    if header.SamplesPerPixel == 1:
        copy.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    copy.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    copy.SOPInstanceUID = uid.generate_uid()
    copy.file_meta = FileMetaDataset()
    copy.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as directory:
        copy.save_as(path := Path(directory, "pixels.dcm"), enforce_file_format=True)
        try:
            return itk.read_pixels(path)
        except InputError as error:  # its message names the copy
            raise ValueError from error
