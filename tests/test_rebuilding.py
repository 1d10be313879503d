"""Which chapters `make book` executes again."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from bookmaking import execution, freshness
from brainmri_lib.chapters.scripts import Parameters

CODE = """from brainmri_lib.imaging import planes
from pathlib import Path
library = Path(planes.__file__).parents[1]
(library / "audit/report.html").read_text()
print(len(list(library.glob("results/joint/*"))) > 0)
import warnings
warnings.warn_explicit("old call", DeprecationWarning, "a.py", 1, "brainmri_lib.a")"""


def make_notebook(prose="Before", code=CODE):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [new_markdown_cell(prose), new_code_cell(code)]
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


@pytest.fixture(scope="module")
def cache_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("executed") / "toy.ipynb"
    execution.execute_stale_chapters(
        {path: make_notebook()}, "packages", worker_count=1
    )
    return path


def is_stale(path, notebook, environment_hash="packages", changed_path=None):
    library_hashes = freshness.hash_library()
    if changed_path:
        assert str(freshness.LIBRARY_DIRECTORY / changed_path) in library_hashes
        library_hashes[str(freshness.LIBRARY_DIRECTORY / changed_path)] = "other"
    return not freshness.is_fresh(path, notebook, environment_hash, library_hashes)


def test_edited_prose_reuses_cached_outputs(cache_path):
    assert not is_stale(cache_path, make_notebook("After"))
    prose, code = execution.attach_cached_outputs(
        make_notebook("After"), cache_path
    ).cells
    assert (prose.source, code.outputs[0].text) == ("After", "True\n")


def test_library_deprecation_warnings_are_recorded(cache_path):
    notebook = nbformat.read(cache_path, as_version=4)
    assert notebook.metadata.warnings == ["a.py:1: DeprecationWarning: old call"]


def test_selecting_a_chapter_executes_no_other(tmp_path, monkeypatch):
    def make_chapter(name, _parameters):
        return make_notebook(code=f"print('{name}')")

    def get_outputs(selected_name):
        notebooks = execution.execute_chapters(Parameters(), selected_name).values()
        return [[out.text for out in nb.cells[-1].outputs] for nb in notebooks]

    monkeypatch.setattr(execution, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(execution, "list_chapter_names", lambda: ["first", "second"])
    monkeypatch.setattr(execution, "read_chapter", make_chapter)
    assert get_outputs("second") == [[], ["second\n"]]
    assert get_outputs("first") == [["first\n"], ["second\n"]]


def test_changed_code_or_packages_invalidate_the_cache(cache_path):
    assert is_stale(cache_path, make_notebook(code=CODE + "\n1"))
    assert is_stale(cache_path, make_notebook(), "newer packages")


@pytest.mark.parametrize(
    ("changed_path", "is_dependency"),
    [
        ("imaging/planes.py", True),
        ("imaging/intensity.py", True),  # which planes imports
        ("audit/report.html", True),
        ("results/joint", True),  # a new record
        ("papers/reddy/spiking.py", False),
        ("imaging", False),  # a new module
        ("results/rani", False),
    ],
)
def test_only_accessed_library_files_invalidate_the_cache(
    cache_path, changed_path, is_dependency
):
    assert (
        is_stale(cache_path, make_notebook(), changed_path=changed_path)
        == is_dependency
    )


def test_file_contents_and_directory_entries_are_hashed(tmp_path):
    (tmp_path / "a.py").write_text("one")
    original_hashes = freshness.hash_library(tmp_path)
    (tmp_path / "__pycache__").mkdir()
    assert freshness.hash_library(tmp_path) == original_hashes
    (tmp_path / "a.py").write_text("two")
    (tmp_path / "b.py").touch()
    assert not original_hashes.items() & freshness.hash_library(tmp_path).items()
