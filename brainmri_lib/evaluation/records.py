"""A record: the predictions of a run, and the description of how they were made."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from brainmri_lib.atomic import write_files_atomically
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.integrity import check_csv_structure, compute_checksum
from brainmri_lib.evaluation.record_info import RecordInfo
from brainmri_lib.options import Protocol

INFO_FILE, PREDICTIONS_FILE = "record.json", "predictions.csv"
HISTORY_FILE, MASKS_FILE = "history.csv", "masks.npz"
RECORD_FILES = (INFO_FILE, PREDICTIONS_FILE, HISTORY_FILE, MASKS_FILE)
MODEL_FILE_TEMPLATE = "fold-{}.safetensors"
UNFINISHED_DIRECTORY = (
    "unfinished"  # holds a run in progress, inside its output directory
)
# The fields of a record that a model file repeats:
ORIGIN_FIELDS = {
    "dataset",
    "synthetic",
    "fingerprint",
    "protocol",
    "profile",
    "seed",
    "commit",
}
TEXT_COLUMNS = r"^(id|source_id|patient|label|predicted(_.*)?)$"
NUMERIC_COLUMNS = r"^(fold|dice|hd95|tumour_share|score_.*)$"
REQUIRED_COLUMNS = ["id", "patient", "fold", "label"]
FORMULA_START = r"[=+\-@\t\r']"  # the apostrophe is our escape, so it needs one too


class _Checksums(BaseModel):
    """The field of `record.json` that describes the other files, and not the run."""

    checksums: dict[str, str] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The result of a run.

    Attributes
    ----------
    info : RecordInfo
    predictions : DataFrame
        One row per test image, with `id`, `patient`, `fold`, `label` and the outputs.
    history : DataFrame
        One row per fold and epoch.
    masks : dict of str to ndarray of bool, shape (height, width)
        A few predicted masks per fold, by image ID.

    Examples
    --------
    >>> from brainmri_lib.results import recorded
    >>> record = recorded("maqsood", "figshare", profile="course")
    >>> record.source, len(record.predictions)
    ('figshare, patient, course, 5 folds', 3064)
    """

    info: RecordInfo
    predictions: pd.DataFrame
    history: pd.DataFrame
    masks: dict[str, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Record of {self.info.experiment} on {self.source}>"

    @property
    def data(self) -> str:
        """The name of the dataset, marked if it is synthetic."""
        return self.info.dataset + (" (synthetic)" if self.info.synthetic else "")

    @property
    def protocol(self) -> str:
        """The protocol, marked as leaky if it is not a patient-level split."""
        if self.info.is_external:
            return "external validation"
        if self.info.is_image_level:
            return "image-level split"
        is_leaky = self.info.protocol != Protocol.PATIENT
        return f"{self.info.protocol}{' (leaky)' if is_leaky else ''}"

    @property
    def folds_title(self) -> str:
        """The tested folds in words, such as "fold 1" or "5 folds"."""
        if origin := self.info.model_origin:
            name = origin["dataset"] + " (synthetic)" * origin["synthetic"]
            return f"model of {name} fold {origin['fold']}"
        if self.info.given_split:
            return "given test set"
        numbers = [fold.fold for fold in self.info.folds]
        return f"fold {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} folds"

    @property
    def source(self) -> str:
        """The data, protocol, profile and folds, which label every figure of it."""
        return f"{self.data}, {self.protocol}, {self.info.profile}, {self.folds_title}"

    def select_fold(self, fold: int) -> Self:
        """Select one fold, for example to pair it with an ablation on that fold.

        Parameters
        ----------
        fold : int

        Returns
        -------
        Record
        """
        folds = [info for info in self.info.folds if info.fold == fold]
        if not folds:
            raise InputError(f"The record of {self.source} has no fold {fold}.")
        info = self.info.model_copy(
            update={"folds": folds, "seconds": folds[0].seconds}
        )
        predictions, history = (
            table[table["fold"] == fold].reset_index(drop=True)
            for table in (self.predictions, self.history)
        )
        masks = {id_: self.masks[id_] for id_ in predictions["id"] if id_ in self.masks}
        return type(self)(info, predictions, history, masks)

    def save(self, run_directory: str | Path) -> None:
        """Save the record atomically, replacing any record in the directory.

        Parameters
        ----------
        run_directory : str or Path
            The record's directory. Other files in it are kept.
        """
        with write_files_atomically(
            run_directory, INFO_FILE, RECORD_FILES
        ) as staging_directory:
            self.write_files(staging_directory)

    def write_files(self, staging_directory: Path) -> None:
        """Write the record's files as part of a larger atomic write.

        Parameters
        ----------
        staging_directory : Path
            An existing directory that holds no record.
        """
        predictions = _map_text(self.predictions, escape_formulas)
        for name, table in {
            PREDICTIONS_FILE: predictions,
            HISTORY_FILE: self.history,
        }.items():
            table.to_csv(staging_directory / name, index=False, float_format="%.5g")
        if self.masks:
            ids, masks = list(self.masks), np.stack(list(self.masks.values()))
            np.savez_compressed(staging_directory / MASKS_FILE, ids=ids, masks=masks)
        names = [PREDICTIONS_FILE, HISTORY_FILE, *([MASKS_FILE] if self.masks else [])]
        fields = json.loads(self.info.model_dump_json())
        fields["checksums"] = {
            name: compute_checksum(staging_directory / name) for name in names
        }
        text = json.dumps(fields, indent=2, ensure_ascii=False)
        (staging_directory / INFO_FILE).write_text(text + "\n", "utf-8")

    @classmethod
    def load(cls, run_directory: str | Path) -> Self:
        """Load a record, and verify that it is complete.

        Parameters
        ----------
        run_directory : str or Path
            The record's directory.

        Returns
        -------
        Record

        Raises
        ------
        InputError
            If a file is missing, truncated or damaged, or has an unknown format.
        """
        directory = Path(run_directory).expanduser()
        with _report_damage(directory):
            info, checksums = _read_info(directory)
            predictions = _read_predictions(directory)
            _check_row_counts(predictions, info)
            if checksums is None:
                _check_structure(directory, predictions)
            else:
                _verify_checksums(directory, checksums)
            history = pd.read_csv(directory / HISTORY_FILE)
            return cls(info, predictions, history, _read_masks(directory))


def merge_folds(records: Sequence[Record]) -> Record:
    """Merge the records of one run's folds.

    Parameters
    ----------
    records : sequence of Record

    Returns
    -------
    Record
    """
    infos = [record.info for record in records]
    environments = {
        environment.model_dump_json(): environment
        for info in infos
        for environment in info.environments
    }
    update = {
        "folds": [fold for info in infos for fold in info.folds],
        "seconds": round(sum(info.seconds for info in infos), 1),
        # A run may resume on another machine or commit; the record names each.
        "hardware": "; ".join(dict.fromkeys(info.hardware for info in infos)),
        "environments": list(environments.values()),
        "commit": "; ".join(dict.fromkeys(i.commit for i in infos if i.commit)) or None,
    }
    return Record(
        infos[-1].model_copy(update=update),
        pd.concat([record.predictions for record in records], ignore_index=True),
        pd.concat([record.history for record in records], ignore_index=True),
        {id_: mask for record in records for id_, mask in record.masks.items()},
    )


def read_record_info(run_directory: str | Path) -> RecordInfo:
    """Read only `record.json`, which is much faster than `Record.load`.

    Parameters
    ----------
    run_directory : str or Path

    Returns
    -------
    RecordInfo
    """
    with _report_damage(Path(run_directory).expanduser()):
        return _read_info(Path(run_directory).expanduser())[0]


@contextmanager
def _report_damage(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(
            f"{directory} is not a whole record that this version reads: {error}"
        ) from error


def _read_info(directory: Path) -> tuple[RecordInfo, dict[str, str] | None]:
    contents = (directory / INFO_FILE).read_bytes()
    try:
        checksums = _Checksums.model_validate_json(contents).checksums
        return RecordInfo.model_validate_json(contents), checksums
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "syntax"
        raise ValueError(f"{INFO_FILE}, {location}: {first_error['msg']}.") from error


def _verify_checksums(directory: Path, checksums: dict[str, str]) -> None:
    for name in (PREDICTIONS_FILE, HISTORY_FILE, MASKS_FILE):
        is_expected = name in checksums or (directory / name).exists()
        if is_expected and compute_checksum(directory / name) != checksums.get(name):
            raise ValueError(
                f"{name} does not match its checksum in {INFO_FILE}, so it was "
                "truncated or modified. Restore the file, or repeat the run."
            )


def _check_row_counts(predictions: pd.DataFrame, info: RecordInfo) -> None:
    if missing := [name for name in REQUIRED_COLUMNS if name not in predictions]:
        raise ValueError(f"{PREDICTIONS_FILE} lacks the columns {missing}.")
    expected = sum(fold.images.get("test", 0) for fold in info.folds)
    if len(predictions) != expected:
        raise ValueError(
            f"{PREDICTIONS_FILE} has {len(predictions)} rows, not {expected}."
        )
    if not info.folds:
        raise ValueError(f"{INFO_FILE} lists no folds.")


def _check_structure(directory: Path, predictions: pd.DataFrame) -> None:
    """Detect the damage that is visible in a record without checksums."""
    check_csv_structure(directory / PREDICTIONS_FILE)
    check_csv_structure(directory / HISTORY_FILE)
    for name, column in predictions.filter(regex=NUMERIC_COLUMNS).items():
        if not pd.api.types.is_numeric_dtype(column):
            raise ValueError(
                f"{PREDICTIONS_FILE} has text in the numeric column {name}."
            )
    has_masks = {"dice", "tumour_share"} <= set(predictions) and any(
        predictions["tumour_share"] > 0
    )
    if has_masks and not (directory / MASKS_FILE).exists():
        raise ValueError(f"{MASKS_FILE} is missing.")


def _read_predictions(directory: Path) -> pd.DataFrame:
    contents = (directory / PREDICTIONS_FILE).read_bytes()
    names = next(csv.reader([contents.partition(b"\n")[0].decode("utf-8-sig")]), [])
    # Read as text, or patient 007 would become 7 and patient NA would be missing.
    types = {name: str for name in names if re.match(TEXT_COLUMNS, name)}
    table = pd.read_csv(
        io.BytesIO(contents), dtype=types, keep_default_na=False, na_values=[""]
    )
    if b"'" not in contents:
        return table
    return _map_text(table, lambda column: column.str.removeprefix("'"))


def _read_masks(directory: Path) -> dict[str, np.ndarray]:
    if not (directory / MASKS_FILE).exists():
        return {}
    try:
        with (directory / MASKS_FILE).open("rb") as file, np.load(file) as saved:
            return dict(zip(saved["ids"].tolist(), saved["masks"], strict=True))
    except Exception as error:  # zipfile, zlib and NumPy each raise their own types
        raise ValueError(f"{MASKS_FILE} is damaged ({error}).") from error


def escape_formulas(column: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would run as a formula.

    Parameters
    ----------
    column : Series of str

    Returns
    -------
    Series of str
    """
    return column.mask(column.str.match(FORMULA_START), "'" + column)


def _map_text(
    table: pd.DataFrame, function: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    text = table.filter(regex=TEXT_COLUMNS)
    return table.assign(**{name: function(text[name]) for name in text})
