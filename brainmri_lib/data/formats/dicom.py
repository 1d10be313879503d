"""Assembling DICOM frames into a scan. Only pixels and geometry are returned.

A frame is a classic single-frame file or one frame of an enhanced multi-frame file,
so both are sorted, rescaled and checked by the same code.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import FileDataset

from brainmri_lib.data.formats import dicom_file
from brainmri_lib.data.formats.dicom_series import Series, select_series
from brainmri_lib.data.scan import DICOM_TO_NIFTI, Scan, check_shape
from brainmri_lib.errors import InputError

AXIAL_ORIENTATION = (1, 0, 0, 0, 1, 0)
POSITION_TOLERANCE_MM = 0.01
SPACING_TOLERANCE = 0.1  # as a fraction of the mean slice spacing
# What can distinguish frames at one position: (functional group, attribute).
NON_SPATIAL_DIMENSIONS = {
    "echoes": [
        ("MREchoSequence", "EffectiveEchoTime"),
        ("MREchoSequence", "EchoTime"),
        ("MREchoSequence", "EchoNumbers"),
    ],
    "diffusion weightings": [("MRDiffusionSequence", "DiffusionBValue")],
    "image types": [
        ("MRImageFrameTypeSequence", "ComplexImageComponent"),
        ("MRImageFrameTypeSequence", "ImageType"),
    ],
    "time points": [
        ("FrameContentSequence", "TemporalPositionIndex"),
        ("FrameContentSequence", "TemporalPositionIdentifier"),
    ],
    "acquisitions": [("FrameContentSequence", "AcquisitionNumber")],
}


@dataclass(frozen=True, eq=False)
class _Frame:
    header: FileDataset
    index: int

    def get_attribute(self, group_keyword: str, keyword: str) -> Any:
        """Search the per-frame group, the shared group, then the file's attributes."""
        per_frame_groups = self.header.get("PerFrameFunctionalGroupsSequence")
        groups = [per_frame_groups[self.index]] if per_frame_groups else []
        groups += self.header.get("SharedFunctionalGroupsSequence") or []
        items = [item for group in groups for item in group.get(group_keyword) or []]
        values = (item.get(keyword) for item in (*items, self.header))
        return next((value for value in values if value not in (None, "")), None)

    def get_orientation(self) -> np.ndarray | None:
        cosines = self.get_attribute(
            "PlaneOrientationSequence", "ImageOrientationPatient"
        )
        return np.array(cosines, float) if cosines and any(cosines) else None

    def get_position(self) -> np.ndarray | None:
        position = self.get_attribute("PlanePositionSequence", "ImagePositionPatient")
        return None if position is None else np.array(position, float)

    def get_rescale(self) -> tuple[float, float]:
        group_keyword = "PixelValueTransformationSequence"
        slope = self.get_attribute(group_keyword, "RescaleSlope")
        intercept = self.get_attribute(group_keyword, "RescaleIntercept")
        return float(slope or 1), float(intercept or 0)

    def get_axes(self) -> np.ndarray:
        """Return the LPS step of a column, a row and a frame index, as columns."""
        orientation = self.get_orientation()
        cosines = np.reshape(
            AXIAL_ORIENTATION if orientation is None else orientation, (2, 3)
        )
        pixel_spacing, slice_spacing, thickness = (
            self.get_attribute("PixelMeasuresSequence", keyword)
            for keyword in ("PixelSpacing", "SpacingBetweenSlices", "SliceThickness")
        )
        row_spacing, column_spacing = pixel_spacing or (1, 1)
        spacings = (column_spacing, row_spacing, slice_spacing or thickness)
        directions = np.column_stack([*cosines, np.cross(*cosines)])
        return directions * [float(spacing or 1) for spacing in spacings]


def read(path: str | Path) -> Scan:
    """Read one slice, or one evenly spaced volume.

    Parameters
    ----------
    path : str or Path
        A single-frame or multi-frame file, or a directory with one series at any depth.

    Returns
    -------
    Scan
        Frames in ascending position, each with its own rescale slope and intercept.

    Raises
    ------
    InputError
        If a file is damaged, or the frames do not form one evenly spaced volume.
    """
    path = Path(path)
    series = _read_headers(path)
    check_shape(_get_shape(series, path), path)
    with dicom_file.convert_errors(path):
        frames = _list_frames(series, path)
        frames, affine = _arrange_frames(frames, path)
        return Scan(
            _stack_frames(frames).T,
            DICOM_TO_NIFTI @ affine,
            is_raster=len(frames) == 1,
            has_orientation=frames[0].get_orientation() is not None,
            has_origin=frames[0].get_position() is not None,
        )


def read_shape(path: str | Path) -> tuple[int, ...]:
    """Read the shape of a scan from its headers, without decoding pixels.

    Parameters
    ----------
    path : str or Path
        As in `read`.

    Returns
    -------
    tuple of int
        The column, row and frame counts.
    """
    path = Path(path)
    return _get_shape(_read_headers(path), path)


