"""Keeping a pipeline's auxiliary training images out of its test sets."""

import numpy as np

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.image_hashes import compute_image_hashes, find_known_images
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.experiment import Pipeline
from brainmri_lib.evaluation.pipeline import BasePipeline


def check_auxiliary_data(pipeline: Pipeline, test: Cohort) -> None:
    """Raise InputError if a pipeline's auxiliary data has an image of the test set.

    Parameters
    ----------
    pipeline : Pipeline
    test : Cohort
    """
    for auxiliary in _list_auxiliary_cohorts(pipeline):
        is_known = find_known_images(test, compute_image_hashes(auxiliary))
        if is_known.any():
            raise InputError(
                f"With these settings the pipeline also learns from {auxiliary.name}, "
                f"which has {is_known.sum():,} of the test images, such as "
                f"{test.table['id'][is_known].iloc[0]}. That would be data leakage. "
                "Change the settings, or remove those images' patients."
            )


def hash_training_images(pipeline: Pipeline, cohort: Cohort) -> dict[str, np.ndarray]:
    """Hash a cohort and the pipeline's auxiliary data.

    Parameters
    ----------
    pipeline : Pipeline
    cohort : Cohort
        The training and validation images.

    Returns
    -------
    dict of str to ndarray
        In the form of `compute_image_hashes`.
    """
    hashes = compute_image_hashes(cohort)
    for auxiliary in _list_auxiliary_cohorts(pipeline):
        for key, array in compute_image_hashes(auxiliary).items():
            merged = np.concatenate([hashes.get(key, array), array])
            hashes[key] = np.unique(merged, axis=0)
    return hashes


def _list_auxiliary_cohorts(pipeline: Pipeline) -> list[Cohort]:
    if isinstance(pipeline, BasePipeline):
        return pipeline.list_auxiliary_cohorts()
    return []
