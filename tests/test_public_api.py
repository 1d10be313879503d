"""The names that the packages export, and the import paths that the chapters use."""

import ast
import pkgutil
from importlib import import_module

import pytest

import brainmri_lib
from brainmri_lib.chapters.scripts import ROOT, list_chapter_names

PACKAGE_NAMES = ["brainmri_lib"] + [
    module.name
    for module in pkgutil.walk_packages(brainmri_lib.__path__, "brainmri_lib.")
    if module.ispkg
]
PUBLIC_PACKAGE_NAMES = [name for name in PACKAGE_NAMES if name.count(".") <= 1]
STUB_PATHS = sorted((ROOT / "brainmri_lib").rglob("__init__.pyi"))


@pytest.mark.parametrize("package_name", PACKAGE_NAMES)
def test_every_exported_name_resolves(package_name):
    package = import_module(package_name)
    for name in getattr(package, "__all__", []):
        getattr(package, name)


@pytest.mark.parametrize("stub_path", STUB_PATHS, ids=lambda path: path.parent.name)
def test_stub_declares_the_names_that_are_exported_at_run_time(stub_path):
    """lazy_loader reads a stub's imports, but a type checker reads its `__all__`."""
    package = import_module(".".join(stub_path.parent.relative_to(ROOT).parts))
    [declared_names] = [
        ast.literal_eval(node.value)
        for node in ast.parse(stub_path.read_text("utf-8")).body
        if isinstance(node, ast.Assign) and node.targets[0].id == "__all__"
    ]
    assert sorted(declared_names) == sorted(package.__all__)


@pytest.mark.parametrize("chapter_name", list_chapter_names())
def test_chapter_imports_only_from_public_packages(chapter_name):
    source = (ROOT / "nbs" / f"{chapter_name}.py").read_text("utf-8")
    module_names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            module_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module_names.add(node.module)
            if node.module in PUBLIC_PACKAGE_NAMES:
                # `from brainmri_lib.data import readers` imports a module too.
                package = import_module(node.module)
                exported_names = getattr(package, "__all__", None) or dir(package)
                module_names |= {
                    f"{node.module}.{alias.name}"
                    for alias in node.names
                    if alias.name not in exported_names
                }
    library_modules = {name for name in module_names if name.startswith("brainmri_lib")}
    assert library_modules
    assert library_modules - set(PUBLIC_PACKAGE_NAMES) == set()
