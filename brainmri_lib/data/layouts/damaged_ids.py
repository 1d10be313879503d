"""Patient IDs that a spreadsheet has converted, which splits or merges patients."""

import re
from collections.abc import Iterator

import pandas as pd

# Abbreviated and full names in English, German, French, Spanish, Italian, Portuguese
# and Dutch.
MONTH = (
    r"(?:jan(?:uary?|v|vier|eiro|uari)?|jän|ene(?:ro)?|gen(?:naio)?"
    r"|feb(?:ruary?|rero|braio|ruari)?|f[eé]v(?:r|rier|ereiro)?"
    r"|mar(?:ch|s|zo|ço)?|märz?|mrz|mrt|maart|a[pb]r(?:ile?)?|avr(?:il)?"
    r"|ma[iy]o?|mag(?:gio)?|mei|jun(?:e|io?|ho)?|juin|giu(?:gno)?"
    r"|jul(?:y|io?|ho)?|juil(?:let)?|lug(?:lio)?|aug(?:ust)?|ago(?:sto)?|ao[uû]t"
    r"|sep(?:t|tember|tembre|tiembre)?|set|o[ck]t(?:ober|obre|ubre)?|ott|out"
    r"|nov(?:ember|embre|iembre)?|d[eé][cz](?:ember|embre)?|dic(?:iembre|embre)?)\.?"
)
YEAR, SEPARATOR = r"(?:19|20)\d\d", r"[-/., ]+"
DATE_PATTERNS = (
    rf"(?:\d\d?|{YEAR}){SEPARATOR}{MONTH}(?:{SEPARATOR}(?:\d\d?|{YEAR}))?",
    rf"{MONTH}{SEPARATOR}(?:\d\d?|{YEAR})(?:{SEPARATOR}(?:\d\d|{YEAR}))?",
    rf"\d\d?{MONTH}(?:\d\d|{YEAR})",
    rf"{YEAR}{SEPARATOR}\d\d?{SEPARATOR}\d\d?\.?",
    rf"\d\d?{SEPARATOR}\d\d?{SEPARATOR}{YEAR}",
    r"\d\d?/\d\d?/\d\d|[0-3]\d\.[01]\d\.(?:\d\d)?",
    r"(?:\d+[年년] ?)?\d\d?[月월] ?\d\d?[日일]",
)
TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m|z)?"
CONVERSIONS = {
    "scientific notation": r"\d(?:[.,]\d+)?e[+-]\d+|\d[.,]\d+e\d+",
    "a date": rf"(?:{'|'.join(DATE_PATTERNS)})(?:[ t]{TIME})?",
    "a time": TIME,
    "an error value": r"#{3,}|#[^\W\d_][\w/]*[!?]|#n/?[adv]|err:\d+",
}
UNKNOWN_PATIENT = "unknown"  # in every row, it declares that no patient ID exists
MISSING_VALUE = r"n/a|nan|<na>|null|none|unknown|missing|-?inf|[-?.]+"
SPREADSHEET_DIGIT_COUNT = 15  # a spreadsheet replaces any further digits with zeros
REMEDY = (
    "Restore the IDs from their source, and import the column as text. If the ID is "
    "correct, put a letter in front of every ID"
)


def find_damaged_ids(patients: pd.Series) -> Iterator[tuple[pd.Series, str]]:
    """Check patient IDs for each kind of spreadsheet conversion.

    Parameters
    ----------
    patients : Series of str

    Yields
    ------
    is_damaged : Series of bool
        True for each ID that fails one check.
    problem : str
        The rest of a sentence that starts with the ID.
    """
    for description, pattern in CONVERSIONS.items():
        matches = patients.map(re.compile(pattern, re.IGNORECASE).fullmatch).notna()
        yield matches, f"looks like a spreadsheet conversion to {description}. {REMEDY}"
    is_missing = patients.str.fullmatch(MISSING_VALUE, case=False)
    yield (
        is_missing & ~patients.str.casefold().eq(UNKNOWN_PATIENT).all(),
        "marks a missing ID, so the image may belong to any other patient. Give its "
        f"ID, remove the row, or write '{UNKNOWN_PATIENT}' in every row",
    )
    prefixes = patients.str[:SPREADSHEET_DIGIT_COUNT]
    yield (
        patients.str.fullmatch(rf"\d{{{SPREADSHEET_DIGIT_COUNT}}}0+")
        & (patients.groupby(prefixes).transform("nunique") > 1),
        f"looks like a spreadsheet conversion of a longer number. {REMEDY}",
    )
    yield (
        patients != patients.groupby(patients.map(normalise_id)).transform("first"),
        "differs from an earlier one only in zeros or punctuation. Spell them "
        "alike if they are one person, and rename one if they are two",
    )


def normalise_id(patient: str) -> str:
    """Return an ID without letter case, leading zeros, punctuation or number format.

    Parameters
    ----------
    patient : str
        A patient ID.

    Returns
    -------
    str
        A key that is equal for different spellings of one ID.

    Examples
    --------
    >>> normalise_id("P-007"), normalise_id("p7")
    ('p 7', 'p 7')
    """
    if re.fullmatch(r"\d{1,3}([,.' ]\d{3})+", patient):
        patient = re.sub(r"\D", "", patient)
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"[.,]0+$", "", patient.casefold()))
    return " ".join(part.lstrip("0") or "0" for part in parts)
