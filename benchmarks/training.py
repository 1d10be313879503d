"""The training throughput of each network, in the library's and a tutorial's loop."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks.loops import EpochFunction, make_library_loop, make_tutorial_loop
from benchmarks.measuring import BenchmarkResult, Clock, measure_best_time
from benchmarks.networks import NETWORKS
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.training.device import select_device, select_dtype

# A GPU needs a longer epoch, or the start of the peer's workers would dominate it.
CPU_SLICE_COUNT, GPU_SLICE_COUNT = 256, 512
SLICES_PER_PATCH, VOLUME_COUNT = 4, 2
MIN_RATIO = 1.5


def list_worker_counts(settings: Any, clock: Clock) -> list[int]:
    """List the values of the peer's `num_workers` that may be the fastest."""
    if clock is time.process_time:  # it excludes the workers' time
        return [0]
    max_count = min(8, os.cpu_count() or 1)
    if select_device().type == "cpu":
        return sorted({0, 1, max_count})
    return [max_count if settings.augment else 0]


def measure_throughput(name: str, uses_library: bool, clock: Clock) -> float:
    """Return one loop's training throughput, in slices or patches per second."""
    network = NETWORKS[name]
    cohort = load_cohort(network.dataset)
    uses_cpu = select_device().type == "cpu"
    sample_count = CPU_SLICE_COUNT if uses_cpu else GPU_SLICE_COUNT
    if network.reads_volumes:
        cohort, sample_count = cohort[:VOLUME_COUNT], sample_count // SLICES_PER_PATCH
        settings = network.make_settings("course", patch_count=sample_count)
    else:
        cohort = cohort[:: len(cohort) // sample_count][:sample_count]
        settings = network.make_settings("course")

    def time_epoch(loop: Callable[..., EpochFunction]) -> float:
        train_epoch = loop(network, network.build_model(settings), settings, cohort)
        return measure_best_time(lambda: train_epoch(1), clock)

    if uses_library:
        return sample_count / time_epoch(make_library_loop)
    return sample_count / min(
        time_epoch(partial(make_tutorial_loop, worker_count=worker_count))
        for worker_count in list_worker_counts(settings, clock)
    )


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    dtype = select_dtype(select_device())
    make_result = partial(
        BenchmarkResult,
        goal=3 if dtype == torch.bfloat16 else 2,
        precision=str(dtype).removeprefix("torch."),
    )
    # The peer has its own process, since our loop reconfigures the memory allocator.
    ratios = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name, network in NETWORKS.items():
            peer_future = pool.submit(measure_throughput, name, False, clock)
            peer_throughput = peer_future.result()
            throughput = measure_throughput(name, True, clock)
            ratios.append(throughput / peer_throughput)
            unit = "patches" if network.reads_volumes else "images"
            details = f"{throughput:.1f} {unit}/s against {peer_throughput:.1f}"
            yield make_result(
                f"Training: {name}", ratios[-1], details=details, minimum=MIN_RATIO
            )
    yield make_result("Training: geometric mean", geometric_mean(ratios), details="")
