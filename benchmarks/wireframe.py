"""Denoising, wireframe and pattern vector of a volume against scipy.ndimage."""

from collections.abc import Iterator

import numpy as np

from benchmarks.measuring import (
    BenchmarkResult,
    Clock,
    load_reference_implementation,
    measure_best_time,
)
from brainmri_lib.data.practice.patient import Patient
from brainmri_lib.imaging.intensity import rescale_to_uint8
from brainmri_lib.papers.rani.preprocessing import denoise_and_stretch
from brainmri_lib.papers.rani.wireframe import compute_pattern_vector, extract_wireframe

WIREFRAME_THRESHOLD = 16


def convert_volume_to_vector(volume: np.ndarray) -> np.ndarray:
    wireframe = extract_wireframe(denoise_and_stretch(volume), WIREFRAME_THRESHOLD)
    return compute_pattern_vector(wireframe)


def generate_synthetic_volume() -> np.ndarray:
    """Generate a uint8 volume of BraTS's shape, 240 × 240 × 155."""
    voxels = Patient("glioma IV", seed=0).simulate_volumes(voxel_spacing=1)[0]["t1ce"]
    return rescale_to_uint8(np.pad(voxels[..., 20:175], [(25, 25), (7, 8), (0, 0)]))


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    volume = generate_synthetic_volume()
    compute_reference = load_reference_implementation("scipy_wireframe")[
        "convert_volume_to_vector"
    ]
    library_seconds = measure_best_time(lambda: convert_volume_to_vector(volume), clock)
    start_time = clock()
    expected = compute_reference(volume, WIREFRAME_THRESHOLD)
    reference_seconds = clock() - start_time
    assert np.array_equal(convert_volume_to_vector(volume), expected)
    details = (
        f"{library_seconds:.2f} s against {reference_seconds:.1f}, for the same vector"
    )
    speedup = reference_seconds / library_seconds
    yield BenchmarkResult("Denoising, wireframe and patterns", speedup, 20, details)
