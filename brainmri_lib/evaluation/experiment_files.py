"""Experiments that a user defines in a Python file."""

import ast
import hashlib
import importlib
import os
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from brainmri_lib.atomic import write_atomically
from brainmri_lib.directories import get_cache_directory
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Experiment

MODULE_NAME = "brainmri_experiment_file"  # the file's own name could hide a package

_imported_sibling_names: set[str] = set()


def load_experiment_file(path: str | Path) -> Experiment:
    """Execute a Python file, and return the experiment that it defines.

    Parameters
    ----------
    path : str or Path
        A file that assigns an `Experiment` to the name `EXPERIMENT`, or that has only
        one experiment under any name. It may import the modules beside it.

    Returns
    -------
    Experiment

    Raises
    ------
    InputError
        If the file does not exist, or does not define exactly one experiment.
    """
    path = Path(path).expanduser().resolve()
    specification = spec_from_file_location(MODULE_NAME, path)
    if not (path.is_file() and specification):
        raise InputError(f"{path} does not exist, or is not a .py file.")
    digest = _compute_digest(path)
    _prepare_sibling_imports(path)
    module = sys.modules[MODULE_NAME] = module_from_spec(specification)
    # The loader would use cached bytecode after an edit within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    experiments = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, Experiment)
    }
    if "EXPERIMENT" not in experiments and len(experiments) != 1:
        raise InputError(
            f"{path.name} defines {len(experiments)} experiments. Assign the one to "
            "run to the name EXPERIMENT, as in: EXPERIMENT = Experiment(...)."
        )
    experiment = experiments.get("EXPERIMENT") or next(iter(experiments.values()))
    with write_atomically(_get_pointer_path(digest)) as temporary_path:
        temporary_path.write_bytes(bytes(path))
    return replace(experiment, file_digest=digest)


def find_experiment_file(digest: str) -> Path | None:
    """Find a file with these contents that this user has loaded before.

    A model file names its experiment only by this digest, so that loading a stranger's
    model never executes a file that came with it.

    Parameters
    ----------
    digest : str
        The `file_digest` of the experiment.

    Returns
    -------
    Path or None
        None if the file was never loaded here, or if it or a module that it imports
        from beside it has since been moved or edited.
    """
    try:
        path = Path(os.fsdecode(_get_pointer_path(digest).read_bytes()))
        return path if _compute_digest(path) == digest else None
    except OSError:
        return None


def _find_sibling_modules(path: Path) -> dict[str, list[Path]]:
    """Find the modules and packages beside a file that it imports, at any depth."""
    siblings: dict[str, list[Path]] = {}
    pending_paths = [path]
    while pending_paths:
        for name in _list_imported_packages(pending_paths.pop()) - set(siblings):
            if name in ("brainmri_lib", path.stem):
                continue
            paths = [
                *path.parent.glob(f"{name}.py"),
                *(path.parent / name).rglob("*.py"),
            ]
            if paths:
                siblings[name] = sorted(paths)
                pending_paths += paths
    return siblings


def _list_imported_packages(path: Path) -> set[str]:
    names: list[str] = []
    with suppress(SyntaxError):  # executing the file reports it
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _prepare_sibling_imports(path: Path) -> None:
    """Make the file import its own siblings, and not those of an earlier file."""
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    sibling_names = set(_find_sibling_modules(path))
    stale_names = sibling_names & _imported_sibling_names
    for module_name in list(sys.modules):
        if module_name.partition(".")[0] in stale_names:
            del sys.modules[module_name]
    _imported_sibling_names.update(sibling_names - set(sys.modules))
    importlib.invalidate_caches()


def _compute_digest(path: Path) -> str:
    siblings = _find_sibling_modules(path)
    paths = [path, *(file for name in sorted(siblings) for file in siblings[name])]
    sources = [file.read_bytes().replace(b"\r\n", b"\n") for file in paths]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _get_pointer_path(digest: str) -> Path:
    return get_cache_directory() / "experiment_files" / digest
