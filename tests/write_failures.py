"""Failures in the middle of a write: a full disk and a killed process."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

KILLED_EXIT_CODE = 137


@contextmanager
def limit_file_size(byte_count):
    """Make the kernel fail every write beyond `byte_count`, as a full disk does."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def run_until_killed(script, *arguments):
    """Run a script that calls `kill()`, which exits without any clean-up."""
    prelude = f"import os, sys\nkill = lambda *_, **__: os._exit({KILLED_EXIT_CODE})\n"
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == KILLED_EXIT_CODE, process.stderr


def read_tree(directory):
    """Map the relative path of every entry, hidden ones included, to its bytes."""
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in Path(directory).rglob("*")
    }
