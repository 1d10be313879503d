"""A hash of the code that can affect a run, so that only the same code resumes it.

A source file contributes its text and that of every file that it imports from this
library or from the user's own modules. Paths, line endings and installed third-party
packages are excluded, so the hash is the same on every machine. A notebook has no
source file, so its definitions contribute their source and the values that they use.
"""

import dis
import hashlib
import inspect
import math
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from brainmri_lib.training.source_imports import (
    LIBRARY_DIRECTORY,
    LIBRARY_SOURCES,
    find_imported_files,
    read_source,
)

STANDARD_LIBRARY_DIRECTORY = Path(sysconfig.get_path("stdlib")).resolve()
MAX_ARRAY_SIZE = 10_000  # elements. A larger array is described by its `repr`.
_FIRST_SEEN_SOURCES: dict[tuple[Path, int], tuple[object, bytes]] = {}


def compute_code_fingerprint(*definitions: object) -> str:
    """Hash the source code on which some classes and functions depend.

    Parameters
    ----------
    *definitions : class, function, functools.partial or module
        The entry points. Their own packages are hashed even if they are installed.

    Returns
    -------
    str
        A SHA-256 digest in hexadecimal.
    """
    collector = _SourceCollector(set(map(_get_package_name, definitions)))
    description = collector.describe_value(definitions)
    digests = sorted(map(_compute_digest, collector.sources.values()))
    return _compute_digest(repr([description, digests]).encode())


def _compute_digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


