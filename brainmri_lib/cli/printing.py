"""Printing messages and tables that may contain a user's labels and file names."""

import sys
from functools import partial
from typing import TYPE_CHECKING

import typer

from brainmri_lib.terminal import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console

    from brainmri_lib.evaluation.experiment import Experiment
    from brainmri_lib.evaluation.records import Record

REDIRECTED_WIDTH = 240  # columns, so that a program reads each row from one line
MIN_UNSTACKED_WIDTH = 130


def print_message(message: object, is_diagnostic: bool = False) -> None:
    """Print a message with its control characters escaped, to stderr if diagnostic."""
    typer.echo(escape_control_characters(str(message)), err=is_diagnostic)


def print_table(table: "pd.DataFrame") -> None:
    """Print a table of strings, without its index and with no control characters."""
    _print_escaped_table(table.map(_escape_line).rename(columns=_escape_line))


def print_scoreboard(
    records: list["Record"], experiments: dict[str, "Experiment"]
) -> None:
    """Print each record's metrics beside its paper's claim, and then its notes."""
    from brainmri_lib.evaluation.scoreboard import build_scoreboard

    table = build_scoreboard(records, experiments).map(_escape_line)
    console = _create_console()
    if console.width < MIN_UNSTACKED_WIDTH:  # otherwise words would be split
        run_cells = table.pop("Data") + "\n" + table.pop("Run") + "\n"
        table["Experiment"] += "\n" + run_cells
        table = table.replace(r" \((?=\d)", "\n(", regex=True)
    _print_escaped_table(table)
    units = {
        "patients" if record.info.has_patient_ids else "distinct images"
        for record in records
    }
    unit = "patients, or distinct images without IDs" if len(units) > 1 else units.pop()
    console.print(f"In brackets: 95% confidence intervals from resampling {unit}.")
    notes = [f"{r.data}: {note}" for r in records for note in r.info.notes]
    for note in dict.fromkeys(notes):
        console.print(_escape_line(note))


_escape_line = partial(escape_control_characters, keep_newlines=False)


def _create_console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else REDIRECTED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def _print_escaped_table(cells: "pd.DataFrame") -> None:
    from rich import box
    from rich.table import Column, Table

    columns = [Column(title, overflow="fold") for title in cells]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in cells.itertuples(index=False):
        table.add_row(*row)
    _create_console().print(table)
