"""The names of the files that `predict` writes, and the rules that protect others."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from brainmri_lib.atomic import write_files_atomically
from brainmri_lib.data.readers import SCAN_SUFFIXES, has_suffix
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.output_directory import lock_output_directory
from brainmri_lib.evaluation.records import (
    INFO_FILE,
    PREDICTIONS_FILE,
    UNFINISHED_DIRECTORY,
)
from brainmri_lib.prediction.overlays import MASK_SUFFIXES, OVERLAY_SUFFIX

MAX_STEM_BYTES = 200


def create_output_stems(paths: list[Path]) -> list[str]:
    """Derive a unique file name stem from each scan's path.

    Parameters
    ----------
    paths : list of Path

    Returns
    -------
    list of str
        Each name without its suffix. Names that are equal except for case are numbered.

    Examples
    --------
    >>> create_output_stems([Path("a/scan.png"), Path("b/Scan.nii.gz")])
    ['scan', 'Scan-2']
    """
    unique_stems: dict[str, str] = {}
    last_numbers: dict[str, int] = {}
    for path in paths:
        stem = path.absolute().name
        if has_suffix(path, SCAN_SUFFIXES):
            stem = Path(stem.removesuffix(".gz")).stem
        stem = stem.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
        for number in itertools.count(last_numbers.get(stem, 0) + 1):
            candidate = stem if number == 1 else f"{stem}-{number}"
            if candidate.casefold() not in unique_stems:
                unique_stems[candidate.casefold()] = candidate
                last_numbers[stem] = number
                break
    return list(unique_stems.values())


@contextmanager
def stage_outputs(
    output_directory: Path,
    stems: list[str],
    input_paths: Iterable[Path],
    overwrite: bool,
) -> Iterator[Path]:
    """Lock and check the output directory, and write all outputs atomically.

    Parameters
    ----------
    output_directory : Path
    stems : list of str
        From `create_output_stems`.
    input_paths : iterable of Path
        Files that must never be replaced.
    overwrite : bool
        Whether existing outputs of the same names may be replaced.

    Yields
    ------
    Path
        An empty directory, whose files are published if the block raises no exception.

    Raises
    ------
    InputError
        If the directory is locked or holds a run, or a file must not be replaced.
    """
    suffixes = (*MASK_SUFFIXES, OVERLAY_SUFFIX)
    names = [
        PREDICTIONS_FILE,
        *(stem + suffix for stem in stems for suffix in suffixes),
    ]
    with lock_output_directory(output_directory):
        _check_not_run_directory(output_directory)
        output_paths = [output_directory / name for name in names]
        _check_replaceable(output_paths, input_paths, overwrite)
        # A scan that now gets no mask must not keep its previous one.
        obsolete_names = _read_output_names(output_directory) & set(names)
        with write_files_atomically(
            output_directory, PREDICTIONS_FILE, obsolete_names
        ) as staging_directory:
            yield staging_directory


def _read_output_names(output_directory: Path) -> set[str]:
    """Return the names of the masks and overlays that an earlier table lists."""
    try:
        table = pd.read_csv(
            output_directory / PREDICTIONS_FILE, usecols=["mask", "overlay"], dtype=str
        )
    except (OSError, ValueError):  # there is no table with these columns
        return set()
    return {name.removeprefix("'") for name in table.fillna("").to_numpy().flat}


def _check_not_run_directory(output_directory: Path) -> None:
    has_progress = any((output_directory / UNFINISHED_DIRECTORY).glob("*/fold-*"))
    if has_progress or (output_directory / INFO_FILE).exists():
        raise InputError(
            f"{output_directory} holds a run, which has its own {PREDICTIONS_FILE}. "
            "Choose another --out: --overwrite replaces only earlier predictions."
        )


def _check_replaceable(
    output_paths: list[Path], input_paths: Iterable[Path], overwrite: bool
) -> None:
    resolved_inputs = {path.resolve() for path in input_paths}
    for path in filter(Path.exists, output_paths):
        if path.resolve() in resolved_inputs:
            raise InputError(f"An output would replace {path}. Choose another --out.")
        if not overwrite:
            raise InputError(
                f"{path} exists. Choose another --out, or pass --overwrite."
            )
