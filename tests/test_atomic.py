import pytest
from write_failures import limit_file_size, read_tree, run_until_killed

from brainmri_lib.atomic import (
    remove_stale_staging_directories,
    write_atomically,
    write_files_atomically,
)

PREVIOUS_FILES = {"index": b"old", "a": b"old", "obsolete": b"old", "other": b"old"}
NEW_FILES = {"index": b"new", "a": b"new", "b": b"new", "other": b"old"}
KILL_AT_RENAME = """
from brainmri_lib.atomic import write_files_atomically
renames = []
def kill_at_rename(event, _):
    if event == "os.rename":
        renames.append(event)
        if len(renames) == int(sys.argv[2]):
            kill()
sys.addaudithook(kill_at_rename)
with write_files_atomically(sys.argv[1], "index", ["obsolete"]) as directory:
    for name in ("index", "a", "b"):
        (directory / name).write_text("new")
"""


@pytest.fixture
def directory(tmp_path):
    for name, contents in PREVIOUS_FILES.items():
        (tmp_path / name).write_bytes(contents)
    return tmp_path


def test_files_and_directories_appear_only_when_complete(tmp_path):
    with write_atomically(tmp_path / "parent/directory") as temporary_path:
        temporary_path.mkdir()
        with write_atomically(temporary_path / "file") as temporary_file:
            temporary_file.write_bytes(b"new")
        assert not (tmp_path / "parent/directory").exists()
    assert read_tree(tmp_path / "parent") == {
        "directory": False,
        "directory/file": b"new",
    }


def test_full_disk_keeps_previous_files(directory):
    with (
        pytest.raises(OSError, match="too large"),
        limit_file_size(10),
        write_atomically(directory / "a") as temporary_path,
    ):
        temporary_path.write_bytes(bytes(100))
    assert read_tree(directory) == PREVIOUS_FILES


def test_kill_keeps_previous_file_and_next_write_cleans_up(directory):
    script = """
from brainmri_lib.atomic import write_atomically
with write_atomically(sys.argv[1]) as path:
    path.write_text("incomplete")
    kill()
"""
    run_until_killed(script, directory / "a")
    assert read_tree(directory).items() > PREVIOUS_FILES.items()
    with write_atomically(directory / "b") as temporary_path:
        temporary_path.write_bytes(b"new")
    assert read_tree(directory) == PREVIOUS_FILES | {"b": b"new"}


def test_concurrent_writer_keeps_its_staging_directory(tmp_path):
    with write_atomically(tmp_path / "a") as first_path:
        first_path.write_bytes(b"first")
        with write_atomically(tmp_path / "b") as second_path:
            second_path.write_bytes(b"second")
    assert read_tree(tmp_path) == {"a": b"first", "b": b"second"}


def test_file_set_replaces_only_its_own_files(directory):
    with write_files_atomically(directory, "index", ["obsolete", "a"]) as staging:
        for name in ("index", "a", "b"):
            (staging / name).write_bytes(b"new")
    assert read_tree(directory) == NEW_FILES


@pytest.mark.parametrize("rename_number", [1, 2, 3, 4])
def test_kill_between_renames_never_mixes_two_file_sets(directory, rename_number):
    run_until_killed(KILL_AT_RENAME, directory, rename_number)
    is_committed = rename_number > 1
    assert (directory / "index").exists() != is_committed
    remove_stale_staging_directories(directory)
    assert read_tree(directory) == (NEW_FILES if is_committed else PREVIOUS_FILES)
