"""Finding the source files that a Python file imports, without executing anything."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

LIBRARY_DIRECTORY = Path(__file__).resolve().parents[1]
STUB_NAME = "__init__.pyi"
# The strings from which the registry and `LazyCallable` import a module at run time.
_ABSOLUTE_MODULE_STRING = re.compile(rb'"(brainmri_lib(?:\.\w+)+)"')
_RELATIVE_MODULE_STRING = re.compile(rb'"\{__package__\}\.([\w.]+)"')


def read_source(path: str | Path) -> bytes:
    """Read a source file, with Unix line endings.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    bytes
    """
    return Path(path).read_bytes().replace(b"\r\n", b"\n")


# Read at import: a later edit does not change the code that this process runs.
LIBRARY_SOURCES = {
    path: read_source(path)
    for path in LIBRARY_DIRECTORY.rglob("*.py*")
    if path.suffix in (".py", ".pyi") and path.is_file()
}


def find_imported_files(
    source: bytes, importer_path: str | Path
) -> Iterator[tuple[str, Path]]:
    """Find the files that some source code imports directly.

    A name that a package of this library exports lazily is traced through the package's
    stub. Importing the package itself counts as importing all its exports, and a
    string that names one of the library's modules counts as an import of it.

    Parameters
    ----------
    source : bytes
    importer_path : str or Path
        The file of `source`, against which relative imports are resolved.

    Yields
    ------
    package_name : str
        The top-level package of an absolute import, or "" for a relative import.
    path : Path
    """
    importer_path = Path(importer_path)
    for level, dotted_name in _parse_imports(source):
        parts = dotted_name.split(".")
        if parts == [LIBRARY_DIRECTORY.name] and importer_path in LIBRARY_SOURCES:
            parts.append("__version__")  # all that the library reads from its root
        if level:
            roots = list(importer_path.parents[level - 1 : level])
        else:
            roots = _find_import_roots(parts[0])
        for root in roots:
            for path in _resolve_name(root, parts):
                yield "" if level else parts[0], path


def _resolve_name(directory: Path, parts: list[str]) -> Iterator[Path]:
    """Yield the files that importing a dotted name from `directory` can execute."""
    for index, part in enumerate(parts):
        if part == "*":
            break
        export = _read_exports(directory).get(part, [part])
        if export[0] != part:  # the name is defined in a submodule
            yield from _resolve_name(directory, export + parts[index + 1 :])
        directory /= part
        candidates = [directory / "__init__.py", directory.with_suffix(".py")]
        yield from filter(_is_source_file, candidates)
    for export in _read_exports(directory).values():
        yield from _resolve_name(directory, export)


@cache
def _read_exports(package_directory: Path) -> dict[str, list[str]]:
    """Map each lazily exported name to its dotted name within the package."""
    stub = LIBRARY_SOURCES.get(package_directory / STUB_NAME, b"")
    export_parts = [name.split(".") for level, name in _parse_imports(stub) if level]
    return {parts[-1]: parts for parts in export_parts}


def _is_source_file(path: Path) -> bool:
    if path.is_relative_to(LIBRARY_DIRECTORY):
        return path in LIBRARY_SOURCES
    return path.is_file()


@cache
def _parse_imports(source: bytes) -> list[tuple[int, str]]:
    """List the relative level and dotted name of each import that can be executed."""
    imports = [(0, name.decode()) for name in _ABSOLUTE_MODULE_STRING.findall(source)]
    imports += [(1, name.decode()) for name in _RELATIVE_MODULE_STRING.findall(source)]
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # an extension module has no source
        nodes.append(ast.parse(source))
    while nodes:
        match node := nodes.pop():
            case ast.Import(names=aliases):
                imports += [(0, alias.name) for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = f"{module}." if module else ""
                imports += [(level, prefix + alias.name) for alias in aliases]
            case ast.If(test=ast.Name(id="TYPE_CHECKING")):
                nodes += node.orelse
            case ast.expr():
                pass
            case _:
                nodes += ast.iter_child_nodes(node)
    return imports


def _find_import_roots(package_name: str) -> list[Path]:
    if package_name == LIBRARY_DIRECTORY.name:
        return [LIBRARY_DIRECTORY.parent]
    with suppress(ValueError):  # raised for __main__, which has no specification
        if package_name not in sys.stdlib_module_names and (
            specification := find_spec(package_name)
        ):
            locations = specification.submodule_search_locations
            paths = [*(locations or [specification.origin or ""])]
            return [Path(path).resolve().parent for path in paths if path]
    return []
