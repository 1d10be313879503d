"""`predict` on Figshare slices, against the same model in a loop over the files.

Each side loads the shipped model, reads the files and writes their masks. `predict`
also writes an overlay for each, and a table.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.measuring import BenchmarkResult, Clock, measure_best_time
from brainmri_lib import load_cohort, predict
from brainmri_lib.data import is_fetched
from brainmri_lib.imaging import crop_heads
from brainmri_lib.methods.joint import JointModel
from brainmri_lib.prediction import SHIPPED_MODEL_PATH

SLICE_COUNT, REPEAT_COUNT = 128, 2


def predict_singly(paths: list[Path], output_directory: Path) -> None:
    model = JointModel.load(SHIPPED_MODEL_PATH)
    for path in paths:
        image = np.asarray(Image.open(path))
        (head_crop,), cropped_images = crop_heads([image])
        tumour_map = model.predict_crops(cropped_images).tumour_maps[0]
        mask = head_crop.invert_crop(tumour_map, image.shape) > 0.5
        Image.fromarray(mask).save(output_directory / path.name)


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    if not is_fetched("figshare"):
        print("Skipped prediction, which needs `brainmri fetch figshare`.")
        return
    all_paths = load_cohort("figshare").get_paths()
    paths = all_paths[:: len(all_paths) // SLICE_COUNT][:SLICE_COUNT]
    with TemporaryDirectory() as peer_directory, TemporaryDirectory() as directory:
        peer_seconds = measure_best_time(
            lambda: predict_singly(paths, Path(peer_directory)), clock, REPEAT_COUNT
        )
        seconds = measure_best_time(
            lambda: predict(paths, directory, overwrite=True), clock, REPEAT_COUNT
        )
    details = (
        f"{SLICE_COUNT / seconds:.1f} slices/s against {SLICE_COUNT / peer_seconds:.1f}"
    )
    yield BenchmarkResult("predict", peer_seconds / seconds, 3, details, "float32")
