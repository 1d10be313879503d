"""The Colab notebook for `brainmri reproduce`, with a local directory as the Drive."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from conftest import write_disc_dataset
from test_reproduce import wait_for_file

from brainmri_lib.chapters.notebooks import build_reader_notebook
from brainmri_lib.chapters.repository import Repository
from brainmri_lib.chapters.scripts import ROOT, Parameters
from brainmri_lib.data.storage import write_dataset
from brainmri_lib.evaluation.records import Record

JOB_NAME = "maqsood-segmentation/figshare-patient-quick"
TEST_SETTINGS = {"datasets": ["figshare"], "only": JOB_NAME, "profile": "quick"}
CHECKPOINT_PATTERN = "unfinished/*/fold-1/checkpoints/*.pt"
MOCK_COLAB_CELL = """
import os, sys, types
drive = types.SimpleNamespace(
    mount=lambda mount_point: os.symlink({drive_directory!r}, mount_point),
    flush_and_unmount=lambda: print("unmounted"),
)
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive)
"""


def start_session(session_directory, drive_directory):
    """Execute the notebook with its own working, data and cache directories."""
    write_dataset(session_directory / "data/figshare", write_disc_dataset)
    notebook = build_reader_notebook("reproduce", Parameters(), None)
    settings_cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    for name, value in TEST_SETTINGS.items():
        settings_cell.source, match_count = re.subn(
            rf"(?m)^{name} = .*", f"{name} = {value!r}", settings_cell.source
        )
        assert match_count == 1
    mock_source = MOCK_COLAB_CELL.format(drive_directory=str(drive_directory))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(mock_source))
    nbformat.write(notebook, session_directory / "reproduce.ipynb")
    environment = os.environ | {
        "BRAINMRI_DATA": str(session_directory / "data"),
        "BRAINMRI_CACHE": str(session_directory / "cache"),
        "IPYTHONDIR": str(session_directory / "ipython"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }
    return subprocess.Popen(
        [sys.executable, "-m", "IPython", "reproduce.ipynb"],
        cwd=session_directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX process groups")
def test_second_session_resumes_killed_session_from_drive(tmp_path):
    drive_directory = tmp_path / "persistent"
    drive_directory.mkdir()
    run_directory = drive_directory / "MyDrive/brainmri/paper" / JOB_NAME
    with start_session(tmp_path / "first session", drive_directory) as process:
        try:
            wait_for_file(run_directory, CHECKPOINT_PATTERN)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    (checkpoint_path,) = run_directory.glob(CHECKPOINT_PATTERN)
    expected = [epoch["seconds"] for epoch in torch.load(checkpoint_path)["history"]]

    with start_session(tmp_path / "second session", drive_directory) as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert re.search(rf"(?s){JOB_NAME} +finished.*Dice.*unmounted", output), output
    # A repeated epoch would not have the same duration to five digits.
    actual = Record.load(run_directory).history["seconds"].tolist()
    assert actual[: len(expected)] == pytest.approx(expected, rel=1e-4)
    assert len(actual) == 6


def test_published_notebook_requests_gpu_and_installs_library():
    repository = Repository("owner", "book")
    notebook = build_reader_notebook("reproduce", Parameters(), repository)
    nbformat.validate(notebook)
    assert notebook.metadata["accelerator"] == "GPU"
    assert f"%pip install --quiet git+{repository.url}" in notebook.cells[1].source
    assert f"{repository.site_url}/book/paper_scale.html" in notebook.cells[0].source
    assert 'profile = "paper"' in notebook.cells[3].source
