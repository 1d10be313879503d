"""A notebook that a reader downloads from the book. Run `make book` first."""

import papermill

from bookmaking.site import HTML_DIRECTORY


def test_downloaded_notebook_runs_in_any_directory(tmp_path):
    notebook = papermill.execute_notebook(
        HTML_DIRECTORY / "_sources/nbs/mri.ipynb",
        tmp_path / "mri.ipynb",
        {"data": "practice"},
        cwd=tmp_path,
        progress_bar=False,
    )
    assert any("image/png" in str(cell.get("outputs")) for cell in notebook.cells)
