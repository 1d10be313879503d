"""`brainmri reproduce`, in one process and on a local Dask cluster."""

import math
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from conftest import write_disc_dataset
from distributed import LocalCluster
from safetensors.torch import load_file

from brainmri_lib.data.storage import write_dataset
from brainmri_lib.deadline import DeadlineExceeded, check_deadline, set_deadline
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.planning import Priority
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.run_directory import RunDirectory, find_model_files
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.papers.headlines import HEADLINES
from brainmri_lib.reproduction import executors
from brainmri_lib.reproduction.backlog import Backlog
from brainmri_lib.reproduction.plan import JOBS, Job, list_jobs

LOOPBACK = "127.0.0.1:0"
SMALL_NETWORK_CHANGES = {"size": 16, "width": 0.1, "epochs": 6}
NETWORK_JOB = Job(
    "maqsood-segmentation", "discs", changes=SMALL_NETWORK_CHANGES, profile="course"
)
LONG_JOB = replace(NETWORK_JOB, changes=SMALL_NETWORK_CHANGES | {"epochs": 100_000})
BASELINE_JOB = Job("baselines", "discs")
INVALID_JOB = Job("rani", "discs", task="grading")


@pytest.fixture(autouse=True)
def disc_dataset_on_cpu(data_directory, monkeypatch):
    monkeypatch.setenv("BRAINMRI_DEVICE", "cpu")  # a GPU is not bitwise reproducible
    write_dataset(data_directory / "discs", write_disc_dataset)


@pytest.fixture(scope="module")
def dask_cluster():
    """With as many threads as this process, since the thread count affects rounding."""
    threads = {f"{k}_NUM_THREADS": torch.get_num_threads() for k in ("OMP", "MKL")}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=LOOPBACK,
        env=threads | {"BRAINMRI_DEVICE": "cpu"},
    ) as local_cluster:
        yield local_cluster


def wait_for_file(directory, pattern, timeout_seconds=120):
    start_time = time.time()
    while not any(directory.glob(pattern)):
        assert time.time() < start_time + timeout_seconds
        time.sleep(0.005)


def assert_identical_runs(expected_directory, actual_directory, job):
    """Compare the predictions, the training curves and every saved weight exactly."""
    directories = [expected_directory / job.name, actual_directory / job.name]
    records = list(map(Record.load, directories))
    assert sorted(set(records[0].predictions["fold"])) == job.folds
    predictions = [record.predictions for record in records]
    pd.testing.assert_frame_equal(*predictions, check_exact=True)
    histories = [r.history.drop(columns="seconds", errors="ignore") for r in records]
    assert len(histories[0]) == len(job.folds) * job.changes.get("epochs", 0)
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    if "epochs" in job.changes:
        for fold in job.folds:
            weights = [load_file(find_model_files(path)[fold]) for path in directories]
            torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_planned_jobs_are_valid_and_start_with_main_claims():
    assert len({job.name for job in JOBS}) == len(JOBS)
    for job in JOBS:
        experiment = EXPERIMENTS[job.experiment]
        assert job.task in (experiment.default_task, *experiment.tasks)
        assert job.task or not experiment.default_task
        default_settings = experiment.make_settings("paper", {})
        assert (
            experiment.make_settings("paper", job.changes) != default_settings
        ) == bool(job.changes)
    claims = {(h.experiment, h.dataset) for h in HEADLINES.values() if h.claim}
    main_jobs = list_jobs(Priority.SCOREBOARD)
    assert JOBS[: len(main_jobs)] == main_jobs
    assert {(job.experiment, job.dataset, job.protocol) for job in main_jobs} == {
        (*claim, protocol) for claim in claims for protocol in ("published", "patient")
    }
    assert {job.experiment for job in JOBS} == set(EXPERIMENTS) - {"baselines"}


