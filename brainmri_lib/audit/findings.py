"""The result of an audit: as groups of rows, as text and as JSON."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from brainmri_lib.audit.scores import BaselineScore, find_given_splits
from brainmri_lib.data.cohort import NO_PATIENT_IDS, Cohort
from brainmri_lib.evaluation.intervals import Estimate

SHORTCUT_FEATURES = {
    "thumbnail": "a 16 × 16 thumbnail",
    "outline": "the head's shape",
    "shape": "the image's size",
    "position": "the slice's position",
}


class AuditFinding(NamedTuple):
    """One check, and the groups of images that fail it.

    Attributes
    ----------
    key : str
        The check's key in the JSON output.
    title, advice : str
        What was found, and how to correct it.
    groups : list of DataFrame
        Each group's rows of the cohort's table. Empty if the check passes.
    """

    key: str
    title: str
    advice: str
    groups: list[pd.DataFrame]

    def __str__(self) -> str:
        if not self.groups:
            return f"{self.title}: none"
        image_count = sum(map(len, self.groups))
        return f"{self.title}: {len(self.groups):,} ({image_count:,} images)"


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `audit`. It prints as a summary.

    Attributes
    ----------
    cohort : Cohort
        The readable images. Its columns `exact` and `near` number the groups of exact
        and near duplicates.
    unreadable : dict of str to str
        The error message for each file that could not be read.
    scores : list of BaselineScore
        One per split and baseline.
    skipped : dict of str to str
        For each split on which the baselines were not scored, the reason.
    path : Path
        The resolved path of the manifest or directory that was audited.
    source_table : DataFrame of str
        The rows of `cohort`, without the columns that the audit adds or replaces.
    """

    cohort: Cohort
    unreadable: dict[str, str]
    scores: list[BaselineScore]
    skipped: dict[str, str]
    path: Path
    source_table: pd.DataFrame

    def __repr__(self) -> str:
        findings = map(str, self.findings)
        shortcuts = map(self.describe_shortcut, self.shortcuts)
        return "\n".join([self.overview, *self.notes, *findings, *shortcuts])

    @property
    def notes(self) -> list[str]:
        """The caveats about how the dataset was read, apart from missing IDs."""
        return [note for note in self.cohort.notes if note != NO_PATIENT_IDS]

    @property
    def distinct_image_count(self) -> int:
        """The number of images if each group of duplicates counts once."""
        return self.cohort.table["near"].nunique()

    @property
    def patient_count(self) -> int | None:
        """The number of patients, or None without patient IDs."""
        cohort = self.cohort
        return len(set(cohort.patients)) if cohort.has_patient_ids else None

    @property
    def overview(self) -> str:
        """A line that counts the images, the patients and any unreadable files."""
        patients = (
            f"{self.patient_count:,} patients"
            if self.patient_count
            else "no patient IDs"
        )
        text = (
            f"{self.cohort.title}: {len(self.cohort):,} images, "
            f"{self.distinct_image_count:,} distinct, {patients}."
        )
        if self.unreadable:
            text += f" Unreadable files: {len(self.unreadable):,}."
        return text

    @cached_property
    def findings(self) -> list[AuditFinding]:
        """Every check that applies to the dataset, including those that pass."""
        table = self.cohort.table
        findings = [
            AuditFinding(
                "exact_duplicates",
                "Groups of exact duplicates",
                "Keep each group in one partition, as a corrected manifest does. To "
                "count each image only once, delete all but one row of each group.",
                _find_mixed_groups(table, "exact", table["id"]),
            ),
            AuditFinding(
                "near_duplicates",
                "Groups of near duplicates",
                "Keep each group in one partition, as a corrected manifest does. View "
                "the images before you delete any, since they may be adjacent slices.",
                _find_mixed_groups(table, "near", table["exact"]),
            ),
            AuditFinding(
                "duplicates_across_labels",
                "Duplicate groups with different labels",
                "If these are copies of one image, a label is incorrect. Correct it "
                "from the data's source, or delete the group's rows. A corrected "
                "manifest cannot do this for you.",
                _find_mixed_groups(table, "near", table["label"][table["label"] != ""]),
            ),
        ]
        # For each unit that must stay in one partition: its title and its column.
        units = {"duplicates": ("Duplicate groups", "near")}
        if self.patient_count:
            units["patients"] = ("Patients", "patient")
            findings.append(
                AuditFinding(
                    "duplicates_across_patients",
                    "Duplicate groups under different patients",
                    "Find out which ID is right. A run and a corrected manifest merge "
                    "these patients. If they are different people, delete the "
                    "misfiled image's row and repeat the audit.",
                    _find_mixed_groups(table, "near", table["patient"]),
                )
            )
        findings += [
            AuditFinding(
                f"{unit}_across_{split}",
                f"{title} that cross {self.get_split_title(split)}",
                "This is data leakage, so do not report scores on this split. Use a "
                "corrected manifest, which moves each group to one partition.",
                _find_mixed_groups(table, group_column, partitions),
            )
            for split, partitions in find_given_splits(table).items()
            for unit, (title, group_column) in units.items()
        ]
        return findings

    @property
    def shortcuts(self) -> list[BaselineScore]:
        """The baselines whose gain on the `grouped` folds has an interval above 0."""
        return [
            score
            for score in self.scores
            if score.split == "grouped" and score.balanced_accuracy_gain.low > 0
        ]

    def describe_shortcut(self, score: BaselineScore) -> str:
        """Describe a possible shortcut with the values of `build_shortcut_table`.

        Parameters
        ----------
        score : BaselineScore
            An item of `shortcuts`.

        Returns
        -------
        str
        """
        (majority_accuracy,) = (
            other.balanced_accuracy.value
            for other in self.scores
            if (other.split, other.baseline) == (score.split, "commonest")
        )
        return (
            f"Possible shortcut: {SHORTCUT_FEATURES[score.baseline]} predicts the "
            f"label (balanced accuracy {score.balanced_accuracy.value:.1%}, against "
            f"{majority_accuracy:.1%} for the majority class)."
        )

    def get_split_title(self, split: str) -> str:
        """Return the phrase by which the output refers to a split.

        Parameters
        ----------
        split : str
            "shuffled", "grouped", or a column of the manifest.

        Returns
        -------
        str
        """
        titles = {
            "shuffled": "shuffled images (leaky)",
            "grouped": "unseen patients" if self.patient_count else "image-level folds",
            "split": "the given split",
            "fold": "the given folds",
            "official_fold": "the official folds",
        }
        return titles.get(split, f"the partitions in '{split}'")

    def score_table(self) -> pd.DataFrame:
        """Tabulate the baselines' accuracies with their 95% confidence intervals.

        Returns
        -------
        DataFrame of str, shape (baseline_count, split_count)
        """
        columns: dict[str, dict[str, str]] = {}
        for score in self.scores:
            title = self.get_split_title(score.split).capitalize()
            column = columns.setdefault(title, {})
            column[score.title] = f"{score.accuracy:.1%}"
        return pd.DataFrame(columns)

    def build_shortcut_table(self) -> pd.DataFrame:
        """Tabulate the balanced accuracies and gains by which shortcuts are judged.

        Returns
        -------
        DataFrame of str, shape (baseline_count, 2)
            For the `grouped` folds, or empty if those were not scored.
        """
        rows = {}
        for score in self.scores:
            if score.split == "grouped":
                gain = Estimate(*(100 * x for x in score.balanced_accuracy_gain))
                rows[score.title] = {
                    "Balanced accuracy": f"{score.balanced_accuracy:.1%}",
                    "Gain (points)": "–"
                    if score.baseline == "commonest"
                    else f"{gain:z.1f}",
                }
        return pd.DataFrame.from_dict(rows, orient="index")

    def to_dict(self) -> dict[str, Any]:
        """Convert the audit to what `brainmri audit --json` prints.

        Returns
        -------
        dict of str to object
        """
        return {
            "images": len(self.cohort),
            "distinct_images": self.distinct_image_count,
            "patients": self.patient_count,
            "synthetic": self.cohort.synthetic,
            "classes": self.cohort.table["label"].value_counts().to_dict(),
            "unreadable": self.unreadable,
            "notes": list(self.cohort.notes),
            **{
                finding.key: [group["image"].tolist() for group in finding.groups]
                for finding in self.findings
            },
            "baselines": [
                {
                    "split": score.split,
                    "baseline": score.baseline,
                    "accuracy": score.accuracy._asdict(),
                    "balanced_accuracy": score.balanced_accuracy._asdict(),
                    "lead": score.balanced_accuracy_gain._asdict(),
                }
                for score in self.scores
            ],
            "shortcuts": [score.baseline for score in self.shortcuts],
            "baselines_skipped": self.skipped,
        }


def _find_mixed_groups(
    table: pd.DataFrame, group_column: str, values: pd.Series
) -> list[pd.DataFrame]:
    """Return the groups with several `values`, each led by one row of every value."""
    rows = table.loc[values.index]
    rows = rows[values.groupby(rows[group_column]).transform("nunique") > 1]
    occurrence = rows.groupby([rows[group_column], values[rows.index]]).cumcount()
    ordered_rows = rows.loc[occurrence.sort_values(kind="stable").index]
    return [group for _, group in ordered_rows.groupby(group_column)]
