"""Run the shipped model on perturbed and external slices, and update its model card."""

import textwrap
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer

from brainmri_lib.atomic import write_atomically
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.formats.raster import read_rgb_channels
from brainmri_lib.data.readers import read_image, read_scan
from brainmri_lib.data.splits import Split
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.overlap import compute_dice
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.imaging.head_crop import HeadCrop, crop_heads
from brainmri_lib.methods.joint import (
    EXPERIMENT,
    JointModel,
    ModelCard,
    occlude_tumour,
    reflect_healthy_half,
    simulate_export,
)
from brainmri_lib.methods.joint.screening_data import (
    PHOTOGRAPHS,
    load_auxiliary_cohort,
    load_photograph,
)
from brainmri_lib.prediction.model_checks import CHECKS_PATH
from brainmri_lib.prediction.scan_prediction import (
    SHIPPED_DIRECTORY,
    SHIPPED_MODEL_PATH,
)

PATIENTS_HEADING = "## Patients\n"
BRATS_COLUMNS = {"t1": "image", "t1ce": "t1ce", "t2": "t2", "flair": "flair"}


class Case(NamedTuple):
    check: str
    id: str
    patient: str
    image: np.ndarray
    label: str = ""
    tumour_share: float = 0
    mask: np.ndarray | None = None  # the ground truth, if Dice is to be computed


def main(tcga_patient: Path, healthy_head: Path) -> None:
    """TCGA_PATIENT is a patient's directory of the Kaggle download.

    HEALTHY_HEAD is a T1 volume with its skull.
    """
    model = JointModel.load(SHIPPED_MODEL_PATH)
    card, split = model.card, repeat_split(model.card)
    card.training_patients = np.unique(split.train.patients).tolist()
    card.validation_patients = np.unique(split.validation.patients).tolist()
    model.save(SHIPPED_MODEL_PATH, include_patient_ids=True)
    cases = chain(
        generate_figshare_cases(split),
        generate_auxiliary_cases(),
        generate_external_cases(tcga_patient, healthy_head),
    )
    table = pd.DataFrame(case for case in cases if np.ptp(case.image))
    head_crops, cropped_images = crop_heads(table.pop("image"))
    predictions = model.predict_crops(cropped_images)
    table["dice"] = list(
        map(score_mask, table.pop("mask"), head_crops, predictions.tumour_maps)
    )
    table["predicted"] = np.array(card.classes)[predictions.logits.argmax(axis=1)]
    table = table.assign(**predictions.get_scores())
    with write_atomically(CHECKS_PATH) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.5g")
    write_patient_lists(card)


def score_mask(
    mask: np.ndarray | None, head_crop: HeadCrop, tumour_map: np.ndarray
) -> float:
    """Compute Dice on the slice's own grid, or return NaN without a mask."""
    if mask is None:
        return np.nan
    return compute_dice(head_crop.invert_crop(tumour_map, mask.shape) > 0.5, mask)


def repeat_split(card: ModelCard) -> Split:
    """Recover the model's Figshare patients from `card.origin`."""
    origin, cohort = card.origin, load_cohort("figshare")
    if origin["fingerprint"] != cohort.compute_fingerprint():
        raise InputError(f"Expected weights trained on figshare, got {origin}.")
    run = Run(
        EXPERIMENT, cohort, origin["protocol"], origin["profile"], seed=origin["seed"]
    )
    return run.split(origin["fold"])


def generate_figshare_cases(split: Split) -> Iterator[Case]:
    """Yield each slice of the model's test patients, unchanged and perturbed."""
    test, rng = split.test, np.random.default_rng(0)
    for row, mask in zip(test.table.itertuples(), test.read_masks(), strict=True):
        image = read_image(test.root / row.image)
        case = Case("unchanged", row.id, row.patient, image, row.label, mask.mean())
        yield case._replace(mask=mask)
        images_by_check = {
            "exported": simulate_export(image, rng),
            "occluded": occlude_tumour(image, mask),
            "reflected": reflect_healthy_half(image, mask),
        }
        for check, perturbed in images_by_check.items():
            if perturbed is not None:
                yield case._replace(check=check, image=perturbed)


def generate_auxiliary_cases() -> Iterator[Case]:
    """Yield the images of the auxiliary datasets' test patients, and photographs."""
    for name, check in [("tcga_lgg_t1ce", "tcga_t1ce"), ("tcga_lgg", "tcga_flair")]:
        test = load_auxiliary_cohort(name, "test")
        for row, mask in zip(test.table.itertuples(), test.read_masks(), strict=True):
            image = read_image(test.root / row.image)
            yield Case(check, row.id, row.patient, image, row.label, mask.mean())
    test = load_auxiliary_cohort("kaggle253", "test")
    for row in test.table.itertuples():
        image = read_image(test.root / row.image)
        yield Case(f"kaggle_{row.sequence}", row.id, row.patient, image, row.label)
    for name in PHOTOGRAPHS["test"]:
        yield Case("photograph", name, name, load_photograph(name))


def generate_external_cases(tcga_patient: Path, healthy_head: Path) -> Iterator[Case]:
    """Yield skull-stripped slices of four sequences, and T1 slices with the skull."""
    volumes = load_cohort("volumes")
    for row in volumes.table[volumes.table["mask"] != ""].to_dict("records"):
        for sequence, column in BRATS_COLUMNS.items():
            for index, image in read_head_slices(volumes.root / row[column], step=16):
                slice_id = f"{row['id']}#{index}"
                yield Case(f"brats_{sequence}", slice_id, row["patient"], image)
    for path in sorted(tcga_patient.glob("*[0-9].tif")):
        pre_contrast_image = read_rgb_channels(path)[..., 0]
        yield Case("tcga_t1", path.stem, tcga_patient.name, pre_contrast_image)
    name = healthy_head.name.partition(".")[0]
    for index, image in read_head_slices(healthy_head, step=4):
        yield Case("healthy_t1", f"{name}#{index}", name, image)


def read_head_slices(path: Path, step: int) -> Iterator[tuple[int, np.ndarray]]:
    """Omit nearly empty slices, which would inflate the abstention rate."""
    for index, image in list(enumerate(read_scan(path).slices))[::step]:
        if (image > 0).mean() > 0.05:
            yield index, image


def write_patient_lists(card: ModelCard) -> None:
    path = SHIPPED_DIRECTORY / "model_card.md"
    text = path.read_text("utf-8").partition(PATIENTS_HEADING)[0] + PATIENTS_HEADING
    patients_by_title = {
        "Trained on": card.training_patients,
        "Validated on": card.validation_patients,
    }
    for title, patients in patients_by_title.items():
        paragraph = f"**{title} ({len(patients)}):** {', '.join(patients)}."
        text += f"\n{textwrap.fill(paragraph, 110)}\n"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


if __name__ == "__main__":
    typer.run(main)