def _read_headers(path: Path) -> Series:
    if path.is_dir():
        return select_series(path)
    header = dicom_file.read_header(path)
    if header is None:
        raise InputError(
            f"{path} is a DICOM object without an image, such as a report."
        )
    return [header]


def _get_shape(series: Series, path: Path) -> tuple[int, int, int]:
    shapes = list(map(dicom_file.get_shape, series))
    frame_shapes = sorted({shape[:2] for shape in shapes})
    if len(frame_shapes) > 1:
        raise InputError(
            f"The slices of {path} differ in size: {frame_shapes[0]} and "
            f"{frame_shapes[1]} pixels. Give each volume its own directory."
        )
    return *frame_shapes[0], sum(shape[2] for shape in shapes)


def _list_frames(series: Series, path: Path) -> list[_Frame]:
    """List each frame once, even if its file was copied under another name."""
    frames: list[_Frame] = []
    headers_by_uid: dict[str, FileDataset] = {}
    for header in series:
        if "MOSAIC" in (header.get("ImageType") or ()):
            raise InputError(
                f"{path} is a Siemens mosaic, which tiles a volume's slices in one "
                "image. Convert it to NIfTI, with dcm2niix for example."
            )
        first_header = headers_by_uid.setdefault(
            str(header.get("SOPInstanceUID")), header
        )
        if first_header is header or first_header != header:
            frame_count = dicom_file.get_shape(header)[2]
            frames += [_Frame(header, index) for index in range(frame_count)]
    return frames


def _arrange_frames(
    frames: list[_Frame], path: Path
) -> tuple[list[_Frame], np.ndarray]:
    """Return the frames in ascending position, and their affine in LPS coordinates."""
    affine = np.eye(4)
    affine[:3, :3] = axes = frames[0].get_axes()
    header = frames[0].header
    is_one_file = all(frame.header is header for frame in frames)
    if len(frames) == 1 or (
        is_one_file and "PerFrameFunctionalGroupsSequence" not in header
    ):
        if (position := frames[0].get_position()) is not None:
            affine[:3, 3] = position
        return frames, affine
    in_plane_axes = np.array([frame.get_axes()[:, :2] for frame in frames])
    if np.ptp(in_plane_axes, axis=0).max() > 0.01 * np.abs(axes[:, :2]).max():
        raise InputError(
            f"The slices of {path} differ in orientation or pixel spacing, as in a "
            "localizer. Give each volume its own directory."
        )
    stored_positions = [frame.get_position() for frame in frames]
    if any(position is None for position in stored_positions):
        raise InputError(
            f"A slice of {path} has no ImagePositionPatient, so the slice order is "
            "unknown. Export the series again, or give its files one by one."
        )
    positions = np.array(stored_positions)
    order = np.argsort(positions @ np.cross(axes[:, 0], axes[:, 1]))
    frames, positions = [frames[index] for index in order], positions[order]
    steps = np.diff(positions, axis=0)
    _check_steps(steps, frames, path)
    affine[:3, 2], affine[:3, 3] = steps.mean(axis=0), positions[0]  # keeps any tilt
    return frames, affine


def _check_steps(steps: np.ndarray, frames: list[_Frame], path: Path) -> None:
    distances = np.linalg.norm(steps, axis=1)
    if distances.min() < POSITION_TOLERANCE_MM:
        index = distances.argmin()
        raise InputError(
            f"{path} holds {_describe_difference(frames[index], frames[index + 1])} at "
            "the same slice position. Export one volume, or split it with dcm2niix."
        )
    if np.abs(steps - steps.mean(axis=0)).max() >= SPACING_TOLERANCE * distances.mean():
        raise InputError(
            f"The slices of {path} are unevenly spaced, from {distances.min():.3g} to "
            f"{distances.max():.3g} mm apart. Restore any missing slice, or give the "
            "files one by one."
        )


def _describe_difference(frame: _Frame, other_frame: _Frame) -> str:
    for dimension, attributes in NON_SPATIAL_DIMENSIONS.items():
        for group_keyword, keyword in attributes:
            value = frame.get_attribute(group_keyword, keyword)
            other_value = other_frame.get_attribute(group_keyword, keyword)
            if value != other_value:
                return f"several {dimension} ({keyword} {value} and {other_value})"
    return "repeated slices"


def _stack_frames(frames: list[_Frame]) -> np.ndarray:
    """Decode each file once. The stored dtype is kept unless a frame is rescaled."""
    headers = {id(frame.header): frame.header for frame in frames}
    pixels = {key: dicom_file.decode_frames(header) for key, header in headers.items()}
    stack = np.stack([pixels[id(frame.header)][frame.index] for frame in frames])
    rescales = np.array([frame.get_rescale() for frame in frames], np.float32)
    if (rescales == (1, 0)).all():
        return stack
    slopes, intercepts = rescales.T[..., None, None]
    return stack * slopes + intercepts
