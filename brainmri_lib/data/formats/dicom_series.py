"""Finding the DICOM series in a directory tree."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydicom.dataset import FileDataset

from brainmri_lib.data.formats import dicom_file
from brainmri_lib.errors import InputError

Series = list[FileDataset]

LOCALIZER_PATTERN = re.compile(r"locali[sz]er|scout|survey|3.?pl(ane)?.?loc", re.I)
DERIVED_CLASS_PATTERN = re.compile(r"Secondary Capture|Segmentation|RT Dose")


def find_series_paths(directory: str | Path) -> list[Path]:
    """Return a path for each series at any depth under `directory`.

    Parameters
    ----------
    directory : str or Path
        Any directory. A DICOMDIR file is not needed.

    Returns
    -------
    list of Path
        `directory` itself if it holds one series. Otherwise each series' only file,
        or the deepest directory that holds all its files. The directory of a damaged
        file is included, so that reading it reports that file.
    """
    directory = Path(directory)
    headers, paths = [], set()
    for path in _find_dicom_files(directory):
        try:
            headers.append(dicom_file.read_header(path))
        except InputError:
            paths.add(path.parent)
    for series in _group_by_series(filter(None, headers), directory):
        paths.add(Path(os.path.commonpath(list(map(dicom_file.get_path, series)))))
    return [directory] if len(paths) == 1 else sorted(paths)


def select_series(directory: str | Path) -> Series:
    """Return the headers of the one series that `directory` holds.

    Parameters
    ----------
    directory : str or Path
        A series with files directly in it takes precedence over those below it.

    Returns
    -------
    list of FileDataset
        In file name order.

    Raises
    ------
    InputError
        If `directory` holds no series, or several.
    """
    directory = Path(directory)
    headers = map(dicom_file.read_header, _find_dicom_files(directory))
    all_series = _group_by_series(filter(None, headers), directory)
    if not all_series:
        raise InputError(
            f"{directory} is a directory, and holds no DICOM series. Name the scan "
            "files, a directory that holds them directly, or a manifest."
        )
    candidates = [
        series
        for series in all_series
        if any(dicom_file.get_path(header).parent == directory for header in series)
    ] or all_series
    if len(candidates) > 1:
        descriptions = [
            _describe_series(series, directory) for series in candidates[:5]
        ]
        raise InputError(
            f"{directory} holds several DICOM series ({len(candidates)}), including "
            f"{'; '.join(descriptions)}. Give the path of a directory with one series."
        )
    return candidates[0]


def _find_dicom_files(directory: Path) -> Iterator[Path]:
    """Skip hidden files and directories, which the operating system creates."""
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = sorted(
            name for name in directory_names if not name.startswith(".")
        )
        paths = (
            parent / name for name in sorted(file_names) if not name.startswith(".")
        )
        yield from filter(dicom_file.is_dicom, paths)


def _group_by_series(headers: Iterable[FileDataset], directory: Path) -> list[Series]:
    """Omit localizers, screenshots and segmentations that accompany a volume."""
    all_series, acquired_series = defaultdict(list), defaultdict(list)
    with dicom_file.convert_errors(directory):
        for header in headers:
            series_uid = str(header.get("SeriesInstanceUID"))
            all_series[series_uid].append(header)
            if not _is_auxiliary(header):
                acquired_series[series_uid].append(header)
    has_volume = any(
        len(series) > 1 or dicom_file.get_shape(series[0])[2] > 1
        for series in acquired_series.values()
    )
    return list((acquired_series if has_volume else all_series).values())


def _is_auxiliary(header: FileDataset) -> bool:
    description = f"{header.get('ImageType')} {header.get('SeriesDescription')}"
    return bool(
        LOCALIZER_PATTERN.search(description)
        or DERIVED_CLASS_PATTERN.search(dicom_file.get_class_name(header))
    )


def _describe_series(series: Series, directory: Path) -> str:
    """Free-text attributes are omitted, since they may identify the patient."""
    example_path = dicom_file.get_path(series[0])
    with dicom_file.convert_errors(example_path):
        number = int(series[0].get("SeriesNumber") or 0)
    return (
        f"series {number or 'without a number'} (file count {len(series)}, such as "
        f"{example_path.relative_to(directory)})"
    )
