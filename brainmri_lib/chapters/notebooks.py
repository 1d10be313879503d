"""Converting a chapter to a standalone notebook for Jupyter and Colab."""

import json
import re
from functools import cache
from pathlib import Path
from posixpath import normpath

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from brainmri_lib.atomic import write_atomically
from brainmri_lib.chapters.markup import (
    OPTION_LETTERS,
    parse_question,
    remove_slides,
    starts_optional_section,
)
from brainmri_lib.chapters.repository import Repository
from brainmri_lib.chapters.scripts import (
    REPRODUCTION_NOTEBOOK_NAME,
    Parameters,
    list_chapter_names,
    read_chapter,
    remove_solution_markers,
)
from brainmri_lib.errors import InputError

# The formatted entries of book/references.bib. `make book` regenerates the file.
CITATIONS_PATH = Path(__file__).with_name("citations.json")
CITATION_PATTERN = r"\{cite:([tp])\}`(\w+)`"
INSTALL_TEMPLATE = """# {comment}
from importlib.util import find_spec

if not find_spec("brainmri_lib"):
    %pip install --quiet {source}"""


def list_notebook_files() -> dict[str, str]:
    """Map the stem of each script in `nbs/` to its exported notebook's file name."""
    chapters = enumerate(list_chapter_names(), start=1)
    stems = {name: f"{number:02}_{name}" for number, name in chapters}
    stems[REPRODUCTION_NOTEBOOK_NAME] = REPRODUCTION_NOTEBOOK_NAME
    return {name: f"{stem}.ipynb" for name, stem in stems.items()}


def write_notebooks(output_directory: str | Path, parameters: Parameters) -> list[Path]:
    """Write every chapter, with its solutions, and `reproduce.ipynb` for Colab.

    An existing notebook is kept, because it may contain a reader's work.

    Parameters
    ----------
    output_directory : str or Path
        Created if it does not exist.
    parameters : Parameters
        The `data`, `protocol`, `profile` and `seed` of the notebooks.

    Returns
    -------
    list of Path
        The notebooks that were written.
    """
    output_directory = Path(output_directory).expanduser()
    output_directory.mkdir(parents=True, exist_ok=True)
    written_paths = []
    for name, file_name in list_notebook_files().items():
        if not (path := output_directory / file_name).exists():
            with write_atomically(path) as temporary_path:
                nbformat.write(
                    build_reader_notebook(name, parameters, None), temporary_path
                )
            written_paths.append(path)
    return written_paths


def build_reader_notebook(
    name: str, parameters: Parameters, repository: Repository | None
) -> NotebookNode:
    """Build the notebook that a reader downloads, with solutions and quiz answers.

    Parameters
    ----------
    name : str
        The stem of a script in `nbs/`.
    parameters : Parameters
        The values of its `parameters` cell.
    repository : Repository or None
        If given, the notebook installs the library from it, and links to its site.

    Returns
    -------
    NotebookNode
    """
    notebook = build_plain_notebook(name, parameters, repository)
    for cell in notebook.cells:
        if "solution" in cell.metadata.tags and cell.cell_type == "markdown":
            cell.source = (
                f"<details><summary>Solution</summary>\n\n{cell.source}\n\n</details>"
            )
        elif "solution" in cell.metadata.tags:
            cell.source = remove_solution_markers(cell.source)
    format_quiz(notebook, "<details><summary>Answer</summary>", "</details>")
    if repository:
        comment = "Installs the library where it is missing, as on Colab."
        add_install_cell(notebook, f"git+{repository.url}", comment)
    return notebook


