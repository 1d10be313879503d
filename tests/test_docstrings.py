"""Every public definition has a numpydoc docstring, and its examples run."""

import ast
import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

import brainmri_lib

LIBRARY_DIRECTORY = Path(brainmri_lib.__file__).parent
SOURCES = {
    ".".join(path.relative_to(LIBRARY_DIRECTORY.parent).with_suffix("").parts): (
        path.read_text("utf-8")
    )
    for path in sorted(LIBRARY_DIRECTORY.rglob("*.py"))
}
# A base class or a protocol documents the parameters of these methods.
INHERITED_METHODS = {"fit", "predict", "export_state", "import_state", "format"}


def list_public_definitions(node):
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef) and child.name[0] != "_":
            yield child, node
            if isinstance(child, ast.ClassDef):
                yield from list_public_definitions(child)


def list_parameter_names(definition):
    if isinstance(definition, ast.ClassDef):
        return [
            name
            for child in definition.body
            if getattr(child, "name", "") == "__init__"
            for name in list_parameter_names(child)
        ]
    names = [
        node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)
    ]
    return [name for name in names if name not in ("self", "cls")]


def list_documented_names(docstring):
    """Return the names that begin an entry in a numpydoc section."""
    sections = docstring.partition("\n-----")[2]
    entries = re.findall(r"(?m)^([\w*\\, ]+?)(?: : .*)?$", sections)
    return {
        name
        for entry in entries
        if entry[0] != " "
        for name in re.findall(r"\w+", entry)
    }


def test_public_definitions_document_their_parameters():
    problems = []
    for module_name, source in SOURCES.items():
        for definition, parent in list_public_definitions(ast.parse(source)):
            name = f"{module_name}:{definition.name}"
            if not (docstring := ast.get_docstring(definition)):
                problems.append(f"{name} has no docstring")
                continue
            is_inherited = isinstance(parent, ast.ClassDef) and (
                definition.name in INHERITED_METHODS
                or "override" in map(ast.unparse, definition.decorator_list)
                or "Protocol" in map(ast.unparse, parent.bases)
            )
            # The docstring of a command is its help, and its options have their own.
            if is_inherited or module_name.startswith("brainmri_lib.cli"):
                continue
            missing = set(list_parameter_names(definition)) - list_documented_names(
                docstring
            )
            problems += [f"{name} omits {parameter}" for parameter in sorted(missing)]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    "module_name", [name for name, source in SOURCES.items() if ">>> " in source]
)
def test_examples_run(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(module_name.removesuffix(".__init__")))
    assert result.attempted
    assert not result.failed
