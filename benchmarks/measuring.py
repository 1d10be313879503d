"""The result type and the timer of all benchmarks."""

import runpy
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

Clock = Callable[[], float]  # time.perf_counter or time.process_time


class BenchmarkResult(NamedTuple):
    name: str
    ratio: float  # the peer's time over ours
    goal: float
    details: str
    precision: str | None = None  # of our network, if there is one
    minimum: float | None = None  # for one term of a mean, to which `goal` applies

    def __str__(self) -> str:
        kind, limit = ("minimum", self.minimum) if self.minimum else ("goal", self.goal)
        status = f"{kind} {limit:g}× {'met' if self.ratio >= limit else 'MISSED'}"
        return f"{self.name:34}{self.ratio:7.2f}×  {status:21}{self.details}"


def measure_best_time(
    function: Callable[[], object], clock: Clock, repeat_count: int = 3
) -> float:
    """Return the minimum of several timings, since the first includes compilation."""

    def read_clock() -> float:
        if torch.cuda.is_initialized():  # a call returns before its kernels finish
            torch.cuda.synchronize()
        return clock()

    return min(timeit.repeat(function, timer=read_clock, number=1, repeat=repeat_count))


def load_reference_implementation(name: str) -> dict[str, Any]:
    """Load the namespace of a reference implementation in `tests`."""
    return runpy.run_path(str(Path(__file__).parents[1] / "tests" / f"{name}.py"))
