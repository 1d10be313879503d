"""The commands that make and print records: `run`, `evaluate` and `results`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from brainmri_lib.cli.printing import print_message, print_scoreboard
from brainmri_lib.errors import InputError
from brainmri_lib.options import Profile, Protocol

DataOption = Annotated[
    str, Option(help="A dataset's name, 'practice', or the path of your own.")
]
OutputOption = Annotated[
    Path, Option("--out", file_okay=False, help="The record's directory.")
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace a finished run in the directory.")
]
ExperimentFileOption = Annotated[
    Path | None,
    Option(
        "--experiment",
        exists=True,
        dir_okay=False,
        help="The Python file of the model's experiment, if it was not run here.",
    ),
]


class RunCommand(TyperCommand):
    """Lists the experiments in its help, and imports the registry only then."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Append a line for each registered experiment."""
        from brainmri_lib.papers.catalogue import EXPERIMENTS

        lines = [f"{name}: {item.description}" for name, item in EXPERIMENTS.items()]
        self.epilog = "\n\n".join(["Experiments:", *lines])
        super().format_help(ctx, formatter)


def run_experiment(
    name: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT",
            help="A registered experiment, or a Python file that defines EXPERIMENT.",
        ),
    ],
    data: DataOption,
    output_directory: OutputOption,
    task: Annotated[
        str | None, Option(help="The set of classes, where there are several.")
    ] = None,
    protocol: Annotated[
        Protocol, Option(help="Only 'patient' is a patient-level split.")
    ] = Protocol.PATIENT,
    profile: Annotated[
        Profile, Option(help="About a minute; up to an hour; the paper's, for a GPU.")
    ] = Profile.QUICK,
    fold: Annotated[int | None, Option(min=1, help="Only this fold.")] = None,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="Seeds folds, weights and batches.")
    ] = 0,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable."),
    ] = None,
    note: Annotated[
        str | None, Option(help="A caveat about the data, kept in the record.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Cross-validate an experiment, save its record and models. Repeat to resume."""
    from brainmri_lib.evaluation.experiment_files import load_experiment_file
    from brainmri_lib.papers.catalogue import get_experiment

    is_file = name.endswith(".py")
    experiment = load_experiment_file(name) if is_file else get_experiment(name)
    changes = dict(map(_parse_assignment, assignments or []))
    experiment.make_settings(profile, changes)  # validated before any download

    from brainmri_lib.data.catalogue import load_cohort
    from brainmri_lib.evaluation.runs import Run

    cohort = load_cohort(data)
    if note:
        cohort = replace(cohort, notes=(*cohort.notes, note))
    run = Run(
        experiment, cohort, protocol, profile, task=task, seed=seed, changes=changes
    )
    record = run.cross_validate(output_directory, fold, overwrite)
    print_scoreboard([record], {experiment.name: experiment})
    print_message(f"Saved the record and the models in {output_directory}")


def evaluate_saved_model(
    model_path: Annotated[
        Path,
        Argument(metavar="RUN_DIR", help="A run's directory, or one of its models."),
    ],
    data: DataOption,
    output_directory: OutputOption,
    fold: Annotated[
        int | None, Option(min=1, help="The fold of the model. Default: the first.")
    ] = None,
    experiment_path: ExperimentFileOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a saved model on another dataset (external validation), as a record."""
    from brainmri_lib.prediction.external_validation import evaluate_model
    from brainmri_lib.prediction.saved_model import load_model

    model = load_model(model_path, fold, experiment_path)
    record = evaluate_model(model, data, output_directory, overwrite)
    print_scoreboard([record], {})
    print_message(f"Saved the record in {output_directory}")


def print_results(
    directories: Annotated[
        list[Path] | None,
        Argument(
            exists=True, file_okay=False, help="Your runs, instead of the book's."
        ),
    ] = None,
    ablations: Annotated[
        bool, Option("--ablations", help="Add the book's ablations and repeats.")
    ] = False,
) -> None:
    """Print the scoreboard: claimed, as published, and on unseen patients."""
    from brainmri_lib.evaluation.records import Record, read_record_info
    from brainmri_lib.evaluation.scoreboard import is_headline
    from brainmri_lib.papers.catalogue import EXPERIMENTS
    from brainmri_lib.results import RESULTS_DIRECTORY, find_record_directories

    def is_selected(directory: Path) -> bool:
        if directories or ablations:
            return True
        info = read_record_info(directory)
        return is_headline(info, EXPERIMENTS[info.experiment])

    records, errors = [], []
    for root_directory in directories or [RESULTS_DIRECTORY]:
        for directory in find_record_directories(root_directory):
            try:
                if is_selected(directory):
                    records.append(Record.load(directory))
            except InputError as error:
                errors.append(str(error))
    if records:
        print_scoreboard(records, EXPERIMENTS)
    if errors:
        raise InputError("\n".join(errors))
    if not records:
        raise InputError("No finished run is there. To finish one, repeat its command.")


def _parse_assignment(assignment: str) -> tuple[str, str]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise InputError(
            f"--set takes KEY=VALUE, such as epochs=3, not '{assignment}'."
        )
    return key.strip(), value.strip()
