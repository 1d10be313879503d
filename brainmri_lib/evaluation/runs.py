"""Cross-validation: cohort → split → pipeline → predictions → record."""

import logging
import shutil
import subprocess
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

import brainmri_lib
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.splits import (
    Split,
    describe_given_split,
    merge_duplicate_patients,
    sample_patients,
    split_cohort,
    uses_given_split,
)
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.auxiliary_data import check_auxiliary_data
from brainmri_lib.evaluation.experiment import (
    Experiment,
    Pipeline,
    get_custom_pipeline_name,
)
from brainmri_lib.evaluation.record_info import Environment, FoldInfo, RecordInfo
from brainmri_lib.evaluation.records import ORIGIN_FIELDS, Record
from brainmri_lib.evaluation.run_directory import RunDirectory
from brainmri_lib.evaluation.scoring import (
    check_predictions,
    score_predictions,
    select_example_masks,
)
from brainmri_lib.lazy import resolve_callable
from brainmri_lib.options import Profile, Protocol
from brainmri_lib.training.checkpoints import Checkpoints, compute_checkpoint_key
from brainmri_lib.training.code_fingerprint import compute_code_fingerprint

# The same for every experiment, so that two quick runs test the same patients.
QUICK_PATIENT_COUNT = 90

log = logging.getLogger(__name__)


