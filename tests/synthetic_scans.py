"""Seeded synthetic heads, for the tests of layouts and of data leakage."""

import nibabel
import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

LABELS = ("glioma", "meningioma")
AFFINE = np.diag([4.0, 4, 4, 1])


def make_head(seed, shape=(64, 64)):
    """Return a uint8 ellipse or ellipsoid whose texture depends on `seed`."""
    texture = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    grid = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    intensities = np.clip(140 + 35 * texture / texture.std(), 50, 250)
    return (intensities * (np.linalg.norm(grid, axis=0) < 0.9)).astype(np.uint8)


def make_mask(seed, shape=(64, 64)):
    return 255 * (make_head(seed, shape) > 170).astype(np.uint8)


def save_scan(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels.ndim == 2:
        Image.fromarray(pixels).save(path)
    else:
        nibabel.Nifti1Image(pixels, AFFINE).to_filename(path)


def write_slices(root, template="{index:03}.png", patient_count=12):
    """Write two slices per patient, and return their image, label and patient.

    Patients from the ninth on are in the partition "test".
    """
    rows = []
    for index in range(2 * patient_count):
        patient, slice_index = divmod(index, 2)
        label = LABELS[patient % 2]
        name = template.format(
            index=index,
            patient=patient,
            slice=slice_index,
            label=label,
            partition="train" if patient < 8 else "test",
        )
        save_scan(root / name, make_head(index))
        rows.append({"image": name, "label": label, "patient": f"A{patient:02}"})
    return pd.DataFrame(rows)


def save_manifest(root, table):
    table.to_csv(root / "manifest.csv", index=False)
    return root


def get_partition(values):
    """Return the sets of row indices that have equal values."""
    return {
        frozenset(rows)
        for rows in pd.Series(0, values).groupby(level=0).indices.values()
    }
