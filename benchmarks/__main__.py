"""Print each speed-up ratio with its goal."""

import json
import os
import time
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

Benchmark = StrEnum(
    "Benchmark",
    "training spiking ant_lion wireframe ul_btd prediction time_to_dice",
)


def run_benchmarks(
    json_path: Annotated[Path | None, typer.Option("--json", dir_okay=False)] = None,
    only: Benchmark | None = None,
    cpu_time: Annotated[
        bool, typer.Option(help="Measure CPU time on one thread, for a busy machine.")
    ] = False,
) -> None:
    if cpu_time:  # NumPy and torch read OMP_NUM_THREADS when they are imported
        os.environ.update(OMP_NUM_THREADS="1", BRAINMRI_DEVICE="cpu")
    from brainmri_lib.training.environment import describe_hardware

    if json_path:
        json_path.parent.mkdir(parents=True, exist_ok=True)
    print(hardware := describe_hardware())
    clock, rows = time.process_time if cpu_time else time.perf_counter, []
    for benchmark in [only] if only else Benchmark:
        for result in import_module(f"benchmarks.{benchmark}").run_benchmark(clock):
            print(result, flush=True)
            ratio = round(result.ratio, 2)
            rows.append(result._asdict() | {"ratio": ratio, "hardware": hardware})
            if json_path:  # after each row, so that an interrupted run keeps its rows
                json_path.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(run_benchmarks)
