"""Finding the patient ID among the columns of a manifest without `patient`."""

import re

import pandas as pd

from brainmri_lib.data.cohort import FILE_COLUMNS
from brainmri_lib.data.partitions import split_words

# These patterns match a column name without its spaces and punctuation.
ID_SUFFIX = r"(id|uid|identifier|no|nr|num|number|code|key|name)"
PERSON = r"patient(en)?|paciente|pat|pt|subject|subj|sub|participant|person|individual"
PATIENT_COLUMN = (
    rf"(anon|anonymi[sz]ed|id)?({PERSON}){ID_SUFFIX}?|({PERSON})?mrn|usubjid|pseudonym"
    r"|(medicalrecord|nhs|chart|hospital)(no|num|number)|medicalrecord(id)?"
)
# These can also number images, so they are used only if their values recur.
CASE_COLUMN = rf"case{ID_SUFFIX}?|[pser]id"
# One patient can have several of these, so they are never used without confirmation.
EXAMINATION_COLUMN = (
    r"(study|exam|examination|accession|series|scan|volume|visit|session|encounter)"
    rf"(instance)?{ID_SUFFIX}?"
)
NON_ID_COLUMN = (
    r"id|label|split|synthetic|.*(age|sex|gender|grade|site|hospital|scanner|plane|fold"
    r"|slices?|width|height|size|year|survival|days|type|class)"
    r"(id|no|num|number|index|idx)?"
)
MIN_PATIENT_COUNT = 5
MIN_REPEATED_FRACTION = 0.8


def find_patient_column(table: pd.DataFrame) -> str | None:
    """Return the column whose name says that it identifies patients.

    Parameters
    ----------
    table : DataFrame
        The cells of a manifest, as text.

    Returns
    -------
    str or None
        None if there is no such column, or if several group the rows differently.
    """
    columns = _match_columns(table, PATIENT_COLUMN) + [
        column
        for column in _match_columns(table, CASE_COLUMN)
        if MIN_PATIENT_COUNT <= table[column].nunique() < len(table)
    ]
    groupings = {tuple(table[column].factorize()[0]) for column in columns}
    return columns[0] if len(groupings) == 1 else None


def find_candidate_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that may identify patients, by their name or their values.

    Parameters
    ----------
    table : DataFrame
        The cells of a manifest, as text.

    Returns
    -------
    list of str
    """
    named_columns = _match_columns(table, f"{PATIENT_COLUMN}|{CASE_COLUMN}")
    examination_columns = _match_columns(table, EXAMINATION_COLUMN)
    excluded_columns = {*FILE_COLUMNS, *_match_columns(table, NON_ID_COLUMN)}
    candidates = []
    for column in table.columns.difference(
        list(excluded_columns - set(named_columns)), sort=False
    ):
        values = table[column][table[column] != ""]
        is_repeated = values.duplicated(keep=False)
        if column in named_columns:
            candidates.append(column)
        elif values.nunique() >= MIN_PATIENT_COUNT and is_repeated.any():
            is_named = column in examination_columns or re.search(
                rf"\b({PERSON}|mrn|id)\b", " ".join(split_words(column))
            )
            is_frequent = is_repeated.sum() >= MIN_REPEATED_FRACTION * len(table)
            if is_named or (is_frequent and _resembles_ids(values, table["label"])):
                candidates.append(column)
    return candidates


def _match_columns(table: pd.DataFrame, pattern: str) -> list[str]:
    """Match names, and skip columns that are blank throughout."""
    return [
        column
        for column in table
        if re.fullmatch(pattern, "".join(split_words(column)))
        and (table[column] != "").any()
    ]


def _resembles_ids(values: pd.Series, labels: pd.Series) -> bool:
    """Return whether the values are codes, or are many and each has a single label."""
    if values.str.fullmatch(r"[\w-]*\d{3}[\w-]*").all():
        return True
    label_counts = labels.groupby(values).nunique()
    has_many_values = len(label_counts) >= MIN_PATIENT_COUNT * labels.nunique()
    is_label_constant = labels.nunique() > 1 and (label_counts == 1).mean() >= 0.9
    return bool(has_many_values and is_label_constant)
