"""What the audit and comparison reports share: one self-contained HTML file each."""

import base64
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from brainmri_lib.atomic import write_atomically
from brainmri_lib.data.readers import is_volume, read_image, read_volume
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.planes import extract_middle_slice

# The first bytes of a report, by which a later one recognises a file it may replace.
SIGNATURE_TEMPLATE = "<!doctype html><!-- brainmri {} -->"


def check_report_path(path: str | Path, report_type: str) -> None:
    """Check that a report can be written without replacing any other kind of file.

    Parameters
    ----------
    path : str or Path
    report_type : {"audit", "comparison"}

    Raises
    ------
    InputError
        If the parent directory cannot be written, or if `path` exists and is not a
        report of this type.
    """
    path = Path(path).expanduser()
    directory = next(filter(os.path.lexists, path.absolute().parents))
    if not (Path(directory).is_dir() and os.access(directory, os.W_OK)):
        raise InputError(
            f"{directory} is not a writable directory. Choose another --out."
        )
    if os.path.lexists(path) and not _has_signature(path, report_type):
        raise InputError(
            f"{path} exists and is not an earlier {report_type} report. Choose another "
            "--out."
        )


def write_html_report(
    path: str | Path, report_type: str, template_name: str, context: Mapping[str, Any]
) -> None:
    """Render a Jinja template with HTML escaping, and write it atomically.

    Parameters
    ----------
    path : str or Path
    report_type : {"audit", "comparison"}
    template_name : str
        The template's path within the library, such as "audit/report.html".
    context : mapping of str to object
        The template's variables.

    Raises
    ------
    InputError
        As `check_report_path` does.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]), autoescape=True
    )
    page = environment.get_template(template_name).render(context)
    check_report_path(path, report_type)
    signature = SIGNATURE_TEMPLATE.format(report_type)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(signature + page, "utf-8", errors="replace")


def read_thumbnail(path: str | Path, size: int) -> np.ndarray:
    """Read an image, or a volume's middle slice, with its aspect ratio preserved.

    Parameters
    ----------
    path : str or Path
    size : int
        The length of the thumbnail's longer side, in pixels.

    Returns
    -------
    ndarray of uint8, shape (height, width)
    """
    path = Path(path).expanduser()
    if is_volume(path):
        pixels = extract_middle_slice(np.asarray(read_volume(path).dataobj))
    else:
        pixels = read_image(path)
    height, width = (max(1, size * side // max(pixels.shape)) for side in pixels.shape)
    return np.asarray(Image.fromarray(pixels).resize((width, height)))


def encode_image(pixels: np.ndarray) -> str:
    """Encode an image as a JPEG data URL.

    Parameters
    ----------
    pixels : ndarray of uint8, shape (height, width) or (height, width, 3)

    Returns
    -------
    str
    """
    buffer = io.BytesIO()
    # Chroma subsampling would blur the colour of a thin contour.
    Image.fromarray(pixels).save(buffer, "jpeg", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _has_signature(path: Path, report_type: str) -> bool:
    if not path.is_file():
        return False
    signature = SIGNATURE_TEMPLATE.format(report_type).encode()
    with path.open("rb") as file:
        return file.read(len(signature)) == signature
