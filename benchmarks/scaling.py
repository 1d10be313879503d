"""The commands' run time and peak memory, from 0.1 to 10 times a dataset's size.

The argument is the name of a dataset with masks. Measuring the memory requires Linux.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from PIL import Image

import brainmri_lib
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.cohort import Cohort

FIXED_SIZE_COMMANDS = (
    "--help",
    "results",
    "notebooks --out {out}",
    "reproduce --minutes 0 --out {out}",
    "compare {records}/reddy/kaggle253-patient-course "
    "{records}/reddy/kaggle253-patient-paper --out {out}/small.html",
    "compare {records}/joint/figshare-patient-course "
    "{records}/unet/figshare-patient-course --out {out}/large.html",
    "run baselines --data practice --fold 1 --out {out}/model",  # for `evaluate`
)
COMMANDS = (
    "audit {data} --out {out}.html",
    "run baselines --data {data} --profile course --fold 1 --out {out}",
    "results {out}",
)
UNROTATED_COMMANDS = (
    "predict {data}/images --out {out}-predictions",
    "evaluate {model} --data {data} --out {out}-evaluation",
    "export {data} --out {out}-nnunet",
)
RECORDS_DIRECTORY = Path(brainmri_lib.__file__).parent / "results"
INSTRUMENTED_PROGRAM = """import atexit, brainmri_lib.cli
atexit.register(lambda: print(open("/proc/self/status").read()))
brainmri_lib.cli.main()"""


def write_rotated_dataset(
    cohort: Cohort, angle_count: int, output_directory: Path
) -> Path:
    """Write each slice at several rotation angles, each with its own patient ID."""
    (output_directory / "images").mkdir(parents=True)

    def write_rotations(index: int, path: Path) -> list[dict[str, str]]:
        source_row, rows = cohort.table.iloc[index], []
        for angle_index in range(angle_count):
            name = f"images/{index}-{angle_index}.png"
            patient = f"{source_row['patient']}x{angle_index}"
            image = Image.open(path).rotate(360 * angle_index / angle_count)
            image.save(output_directory / name, compress_level=1)
            rows.append(
                {"image": name, "label": source_row["label"], "patient": patient}
            )
        return rows

    with ThreadPoolExecutor() as pool:
        row_groups = pool.map(write_rotations, range(len(cohort)), cohort.get_paths())
        table = pd.DataFrame([row for row_group in row_groups for row in row_group])
    if angle_count == 1:
        table["mask"] = [path.resolve() for path in cohort.get_paths("mask")]
    table.to_csv(output_directory / "manifest.csv", index=False)
    return output_directory


def get_child_cpu_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure_command(command: str, **paths: Path) -> str:
    """Run a command, and format its wall time, CPU time and peak memory."""
    arguments = [word.format(**paths) for word in command.split()]
    program = [sys.executable, "-c", INSTRUMENTED_PROGRAM]
    start_time, start_cpu_time = time.perf_counter(), get_child_cpu_time()
    process = subprocess.run([*program, *arguments], capture_output=True, check=True)
    peak_gigabytes = int(re.findall(rb"VmHWM:\s+(\d+)", process.stdout)[0]) / 2**20
    seconds = time.perf_counter() - start_time
    cpu_seconds = get_child_cpu_time() - start_cpu_time
    return f"{seconds:.1f} s, {cpu_seconds:.1f} s of CPU time, {peak_gigabytes:.1f} GB"


def print_measurements(cohort: Cohort, work_directory: Path) -> None:
    for command in FIXED_SIZE_COMMANDS:
        result = measure_command(command, out=work_directory, records=RECORDS_DIRECTORY)
        print(f"{command}: {result}", flush=True)
    for subset, angle_count in [(cohort[::10], 1), (cohort, 1), (cohort, 10)]:
        image_count = len(subset) * angle_count
        data_directory = work_directory / f"data-{image_count}"
        output_path = work_directory / f"out-{image_count}"
        write_rotated_dataset(subset, angle_count, data_directory)
        for command in COMMANDS + (UNROTATED_COMMANDS if angle_count == 1 else ()):
            result = measure_command(
                command,
                data=data_directory,
                out=output_path,
                model=work_directory / "model",
            )
            print(f"{image_count} images, {command.split()[0]}: {result}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_measurements(load_cohort(sys.argv[1]), Path(temporary_directory))
