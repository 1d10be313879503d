"""The library as users install it: in a new environment, away from the checkout."""

import json
import re
import tempfile
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from environments import Environment

from brainmri_lib.chapters.scripts import ROOT, list_chapter_names
from build_course import build_wheel


@pytest.fixture(scope="module")
def environment():
    with tempfile.TemporaryDirectory() as directory:  # pytest would keep its gigabytes
        environment = Environment(Path(directory, "environment"))
        environment.install_with_uv(build_wheel(Path(directory, "wheel")))
        yield environment


def run_every_command(environment, disc_cohort, working_directory):
    def run_cli(*arguments):
        return environment.run("brainmri", *arguments, cwd=working_directory)

    print_location = "import brainmri_lib; print(brainmri_lib.__file__)"
    assert "site-packages" in environment.run(
        "python", "-c", print_location, cwd=working_directory
    )
    run_cli("run", "rani", "--data", disc_cohort.root, "--out", "record")
    assert (
        json.loads((working_directory / "record/record.json").read_text())["commit"]
        is None
    )
    assert re.search(r"maqsood +figshare +course +accuracy +98.92%", run_cli("results"))
    assert json.loads(run_cli("audit", disc_cohort.root, "--json"))["images"] == len(
        disc_cohort
    )
    run_cli("predict", *disc_cohort.get_paths()[:2], "--out", "predictions")
    assert len(pd.read_csv(working_directory / "predictions/predictions.csv")) == 2
    assert "joint/" in run_cli("reproduce", "--out", "paper", "--minutes", 0)
    run_cli("notebooks")
    assert len(list(working_directory.glob("notebooks/*_*.ipynb"))) == len(
        list_chapter_names()
    )
    assert (working_directory / "notebooks/reproduce.ipynb").exists()


def test_wheel_commands_run(environment, disc_cohort, tmp_path):
    run_every_command(environment, disc_cohort, tmp_path)


def test_wheel_lazy_exports_resolve(environment):
    """A package lists its exports in `__init__.pyi`, so the wheel must include it."""
    package_names = [
        ".".join(path.parent.relative_to(ROOT).parts)
        for path in (ROOT / "brainmri_lib").rglob("__init__.pyi")
    ]
    assert "brainmri_lib.papers.reddy" in package_names
    statements = [f"from {name} import *" for name in package_names]
    source = "\n".join([*statements, "print(load_cohort.__module__)"])
    assert (
        environment.run("python", "-c", source).strip() == "brainmri_lib.data.catalogue"
    )


def test_wheel_notebooks_need_only_a_kernel(environment, tmp_path):
    environment.install_with_uv("ipykernel", "nbclient")
    environment.run("brainmri", "notebooks", "--out", ".", cwd=tmp_path)
    imports = [
        statement
        for path in tmp_path.glob("*_*.ipynb")  # reproduce.ipynb needs Colab
        for cell in nbformat.read(path, as_version=4).cells
        if cell.cell_type == "code"
        for statement in re.findall(
            r"(?m)^(?:from|import) [^(\n]+(?:\([^)]+\))?", cell.source
        )
    ]
    assert len(imports) > 50
    (tmp_path / "imports.py").write_text("\n".join(imports))
    environment.run("python", "imports.py", cwd=tmp_path)
    # This chapter trains, audits and predicts. `make book` runs all the others.
    (chapter,) = tmp_path.glob("*_own_data.ipynb")
    environment.run("jupyter-execute", "--inplace", chapter, cwd=tmp_path)
    assert "image/png" in chapter.read_text("utf-8")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_commands_run_after_install_from_git_url(environment, disc_cohort, tmp_path):
    environment.install_with_pip(
        "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"
    )
    run_every_command(environment, disc_cohort, tmp_path)
