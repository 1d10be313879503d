"""The API reference and the command reference, which are generated from the code."""

import inspect
import re
import sys
from collections import Counter
from pkgutil import resolve_name

import pytest

from bookmaking.api_pages import find_public_modules, get_exports, write_api_pages
from bookmaking.reference import write_command_page
from brainmri_lib import papers

NEW_PAPER_SOURCE = '''
__all__ = ["build_network"]

def build_network():
    """Build the network."""
'''


@pytest.fixture(scope="module")
def api_pages(tmp_path_factory):
    write_api_pages(directory := tmp_path_factory.mktemp("book") / "api")
    return {path.stem: path.read_text("utf-8") for path in directory.iterdir()}


def test_each_public_function_and_class_is_documented_once(api_pages):
    documented_objects = [
        resolve_name(f"{module_name}:{name}")
        for module_name, page in api_pages.items()
        for name in re.findall(r"auto(?:class|function):: (\w+)", page)
    ]
    exported_objects = {
        value
        for module in find_public_modules()
        for value in get_exports(module).values()
        if inspect.isclass(value) or inspect.isfunction(value)
    }
    assert exported_objects <= set(documented_objects)
    assert set(Counter(documented_objects).values()) == {1}


def test_package_links_to_the_entry_of_a_name_exported_twice(api_pages):
    assert "autoclass:: Cohort\n" in api_pages["brainmri_lib"]
    assert "~brainmri_lib.Cohort\n" in api_pages["brainmri_lib.data"]
    assert "autofunction:: accuracy\n" in api_pages["brainmri_lib.evaluation.metrics"]


def test_new_paper_gets_an_api_page(tmp_path, monkeypatch):
    (tmp_path / "new_paper").mkdir()
    (tmp_path / "new_paper/__init__.py").write_text(NEW_PAPER_SOURCE)
    monkeypatch.setattr(papers, "__path__", [*papers.__path__, str(tmp_path)])
    write_api_pages(tmp_path / "api")
    del sys.modules["brainmri_lib.papers.new_paper"], papers.new_paper
    page = (tmp_path / "api/brainmri_lib.papers.new_paper.rst").read_text("utf-8")
    assert "autofunction:: build_network" in page


def test_command_page_lists_the_experiments_under_run(tmp_path):
    write_command_page(path := tmp_path / "commands.md")
    run_section = (
        path.read_text("utf-8").split("## `brainmri run`")[1].split("\n## ")[0]
    )
    for name, experiment in papers.EXPERIMENTS.items():
        assert f"* `{name}`: {experiment.description}" in run_section
