"""Finding the patient ID in the names of files and directories."""

import re
from pathlib import PurePosixPath

import pandas as pd

from brainmri_lib.data.layouts.damaged_ids import normalise_id
from brainmri_lib.data.layouts.listing import get_stem
from brainmri_lib.data.layouts.patient_columns import (
    MIN_PATIENT_COUNT,
    MIN_REPEATED_FRACTION,
)

EXPLICIT_ID = re.compile(
    r"(?<![a-z0-9])("
    r"sub-(?!acute|dural|arachnoid|cortical|type)[a-z0-9]+"
    r"|tcga[-_][a-z0-9]{2}[-_][a-z0-9]{4}|brats-[a-z]+-\d+|ixi\d+"
    r"|oas\d_?\d+|\d{3}_s_\d{4}"
    r"|(?:patient|pat|pt|subject|subj|sub|participant|person|case|pid|mrn)"
    r"(?:[-_ ]?id)?(?:[-_ ][a-z]{0,3})?\d+"
    r")",
    re.IGNORECASE,
)
# P007 is a patient only if it recurs: p1.png can be a numbered image.
SHORT_ID = re.compile(r"(?<![a-z0-9])(p[-_]?\d+)", re.IGNORECASE)
SLICE_MARKER = re.compile(
    r"(?<![a-z])(?:slice|slc|sl|frame|z)[-_ ]?\d+"
    r"|(?<![a-z])(?:axial|coronal|sagittal)(?:[-_ ]?\d+$)?",
    re.IGNORECASE,
)


def find_ids_in_names(
    names: pd.Series, labels: pd.Series
) -> tuple[list[pd.Series], bool]:
    """Find the parts of image paths that may be patient IDs.

    Parameters
    ----------
    names : Series of str
        A POSIX path or an `id` for each image.
    labels : Series of str
        The images' classes, with the same index.

    Returns
    -------
    candidates : list of Series of str
        An ID for each image, for each candidate.
    is_unambiguous : bool
        True if there is one candidate, and the names say what it is: `sub-01`,
        `patient_7` and `P007`, or the only recurring part beside a slice number.
    """
    numbers = names.combine(labels, _extract_numbers)
    for pattern in (EXPLICIT_ID, SHORT_ID):
        ids = _unify_spellings(names.str.extract(pattern, expand=False).fillna(""))
        is_found = ids != ""
        is_recurring = _is_recurring(ids, numbers)
        if ids[is_found].nunique() > 1 and (
            pattern is EXPLICIT_ID or is_recurring[is_found].mean() >= 0.5
        ):
            if is_found.all() and not _is_class_name(ids, labels):
                return [ids], True
            # `case_7.png` beside `control_7.png` groups no images, so it cannot leak.
            if is_found.mean() >= 0.5 and not is_found.all() and is_recurring.any():
                return [ids[is_found]], False
    has_slice_markers = names.map(SLICE_MARKER.search).notna().all()
    # Without a slice number, a token in two classes is likely a per-class counter.
    strata = () if has_slice_markers else (labels,)
    candidates = {}
    for _, tokens in pd.DataFrame(map(_split_tokens, names), names.index).items():
        ids = _unify_spellings(tokens.fillna(""))
        has_digits = ids.str.contains(r"\d").all()
        if (
            ids.nunique() >= MIN_PATIENT_COUNT * (1 if has_digits else 2)
            and not _is_class_name(ids, labels)
            and _is_recurring(ids, numbers, *strata).mean() >= MIN_REPEATED_FRACTION
        ):
            candidates[tuple(ids.factorize()[0])] = ids
    candidate_ids = list(candidates.values())
    return candidate_ids, len(candidate_ids) == 1 and has_slice_markers and (
        candidate_ids[0] != ""
    ).all()


def _split_tokens(name: str) -> dict[str, str]:
    """Return the directories and the words of the stem, keyed by their position."""
    directories = PurePosixPath(name).parent.parts
    words = re.findall(r"[^\W_]+", SLICE_MARKER.sub(" ", get_stem(name)))
    return {f"directory {index}": part for index, part in enumerate(directories)} | {
        f"word {index}": word for index, word in enumerate(words)
    }


def _unify_spellings(ids: pd.Series) -> pd.Series:
    return ids.groupby(ids.map(normalise_id)).transform("min")


def _is_class_name(ids: pd.Series, labels: pd.Series) -> bool:
    return bool((ids.groupby(labels).nunique() == 1).all())


def _extract_numbers(name: str, label: str) -> str:
    """Return the numbers and planes in a path, apart from its class directory's."""
    parts = (part for part in name.split("/") if part != label)
    return " ".join(re.findall(r"(?i)\d+|axial|coronal|sagittal", "/".join(parts)))


def _is_recurring(ids: pd.Series, numbers: pd.Series, *strata: pd.Series) -> pd.Series:
    """Return whether each ID is in several names of one stratum, in any partition.

    Names must differ in `numbers`, so `train/7.png` and `test/7 - Copy.png` count once.
    """
    return (numbers.groupby([ids, *strata]).transform("nunique") > 1) & (ids != "")
