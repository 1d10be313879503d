"""A run's directory, where each fold is saved before all are merged into a record."""

import contextlib
import logging
import re
import shutil
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from brainmri_lib.atomic import write_files_atomically
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Pipeline
from brainmri_lib.evaluation.output_directory import lock_output_directory
from brainmri_lib.evaluation.records import (
    INFO_FILE,
    MODEL_FILE_TEMPLATE,
    RECORD_FILES,
    UNFINISHED_DIRECTORY,
    Record,
    merge_folds,
)
from brainmri_lib.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)


class FoldFitter(Protocol):
    """The members of `Run` that `RunDirectory` uses."""

    folds: list[int]

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats about the data."""

    def split(self, fold: int) -> object:
        """Raise InputError if the fold cannot be made."""

    def compute_key(self) -> str:
        """Hash everything that determines the result."""

    def fit_fold(self, fold: int, checkpoints: Checkpoints) -> tuple[Pipeline, Record]:
        """Fit and score one fold."""

    def save_model(self, pipeline: Pipeline, record: Record, path: Path) -> None:
        """Write one fold's model file."""


class RunDirectory[RunType: FoldFitter]:
    """The files of a run. Folds share no file, so any process may fit any of them.

    Parameters
    ----------
    run : Run
    output_directory : str or Path
        The directory of the record and the model files.
    fold : int, optional
        The only fold to fit. The default is all of the run's folds.
    overwrite : bool, default False
        Whether a finished run in `output_directory` may be replaced.

    Attributes
    ----------
    work_directory : Path
        Holds the checkpoints and the finished folds until they are merged.
    """

    def __init__(
        self,
        run: RunType,
        output_directory: str | Path,
        fold: int | None = None,
        overwrite: bool = False,
    ) -> None:
        self.run, self.overwrite = run, overwrite
        self.output_directory = Path(output_directory).expanduser()
        self.folds = run.folds if fold is None else [fold]
        for fold_number in self.folds:
            run.split(fold_number)  # an impossible fold fails before any training
        unfinished_directory = self.output_directory / UNFINISHED_DIRECTORY
        self.work_directory = unfinished_directory / run.compute_key()
        with lock_output_directory(self.output_directory):
            self._check_replaceable()
            self.work_directory.mkdir(parents=True, exist_ok=True)
        for note in run.notes:
            log.info(note)
        for other in set(unfinished_directory.glob("*")) - {self.work_directory}:
            log.warning(
                "%s is of other data, settings or code, so it is not used.", other
            )

    def complete(self) -> Record:
        """Fit the missing folds and merge them, with the directory locked throughout.

        Returns
        -------
        Record
        """
        with lock_output_directory(self.output_directory):
            for fold in self.folds:
                self.fit_fold(fold)
            return self._save_merged_record()

    def list_missing_folds(self) -> list[int]:
        """List the folds that have no record, or a damaged one."""
        return [
            fold
            for fold in self.folds
            if not load_if_intact(self._get_fold_directory(fold))
        ]

    def fit_fold(self, fold: int) -> None:
        """Fit and save one fold, resuming from its checkpoints.

        Parameters
        ----------
        fold : int
        """
        # A worker whose client has disconnected may still be fitting this fold.
        with FileLock(self.work_directory / f"fold-{fold}.lock"):
            self._check_replaceable()
            if load_if_intact(self._get_fold_directory(fold)):
                log.info("Fold %d is already done.", fold)
            else:
                self._fit_and_save_fold(fold)

    def finish(self) -> Record:
        """Merge the fitted folds into the run's record.

        Returns
        -------
        Record
        """
        with lock_output_directory(self.output_directory):
            return self._save_merged_record()

    def _fit_and_save_fold(self, fold: int) -> None:
        directory = self._get_fold_directory(fold)
        log.info("%s fold %d.", "Resuming" if directory.exists() else "Fitting", fold)
        checkpoints = Checkpoints(directory / "checkpoints")
        pipeline, record = self.run.fit_fold(fold, checkpoints)
        with write_files_atomically(directory, INFO_FILE, RECORD_FILES) as staging:
            model_path = staging / MODEL_FILE_TEMPLATE.format(fold)
            self.run.save_model(pipeline, record, model_path)
            record.write_files(staging)
        shutil.rmtree(checkpoints.directory, ignore_errors=True)

    def _save_merged_record(self) -> Record:
        self._check_replaceable()  # another run may have finished here meanwhile
        directories = list(map(self._get_fold_directory, self.folds))
        record = merge_folds(list(map(Record.load, directories)))
        previous_names = list_output_names(self.output_directory)
        with write_files_atomically(
            self.output_directory, INFO_FILE, previous_names
        ) as staging_directory:
            for directory in directories:
                for path in find_model_files(directory).values():
                    shutil.copyfile(path, staging_directory / path.name)
            record.write_files(staging_directory)
        for directory in directories:
            shutil.rmtree(directory)
            directory.with_suffix(".lock").unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # another run's progress is kept
            self.work_directory.rmdir()
            self.work_directory.parent.rmdir()
        return record

    def _get_fold_directory(self, fold: int) -> Path:
        return self.work_directory / f"fold-{fold}"

    def _check_replaceable(self) -> None:
        check_replaceable(self.output_directory, self.overwrite or self._is_merged())

    def _is_merged(self) -> bool:
        """Return whether this run was killed between saving and cleaning up."""
        saved = load_if_intact(self.output_directory)
        if not saved or self.list_missing_folds():
            return False
        records = [Record.load(self._get_fold_directory(fold)) for fold in self.folds]
        return saved.info == merge_folds(records).info


def check_replaceable(output_directory: Path, overwrite: bool) -> None:
    """Raise InputError if writing a record would replace files without permission.

    Parameters
    ----------
    output_directory : Path
    overwrite : bool
        Whether a record may be replaced. Other files with its names never are.
    """
    names = list_output_names(output_directory)
    if names and INFO_FILE not in names:
        raise InputError(
            f"{output_directory} already holds {names[0]}, which is not part of a "
            "run's record, so --overwrite does not replace it. Choose another --out."
        )
    if names and not overwrite:
        raise InputError(
            f"{output_directory} already holds {INFO_FILE}. Choose another directory, "
            "or pass --overwrite to replace that run."
        )


def load_if_intact(run_directory: str | Path) -> Record | None:
    """Load a record, or return None if it is missing or damaged.

    Parameters
    ----------
    run_directory : str or Path

    Returns
    -------
    Record or None
    """
    with contextlib.suppress(InputError):
        return Record.load(run_directory)
    return None


def find_model_files(run_directory: str | Path) -> dict[int, Path]:
    """Find the model file of each fold.

    Parameters
    ----------
    run_directory : str or Path

    Returns
    -------
    dict of int to Path
        The files by fold number, in ascending order.
    """
    pattern = re.compile(MODEL_FILE_TEMPLATE.format(r"(\d+)"))
    paths = Path(run_directory).glob(MODEL_FILE_TEMPLATE.format("*"))
    matches = [(pattern.fullmatch(path.name), path) for path in paths]
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def list_output_names(run_directory: Path) -> list[str]:
    """List the names of the record's files and the model files in a directory.

    Parameters
    ----------
    run_directory : Path
    """
    names = [name for name in RECORD_FILES if (run_directory / name).exists()]
    return names + [path.name for path in find_model_files(run_directory).values()]
