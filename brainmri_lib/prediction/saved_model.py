"""Loading a fitted pipeline that a run has saved."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from brainmri_lib.data.cohort import SCAN_COLUMNS, Cohort
from brainmri_lib.data.sequences import (
    MAX_BRAIN_VOLUME_ML,
    SEQUENCE_NAMES,
    describe_sequence,
    is_skull_stripped,
)
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import (
    Experiment,
    Pipeline,
    Predictions,
    get_custom_pipeline_name,
)
from brainmri_lib.evaluation.experiment_files import (
    find_experiment_file,
    load_experiment_file,
)
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.evaluation.run_directory import find_model_files
from brainmri_lib.evaluation.saving.model_file import (
    ModelFile,
    ModelInfo,
    read_model_file,
)
from brainmri_lib.methods.joint.abstention import ScreeningThresholds
from brainmri_lib.methods.joint.model_card import ModelCard
from brainmri_lib.options import Profile
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.prediction.scan_files import describe_ambiguous_sequence

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class SavedModel:
    """One fold's fitted pipeline, as `load_model` returns it.

    Attributes
    ----------
    info : ModelInfo
        The experiment, classes, settings and training run.
    experiment : Experiment
    pipeline : Pipeline
        The fitted pipeline, with its networks and estimators as attributes.
    image_hashes : dict of str to ndarray
        The hashes of the training and validation images.
    """

    info: ModelInfo
    experiment: Experiment
    pipeline: Pipeline
    image_hashes: dict[str, np.ndarray]

    def __repr__(self) -> str:
        dataset, fold = map(self.info.origin.get, ("dataset", "fold"))
        return f"<SavedModel {self.info.experiment}, fold {fold} of {dataset}>"

    @property
    def requires_skull_stripping(self) -> bool:
        """Whether the model was trained on skull-stripped volumes only.

        A pipeline says so in its attribute `is_skull_stripped`.
        """
        return bool(getattr(self.pipeline, "is_skull_stripped", False))

    def predict(self, cohort: Cohort, include_variants: bool = True) -> Predictions:
        """Predict every image of a cohort.

        Parameters
        ----------
        cohort : Cohort
            Its labels, masks and patient IDs are not shown to the pipeline.
        include_variants : bool, default True
            Whether to compute the ablations, comparison methods and saliency maps too.

        Returns
        -------
        Predictions
            For the test fold of the run, these equal the record's predictions.
        """
        self.check_inputs(cohort)
        if self.info.reads_volumes:
            unused_columns = list(set(SCAN_COLUMNS) - set(self.info.sequences))
            table = cohort.table.drop(columns=unused_columns, errors="ignore")
            table = table.assign(image=table[self.info.sequences[0]])
            cohort = replace(cohort, table=table)
        if self.requires_skull_stripping:
            columns = self.info.sequences
            for index, volumes in enumerate(cohort.read_volumes(columns)):
                paths = {c: cohort.root / cohort.table[c].iloc[index] for c in columns}
                self.check_skull_stripping(*volumes, paths)
        return self.run_pipeline(cohort, include_variants)

    def run_pipeline(self, cohort: Cohort, include_variants: bool) -> Predictions:
        """Predict a cohort that has passed the checks of `predict`.

        Parameters
        ----------
        cohort : Cohort
            With only the MRI sequences that the model reads.
        include_variants : bool

        Returns
        -------
        Predictions
        """
        if isinstance(self.pipeline, BasePipeline):
            self.pipeline.predicts_variants = include_variants
        return self.pipeline.predict(cohort.drop_annotations())

    def check_inputs(self, cohort: Cohort) -> None:
        """Raise InputError unless a cohort has the kind of scans that the model reads.

        Parameters
        ----------
        cohort : Cohort
        """
        self.check_dimensionality(cohort.has_volumes, f"Each scan of {cohort.name}")
        if not self.info.reads_volumes:
            return
        if self.info.sequences == ["image"]:
            if len(cohort.sequences) > 1:
                raise InputError(describe_ambiguous_sequence(cohort.name))
            return
        for column in self.info.sequences:
            if column not in cohort.sequences:
                raise InputError(
                    f"Some or all rows of {cohort.name} have no "
                    f"{SEQUENCE_NAMES[column]} volume. This {self.info.experiment} "
                    f"model reads the manifest columns {self.info.sequences}."
                )

    def check_dimensionality(self, is_volume: bool, source: str | Path) -> None:
        """Raise InputError unless a scan has the dimensionality of the training set.

        Parameters
        ----------
        is_volume : bool
            Whether the scan has several slices.
        source : str or Path
            The subject of the error message.
        """
        if is_volume != self.info.reads_volumes:
            actual = "a volume" if is_volume else "a 2D image"
            expected = "volumes" if self.info.reads_volumes else "2D images"
            raise InputError(
                f"{source} is {actual}, and this {self.info.experiment} model was "
                f"trained on {expected}."
            )

    def check_skull_stripping(
        self, voxels: np.ndarray, affine: np.ndarray, paths: Mapping[str, Path]
    ) -> None:
        """Raise InputError for a whole head, if `requires_skull_stripping`.

        Parameters
        ----------
        voxels : ndarray, shape (sequence_count, x, y, z)
        affine : ndarray, shape (4, 4)
        paths : mapping of str to Path
            The file of each sequence, by manifest column, in the order of `voxels`.
        """
        for column, sequence in zip(paths, voxels, strict=True):
            if self.requires_skull_stripping and not is_skull_stripped(
                sequence, affine
            ):
                raise InputError(
                    f"The {describe_sequence(column, paths)} is not skull-stripped: "
                    f"its non-zero voxels fill over {MAX_BRAIN_VOLUME_ML:,} ml. This "
                    f"{self.info.experiment} model was trained on skull-stripped "
                    "volumes. Set every voxel outside the brain to 0."
                )


def load_model(
    path: str | Path,
    fold: int | None = None,
    experiment: Experiment | str | Path | None = None,
) -> SavedModel:
    """Load a fitted pipeline. Nothing is unpickled, and nothing is downloaded.

    Parameters
    ----------
    path : str or Path
        A run's directory, or one fold's model file.
    fold : int, optional
        Which model of a run's directory to load. The default is the first.
    experiment : Experiment, str or Path, optional
        The experiment, or the Python file that defines it. It is required for your own
        experiment, unless you have run the same file on this computer.

    Returns
    -------
    SavedModel

    Raises
    ------
    InputError
        If there is no such model, it is damaged, or its experiment is unknown.

    Examples
    --------
    >>> from brainmri_lib import Run, get_experiment, load_cohort, load_model
    >>> run = Run(get_experiment("baselines"), load_cohort("practice"))
    >>> record = run.cross_validate("runs/baselines")
    >>> outputs = load_model("runs/baselines").predict(run.split(1).test)
    >>> list(outputs.columns["predicted"]) == list(record.predictions["predicted"])
    True
    """
    path = _select_model_file(Path(path).expanduser(), fold)
    model_file = read_model_file(path)
    info = model_file.info or _describe_joint_weights(model_file, path)
    if info.problem:
        omitted = info.omitted_attributes.items()
        causes = "".join(f" Its attribute {k} was not saved: {v}." for k, v in omitted)
        raise InputError(
            f"{path} cannot be used: {info.problem}.{causes} Keep all that fit learns "
            "in attributes that hold numbers, arrays, estimators or networks, and "
            "repeat the run."
        )
    experiment = _resolve_experiment(info, experiment)
    try:
        settings_class = type(next(iter(experiment.profiles.values())))
        settings = settings_class.model_validate(info.settings)
        pipeline = experiment.pipeline(settings, info.origin.get("seed", 0))
        if (name := get_custom_pipeline_name(pipeline)) != info.custom_pipeline:
            expected = info.custom_pipeline or "the library's"
            raise ValueError(f"its pipeline is {expected}, not {name or 'built in'}")
        model_file.restore_pipeline(pipeline)
    except Exception as error:  # torch, skops and pydantic each raise their own types
        raise InputError(
            f"{path} is damaged, or does not match this version of {experiment.name} "
            f"({type(error).__name__}: {error})."
        ) from error
    return SavedModel(info, experiment, pipeline, model_file.image_hashes)


def _select_model_file(path: Path, fold: int | None) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        if fold is not None:
            raise InputError(f"{path} is one fold's model, so omit fold={fold}.")
        return path
    if not (paths := find_model_files(path)):
        raise InputError(
            f"{path} holds no model file, such as fold-1.safetensors. To create one, "
            "finish the run, or repeat it with `brainmri run`."
        )
    if fold is None:
        fold = min(paths)
        if len(paths) > 1:
            log.info("Using fold %d of the %d models in %s.", fold, len(paths), path)
    if fold not in paths:
        raise InputError(f"{path} has no model of fold {fold}. It has: {list(paths)}.")
    return paths[fold]


def _describe_joint_weights(model_file: ModelFile, path: Path) -> ModelInfo:
    """Describe a weights file that has only the joint model's card."""
    try:
        card = ModelCard.model_validate_json(model_file.metadata["card"])
        changes = card.model_dump(include={"encoder", "size", "width"})
        changes["screening"] = isinstance(card.abstention, ScreeningThresholds)
        settings = EXPERIMENTS["joint"].make_settings(Profile.COURSE, changes)
        return ModelInfo(
            experiment="joint",
            classes=card.classes,
            settings=settings.model_dump(),
            origin=card.origin,
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a model file of `brainmri run` that this version reads."
        ) from error


def _resolve_experiment(
    info: ModelInfo, experiment: Experiment | str | Path | None
) -> Experiment:
    if experiment is None and info.experiment_digest:
        experiment = find_experiment_file(info.experiment_digest)
    elif experiment is None and not info.custom_pipeline:
        experiment = EXPERIMENTS.get(info.experiment)
    if experiment is None:
        raise InputError(
            f"This model's code for '{info.experiment}' is not registered, and no "
            "unchanged copy of its file has been run on this computer. If you trust "
            "the file, pass --experiment FILE.py, or experiment= in Python."
        )
    if not isinstance(experiment, Experiment):
        experiment = load_experiment_file(experiment)
    if experiment.name != info.experiment:
        raise InputError(
            f"The model is of the experiment '{info.experiment}', not "
            f"'{experiment.name}'."
        )
    digests = {info.experiment_digest, experiment.file_digest} - {None}
    if len(digests) > 1:
        log.warning(
            "The experiment's file, or a module that it imports, has changed since the "
            "model was trained. The predictions may differ from the record's."
        )
    return experiment
