"""Each experiment's main result, with the claim and the records that belong to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from brainmri_lib.evaluation.intervals import estimate
from brainmri_lib.evaluation.metrics import accuracy
from brainmri_lib.evaluation.records import Record
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.plots.claims import AccuracyComparison
from brainmri_lib.results import recorded


class Headline(NamedTuple):
    """One row of the scoreboard figure.

    Attributes
    ----------
    experiment : str
        The name of a registered experiment.
    dataset, task, caption, changes
        As in `MainResult`.
    """

    experiment: str
    dataset: str
    task: str | None
    caption: str
    changes: Mapping[str, Any]

    @property
    def claim(self) -> float | None:
        """The accuracy that the paper reports, in [0, 1], or None for our methods."""
        experiment = EXPERIMENTS[self.experiment]
        claim = experiment.get_claim(self.dataset, self.task, "accuracy")
        return claim[0] if claim else None

    def load_record(self, protocol: str, profile: str | None = None) -> Record:
        """Load one of this row's committed records.

        Parameters
        ----------
        protocol : {"patient", "published", "official"}
        profile : {"course", "paper"}, optional
            The default is the largest at which all its protocols are complete.

        Returns
        -------
        Record
        """
        run = self.experiment, self.dataset, protocol, profile, self.task
        return recorded(*run, **self.changes)

    def compare_accuracies(self) -> AccuracyComparison:
        """Collect the accuracy as claimed, as published and on unseen patients.

        Returns
        -------
        AccuracyComparison
        """
        record = self.load_record("patient")
        score = estimate(record.predictions, accuracy)
        is_image_level = record.info.is_image_level
        unseen, image_level = (None, score) if is_image_level else (score, None)
        profile, published = record.info.profile, None
        if self.claim is not None:
            published_record = self.load_record("published", profile)
            published = estimate(published_record.predictions, accuracy)
        return AccuracyComparison(self.claim, published, unseen, image_level, profile)


HEADLINES = {
    result.title: Headline(
        name, result.dataset, result.task, result.caption, result.changes
    )
    for name, experiment in EXPERIMENTS.items()
    if (result := experiment.main_result)
}


def compare_headline_accuracies() -> dict[str, AccuracyComparison]:
    """Collect the rows of the scoreboard figure.

    Returns
    -------
    dict of str to AccuracyComparison
        Each key is a title, a line break and a caption, as `plot_scoreboard` expects.
    """
    return {
        f"{title}\n{headline.caption}": headline.compare_accuracies()
        for title, headline in HEADLINES.items()
    }