def build_plain_notebook(
    name: str, parameters: Parameters, repository: Repository | None
) -> NotebookNode:
    """Build a chapter's notebook, with its MyST markup converted to plain Markdown.

    It has no slides. Its `quiz` cells are left for `format_quiz`.

    Parameters
    ----------
    name : str
        The stem of a script in `nbs/`.
    parameters : Parameters
        The values of its `parameters` cell.
    repository : Repository or None
        The target of links to other pages. If None, they become plain text.

    Returns
    -------
    NotebookNode

    Raises
    ------
    InputError
        If a citation key is unknown.
    """
    notebook = read_chapter(name, parameters)
    remove_slides(notebook)
    markdown_cells = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    keys = {
        key
        for cell in markdown_cells
        for _, key in re.findall(CITATION_PATTERN, cell.source)
    }
    reference_list = "\n".join(
        f"- {_format_citation(key, 'reference')}" for key in sorted(keys)
    )
    for cell in markdown_cells:
        text = convert_to_plain_markdown(cell.source, repository)
        if starts_optional_section(cell):
            text = text.replace("### ", "### (Optional) ", 1)
        cell.source = re.sub(
            r"(?s)```\{bibliography\}.*?```", lambda _: reference_list, text
        )
    return notebook


def convert_to_plain_markdown(source: str, repository: Repository | None) -> str:
    """Replace MyST's citation roles, link targets and links between pages.

    Parameters
    ----------
    source : str
        MyST Markdown.
    repository : Repository or None
        The target of links to other pages. If None, they become plain text.

    Returns
    -------
    str

    Raises
    ------
    InputError
        If a citation key is unknown.
    """
    text = re.sub(
        CITATION_PATTERN, lambda match: _format_citation(match[2], match[1]), source
    )
    text = re.sub(r"(?m)^\([\w-]+\)=\n", "", text)
    # The first alternative skips code, in which `layers[0](x)` is not a link.
    return re.sub(
        r"(?s)(`+).+?\1|\[([^][]+)\]\((?!https?:)([\w./#-]+)\)",
        lambda link: link[0] if link[1] else _format_link(link[2], link[3], repository),
        text,
    )


def format_quiz(notebook: NotebookNode, answer_prefix: str, answer_suffix: str) -> None:
    """Rewrite each `quiz` cell as a question, lettered options and a delimited answer.

    Parameters
    ----------
    notebook : NotebookNode
        Modified in place.
    answer_prefix, answer_suffix : str
        The lines before and after the correct option's letter and the explanation.
    """
    quiz_cells = [cell for cell in notebook.cells if "quiz" in cell.metadata.tags]
    for number, cell in enumerate(quiz_cells, start=1):
        question = parse_question(cell.source)
        options = [
            f"- **{letter}.** {option}"
            for letter, option in zip(OPTION_LETTERS, question.options, strict=False)
        ]
        correct_letter = OPTION_LETTERS[question.correct_index]
        paragraphs = [
            f"**Question {number}.** {question.text}",
            "\n".join(options),
            answer_prefix,
            f"**The answer is {correct_letter}.** {question.explanation}",
            answer_suffix,
        ]
        cell.source = "\n\n".join(paragraphs)


def add_install_cell(notebook: NotebookNode, source: str, comment: str) -> None:
    """Insert a cell that installs the library where it is missing.

    Parameters
    ----------
    notebook : NotebookNode
        Modified in place.
    source : str
        The argument of `pip install`: a wheel's path or a git URL.
    comment : str
        The comment at the top of the cell.
    """
    text = INSTALL_TEMPLATE.format(source=source, comment=comment)
    notebook.cells.insert(1, new_code_cell(text, id="install", metadata={"tags": []}))


def _format_link(text: str, target: str, repository: Repository | None) -> str:
    page, separator, anchor = target.partition("#")
    if not (page and repository):
        return text
    page = normpath(f"nbs/{page}").removesuffix(".md")
    return f"[{text}]({repository.site_url}/{page}.html{separator}{anchor})"


@cache
def _load_citations() -> dict[str, dict[str, str]]:
    return json.loads(CITATIONS_PATH.read_bytes())


def _format_citation(key: str, style: str) -> str:
    """`style` is "t" (textual), "p" (parenthetical) or "reference" (the full entry)."""
    if key not in _load_citations():
        raise InputError(
            f"The citation key '{key}' is not in {CITATIONS_PATH.name}. Add it to "
            "book/references.bib, and run `make book`."
        )
    return _load_citations()[key][style]
