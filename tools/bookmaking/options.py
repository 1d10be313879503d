"""The command-line options and error handling that the build scripts share."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from brainmri_lib.errors import InputError

RepositoryOption = Annotated[
    str, typer.Option(help="https://github.com/OWNER/NAME, for Colab.")
]


def run_command(command: Callable[..., None]) -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(command)
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
