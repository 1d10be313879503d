"""The committed records that the book reports, one per directory."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from brainmri_lib.atomic import STAGING_PREFIX
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.record_info import RecordInfo
from brainmri_lib.evaluation.records import (
    INFO_FILE,
    UNFINISHED_DIRECTORY,
    Record,
    read_record_info,
)
from brainmri_lib.options import Profile

__all__ = [
    "RESULTS_DIRECTORY",
    "align_profiles",
    "find_record_directories",
    "find_records",
    "recorded",
]

RESULTS_DIRECTORY = Path(__file__).parent

log = logging.getLogger(__name__)


def find_records(root_directory: str | Path = RESULTS_DIRECTORY) -> list[Record]:
    """Load every finished run in or under a directory.

    Parameters
    ----------
    root_directory : str or Path
        Where to search. The default holds the book's records.

    Returns
    -------
    list of Record
    """
    return list(map(Record.load, find_record_directories(root_directory)))


def find_record_directories(
    root_directory: str | Path = RESULTS_DIRECTORY,
) -> list[Path]:
    """Find the finished runs in or under a directory, without loading them.

    Parameters
    ----------
    root_directory : str or Path
        Where to search. The default holds the book's records.

    Returns
    -------
    list of Path
        Each directory that has a `record.json`, in sorted order.
    """
    return [
        path.parent
        for path in sorted(Path(root_directory).rglob(INFO_FILE))
        if not any(
            part == UNFINISHED_DIRECTORY or part.startswith(STAGING_PREFIX)
            for part in path.relative_to(root_directory).parts
        )
    ]


def recorded(
    experiment: str,
    dataset: str,
    protocol: str = "patient",
    profile: str | None = None,
    task: str | None = None,
    seed: int = 0,
    **changes: Any,
) -> Record:
    """Load one of the book's records, by default the fullest.

    Parameters
    ----------
    experiment, dataset, protocol, task, seed
        As in `brainmri run`.
    profile : {"quick", "course", "paper"}, optional
        The default is the largest profile at which the run is complete under all its
        recorded protocols, so that they are comparable. A record is incomplete if
        another profile's has more folds.
    **changes
        Exactly the settings in which the run differs from its profile.

    Returns
    -------
    Record

    Raises
    ------
    InputError
        If the book has no such record.

    Examples
    --------
    >>> recorded("maqsood", "figshare", optimiser="rmsprop").source
    'figshare, patient, course, fold 1'
    """
    run = (experiment, dataset, task, seed, changes)
    if profile is None and (complete := _find_complete_profiles(*run)).get(protocol):
        shared_profiles = set.intersection(*complete.values())
        profile = _select_largest_profile(shared_profiles or complete[protocol])
    options = (dataset, protocol, profile, task, seed, changes)
    if directory := find_recorded_directory(experiment, *options):
        return Record.load(directory)
    raise InputError(
        f"No run of {experiment} is recorded with {dataset=}, {protocol=}, {profile=}, "
        f"{task=}, {seed=} and {changes=}."
    )


def align_profiles[Key](records: Mapping[Key, Record]) -> dict[Key, Record]:
    """Load the book's records of some runs at the largest profile that they share.

    An ablation and its baseline then differ only in the ablated settings.

    Parameters
    ----------
    records : mapping to Record
        From `recorded`.

    Returns
    -------
    dict to Record
        The complete record of each run at that profile, under the same key.

    Raises
    ------
    InputError
        If there is no profile at which all the runs are complete.

    Examples
    --------
    >>> baseline = recorded("maqsood", "figshare")
    >>> ablation = recorded("maqsood", "figshare", optimiser="rmsprop")
    >>> baseline.source
    'figshare, patient, paper, 5 folds'
    >>> align_profiles({"Adam": baseline, "RMSprop": ablation})["Adam"].source
    'figshare, patient, course, 5 folds'
    """
    infos = {key: record.info for key, record in records.items()}
    shared_profiles = set(Profile)
    for info in infos.values():
        run = (info.experiment, info.dataset, info.task, info.seed, info.changes)
        shared_profiles &= _find_complete_profiles(*run).get(info.protocol, set())
    if not shared_profiles:
        raise InputError(
            f"The book has no profile with a complete record of each of {list(infos)}."
        )
    profile = _select_largest_profile(shared_profiles)
    return {
        key: recorded(
            info.experiment,
            info.dataset,
            info.protocol,
            profile,
            info.task,
            info.seed,
            **info.changes,
        )
        for key, info in infos.items()
    }


def find_recorded_directory(
    experiment: str,
    dataset: str,
    protocol: str,
    profile: str | None,
    task: str | None,
    seed: int,
    changes: Mapping[str, Any],
) -> Path | None:
    """Find the directory of one of the book's records.

    Parameters
    ----------
    experiment, dataset, protocol, profile, task, seed, changes
        As in `recorded`, except that no record matches a `profile` of None.

    Returns
    -------
    Path or None
    """
    runs = _iterate_recorded_runs(experiment, dataset, task, seed, changes)
    for directory, info in runs:
        if (info.protocol, info.profile) == (protocol, profile):
            return directory
    return None


def _iterate_recorded_runs(
    experiment: str,
    dataset: str,
    task: str | None,
    seed: int,
    changes: Mapping[str, Any],
) -> Iterator[tuple[Path, RecordInfo]]:
    """Yield the records that differ only in their protocol and profile."""
    expected = (dataset, task, seed, changes)
    for directory in find_record_directories(RESULTS_DIRECTORY / experiment):
        try:
            info = read_record_info(directory)
        except InputError:
            log.warning("%s is damaged, so its record is skipped.", directory)
            continue
        if (info.dataset, info.task, info.seed, info.changes) == expected:
            yield directory, info


def _find_complete_profiles(*run: Any) -> dict[str, set[Profile]]:
    """Map each recorded protocol to the profiles whose records have the most folds."""
    fold_counts: dict[str, dict[Profile, int]] = {}
    for _, info in _iterate_recorded_runs(*run):
        fold_counts.setdefault(info.protocol, {})[info.profile] = len(info.folds)
    return {
        protocol: {key for key in counts if counts[key] == max(counts.values())}
        for protocol, counts in fold_counts.items()
    }


def _select_largest_profile(profiles: Iterable[Profile]) -> Profile:
    return max(profiles, key=list(Profile).index)