def test_recorded_jobs_are_skipped_and_no_dataset_is_fetched(run_cli, tmp_path):
    command = ["reproduce", "--out", tmp_path / "out", "--only", "qureshi/figshare-pat"]
    assert "in the book" in run_cli(*command, "--profile", "course")[1]
    assert (
        "0 of 1 folds, needs the dataset"
        in run_cli(*command, "--profile", "quick", "--minutes", 0)[1]
    )
    assert "need figshare" in run_cli(*command, "--profile", "quick")[0]
    assert "No run has 'hog'" in run_cli(*command, "--only", "hog")[0]


def test_failed_job_does_not_block_others(tmp_path):
    backlog = Backlog(
        [INVALID_JOB, replace(BASELINE_JOB, dataset="absent"), BASELINE_JOB], tmp_path
    )
    backlog.run_jobs()
    invalid_status, absent_status, baseline_status = map(
        backlog.get_status, backlog.jobs
    )
    assert invalid_status.startswith("failed: The grading task needs")
    assert (absent_status, baseline_status) == (
        "0 of 5 folds, needs the dataset absent",
        "finished",
    )


def test_deadline_applies_only_to_its_own_thread_and_block():
    with set_deadline(time.time() - 1), set_deadline(float("inf")):
        with pytest.raises(DeadlineExceeded):
            check_deadline()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check_deadline).result()
    check_deadline()


def test_local_job_stops_at_deadline(tmp_path):
    backlog = Backlog([LONG_JOB, BASELINE_JOB], tmp_path)
    backlog.run_jobs(deadline=time.time() + 1)  # LONG_JOB alone would take hours
    assert list(map(backlog.get_status, backlog.jobs)) == ["0 of 5 folds"] * 2


def test_time_limited_calls_equal_uninterrupted_run(tmp_path, monkeypatch, caplog):
    Backlog([NETWORK_JOB], tmp_path / "uninterrupted").run_jobs()
    clock = count()  # one tick per check, so that the interruptions are deterministic
    monkeypatch.setattr(
        "brainmri_lib.deadline.time", SimpleNamespace(time=clock.__next__)
    )
    caplog.set_level("INFO", "brainmri_lib")
    backlog = Backlog([NETWORK_JOB], tmp_path / "resumed")
    for _ in range(20):
        backlog.run_jobs(deadline=next(clock) + 25)
    assert backlog.get_status(NETWORK_JOB) == "finished"
    assert caplog.text.count("Resuming fold") >= 3
    assert_identical_runs(tmp_path / "uninterrupted", tmp_path / "resumed", NETWORK_JOB)


def test_folds_copied_from_another_machine_are_not_refitted(
    tmp_path, data_directory, monkeypatch, caplog
):
    remote = RunDirectory(
        NETWORK_JOB.make_run(), tmp_path / "remote" / NETWORK_JOB.name
    )
    for fold in (1, 2):
        remote.fit_fold(fold)
    assert not any(remote.work_directory.glob("*/checkpoints"))
    model_path = find_model_files(remote.work_directory / "fold-1")[1]
    expected_model = model_path.read_bytes()
    monkeypatch.setenv("BRAINMRI_DATA", str(data_directory.rename(tmp_path / "moved")))
    backlog = Backlog(
        [NETWORK_JOB], shutil.move(tmp_path / "remote", tmp_path / "local")
    )
    assert backlog.get_status(NETWORK_JOB) == "2 of 5 folds"
    caplog.set_level("INFO", "brainmri_lib")
    backlog.run_jobs()
    assert caplog.text.count("already done") == 2
    assert backlog.get_status(NETWORK_JOB) == "finished"
    model_paths = find_model_files(backlog.output_directory / NETWORK_JOB.name)
    assert list(model_paths) == NETWORK_JOB.folds
    assert model_paths[1].read_bytes() == expected_model


