"""Every chapter in nbs/ has a summary, a quiz and a lecture."""

import re

import pytest

from bookmaking.slides import build_slides
from brainmri_lib.chapters.markup import parse_question, parse_slide
from brainmri_lib.chapters.scripts import Parameters, list_chapter_names, read_chapter


@pytest.fixture(scope="module", params=list_chapter_names())
def name(request):
    return request.param


@pytest.fixture(scope="module")
def chapter(name):
    return read_chapter(name, Parameters())


def get_sources(chapter, tag):
    return [cell.source for cell in chapter.cells if tag in cell.metadata.tags]


def test_chapter_ends_with_summary_quiz_and_exercises(chapter):
    text = "\n".join(
        cell.source for cell in chapter.cells if cell.cell_type == "markdown"
    )
    headings = re.findall(r"(?m)^## (?!References$)(.+)", text)
    assert headings[-3:] == ["Summary", "Quiz", "Exercises"]


def test_no_heading_is_inside_code_cell(chapter):
    for cell in chapter.cells:
        assert cell.cell_type != "code" or not re.search("^# ##+ ", cell.source, re.M)


def test_quiz_has_five_questions_with_varying_answers(chapter):
    questions = list(map(parse_question, get_sources(chapter, "quiz")))
    assert len(questions) == 5
    assert {len(set(question.options)) for question in questions} <= {3, 4}
    assert len({question.correct_index for question in questions}) > 1


def test_lecture_has_slides_with_notes_and_exhibits(name, chapter):
    slides = list(map(parse_slide, get_sources(chapter, "slide")))
    assert len(slides) >= 14
    assert [slide.title for slide in slides if len(slide.notes.split()) < 8] == []
    # This also converts every equation.
    assert any(slide.exhibit for slide in build_slides(name, chapter))
