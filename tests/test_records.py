import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from thumbnails import THUMBNAILS
from write_failures import limit_file_size, read_tree

from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import RECORD_FILES, Record, merge_folds
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.results import recorded

DAMAGE = {
    "empty": lambda contents: b"",
    "half": lambda contents: contents[: len(contents) // 2],
    "last field": lambda contents: contents[:-3],
    "zeroed block": lambda contents: contents[:200] + bytes(50) + contents[250:],
    "missing": None,
}


@pytest.fixture(scope="module")
def record():
    return recorded("maqsood-segmentation", "figshare").select_fold(1)


def remove_checksums(directory):
    fields = json.loads((directory / "record.json").read_text("utf-8"))
    del fields["checksums"], fields["environments"]
    (directory / "record.json").write_text(json.dumps(fields), "utf-8")


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", RECORD_FILES)
def test_damaged_file_is_refused(record, tmp_path, name, has_checksums):
    record.save(str(intact := tmp_path / "intact"))
    if not has_checksums:
        remove_checksums(intact)
    pd.testing.assert_frame_equal(Record.load(str(intact)).history, record.history)
    for number, damage in enumerate(DAMAGE.values()):
        path = shutil.copytree(intact, tmp_path / str(number)) / name
        if damage:
            path.write_bytes(damage(path.read_bytes()))
        else:
            path.unlink()
        with pytest.raises(InputError, match="not a whole record"):
            Record.load(path.parent)


def test_checksum_detects_lost_row_but_allows_windows_line_endings(record, tmp_path):
    record.save(tmp_path)
    lines = (tmp_path / "history.csv").read_text().splitlines(keepends=True)
    (tmp_path / "history.csv").write_text("".join(lines), newline="\r\n")
    assert Record.load(tmp_path).info == record.info
    (tmp_path / "history.csv").write_text("".join(lines[:-1]))
    with pytest.raises(InputError, match="history.csv does not match its checksum"):
        Record.load(tmp_path)


def test_full_disk_keeps_previous_record(record, tmp_path):
    record.save(tmp_path)
    expected = read_tree(tmp_path)
    with pytest.raises(OSError, match="too large"), limit_file_size(5000):
        replace(record, masks={}).save(tmp_path)
    assert read_tree(tmp_path) == expected
    replace(record, masks={}).save(tmp_path)
    assert set(read_tree(tmp_path)) == set(expected) - {"masks.npz"}


def test_record_lists_each_distinct_environment(disc_cohort, tmp_path, monkeypatch):
    run, records = Run(THUMBNAILS, disc_cohort), []
    for fold, thread_count in enumerate([3, 3, 5], start=1):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        records.append(run.fit_fold(fold)[1])
    merge_folds(records).save(tmp_path / "record")
    first, second = Record.load(tmp_path / "record").info.environments
    assert (first.thread_count, second.thread_count) == (3, 5)
    assert first.cpu_model
    assert first.library_versions["numpy"] == np.__version__