class Run:
    """An experiment on a cohort. Its inputs are validated before any training starts.

    Parameters
    ----------
    experiment : Experiment
    cohort : Cohort
    protocol : {"patient", "published", "official"}, default "patient"
        How the images are assigned to folds.
    profile : {"quick", "course", "paper"}, default "quick"
        The computational budget.
    task : str, optional
        One of the experiment's tasks. The default is its `default_task`.
    seed : int, default 0
        The seed of the folds, the weight initialisation and the mini-batch order.
    changes : mapping of str to object, optional
        The settings that differ from those of the profile.

    Attributes
    ----------
    cohort : Cohort
        The rows that are split, with the task's labels.
    settings : Settings
    folds : list of int
        The folds that `cross_validate` tests, numbered from 1.

    Examples
    --------
    >>> from brainmri_lib import Run, get_experiment, load_cohort
    >>> run = Run(get_experiment("baselines"), load_cohort("practice"))
    >>> record = run.cross_validate("runs/baselines")
    >>> record.source
    'practice (synthetic), patient, quick, fold 1'
    """

    def __init__(
        self,
        experiment: Experiment,
        cohort: Cohort,
        protocol: str = Protocol.PATIENT,
        profile: str = Profile.QUICK,
        *,
        task: str | None = None,
        seed: int = 0,
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        if not (isinstance(experiment, Experiment) and isinstance(cohort, Cohort)):
            raise InputError(
                "Run takes an Experiment and a Cohort, as in "
                'Run(get_experiment("baselines"), load_cohort("practice")).'
            )
        self.experiment, self.seed = experiment, seed
        self.protocol, self.profile = Protocol(protocol), Profile(profile)
        self.settings = experiment.make_settings(profile, changes)
        self.task = task or experiment.default_task
        self.fingerprint = cohort.compute_fingerprint()
        self._reference_cohort: Cohort | None = None
        if self.profile == Profile.QUICK:
            cohort = sample_patients(cohort, QUICK_PATIENT_COUNT, seed)
            # A task drops or relabels rows, which would change the assignment to folds.
            self._reference_cohort = cohort if self.task else None
        self.cohort = experiment.prepare_cohort(cohort, self.task)
        self.content_digest = self.cohort.verify(experiment.needs_masks)
        if self.protocol == Protocol.PUBLISHED and experiment.published_cohort:
            self.cohort = experiment.published_cohort(self.cohort, self.settings, seed)
        elif self.protocol == Protocol.PATIENT:
            # Confidence intervals resample `patient`, so the record needs merged IDs.
            self.cohort = merge_duplicate_patients(self.cohort)
        self.folds = experiment.list_test_folds(self.protocol, self.profile)
        self.has_given_split = uses_given_split(self.cohort, self.protocol)
        if self.has_given_split:
            notes = (*self.cohort.notes, describe_given_split(self.cohort))
            self.cohort, self.folds = replace(self.cohort, notes=notes), [1]
        self.commit = get_current_commit()
        self.code_fingerprint = self._compute_code_fingerprint()

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats about the data, which the record repeats."""
        return self.cohort.notes

    def split(self, fold: int) -> Split:
        """Split the cohort into training, validation and test sets.

        Parameters
        ----------
        fold : int
            The test fold, numbered from 1.

        Returns
        -------
        Split
        """
        fold_count = self.experiment.get_fold_count(self.protocol)
        split = split_cohort(
            self.cohort,
            self.protocol,
            fold,
            self.seed,
            fold_count,
            reference_cohort=self._reference_cohort,
            needs_classes=self.experiment.needs_classes,
        )
        patient_count = self.experiment.quick_training_patient_count
        if self.profile == Profile.QUICK and patient_count:
            train = sample_patients(split.train, patient_count, self.seed)
            return replace(split, train=train)
        return split

    def fit_fold(
        self, fold: int, checkpoints: Checkpoints | None = None
    ) -> tuple[Pipeline, Record]:
        """Fit a new pipeline without one fold, and score it on that fold.

        Parameters
        ----------
        fold : int
            The test fold, numbered from 1.
        checkpoints : Checkpoints, optional
            Without them, nothing is written to disk.

        Returns
        -------
        pipeline : Pipeline
            The fitted pipeline.
        record : Record
            The predictions for this fold.
        """
        start_time, split = time.perf_counter(), self.split(fold)
        pipeline = self.experiment.pipeline(self.settings, self.seed)
        check_auxiliary_data(pipeline, split.test)
        pipeline.fit(split.train, split.validation, checkpoints)
        outputs = pipeline.predict(split.test.drop_annotations())
        check_predictions(outputs, split.test, split.train.classes)
        predictions = score_predictions(outputs, split.test, fold)
        seconds = time.perf_counter() - start_time
        fold_info = FoldInfo(
            fold=fold,
            images={name: len(part) for name, part in vars(split).items()},
            seconds=round(seconds + getattr(checkpoints, "seconds_restored", 0), 1),
            details=to_jsonable_python(
                pipeline.details or {}, fallback=_convert_detail
            ),
        )
        history = pd.DataFrame(pipeline.history).assign(fold=fold)
        masks = select_example_masks(outputs, predictions)
        return pipeline, Record(
            self._build_record_info(fold_info), predictions, history, masks
        )

    def cross_validate(
        self,
        output_directory: str | Path,
        fold: int | None = None,
        overwrite: bool = False,
    ) -> Record:
        """Fit every fold, and save the record and each fold's model.

        An interrupted run resumes when the call is repeated.

        Parameters
        ----------
        output_directory : str or Path
        fold : int, optional
            Fit only this fold.
        overwrite : bool, default False
            Whether to replace a finished run in `output_directory`.

        Returns
        -------
        Record
        """
        return RunDirectory(self, output_directory, fold, overwrite).complete()

    def save_model(self, pipeline: Pipeline, record: Record, path: str | Path) -> None:
        """Save the result of `fit_fold` as a file that `load_model` reads.

        Parameters
        ----------
        pipeline : Pipeline
        record : Record
            The record of the pipeline's fold.
        path : str or Path
            The safetensors file to write.
        """
        # Imported here, because they import torch.
        from brainmri_lib.evaluation.saving.model_file import ModelInfo, encode_pipeline
        from brainmri_lib.evaluation.saving.verification import find_reload_problem

        fold = record.info.folds[0].fold
        split = self.split(fold)
        seen_rows = pd.concat([split.train.table, split.validation.table])
        seen = replace(self.cohort, table=seen_rows.reset_index(drop=True))
        origin = record.info.model_dump(include=ORIGIN_FIELDS, mode="json")
        info = ModelInfo(
            experiment=self.experiment.name,
            task=self.task,
            classes=split.train.classes,
            reads_volumes=seen.has_volumes,
            sequences=seen.sequences,
            settings=record.info.settings,
            origin=origin | {"fold": fold},
            library_versions=record.info.environments[0].library_versions,
            experiment_digest=self.experiment.file_digest,
            custom_pipeline=get_custom_pipeline_name(pipeline),
        )
        create_pipeline = partial(self.experiment.pipeline, self.settings, self.seed)
        model_file = encode_pipeline(pipeline, create_pipeline(), info, seen)
        # The library's own pipelines are checked by its tests.
        if info.custom_pipeline and model_file.info:
            problem = find_reload_problem(
                model_file, pipeline, create_pipeline(), split.test
            )
            if problem:
                model_file.info.problem = problem
                log.warning("The saved model cannot be used: %s.", problem)
        model_file.save(path)

    def compute_key(self) -> str:
        """Hash the data, settings and code, so that only an identical run resumes.

        Returns
        -------
        str
            The name of the run's directory under `unfinished`.
        """
        options = (self.task, self.protocol, self.profile, self.settings, self.seed)
        data = (self.cohort.title, self.fingerprint, self.content_digest)
        code = (
            self.experiment.name,
            self.experiment.file_digest,
            self.code_fingerprint,
        )
        fold_count = self.experiment.get_fold_count(self.protocol)
        sizes = (fold_count, self.experiment.quick_training_patient_count)
        return compute_checkpoint_key(*options, *sizes, *data, *code)

    def check_code_fingerprint(self) -> None:
        """Raise InputError unless this process has the code that created the run."""
        if self._compute_code_fingerprint() != self.code_fingerprint:
            raise InputError(
                f"A worker has different code for {self.experiment.name}. Install "
                "the same version on every machine, and restart the workers."
            )

    def _compute_code_fingerprint(self) -> str:
        experiment = self.experiment
        task = experiment.tasks.get(self.task or "")
        functions = (experiment.pipeline, task, experiment.published_cohort)
        return compute_code_fingerprint(
            type(self), type(self.settings), *map(resolve_callable, functions)
        )

    def _build_record_info(self, fold: FoldInfo) -> RecordInfo:
        settings = self.settings.model_dump()
        return RecordInfo(
            experiment=self.experiment.name,
            task=self.task,
            dataset=self.cohort.name,
            synthetic=self.cohort.synthetic,
            fingerprint=self.fingerprint,
            notes=list(self.notes),
            has_patient_ids=self.cohort.has_patient_ids,
            given_split=self.has_given_split,
            protocol=self.protocol,
            profile=self.profile,
            settings=settings,
            changes=self.experiment.find_changes(self.profile, settings),
            seed=self.seed,
            commit=self.commit,
            seconds=fold.seconds,
            folds=[fold],
            **describe_system(),
        )


def _convert_detail(value: Any) -> Any:
    """Convert a NumPy or PyTorch value to JSON's types, and anything else to text."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def describe_system() -> dict[str, Any]:
    """Describe the library and the hardware of this process.

    Returns
    -------
    dict of str to object
        The fields `version`, `hardware` and `environments` of a `RecordInfo`.
    """
    from brainmri_lib.training import environment  # imports torch

    current_environment = Environment(
        cpu_model=environment.get_cpu_model(),
        thread_count=environment.get_thread_count(),
        library_versions=environment.get_library_versions(),
    )
    return {
        "version": brainmri_lib.__version__,
        "hardware": environment.describe_hardware(),
        "environments": [current_environment],
    }


def get_current_commit() -> str | None:
    """Return the Git commit of the library.

    Returns
    -------
    str or None
        Twelve hexadecimal digits, followed by "-dirty" if there are uncommitted
        changes. None for an installed copy.
    """
    checkout = Path(brainmri_lib.__file__).parents[1]
    if not ((checkout / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    process = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    return process.stdout.strip() or None
