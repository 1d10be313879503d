"""Building the book's HTML."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import yaml

from bookmaking import reference
from bookmaking.api_pages import write_api_pages
from bookmaking.citations import write_citations
from bookmaking.execution import execute_chapters
from bookmaking.pages import prepare_for_page
from bookmaking.slides import write_decks
from brainmri_lib.chapters.notebooks import build_reader_notebook, list_notebook_files
from brainmri_lib.chapters.repository import Repository
from brainmri_lib.chapters.scripts import ROOT, Parameters, list_chapter_names
from brainmri_lib.errors import InputError

SOURCE_DIRECTORY, HTML_DIRECTORY = ROOT / "_build" / "source", ROOT / "_build" / "html"
# Each chapter's Python warnings. They fail `make check-book`, but not the build.
WARNINGS_PATH = ROOT / "_build" / "warnings.json"
LOCAL_EXTENSIONS = ("deferred_views", "search_synonyms", "theme_fixes")
PLACEHOLDER_URL = "https://github.com/OWNER/NAME"


def build_site(
    parameters: Parameters, repository: Repository | None, chapter: str | None = None
) -> None:
    """Build every page. If `chapter` is given, no other chapter is executed."""
    if chapter not in (None, *list_chapter_names()):
        raise InputError(
            f"There is no chapter '{chapter}'. Choose from: "
            f"{', '.join(list_chapter_names())}."
        )
    write_citations()
    notebooks = execute_chapters(parameters, chapter)
    warnings = {
        name: notebook.metadata.pop("warnings") for name, notebook in notebooks.items()
    }
    WARNINGS_PATH.write_text(json.dumps(warnings, indent=2))
    # A page of an earlier build could hold real scans, so none of it may stay.
    for directory_name in ("source", "html", ".doctrees", "jupyter_execute"):
        shutil.rmtree(ROOT / "_build" / directory_name, ignore_errors=True)
    shutil.copytree(ROOT / "book", book_directory := SOURCE_DIRECTORY / "book")
    # The card ships beside its weights, and is a page of the book too.
    shutil.copy(ROOT / "brainmri_lib/prediction/shipped/model_card.md", book_directory)
    shutil.copy(ROOT / "_toc.yml", SOURCE_DIRECTORY)
    # A remote does not imply the published branch that the Colab buttons need.
    source_repository = repository or Repository.from_git_remote(ROOT)
    write_config(SOURCE_DIRECTORY / "_config.yml", repository, source_repository)
    write_install_address(book_directory / "install.md", source_repository)
    write_api_pages(book_directory / "api")
    reference.write_command_page(book_directory / "commands.md")
    reference.write_plan(book_directory / "plan.txt")
    build_description = f"{parameters.data} data at the `{parameters.profile}` profile"
    reference.write_weeks(book_directory / "weeks.txt", notebooks, build_description)
    write_decks(notebooks, HTML_DIRECTORY / "slides")  # before the slides are removed
    (SOURCE_DIRECTORY / "nbs").mkdir()
    for name, notebook in notebooks.items():
        prepare_for_page(notebook)
        nbformat.write(notebook, SOURCE_DIRECTORY / "nbs" / f"{name}.ipynb")
    run_jupyter_book(SOURCE_DIRECTORY, ROOT)
    for name in list_notebook_files():  # the targets of the download and Colab buttons
        notebook = build_reader_notebook(name, parameters, repository)
        nbformat.write(notebook, HTML_DIRECTORY / "_sources" / "nbs" / f"{name}.ipynb")


def write_config(
    path: Path,
    colab_repository: Repository | None,
    source_repository: Repository | None,
) -> None:
    """Write `_config.yml` with the targets of the Colab buttons and the source link."""
    settings = yaml.safe_load((ROOT / "_config.yml").read_text("utf-8"))
    settings["sphinx"]["local_extensions"] = dict.fromkeys(
        LOCAL_EXTENSIONS, str(Path(__file__).parent)
    )
    if source_repository:
        settings["repository"] = {"url": source_repository.url}
        settings["html"]["use_repository_button"] = True
    settings |= colab_repository.book_settings if colab_repository else {}
    path.write_text(yaml.safe_dump(settings), "utf-8")


def write_install_address(path: Path, repository: Repository | None) -> None:
    """Replace `PLACEHOLDER_URL` in a page, or remove the commands that install it."""
    text = path.read_text("utf-8")
    if repository:
        text = text.replace(PLACEHOLDER_URL, repository.url)
    else:
        text = re.sub(rf"(?m)^pip install .*{re.escape(PLACEHOLDER_URL)}.*\n", "", text)
    path.write_text(text, "utf-8")


def run_jupyter_book(source_directory: Path, output_directory: Path) -> None:
    """Build into `output_directory/_build/html`, and fail on any warning."""
    program = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    strict_options = ["--warningiserror", "--nitpick", "--keep-going", "--quiet"]
    paths = [str(source_directory), "--path-output", str(output_directory)]
    if subprocess.call([*program, "build", *paths, *strict_options]):
        raise InputError("Jupyter Book reported the warnings or errors above.")
