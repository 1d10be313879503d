"""The trivial baselines, as a pipeline that is run and recorded like a paper's."""

from dataclasses import replace
from typing import Self

import pandas as pd

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.readers import read_image
from brainmri_lib.evaluation.baselines import (
    BaselineFeatures,
    create_baseline_classifier,
    extract_baseline_features,
    stack_baseline_features,
)
from brainmri_lib.evaluation.experiment import Predictions
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.settings import Settings

MAIN_BASELINE = "thumbnail"


class BaselinePipeline(BasePipeline[Settings]):
    """Fits every trivial baseline. The main prediction is the nearest thumbnail's.

    Attributes
    ----------
    classifiers : dict of str to estimator
        The fitted classifiers, under the keys of `BASELINE_TITLES`.
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Fit on the training and validation sets, since nothing is selected."""
        combined = replace(train, table=pd.concat([train.table, validation.table]))
        self.classifiers = {
            name: create_baseline_classifier(name).fit(features, combined.labels)
            for name, features in read_baseline_features(combined).items()
        }
        return self

    def predict(self, cohort: Cohort) -> Predictions:
        """Predict with each baseline whose features the cohort has."""
        features = read_baseline_features(cohort)
        labels = {
            name: classifier.predict(features[name])
            for name, classifier in self.classifiers.items()
            if name == MAIN_BASELINE or (self.predicts_variants and name in features)
        }
        columns = {"predicted": labels.pop(MAIN_BASELINE)}
        variants = {f"predicted_{name}": column for name, column in labels.items()}
        return Predictions(columns | variants)


def read_baseline_features(cohort: Cohort) -> BaselineFeatures:
    """Read every image of a cohort, and extract each baseline's features.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    dict of str to ndarray, shape (image_count, feature_count)
    """
    images = map(read_image, cohort.get_paths())
    return stack_baseline_features(map(extract_baseline_features, images), cohort)
