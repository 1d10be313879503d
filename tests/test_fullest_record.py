"""Which of a run's records the chapters and the scoreboard select."""

from dataclasses import replace

import pytest

from brainmri_lib import results
from brainmri_lib.errors import InputError
from brainmri_lib.papers.headlines import HEADLINES
from brainmri_lib.plots.claims import plot_scoreboard
from brainmri_lib.results import align_profiles, recorded

RUN = ("qureshi", "figshare")
TEMPLATE = recorded(*RUN, profile="course")


@pytest.fixture
def add_record(tmp_path, monkeypatch):
    """Return a function that adds a record to an initially empty results directory."""
    monkeypatch.setattr(results, "RESULTS_DIRECTORY", tmp_path)

    def save_record(protocol, profile, is_complete=True, **changes):
        record = TEMPLATE if is_complete else TEMPLATE.select_fold(1)
        fields = {"protocol": protocol, "profile": profile, "changes": changes}
        info = record.info.model_validate(record.info.model_dump() | fields)
        name = "-".join([protocol, profile, *changes])
        replace(record, info=info).save(tmp_path / "qureshi" / name)

    return save_record


@pytest.mark.parametrize(
    ("paper_records", "expected"),
    [
        ({}, "course"),
        ({"patient": True}, "course"),
        ({"published": True}, "course"),
        ({"patient": False, "published": True}, "course"),
        ({"patient": True, "published": False}, "course"),
        ({"patient": True, "published": True}, "paper"),
    ],
)
def test_both_protocols_use_largest_complete_profile(
    add_record, paper_records, expected
):
    for protocol in ("patient", "published"):
        add_record(protocol, "course")
    for protocol, is_complete in paper_records.items():
        add_record(protocol, "paper", is_complete)
    for protocol in ("patient", "published"):
        info = recorded(*RUN, protocol).info
        assert (info.protocol, info.profile, len(info.folds)) == (protocol, expected, 5)
    comparison = HEADLINES["Qureshi"].compare_accuracies()
    (ax,) = plot_scoreboard({"Qureshi": comparison}, "title").axes
    assert f"{expected} profile" in [text.get_text() for text in ax.texts]


def test_named_profile_loads_partial_record(add_record):
    add_record("patient", "course")
    add_record("patient", "paper", is_complete=False)
    assert recorded(*RUN, profile="paper").source == "figshare, patient, paper, fold 1"


def test_protocols_without_shared_profile_still_load(add_record):
    add_record("patient", "course")
    add_record("published", "paper")
    assert recorded(*RUN, "patient").info.profile == "course"
    assert recorded(*RUN, "published").info.profile == "paper"
    with pytest.raises(InputError, match="protocol='official'"):
        recorded(*RUN, "official")


def test_ablation_and_baseline_change_profile_together(add_record):
    def list_aligned_runs():
        records = {"baseline": recorded(*RUN), "short": recorded(*RUN, epochs=1)}
        infos = [record.info for record in align_profiles(records).values()]
        return [(info.profile, info.changes) for info in infos]

    add_record("patient", "paper")
    add_record("patient", "course", epochs=1)
    with pytest.raises(InputError, match="no profile .*'baseline', 'short'"):
        list_aligned_runs()
    add_record("patient", "course")
    add_record("patient", "paper", is_complete=False, epochs=1)
    assert list_aligned_runs() == [("course", {}), ("course", {"epochs": 1})]
    add_record("patient", "paper", epochs=1)
    assert list_aligned_runs() == [("paper", {}), ("paper", {"epochs": 1})]
