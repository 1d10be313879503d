"""FL-MSCM's firing map against a dense implementation with SciPy's Gaussian filter."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measuring import (
    BenchmarkResult,
    Clock,
    load_reference_implementation,
    measure_best_time,
)
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.papers.reddy.preprocessing import strip_skull
from brainmri_lib.papers.reddy.spiking import compute_firing_map

SLICE_COUNT = 30


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    cohort = load_cohort("practice_flair")
    sample = cohort[np.random.default_rng(0).permutation(len(cohort))[:SLICE_COUNT]]
    images = [strip_skull(image, radius=10) for image in sample.images(256)]
    compute_reference = load_reference_implementation("dense_spiking")[
        "compute_dense_firing_map"
    ]
    reference_seconds = library_seconds = 0.0
    for image in images:  # alternating exposes both to the same background load
        reference_seconds += measure_best_time(
            partial(compute_reference, image), clock, repeat_count=1
        )
        library_seconds += measure_best_time(partial(compute_firing_map, image), clock)
    details = (
        f"{1000 * library_seconds / SLICE_COUNT:.1f} ms per slice against "
        f"{1000 * reference_seconds / SLICE_COUNT:.0f}"
    )
    yield BenchmarkResult(
        "FL-MSCM firing map", reference_seconds / library_seconds, 60, details
    )