def test_reproduce_needs_no_network_or_optional_dependency(data_directory, tmp_path):
    (data_directory / "discs").rename(data_directory / "figshare")
    code = """if True:
        import socket, sys
        tools = "distributed IPython jupytext nbformat papermill jupyter_book"
        sys.modules.update(dict.fromkeys(tools.split()))
        socket.socket.connect = socket.getaddrinfo = lambda *_: sys.exit("network")
        from brainmri_lib.cli import main
        main()"""
    options = ["--profile", "quick", "--only", "rani/figshare-pat", "--out", tmp_path]
    output = subprocess.check_output(
        [sys.executable, "-c", code, "reproduce", *options]
    )
    assert output.split() == [b"rani/figshare-patient-quick", b"finished"]


def test_cluster_with_killed_worker_equals_serial_run(dask_cluster, tmp_path):
    longer_job = replace(NETWORK_JOB, changes=SMALL_NETWORK_CHANGES | {"epochs": 15})
    jobs = [
        longer_job,
        replace(NETWORK_JOB, protocol="published"),
        INVALID_JOB,
        BASELINE_JOB,
    ]
    backlog = Backlog(jobs, tmp_path / "cluster")
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(backlog.run_jobs, scheduler=dask_cluster.scheduler_address)
        wait_for_file(
            backlog.output_directory / longer_job.name,
            "unfinished/*/*/checkpoints/*.pt",
        )
        busy_worker = next(
            w for w in dask_cluster.scheduler.workers.values() if w.processing
        )
        os.kill(dask_cluster.workers[busy_worker.name].pid, signal.SIGKILL)
        Backlog(jobs, tmp_path / "serial").run_jobs()
        future.result()
    assert busy_worker.address not in dask_cluster.scheduler.workers
    assert list(backlog.failures) == [INVALID_JOB.name]
    for job in (longer_job, jobs[1], BASELINE_JOB):
        assert_identical_runs(tmp_path / "serial", backlog.output_directory, job)
    assert not any(backlog.output_directory.rglob("unfinished"))


def test_local_workers_equal_serial_run(tmp_path, monkeypatch):
    thread_count = torch.get_num_threads()  # two workers then get this many each
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2 * thread_count)
    jobs = [NETWORK_JOB, INVALID_JOB, BASELINE_JOB]
    backlog = Backlog(jobs, tmp_path / "concurrent")
    backlog.run_jobs(worker_count=2)
    Backlog(jobs, tmp_path / "serial").run_jobs()
    assert list(backlog.failures) == [INVALID_JOB.name]
    for job in (NETWORK_JOB, BASELINE_JOB):
        assert_identical_runs(tmp_path / "serial", backlog.output_directory, job)


def test_jobs_option_fits_folds_concurrently_until_deadline(
    run_cli, tmp_path, monkeypatch
):
    """No fold of `LONG_JOB` ends, so two checkpoints prove two concurrent folds."""
    monkeypatch.setattr("brainmri_lib.reproduction.plan.JOBS", [LONG_JOB])

    def read_clock():
        checkpoints = tmp_path.glob("out/*/*/unfinished/*/*/checkpoints/*.pt")
        return math.inf if len(list(checkpoints)) >= 2 else time.time()

    monkeypatch.setattr("brainmri_lib.deadline.time", SimpleNamespace(time=read_clock))
    other_processes = set(multiprocessing.active_children())
    options = ["--out", tmp_path / "out", "--profile", "course", "--minutes", 3]
    status, output = run_cli("reproduce", *options, "--jobs", 2)
    assert (status, output.split()[1:]) == (0, ["0", "of", "5", "folds"])
    assert read_clock() == math.inf
    assert set(multiprocessing.active_children()) <= other_processes


def test_killed_local_worker_fails_runs_and_returns(tmp_path, monkeypatch):
    other_processes = set(multiprocessing.active_children())

    def kill_workers_and_read_clock():
        for process in set(multiprocessing.active_children()) - other_processes:
            os.kill(process.pid, signal.SIGKILL)
            process.join()
        return time.time()

    clock = SimpleNamespace(time=kill_workers_and_read_clock)
    monkeypatch.setattr("brainmri_lib.deadline.time", clock)
    backlog = Backlog([LONG_JOB, BASELINE_JOB], tmp_path)
    backlog.run_jobs(worker_count=2)
    assert set(backlog.failures) == {LONG_JOB.name, BASELINE_JOB.name}


