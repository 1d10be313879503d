"""Seeded synthetic datasets, generated from the MNI152 brain atlas."""

import hashlib
from pathlib import Path

from brainmri_lib.data.practice import datasets
from brainmri_lib.data.storage import write_dataset
from brainmri_lib.directories import get_cache_directory

SYNTHETIC_DATASETS = {
    "practice": datasets.write_tumour_type_dataset,
    "practice_grades": datasets.write_grade_dataset,
    "practice_flair": datasets.write_flair_dataset,
    "practice_volumes": datasets.write_volume_dataset,
}


def generate_dataset(name: str) -> Path:
    """Generate a synthetic dataset, unless it is already in the cache.

    Parameters
    ----------
    name : {"practice", "practice_grades", "practice_flair", "practice_volumes"}

    Returns
    -------
    Path
        The dataset's directory. Its path includes a hash of the generator's source
        code, so that a change to the generator invalidates the cache.
    """
    package_directory = Path(__file__).parent
    imaging_directory = package_directory.parents[1] / "imaging"
    source_paths = [
        *sorted(package_directory.glob("*.py")),
        *(imaging_directory / f"{module}.py" for module in ("intensity", "planes")),
    ]
    source_hash = hashlib.sha256(b"".join(map(Path.read_bytes, source_paths)))
    directory = get_cache_directory() / "practice" / source_hash.hexdigest()[:8] / name
    return write_dataset(directory, SYNTHETIC_DATASETS[name])
