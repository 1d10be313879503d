"""Nearest neighbour on thumbnails: a minimal pipeline, which can only memorise."""

import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from brainmri_lib import Experiment, Predictions, Profile
from brainmri_lib.training import Settings


class ThumbnailSettings(Settings):
    size: int = 16


class Thumbnails:
    """Has only the four required members, and does not extend `BasePipeline`."""

    def __init__(self, settings, seed):
        self.size, self.history, self.details = settings.size, pd.DataFrame(), {}

    def extract_features(self, cohort):
        return cohort.images(self.size).reshape(len(cohort), -1).astype(float)

    def fit(self, train, validation, checkpoints=None):
        features = self.extract_features(train)
        self.classifier = KNeighborsClassifier(1).fit(features, train.labels)
        return self

    def predict(self, cohort):
        features = self.extract_features(cohort)
        return Predictions({"predicted": self.classifier.predict(features)})


THUMBNAILS = Experiment(
    "thumbnails", Thumbnails, dict.fromkeys(Profile, ThumbnailSettings())
)