def test_invalid_jobs_option_is_refused(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("brainmri_lib.reproduction.plan.JOBS", [BASELINE_JOB])
    monkeypatch.setitem(sys.modules, "distributed", None)
    command = ["reproduce", "--out", tmp_path / "out", "--jobs"]
    assert run_cli(*command, 0)[0] == 2
    assert "cannot be combined" in run_cli(*command, 2, "--scheduler", LOOPBACK)[0]
    assert "needs Dask" in run_cli(*command, 1, "--scheduler", LOOPBACK)[0]
    with pytest.raises(InputError, match="at least 1, got 0"):
        Backlog([BASELINE_JOB], tmp_path).run_jobs(worker_count=0)


def test_workers_stop_at_deadline(dask_cluster, tmp_path):
    backlog = Backlog([LONG_JOB], tmp_path)
    backlog.run_jobs(deadline := time.time() + 3, dask_cluster.scheduler_address)
    assert time.time() < deadline + 6
    assert backlog.get_status(LONG_JOB) == "0 of 5 folds"
    next_backlog = Backlog([BASELINE_JOB], tmp_path)  # a running fold would block it
    next_backlog.run_jobs(time.time() + 60, dask_cluster.scheduler_address)
    assert next_backlog.get_status(BASELINE_JOB) == "finished"


def test_fold_failure_on_worker_is_reported(dask_cluster, tmp_path):
    diverging_job = replace(
        NETWORK_JOB, changes=SMALL_NETWORK_CHANGES | {"learning_rate": 1e30}
    )
    backlog = Backlog([diverging_job, BASELINE_JOB], tmp_path)
    backlog.run_jobs(scheduler=dask_cluster.scheduler_address)
    assert backlog.get_status(diverging_job).startswith("failed: Training diverged")
    assert backlog.get_status(BASELINE_JOB) == "finished"


def test_unreachable_scheduler_raises_input_error(tmp_path, monkeypatch):
    with LocalCluster(n_workers=0, dashboard_address=LOOPBACK) as closed_cluster:
        address = closed_cluster.scheduler_address
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(InputError, match=f"Dask scheduler at {address}"):
        Backlog([BASELINE_JOB], tmp_path).run_jobs(scheduler=address)


def test_concurrent_calls_fit_fold_once(tmp_path, caplog):
    caplog.set_level("INFO", "brainmri_lib")
    run_directories = [
        RunDirectory(BASELINE_JOB.make_run(), tmp_path) for _ in range(2)
    ]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(RunDirectory.fit_fold, run_directories, [1, 1]))
    assert caplog.text.count("already done") == 1


def test_single_fold_record_does_not_finish_job(tmp_path):
    BASELINE_JOB.make_run().cross_validate(tmp_path / BASELINE_JOB.name, fold=1)
    backlog = Backlog([BASELINE_JOB], tmp_path)
    backlog.run_jobs()
    assert "already holds record.json" in backlog.get_status(BASELINE_JOB)


def test_damaged_record_fails_only_its_own_job(tmp_path):
    other_job = replace(BASELINE_JOB, protocol="published")
    BASELINE_JOB.make_run().cross_validate(tmp_path / BASELINE_JOB.name)
    (tmp_path / BASELINE_JOB.name / "predictions.csv").write_text("id,pat")
    backlog = Backlog([BASELINE_JOB, other_job], tmp_path)
    backlog.run_jobs()
    assert backlog.get_status(BASELINE_JOB).startswith("failed")
    assert backlog.get_status(other_job) == "finished"


def test_client_without_workers_stops_at_deadline(tmp_path):
    backlog = Backlog([BASELINE_JOB], tmp_path)
    with LocalCluster(n_workers=0, dashboard_address=LOOPBACK) as empty_cluster:
        backlog.run_jobs(time.time() + 2, empty_cluster.scheduler_address)
    assert backlog.get_status(BASELINE_JOB) == "0 of 5 folds"
