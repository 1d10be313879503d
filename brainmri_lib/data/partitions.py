"""The train, validation and test partitions that come with a dataset."""

import re
import unicodedata
from functools import lru_cache
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from brainmri_lib.data.cohort import FILE_COLUMNS
from brainmri_lib.errors import InputError

TRAIN, VALIDATION, TEST = "train", "validation", "test"
DATA_COLUMNS = ["id", "source_id", "label", "patient", *FILE_COLUMNS]
PARTITION_PATTERNS = {
    TRAIN: r"train(ing)?|trainval",
    VALIDATION: r"val(id(ate|ation)?)?|dev|eval(uation)?",
    TEST: r"test(ing)?|holdout|heldout",
}


def split_words(name: str) -> list[str]:
    """Split a name into lower-case words and numbers, at punctuation and camel case.

    Parameters
    ----------
    name : str

    Returns
    -------
    list of str

    Examples
    --------
    >>> split_words("segTrain_01")
    ['seg', 'train', '01']
    """
    spaced_name = re.sub(
        r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)
    )
    return re.findall(r"\d+|[^\W\d_]+", spaced_name.casefold())


@lru_cache(1024)  # it is called for each directory of each image
def parse_partition(name: str) -> str:
    """Return the partition that a directory name or a manifest value stands for.

    Parameters
    ----------
    name : str
        For example "Testing", "val_set", "seg_train" or "imagesTr".

    Returns
    -------
    str
        "train", "validation" or "test", or "" if `name` names none or several.
    """
    if match := re.fullmatch(r"(?:images|labels)(Tr|Va|Ts)", name):
        return {"Tr": TRAIN, "Va": VALIDATION, "Ts": TEST}[match[1]]
    words = split_words(re.sub(r"(?i)(hold|held)[ _-]out", r"\1out", name))
    partitions = [
        partition
        for partition, pattern in PARTITION_PATTERNS.items()
        if any(re.fullmatch(rf"({pattern})(set|data|images)?", word) for word in words)
    ]
    return partitions[0] if len(partitions) == 1 else ""


def find_directory_partition(name: str) -> str:
    """Return the partition of the innermost directory whose name stands for one.

    Parameters
    ----------
    name : str
        A file's relative POSIX path, such as "Training/glioma/1.png".

    Returns
    -------
    str
        "train", "validation" or "test", or "" if no directory names a partition.
    """
    directories = reversed(PurePosixPath(name).parent.parts)
    return next(filter(None, map(parse_partition, directories)), "")


def find_partition_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that assign rows to partitions, with `split` first.

    Parameters
    ----------
    table : DataFrame
        A cohort's table.

    Returns
    -------
    list of str
        `split` if any of its values names a partition, and each other column in which
        all values do, apart from blank ones. They may name only one partition.
    """
    columns = []
    for column, values in table.drop(columns=DATA_COLUMNS, errors="ignore").items():
        names = [str(value) for value in values.unique() if value != ""]
        is_match = any if column == "split" else all
        if names and is_match(map(parse_partition, names)):
            columns.append(column)
    return sorted(columns, key=lambda column: column != "split")


def find_split_column(table: pd.DataFrame) -> str | None:
    """Return the first partition column that names two partitions or more.

    Parameters
    ----------
    table : DataFrame
        A cohort's table.

    Returns
    -------
    str or None
        None if the table has no given split.
    """
    for column in find_partition_columns(table):
        if len(set(map(parse_partition, map(str, table[column].unique()))) - {""}) > 1:
            return column
    return None


def read_partitions(table: pd.DataFrame) -> np.ndarray:
    """Return each row's role in the split that `find_split_column` finds.

    Parameters
    ----------
    table : DataFrame
        A cohort's table.

    Returns
    -------
    ndarray of object, shape (row_count,)
        "train", "validation" or "test". Of only two partitions, the later is "test"
        and the earlier "train".

    Raises
    ------
    InputError
        If a row is in no partition.
    """
    column = find_split_column(table)
    names = table[column].astype(str)
    partitions = names.map({name: parse_partition(name) for name in names.unique()})
    if (is_unassigned := partitions == "").any():
        row = table[is_unassigned].iloc[0]
        raise InputError(
            f"The {column} of '{row['id']}' is '{row[column]}', where train, "
            "validation or test is expected. Assign every image to one of them."
        )
    present_partitions = [
        name for name in PARTITION_PATTERNS if (partitions == name).any()
    ]
    if len(present_partitions) == 2:
        partitions = partitions.map(
            dict(zip(present_partitions, (TRAIN, TEST), strict=True))
        )
    return partitions.to_numpy(dtype=object, copy=True)
