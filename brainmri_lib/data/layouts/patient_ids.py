"""Supplying the `patient` column of a listing that lacks one."""

from pathlib import Path

import pandas as pd

from brainmri_lib.data.formats import dicom_file, matlab
from brainmri_lib.data.formats.dicom_series import select_series
from brainmri_lib.data.layouts.damaged_ids import UNKNOWN_PATIENT
from brainmri_lib.data.layouts.listing import Listing, escape_undecodable
from brainmri_lib.data.layouts.patient_columns import find_candidate_columns
from brainmri_lib.data.layouts.patient_names import find_ids_in_names
from brainmri_lib.data.readers import has_suffix
from brainmri_lib.errors import InputError


def infer_patient_ids(listing: Listing, root: str | Path, strict: bool) -> Listing:
    """Take patient IDs from file headers or from file names, if they are unambiguous.

    Parameters
    ----------
    listing : Listing
        Returned unchanged if it has a `patient` column, or if there is no candidate.
    root : str or Path
        The directory from which the listing's paths start.
    strict : bool
        Whether ambiguous candidates are an error. Otherwise a note names them.

    Returns
    -------
    Listing

    Raises
    ------
    InputError
        If `strict`, and the candidates are ambiguous.
    """
    root = Path(root)
    table, notes = listing
    if "patient" in table:
        is_unknown = (
            table["patient"].str.casefold().isin([UNKNOWN_PATIENT, "anonymous"])
        )
        return (
            Listing(table.drop(columns="patient"), notes)
            if is_unknown.all()
            else listing
        )
    header_ids = _read_header_ids(root, table["image"])
    is_matlab = table["image"].str.lower().str.endswith(matlab.SUFFIXES).all()
    source = "cjdata.PID" if is_matlab else "the DICOM attribute PatientID"
    note = f"The patient IDs are taken from {source}."
    from_headers = Listing(table.assign(patient=header_ids), (*notes, note))
    # An anonymiser may write one ID for all files, or a new one for each.
    has_header_ids = header_ids.notna().all() and header_ids.nunique() > 1
    if has_header_ids and not header_ids.is_unique:
        return from_headers
    candidates = [f"the column '{column}'" for column in find_candidate_columns(table)]
    for names in (table["image"].map(escape_undecodable), table["id"]):
        name_candidates, is_unambiguous = find_ids_in_names(names, table["label"])
        if is_unambiguous and not candidates:
            note = "The patient IDs are taken from the names of the files."
            return Listing(table.assign(patient=name_candidates[0]), (*notes, note))
        candidates += [_describe_example(ids, names) for ids in name_candidates]
    if not candidates:
        return from_headers if has_header_ids else listing
    message = (
        "There is no 'patient' column, and the patient ID may be "
        f"{' or '.join(dict.fromkeys(candidates))}. Put the ID in a column named "
        f"'patient' in manifest.csv. If no ID exists, write '{UNKNOWN_PATIENT}' in "
        "every row of that column, for an image-level split."
    )
    if strict:
        raise InputError(f"{root}: {message}")
    return Listing(table, (*notes, message))


def _read_header_ids(root: Path, names: pd.Series) -> pd.Series:
    """Return each file's patient ID, up to the first file that has none."""
    ids = pd.Series(None, names.index, dtype=object)
    for row, name in names.items():
        try:
            patient_id = _read_header_id(root / name)
        except InputError:  # reported when the cohort is verified or audited
            break
        if not patient_id:
            break
        ids[row] = patient_id
    return ids


def _read_header_id(path: Path) -> str:
    if has_suffix(path, matlab.SUFFIXES):
        return matlab.remove_scan_letter(matlab.read_metadata(path).published_id)
    if path.is_dir():
        path = dicom_file.get_path(select_series(path)[0])
    header = dicom_file.is_dicom(path) and dicom_file.read_header(path)
    return str(header.get("PatientID") or "") if header else ""


def _describe_example(ids: pd.Series, names: pd.Series) -> str:
    row = ids.index[ids != ""][0]
    return f"'{ids[row]}' in '{names[row]}'"
