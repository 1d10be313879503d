"""The `compare` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from brainmri_lib.cli.printing import print_message
from brainmri_lib.errors import InputError


def compare_runs(
    run_directories: Annotated[
        list[Path],
        Argument(
            metavar="RUN_DIR...",
            help="Two or more runs on one dataset. The first is the reference.",
        ),
    ],
    report_path: Annotated[
        Path | None,
        Option("--out", dir_okay=False, help="Also write this HTML report."),
    ] = None,
    data: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH",
            help="The runs' dataset, to show the worst cases' scans in the report.",
        ),
    ] = None,
) -> None:
    """Compare runs on their shared test images, with paired confidence intervals."""
    if data is not None and report_path is None:
        raise InputError("--data adds scans to the report, so it needs --out FILE.")

    from brainmri_lib.evaluation.comparison import compare_records

    comparison = compare_records(run_directories)
    print_message(comparison)
    if report_path is None:
        return

    from brainmri_lib.data.catalogue import load_cohort
    from brainmri_lib.evaluation.html_reports import check_report_path
    from brainmri_lib.plots import comparison_report

    check_report_path(report_path, comparison_report.REPORT_TYPE)  # before any download
    cohort = None if data is None else load_cohort(data)
    comparison_report.write_comparison_report(comparison, report_path, cohort)
    contents = "without scans" if cohort is None else "with scans"
    print_message(f"Saved the report, {contents}, in {report_path}", is_diagnostic=True)
