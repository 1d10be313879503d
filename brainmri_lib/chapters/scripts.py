"""The chapters' scripts, in the book's order."""

import re
from pathlib import Path
from typing import NamedTuple

import jupytext
import yaml
from nbformat import NotebookNode

from brainmri_lib.chapters.markup import validate_markup
from brainmri_lib.options import Profile, Protocol

# A wheel holds the book's sources in this directory, and a checkout in its root.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
ROOT = (
    _PACKAGE_DIRECTORY
    if (_PACKAGE_DIRECTORY / "_toc.yml").exists()
    else _PACKAGE_DIRECTORY.parents[1]
)
# The script in nbs/ that is a notebook, but not a chapter.
REPRODUCTION_NOTEBOOK_NAME = "reproduce"


class Parameters(NamedTuple):
    """The values of a chapter's `parameters` cell.

    Attributes
    ----------
    data : {"practice", "real"}
        Whether the chapter runs on synthetic or real datasets.
    protocol : {"patient", "published", "official"}
        How the data is split.
    profile : {"quick", "course", "paper"}
        The size of the training runs.
    seed : int
        The seed of the chapter's random number generators.
    """

    data: str = "practice"
    protocol: str = Protocol.PATIENT.value
    profile: str = Profile.QUICK.value
    seed: int = 0


def list_chapter_names() -> list[str]:
    """Return the chapters' names, in the order of `_toc.yml`."""
    contents = yaml.safe_load((ROOT / "_toc.yml").read_text("utf-8"))
    files = [page["file"] for part in contents["parts"] for page in part["chapters"]]
    return [file.removeprefix("nbs/") for file in files if file.startswith("nbs/")]


def read_chapter(name: str, parameters: Parameters) -> NotebookNode:
    """Read a chapter's script as an unexecuted notebook.

    Parameters
    ----------
    name : str
        The stem of a script in `nbs/`.
    parameters : Parameters
        The values to write into its `parameters` cell.

    Returns
    -------
    NotebookNode

    Raises
    ------
    InputError
        If an optional section, a quiz question or a slide is malformed.
    """
    notebook = jupytext.read(ROOT / "nbs" / f"{name}.py")
    del notebook.metadata["jupytext"]
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        if "parameters" in cell.metadata.setdefault("tags", []):
            for key, value in parameters._asdict().items():
                line = f"{key} = {value!r}".replace("'", '"')
                cell.source = re.sub(rf"(?m)^{key} = \S+", line, cell.source)
    validate_markup(name, notebook.cells)
    return notebook


def remove_solution_markers(source: str) -> str:
    """Remove the `BEGIN SOLUTION` and `END SOLUTION` comments, and keep the code.

    Parameters
    ----------
    source : str
        The source of a code cell.

    Returns
    -------
    str
    """
    return re.sub(r"(?m)^ *# (BEGIN|END) SOLUTION\n?", "", source).strip()
