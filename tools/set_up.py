"""Create .venv with uv, and install the project with all its extras.

Any Python 3 with the `venv` module runs this script. uv then finds or downloads the
version in .python-version. uv's environment variables apply, such as UV_CONSTRAINT.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
UV_ENVIRONMENT = ROOT / ".uv"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
PROJECT = ["--editable", ".[app,book,cluster,course,dev]"]
# Build nothing from source. The project itself is pure Python.
WHEELS_ONLY = ["--only-binary", ":all:", "--no-binary", "brainmri-lib"]


def run_uv(*arguments: str, **options: bool) -> "subprocess.CompletedProcess[bytes]":
    command = [str(UV_ENVIRONMENT / SCRIPTS / "uv"), *arguments]
    # Without this variable, uv would install into whichever environment is active.
    variables = {**os.environ, "VIRTUAL_ENV": str(ENVIRONMENT)}
    return subprocess.run(command, cwd=ROOT, env=variables, **options)


def install_uv() -> None:
    venv.create(UV_ENVIRONMENT, with_pip=True, clear=True, symlinks=os.name != "nt")
    pip = [str(UV_ENVIRONMENT / SCRIPTS / "python"), "-m", "pip", "install"]
    subprocess.run([*pip, "--quiet", "--only-binary", ":all:", "uv"], check=True)


def create_environment() -> None:
    """Keep an existing .venv, and any torch in it, if its Python version is right."""
    version = (ROOT / ".python-version").read_text().strip()
    query = ["python", "find", str(ENVIRONMENT), "--show-version"]
    if not run_uv(*query, capture_output=True).stdout.startswith(
        f"{version}.".encode()
    ):
        run_uv("venv", "--clear", "--seed", "--python", version, ".venv", check=True)


def install_project() -> None:
    """Prefer PyTorch's index: it has a CPU build, and one for each GPU driver."""
    install = ["pip", "install", *PROJECT, *WHEELS_ONLY]
    backend = [] if "UV_TORCH_BACKEND" in os.environ else ["--torch-backend", "auto"]
    probe = [*install, *backend, "--dry-run"]
    if backend and run_uv(*probe, capture_output=True).returncode:
        print("PyTorch's index is unavailable. Using the default build.", flush=True)
        backend = []
    # As pip does. Otherwise, under PYTHONDONTWRITEBYTECODE, every import is compiled.
    run_uv(*install, *backend, "--compile-bytecode", check=True)


if __name__ == "__main__":
    try:
        install_uv()
        create_environment()
        install_project()
    except subprocess.CalledProcessError as error:
        sys.exit(f"Set-up failed in this command: {' '.join(error.cmd)}")
