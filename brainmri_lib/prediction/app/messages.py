"""The page's text about a model, an abstention and an error."""

import os
import re
from pathlib import Path

from brainmri_lib.data.sequences import SEQUENCE_NAMES
from brainmri_lib.data.sources.cards import DATASET_CARDS
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.saving.model_file import ModelInfo
from brainmri_lib.methods.joint.abstention import NO_CLEAR_TUMOUR
from brainmri_lib.methods.joint.screening import INPUT_REASONS
from brainmri_lib.prediction.joint_predictor import BLANK

UNREADABLE_CAUSE = "it is damaged, incomplete or in an unsupported format"
# The readers' advice that applies to paths on the command line, and not to an upload.
COMMAND_LINE_ADVICE = re.compile(
    r" (Give|Pass|Name) [^.]*\b(directory|manifest)\b[^.]*\."
    r"|, or give (its|the) files one by one"
    r"|, (or split it )?with dcm2niix( for example)?"
)
ABSTENTION_ADVICE = {
    BLANK: "Check that the file shows a head in an image viewer, and export it again.",
    NO_CLEAR_TUMOUR: "If you expect a tumour, try a slice through its centre, in the "
    "MRI sequence that the model was trained on.",
    **dict.fromkeys(
        INPUT_REASONS.values(),
        "Use a contrast-enhanced T1 (T1-CE) scan that shows the skull. The check can "
        "be wrong, so if the scan is T1-CE, try another slice.",
    ),
}


def describe_training_data(info: ModelInfo) -> str:
    """Name a model's training set in a sentence.

    Parameters
    ----------
    info : ModelInfo

    Returns
    -------
    str
        With the contents of a public dataset, or "" if the model names no dataset.
    """
    if not (dataset := info.origin.get("dataset")):
        return ""
    contents = f": {card.contents}" if (card := DATASET_CARDS.get(dataset)) else "."
    return f"The model was trained on {dataset}{contents}"


def describe_expected_upload(info: ModelInfo, accepts_volumes: bool) -> str:
    """Say which files make one scan for a model.

    Parameters
    ----------
    info : ModelInfo
    accepts_volumes : bool
        Whether a model that was trained on slices can be applied to a volume.

    Returns
    -------
    str
    """
    slice_text = "one slice (such as PNG, JPEG, DICOM or .mat)"
    volume_text = "one volume (such as NIfTI, or all the files of a DICOM series)"
    if not info.reads_volumes:
        return f"Choose {slice_text}{f' or {volume_text}' if accepts_volumes else ''}."
    if info.sequences == ["image"]:
        return f"Choose {volume_text}."
    names = [SEQUENCE_NAMES[column] for column in info.sequences]
    file_name = f"case_{names[0].lower().replace('-', '')}.nii.gz"
    return (
        f"Choose one patient's volumes together: {', '.join(names)}. Each name must "
        f"give its MRI sequence, as in {file_name}. A 4D file needs its dataset.json."
    )


def get_abstention_advice(reason: str, info: ModelInfo) -> str:
    """Return what to try after a model has abstained.

    Parameters
    ----------
    reason : str
        `ScanPrediction.reason`, which may be any text.
    info : ModelInfo

    Returns
    -------
    str
    """
    default_advice = (
        "Use a scan like the training scans, uncropped and without annotations. "
        + describe_training_data(info)
    )
    return ABSTENTION_ADVICE.get(reason, default_advice.strip())


def describe_error(error: Exception, upload_directory: Path) -> str:
    """Describe an error without temporary paths, decoder text or command-line advice.

    Parameters
    ----------
    error : Exception
        Raised while an upload was read or predicted.
    upload_directory : Path

    Returns
    -------
    str

    Examples
    --------
    >>> directory = Path("temporary", "upload")
    >>> error = InputError(f"Cannot read {directory / 'a.png'}: broken data stream")
    >>> error.__cause__ = OSError("broken data stream")
    >>> describe_error(error, directory)
    'Cannot read a.png: it is damaged, incomplete or in an unsupported format.'
    """
    if not isinstance(error, InputError):
        return "The app could not process this upload."
    message, cause = str(error), error.__cause__
    while isinstance(cause, InputError):
        cause = cause.__cause__
    if decoder_text := str(cause or "").rstrip("."):
        message = message.replace(f": {decoder_text}", f": {UNREADABLE_CAUSE}")
    replacements = {
        f"{upload_directory}{os.sep}": "",
        f"The case {upload_directory}": "The upload",
        str(upload_directory): "the upload",
        f"{upload_directory.parent}{os.sep}": "",
        "It is damaged, or the suffix": "Perhaps the suffix",  # not to repeat the cause
    }
    for old, new in replacements.items():
        message = message.replace(old, new)
    message = re.sub("^the upload", "The upload", COMMAND_LINE_ADVICE.sub("", message))
    return message.rstrip(".") + "."