class _SourceCollector:
    """Traverses an object graph, and collects the source files that it reaches."""

    def __init__(self, package_names: set[str]) -> None:
        self.package_names = package_names - sys.stdlib_module_names
        self.sources: dict[Path, bytes] = {}
        # By object ID. Holding a reference to the object keeps its ID unique.
        self.descriptions: dict[int, tuple[object, str]] = {}

    def describe_value(self, value: Any) -> str:
        """Describe `value` in text that is the same in every process."""
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if id(value) not in self.descriptions:
            self.descriptions[id(value)] = value, "reference cycle"
            description = self._describe_object(value).encode(errors="replace")
            self.descriptions[id(value)] = value, _compute_digest(description)
        return self.descriptions[id(value)][1]

    def _describe_object(self, value: Any) -> str:
        match value:
            case list() | tuple():
                return f"[{', '.join(map(self.describe_value, value))}]"
            case set() | frozenset():
                return self.describe_value(sorted(value, key=repr))
            case Mapping():
                return self.describe_value(list(value.items()))
            case partial():
                return self.describe_value([value.func, value.args, value.keywords])
            case MethodType():
                return self.describe_value([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return self.describe_value(value.__func__)
            case property():
                return self.describe_value(value.fget)
            case cached_property():
                return self.describe_value(value.func)
            case ModuleType():
                if value.__name__.partition(".")[0] == LIBRARY_DIRECTORY.name:
                    statement = f"import {value.__name__}"  # adds its lazy exports
                    self._add_imports(statement.encode(), Path())
                return value.__name__ + self._add_module(value)
            case CodeType():
                return self.describe_value(
                    [value.co_code, value.co_consts, value.co_names]
                )
        if inspect.isfunction(wrapped := getattr(value, "__wrapped__", None)):
            decorator = _get_module(value) if inspect.isfunction(value) else None
            return self.describe_value([wrapped, decorator])
        if _is_definition(value):
            return self._describe_definition(value)
        if _is_small_array(value):  # its `repr` is rounded, and names its device
            return self.describe_value(value.tolist())
        state = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
        if type(value).__repr__ is object.__repr__:
            state += self.describe_value(getattr(value, "__dict__", None))
        return self.describe_value(type(value)) + state

    def _describe_definition(self, definition: Any) -> str:
        dependencies: list[Any]
        if module := _get_module(definition):
            dependencies = [self._add_module(module)]
            dependencies += filter(_is_definition, _get_closure(definition))
            dependencies += _list_local_function_values(definition)
        elif isinstance(definition, type):
            dependencies = [definition.__bases__, _get_class_members(definition)]
        else:
            dependencies = self._list_function_dependencies(definition)
        return definition.__qualname__ + self.describe_value(dependencies)

    def _list_function_dependencies(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        source: str | CodeType = code  # a plain interpreter keeps only the bytecode
        with suppress(OSError):
            source = textwrap.dedent(inspect.getsource(code))
            self._add_imports(source.encode(), Path(code.co_filename))
        if function.__name__ == "<lambda>":  # its line may hold other lambdas
            source = code
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [source, _get_global_values(function), defaults, _get_closure(function)]

    def _add_module(self, module: ModuleType) -> str:
        """Collect a module. Return its earlier digest if it was edited while loaded."""
        path = _get_source_path(module)
        if not (path and self._is_tracked(module.__name__, path)):
            return ""
        self._add_file(path)
        if path in LIBRARY_SOURCES:
            return ""
        _, source = _FIRST_SEEN_SOURCES.setdefault(  # a reload replaces __spec__
            (path, id(module.__spec__)), (module.__spec__, self.sources[path])
        )
        return "" if source == self.sources[path] else _compute_digest(source)

    def _add_file(self, path: Path) -> None:
        if path not in self.sources:
            self.sources[path] = LIBRARY_SOURCES.get(path) or read_source(path)
            self._add_imports(self.sources[path], path)

    def _add_imports(self, source: bytes, importer_path: Path) -> None:
        for package_name, path in find_imported_files(source, importer_path):
            if not package_name or self._is_tracked(package_name, path):
                self._add_file(path)

    def _is_tracked(self, module_name: str, path: Path) -> bool:
        package_name = module_name.partition(".")[0]
        is_installed = {"site-packages", "dist-packages"} & set(path.parts)
        return package_name in {LIBRARY_DIRECTORY.name, *self.package_names} or not (
            is_installed or path.is_relative_to(STANDARD_LIBRARY_DIRECTORY)
        )


def _is_definition(value: object) -> bool:
    return isinstance(value, type | FunctionType)


def _get_package_name(definition: Any) -> str:
    while isinstance(definition, partial):
        definition = definition.func
    return (getattr(definition, "__module__", None) or "").partition(".")[0]


def _get_source_path(module: ModuleType | None) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path.resolve() if path.is_file() else None


def _get_module(definition: Any) -> ModuleType | None:
    """Return the module that holds a definition, or None for a notebook or `exec`."""
    if isinstance(definition, FunctionType):
        name, functions = definition.__globals__.get("__name__", ""), [definition]
    else:
        name = definition.__module__
        functions = [
            inspect.unwrap(cast(Any, member))
            for member in vars(definition).values()
            if isinstance(member, FunctionType | staticmethod | classmethod)
            # An implicit staticmethod, such as __new__, may have no __module__.
            and getattr(member, "__module__", "") in (name, None)
        ]
    module = sys.modules.get(name)
    if not (_get_source_path(module) or name in sys.stdlib_module_names):
        return None
    namespace = getattr(module, "__dict__", None)
    is_held = all(getattr(f, "__globals__", namespace) is namespace for f in functions)
    return module if is_held else None


def _get_closure(definition: object) -> list[Any]:
    values = []
    for cell in getattr(definition, "__closure__", None) or ():
        with suppress(ValueError):  # the variable is not assigned yet
            values.append(cell.cell_contents)
    return values


def _get_global_values(function: FunctionType) -> dict[str, Any]:
    names = set(_list_global_names(function.__code__)) & set(function.__globals__)
    return {name: function.__globals__[name] for name in sorted(names)}


def _list_local_function_values(function: Any) -> list[Any]:
    """List what distinguishes a user's lambdas or closures of one name and file."""
    if not (isinstance(function, FunctionType) and "<" in function.__qualname__):
        return []
    if Path(function.__code__.co_filename).resolve() in LIBRARY_SOURCES:
        return []  # bytecode would make the hash depend on the Python version
    values = [*_get_closure(function), *(function.__defaults__ or ())]
    values += _get_global_values(function).values()
    return [function.__code__, *filter(_is_constant, values)]


def _get_class_members(class_: type) -> dict[str, Any]:
    """Omit what Python, abc and pydantic generate, such as line numbers and schemas."""
    return {
        name: member
        for name, member in vars(class_).items()
        if not name.startswith(("__", "_abc_"))
        or (inspect.isfunction(member) and not name.startswith("__annotate"))
    }


def _list_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _list_global_names(instruction.argval)


def _is_constant(value: object) -> bool:
    return isinstance(value, str | int | float) or _is_small_array(value)


def _is_small_array(value: Any) -> bool:
    """Return whether a value is an array or a tensor, such as class weights."""
    is_array = hasattr(type(value), "tolist") and hasattr(type(value), "shape")
    return is_array and math.prod(value.shape) <= MAX_ARRAY_SIZE
