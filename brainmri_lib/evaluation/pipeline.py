"""The base class of pipelines, and the hooks that control how one is saved."""

from __future__ import annotations

import typing
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from brainmri_lib.data.cohort import Cohort
    from brainmri_lib.evaluation.experiment import Predictions
    from brainmri_lib.training.checkpoints import Checkpoints
    from brainmri_lib.training.settings import Settings


class BasePipeline[SettingsType: Settings](ABC):
    """The base class of the library's pipelines. A user's pipeline may extend it too.

    A run saves every attribute of a fitted pipeline: numbers, strings, containers,
    arrays, scikit-learn estimators, PyTorch modules, and objects that consist of these.

    Parameters
    ----------
    settings : Settings
        The hyperparameters.
    seed : int, default 0
        The seed of weight initialisation, augmentation and mini-batch order.

    Attributes
    ----------
    history : DataFrame
        One row per training epoch.
    details : dict of str to object
        What fitting selected or measured.
    predicts_variants : bool
        Whether `predict` also computes the ablations, comparison methods and saliency
        maps that a record stores. They can take longer than the main prediction.
    """

    predicts_variants = True

    def __init__(self, settings: SettingsType, seed: int = 0) -> None:
        self.settings, self.seed = settings, seed
        self.history = pd.DataFrame()
        self.details: dict[str, Any] = {}

    @abstractmethod
    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Fit the pipeline.

        Parameters
        ----------
        train : Cohort
            The images from which parameters are learned.
        validation : Cohort
            The images on which hyperparameters are selected and training is monitored.
        checkpoints : Checkpoints, optional
            Where training saves its state, so that an interrupted run can resume.

        Returns
        -------
        Self
        """

    @abstractmethod
    def predict(self, cohort: Cohort) -> Predictions:
        """Predict every image of a cohort.

        Parameters
        ----------
        cohort : Cohort
            The images, without labels, masks or patient IDs.

        Returns
        -------
        Predictions
        """

    def list_auxiliary_cohorts(self) -> list[Cohort]:
        """List any data that `fit` learns from, besides the cohorts that it receives.

        Returns
        -------
        list of Cohort
            A run and `evaluate_model` refuse to test on their images.
        """
        return []


@typing.runtime_checkable
class BuildsNetworks(typing.Protocol):
    """A pipeline whose saved model holds the weights of its networks, and no layers.

    Such a model still loads after the code of a layer has been reorganised.
    """

    def build_networks(self) -> None:
        """Assign every network attribute with its untrained architecture.

        Loading calls this after it has restored all other attributes, and then copies
        the saved weights into the networks. It must not download pretrained weights.
        """


@typing.runtime_checkable
class ExportsState(typing.Protocol):
    """A pipeline that defines the contents of its own model file."""

    def export_state(
        self, origin: dict[str, Any]
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the arrays and the text metadata of the fitted pipeline.

        Parameters
        ----------
        origin : dict of str to object
            The dataset, protocol, profile, seed, commit and fold of the run.
        """

    def import_state(
        self, arrays: dict[str, np.ndarray], metadata: dict[str, str]
    ) -> None:
        """Restore the fitted pipeline from the result of `export_state`."""
