"""The `notebooks` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from brainmri_lib.cli.printing import print_message
from brainmri_lib.options import Data


def export_notebooks(
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, help="An existing notebook is kept.")
    ] = Path("notebooks"),
    data: Annotated[Data, Option(help="Which scans they run on.")] = Data.PRACTICE,
) -> None:
    """Write the book's chapters, and `reproduce` for Colab, as Jupyter notebooks."""
    from brainmri_lib.chapters.notebooks import list_notebook_files, write_notebooks
    from brainmri_lib.chapters.scripts import Parameters

    written_count = len(write_notebooks(output_directory, Parameters(data.value)))
    kept_count = len(list_notebook_files()) - written_count
    print_message(
        f"Wrote {written_count} notebooks in {output_directory}, and kept "
        f"{kept_count} that were there."
    )
