"""MetaImage and NRRD, through SimpleITK. Only pixels and geometry are read."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainmri_lib.data.scan import (
    DICOM_TO_NIFTI,
    Scan,
    check_shape,
    has_multiple_slices,
)
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.colour import convert_to_greyscale

IMAGE_IO_NAMES = {
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
}
SUFFIXES = tuple(IMAGE_IO_NAMES)
DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")


def read(path: str | Path) -> Scan:
    """Read a slice or one volume.

    Parameters
    ----------
    path : str or Path
        A file with one of `SUFFIXES`. A detached header needs its data file.

    Returns
    -------
    Scan
        Intensities in the file's index order, with an RAS affine.

    Raises
    ------
    InputError
        If the file is damaged, has several values per voxel, or is a volume without an
        orientation.
    """
    path = Path(path)
    with _open_reader(path) as reader:
        shape, channel_count = reader.GetSize(), reader.GetNumberOfComponents()
        check_shape(shape, path)
        is_8_bit = reader.GetPixelID() == sitk.sitkVectorUInt8
        is_colour = (
            channel_count in (3, 4)
            if is_8_bit
            else channel_count == 3 and not has_multiple_slices(shape)
        )
        if channel_count > 1 and not is_colour:
            raise InputError(
                f"{path} has {channel_count} values per voxel, expected one intensity "
                "or a colour. Save each MRI sequence as its own file."
            )
        is_nrrd = reader.GetImageIO() == "NrrdImageIO"
        has_orientation = not is_nrrd or reader.HasMetaDataKey("NRRD_space")
        if has_multiple_slices(shape) and not has_orientation:
            raise InputError(
                f"{path} does not store the orientation of its axes. Set the header's "
                "'space' and 'space directions'."
            )
        image = reader.Execute()
    voxels = sitk.GetArrayFromImage(image)
    return Scan(
        (convert_to_greyscale(voxels) if is_colour else voxels).T,
        _compute_affine(image),
        is_raster=len(shape) == 2,
        has_orientation=has_orientation,
        has_origin=len(shape) > 2,
    )


def read_shape(path: str | Path) -> tuple[int, ...]:
    """Read the shape of a scan from its header, without decoding voxels.

    Parameters
    ----------
    path : str or Path
        As in `read`.

    Returns
    -------
    tuple of int
        In the file's index order.
    """
    with _open_reader(Path(path)) as reader:
        return reader.GetSize()


def read_pixels(path: str | Path) -> np.ndarray:
    """Decode any file that ITK supports, for the codecs that other readers lack.

    Parameters
    ----------
    path : str or Path
        A file whose dimensions the caller has checked.

    Returns
    -------
    ndarray, shape ([frames,] rows, columns[, channels])
    """
    with _open_reader(Path(path)) as reader:
        return sitk.GetArrayFromImage(reader.Execute())


def _compute_affine(image: sitk.Image) -> np.ndarray:
    axis_count, affine = image.GetDimension(), np.eye(4)
    directions = np.reshape(image.GetDirection(), (axis_count, axis_count))
    spatial_axes = slice(min(axis_count, 3))
    affine[spatial_axes, spatial_axes] = (directions * image.GetSpacing())[:3, :3]
    affine[spatial_axes, 3] = image.GetOrigin()[:3]
    return DICOM_TO_NIFTI @ affine


@contextmanager
def _open_reader(path: Path) -> Iterator[sitk.ImageFileReader]:
    """Yield a reader that has read the header.

    ITK's errors are replaced, since they may quote a header's patient fields.
    """
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            reader = sitk.ImageFileReader()
            reader.SetImageIO(IMAGE_IO_NAMES.get(suffix, ""))
            reader.SetFileName(str(_link_under_utf8_name(path, stack)))
            reader.ReadImageInformation()
            yield reader
    except RuntimeError:
        cause = "it is damaged, truncated or holds no image"
        if suffix in DETACHED_HEADER_SUFFIXES:
            cause = "the header is malformed, or its data file is missing or truncated"
        raise InputError(f"Cannot read {path}: {cause}.") from None


def _link_under_utf8_name(path: Path, stack: ExitStack) -> Path:
    """Return `path`, or a temporary link to it if it is not UTF-8, which aborts ITK."""
    if _is_utf8(str(path)):
        return path
    link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "link")
    if _is_utf8(path.name):  # a detached header must stay beside its data file
        link.symlink_to(path.parent.absolute())
        return link / path.name
    link = link.with_suffix(path.suffix if _is_utf8(path.suffix) else "")
    link.symlink_to(path.absolute())
    return link


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
