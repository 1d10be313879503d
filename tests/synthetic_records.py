"""Small records with random predictions, for tests that need no training."""

import numpy as np
import pandas as pd

from brainmri_lib.evaluation import FoldInfo, Record, RecordInfo, build_class_columns

CLASSES = ("glioma", "meningioma", "pituitary")


def make_predictions(seed=0, classes=CLASSES, patient_count=30):
    """Return rows with one ground truth for every seed, and patient-level errors."""
    patient_indices = np.repeat(range(patient_count), 1 + np.arange(patient_count) % 5)
    row_count, class_indices = len(patient_indices), patient_indices % len(classes)
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(patient_count, len(classes)))[patient_indices]
    logits += rng.normal(size=logits.shape) + 2 * np.eye(len(classes))[class_indices]
    has_tumour = np.arange(row_count) % 4 > 0
    return pd.DataFrame(
        {
            "id": [f"image{index:03}" for index in range(row_count)],
            "patient": [f"patient{index:02}" for index in patient_indices],
            "fold": 1,
            "label": np.array(classes)[class_indices],
            **build_class_columns(logits, classes),
            "tumour_share": 0.05 * has_tumour,
            "dice": np.where(has_tumour, rng.random(row_count), 1),
        }
    )


def make_history(epoch_count=3):
    epochs = np.arange(1, epoch_count + 1)
    columns = {
        f"{partition}_{name}": 1 / epochs
        for partition in ("train", "validation")
        for name in ("loss", "accuracy")
    }
    return pd.DataFrame({"epoch": epochs, "fold": 1} | columns)


def make_record(predictions, history=None, **info_fields):
    fold = FoldInfo(fold=1, images={"test": len(predictions)}, seconds=1, details={})
    defaults = {
        "experiment": "model",
        "task": None,
        "dataset": "scans",
        "synthetic": True,
        "fingerprint": "0123",
        "notes": [],
        "protocol": "patient",
        "profile": "quick",
        "settings": {},
        "changes": {},
        "seed": 0,
        "version": "0",
        "commit": None,
        "hardware": "CPU",
        "seconds": 1,
        "folds": [fold],
    }
    history = make_history() if history is None else history
    return Record(RecordInfo(**defaults | info_fields), predictions, history)
