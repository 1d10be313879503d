import logging
import sys
from dataclasses import replace

import pandas as pd

from brainmri_lib.evaluation.records import Record
from brainmri_lib.terminal import escape_control_characters

CONTROL_TEXT = "\x1b]0;title\x07\x9b2J\r\u202e"
ESCAPED_TEXT = r"\x1b]0;title\x07\x9b2J\r\u202e"


def test_only_control_characters_are_escaped():
    assert escape_control_characters(CONTROL_TEXT) == ESCAPED_TEXT
    assert escape_control_characters("胶质瘤 é C:\\x\n") == "胶质瘤 é C:\\x\n"
    assert escape_control_characters("a\nb", keep_newlines=False) == r"a\nb"


def test_no_command_prints_control_characters(
    run_cli, disc_cohort, tmp_path, monkeypatch
):
    def capture_output(*arguments):
        with monkeypatch.context() as patch:  # so that `main` installs its handler
            patch.setattr(logging.root, "handlers", [])
            patch.setattr("sys.stderr", sys.stdout)
            # If another test has imported it, progress bars print carriage returns.
            patch.delitem(sys.modules, "ipykernel", raising=False)
            status, printed = run_cli(*arguments)
        return f"{status}\n{printed}"

    manifest = pd.read_csv(disc_cohort.root / "manifest.csv")
    manifest["label"] += "\x1b[2Jx"
    manifest.to_csv(disc_cohort.root / "manifest.csv", index=False)
    run_directory = tmp_path / "run"
    run = ["run", "baselines", "--data", disc_cohort.root, "--out", run_directory]
    outputs = [
        capture_output(*run, "--note", CONTROL_TEXT),
        capture_output("run", "rani", *run[2:], "--task", "grading"),
        capture_output("predict", f"{CONTROL_TEXT}.png", "--out", tmp_path / "out"),
        capture_output(
            "audit", disc_cohort.root, "--out", tmp_path / CONTROL_TEXT / "a"
        ),
    ]
    record = Record.load(run_directory)
    info = record.info.model_copy(update={"dataset": CONTROL_TEXT, "notes": []})
    replace(record, info=info).save(run_directory)
    outputs.append(capture_output("results", run_directory))
    for output in outputs:
        assert r"\x1b" in output
        assert output.replace("\n", "").isprintable()
