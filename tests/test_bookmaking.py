"""The chapters' scripts, and the tools that turn them into a book and a course."""

import json
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from PIL import Image

import build_course
import draw_scoreboard
from bookmaking.citations import format_citations
from bookmaking.pages import prepare_for_page
from bookmaking.site import build_site
from brainmri_lib.chapters.notebooks import CITATIONS_PATH, build_reader_notebook
from brainmri_lib.chapters.repository import Repository
from brainmri_lib.chapters.scripts import (
    ROOT,
    Parameters,
    list_chapter_names,
    read_chapter,
)
from brainmri_lib.errors import InputError
from brainmri_lib.papers.headlines import compare_headline_accuracies


def join_cell_sources(notebook):
    return "\n".join(cell.source for cell in notebook.cells)


@pytest.mark.parametrize("name", list_chapter_names())
def test_chapter_has_five_solved_exercises_and_checks_each_coding_one(name):
    tag_symbols = {"exercise": "E", "check": "C", "solution": "S"}
    tag_sequence = "".join(
        tag_symbols[tag].lower() if cell.cell_type == "code" else tag_symbols[tag]
        for cell in read_chapter(name, Parameters()).cells
        for tag in cell.metadata.tags
        if tag in tag_symbols
    )
    assert re.fullmatch(r"(ES|Esc){5,}", tag_sequence)
    assert "ES" in tag_sequence
    assert tag_sequence.count("Esc") >= 2


@pytest.mark.parametrize("name", list_chapter_names())
def test_reader_notebook_has_its_parameters_and_no_myst_markup(name):
    notebook = build_reader_notebook(name, Parameters("real", seed=77), None)
    nbformat.validate(notebook)
    text = join_cell_sources(notebook)
    assert 'data = "real"' in text
    assert "seed = 77" in text
    assert re.findall(r"\{cite|```\{|\]\(\.\./|BEGIN SOLUTION|%pip", text) == []


def test_repository_url_determines_the_install_cell_and_links():
    repository = Repository.from_url("https://github.com/Some-Lab/book.git")
    text = join_cell_sources(
        build_reader_notebook("comparison", Parameters(), repository)
    )
    assert "%pip install --quiet git+https://github.com/Some-Lab/book\n" in text
    assert "(https://some-lab.github.io/book/nbs/measuring.html)" in text
    assert Repository.from_url("") is None
    with pytest.raises(InputError, match="OWNER/NAME"):
        Repository.from_url("brainmri-lib")


def test_formatted_citations_match_the_bibliography():
    assert json.loads(CITATIONS_PATH.read_bytes()) == format_citations()
    assert format_citations()["fonov2011"]["p"] == "(Fonov and others, 2011)"


def test_unknown_chapter_error_lists_the_valid_names():
    with pytest.raises(InputError, match="'maksood'.*maqsood, qureshi"):
        build_site(Parameters(), None, chapter="maksood")


def make_notebook_with_figure(title):
    figure = new_output("display_data", metadata={"scans": title})
    return new_notebook(cells=[new_code_cell(outputs=[figure], metadata={"tags": []})])


@pytest.mark.parametrize("name", ["kaggle253", "brats2020_slices", "volumes", "mine"])
def test_figure_of_restricted_scans_fails_the_build(name):
    prepare_for_page(make_notebook_with_figure("figshare and tcga_lgg"))
    with pytest.raises(InputError, match="may not be shown"):
        prepare_for_page(make_notebook_with_figure(f"{name}, patient protocol"))


def test_notebook_export_does_not_overwrite_existing_files(run_cli, tmp_path):
    (tmp_path / "01_mri.ipynb").write_text("my answers")
    assert "kept 1 " in run_cli("notebooks", "--out", tmp_path)[1]
    assert (tmp_path / "01_mri.ipynb").read_text() == "my answers"
    assert len(list(tmp_path.iterdir())) == len(list_chapter_names()) + 1


@pytest.mark.parametrize("file_name", ["gradebook.db", "submitted.ipynb"])
def test_modified_course_is_not_overwritten(tmp_path, file_name):
    (tmp_path / "gradebook.db").write_text("no marks")
    manifest = {"files": build_course.hash_files(tmp_path)}
    (tmp_path / "made.json").write_text(json.dumps(manifest))
    build_course.check_replaceable(tmp_path)
    (tmp_path / file_name).write_text("a term's work")
    with pytest.raises(InputError, match=file_name):
        build_course.build_course(tmp_path)
    assert (tmp_path / file_name).read_text() == "a term's work"


def test_scoreboard_figure_matches_the_committed_records():
    with Image.open(draw_scoreboard.FIGURE_PATH) as figure:
        assert figure.info["Description"] == draw_scoreboard.format_description(
            compare_headline_accuracies()
        )


def test_sixth_paper_code_samples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "book/sixth_paper.md").read_text("utf-8")
    exec(
        "\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), {"__name__": __name__}
    )
    assert len(re.findall(r"practice.*: \d+\.\d%", capsys.readouterr().out)) == 2
    assert (tmp_path / "runs/patient/predictions.csv").exists()
