"""The API reference: one page of autosummary and autodoc directives per package."""

import inspect
import pkgutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import jinja2

TEMPLATE_PATH = Path(__file__).with_name("api_page.rst.jinja")
LIBRARY_NAME = "brainmri_lib"
# Every subpackage of these is public, so a new paper or method needs no entry here.
PARENT_PACKAGE_NAMES = (LIBRARY_NAME, "brainmri_lib.papers", "brainmri_lib.methods")
CLI_PACKAGE_NAME = "brainmri_lib.cli"  # the command reference documents it


def get_exports(module: ModuleType) -> dict[str, object]:
    """Resolve `__all__`, or without it, the functions and classes defined there."""
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in names if not name.startswith("_")}


def find_public_modules(module_name: str = LIBRARY_NAME) -> Iterator[ModuleType]:
    """Yield a module, then its public subpackages and the modules that it exports."""
    yield (module := import_module(module_name))
    exports = get_exports(module).values()
    child_names = {value.__name__ for value in exports if inspect.ismodule(value)}
    if module_name in PARENT_PACKAGE_NAMES:
        children = pkgutil.iter_modules(module.__path__, f"{module_name}.")
        child_names |= {child.name for child in children if child.ispkg}
    for child_name in sorted(child_names - {CLI_PACKAGE_NAME}):
        yield from find_public_modules(child_name)


def write_api_pages(output_directory: Path) -> None:
    """Document each object once. Other packages that export it link to that entry."""
    library, *packages = find_public_modules()
    # The top-level name takes precedence, and then the most deeply nested one.
    targets: dict[int, str] = {}
    for module in (*packages, library):
        for name, value in get_exports(module).items():
            targets[id(value)] = f"{module.__name__}.{name}"
    template = jinja2.Template(
        TEMPLATE_PATH.read_text("utf-8"),
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    output_directory.mkdir()
    for module in (library, *packages):
        page = template.render(_describe_module(module, targets))
        (output_directory / f"{module.__name__}.rst").write_text(page, "utf-8")


def _describe_module(module: ModuleType, targets: dict[int, str]) -> dict[str, object]:
    """Return the template's variables. `targets` maps an object's ID to its entry."""
    summary, definitions, constants = [], [], {}
    for name, value in sorted(get_exports(module).items()):
        if inspect.ismodule(value):
            summary.append(value.__name__)
        elif inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value)):
            summary.append(targets[id(value)])
            if targets[id(value)] == f"{module.__name__}.{name}":
                directive = "autoclass" if inspect.isclass(value) else "autofunction"
                definitions.append((directive, name))
        else:
            constants[name] = value
    return {
        "module_name": module.__name__,
        "title": module.__name__.removeprefix(f"{LIBRARY_NAME}."),
        "summary": summary,
        "definitions": definitions,
        "constants": [_describe_constant(*item) for item in constants.items()],
    }


def _describe_constant(name: str, value: object) -> tuple[str, str, str]:
    """Show the values of scalars only: other values are long, or are local paths."""
    type_name = "Path" if isinstance(value, Path) else type(value).__name__
    return name, type_name, repr(value) if type(value) in (int, float, str) else ""
