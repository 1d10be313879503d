"""A model file: one fold's fitted pipeline, and a description of its training.

It is a safetensors file. The metadata holds a `ModelInfo` as JSON under `model`, and
the pipeline's attributes as JSON under `state`.
"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.auxiliary_data import hash_training_images
from brainmri_lib.evaluation.experiment import Pipeline
from brainmri_lib.evaluation.pipeline import ExportsState
from brainmri_lib.evaluation.saving.decoder import StateDecoder
from brainmri_lib.evaluation.saving.encoder import StateEncoder

INFO_KEY, STATE_KEY = "model", "state"
IMAGE_HASH_PREFIX = "training_images/"

log = logging.getLogger(__name__)


class ModelInfo(BaseModel):
    """What a model file says about itself. It holds no patient ID and no path.

    Attributes
    ----------
    experiment : str
    task : str or None
    classes : list of str
        The labels of the training set, in sorted order.
    reads_volumes : bool
        Whether the training set consisted of volumes.
    sequences : list of str
        The manifest columns of the MRI sequences in the training set.
    settings : dict of str to object
    origin : dict of str to object
        The dataset, protocol, profile, seed, commit and fold of the run.
    library_versions : dict of str to str
    experiment_digest : str or None
        The SHA-256 digest of a user's experiment file, and of the modules beside it
        that it imports.
    custom_pipeline : str or None
        The name of the pipeline's class, if it is not one of the library's.
    omitted_attributes : dict of str to str
        The pipeline's attributes that could not be saved, each with the reason.
    problem : str or None
        Why the saved pipeline cannot be used, if the check after saving failed.
    """

    format: Literal[1] = 1
    experiment: str
    task: str | None = None
    classes: list[str]
    reads_volumes: bool = False
    sequences: list[str] = ["image"]
    settings: dict[str, Any]
    origin: dict[str, Any]
    library_versions: dict[str, str] = {}
    experiment_digest: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    custom_pipeline: str | None = None
    omitted_attributes: dict[str, str] = {}
    problem: str | None = None


@dataclass(frozen=True, eq=False)
class ModelFile:
    """The contents of a model file.

    Attributes
    ----------
    info : ModelInfo or None
        None for a file that holds only the joint model's weights and card.
    arrays : dict of str to ndarray
    metadata : dict of str to str
    image_hashes : dict of str to ndarray
        The hashes of the training and validation images.
    """

    info: ModelInfo | None
    arrays: dict[str, np.ndarray]
    metadata: dict[str, str]
    image_hashes: dict[str, np.ndarray]

    def restore_pipeline(self, pipeline: Pipeline) -> None:
        """Copy the fitted state into a newly constructed pipeline.

        Parameters
        ----------
        pipeline : Pipeline
        """
        if isinstance(pipeline, ExportsState):
            pipeline.import_state(self.arrays, self.metadata)
        else:
            decoder = StateDecoder(self.arrays, type(pipeline).__module__)
            decoder.decode(json.loads(self.metadata[STATE_KEY]), pipeline)

    def save(self, path: str | Path) -> None:
        """Write the file.

        Parameters
        ----------
        path : str or Path
        """
        hashes = {IMAGE_HASH_PREFIX + k: v for k, v in self.image_hashes.items()}
        info = {INFO_KEY: self.info.model_dump_json()} if self.info else {}
        contents = save(self.arrays | hashes, self.metadata | info)
        Path(path).expanduser().write_bytes(contents)


def encode_pipeline(
    pipeline: Pipeline, template: Pipeline, info: ModelInfo, cohort: Cohort
) -> ModelFile:
    """Convert a fitted pipeline to the contents of a model file.

    Parameters
    ----------
    pipeline : Pipeline
        The fitted pipeline.
    template : Pipeline
        A new pipeline with the same settings and seed.
    info : ModelInfo
    cohort : Cohort
        The training and validation images.

    Returns
    -------
    ModelFile
    """
    if isinstance(pipeline, ExportsState):
        arrays, metadata = pipeline.export_state(info.origin)
    else:
        encoder = StateEncoder(type(pipeline).__module__, _list_identifiers(cohort))
        state = encoder.encode_attributes(pipeline, template)
        arrays, metadata = encoder.arrays, {STATE_KEY: json.dumps(state)}
        info = info.model_copy(update={"omitted_attributes": encoder.omitted})
        for name, reason in encoder.omitted.items():
            log.warning("The saved model omits the attribute %s: %s.", name, reason)
    return ModelFile(info, arrays, metadata, hash_training_images(pipeline, cohort))


def _list_identifiers(cohort: Cohort) -> set[str]:
    cells = cohort.table[["id", "patient", "image"]].to_numpy(str).ravel().tolist()
    texts = {*cells, *map(str, cohort.get_paths())} - set(cohort.classes)
    # PyTorch names the layers of a Sequential "0", "1" and so on.
    return {text for text in texts if len(text) > 2}


def read_model_file(path: str | Path) -> ModelFile:
    """Read a model file, without constructing any object that it describes.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    ModelFile

    Raises
    ------
    InputError
        If the file is not safetensors, or has an unknown format.
    """
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            info_text = metadata.get(INFO_KEY)
            info = ModelInfo.model_validate_json(info_text) if info_text else None
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, SafetensorError, TypeError, ValidationError) as error:
        raise InputError(
            f"{path} is not a model file of `brainmri run` that this version reads."
        ) from error
    image_hashes = {
        name.removeprefix(IMAGE_HASH_PREFIX): arrays.pop(name)
        for name in list(arrays)
        if name.startswith(IMAGE_HASH_PREFIX)
    }
    return ModelFile(info, arrays, metadata, image_hashes)
