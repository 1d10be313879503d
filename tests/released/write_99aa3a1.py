"""Write `99aa3a1.tar.xz`: synthetic files that the release at commit 99aa3a1 stored.

This script calls the API of that commit, so run it from a checkout of it:

    PYTHONPATH=. python write_99aa3a1.py OUTPUT.tar.xz
"""

import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from brainmri_lib.data.folders import write_data_set, write_slice
from brainmri_lib.data.pack import write_pack
from brainmri_lib.imaging.frame import frame_all
from skimage.draw import disk

import brainmri_lib
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.papers import joint

CHECKOUT = Path(brainmri_lib.__file__).parents[1]


def write_discs(directory):
    generator, rows = np.random.default_rng(0), []
    for index, patient in enumerate(["007", "NA", "=1+1", *"abcdefg"]):
        label, radius = [("small", 4), ("large", 9)][index % 2]
        for slice_index in range(2):
            mask = np.zeros((32, 32), bool)
            mask[disk(generator.integers(10, 22, 2), radius)] = True
            image = generator.integers(0, 100, mask.shape) + 150 * mask
            cells = write_slice(directory, f"{index}-{slice_index}", image, mask)
            columns = {"label": label, "patient": patient, "synthetic": "yes"}
            rows.append(cells | columns | {"site": "Zürich"})
    return rows


def write_files(directory):
    # A class pack accepts only the names of public datasets.
    cohort = load_cohort(write_data_set(directory / "figshare", write_discs))
    write_pack(directory / "pack.zip", [cohort], {"test_resnet": b"weights"})
    changes = {"pretrained": False, "size": 64, "width": 8, "epochs": 1}
    run = Run(joint.EXPERIMENT, cohort, changes=changes)
    record = run.cross_validate(directory / "run")
    weights_path = directory / "run/fold-1.safetensors"
    model = joint.pipeline.JointModel.load(weights_path)
    for weight in model.network.parameters():  # periodic values compress well
        indices = torch.arange(weight.numel()) % min(97, weight.numel())
        weight.data = weight.data.flatten()[indices].view(weight.shape)
    model.save(weights_path)
    model = type(model).load(weights_path)
    outputs = model.answer(frame_all(cohort.images(32)[:4])[1])
    expected = {
        "fingerprint": cohort.fingerprint(),
        "table": cohort.table.to_dict("list"),
        "predictions": record.predictions.to_dict("list"),
        "history": record.history.to_dict("list"),
        "mask_areas": {id_: int(mask.sum()) for id_, mask in record.masks.items()},
        "logits": outputs.logits.tolist(),
        "peak": outputs.peak.tolist(),
        "novelty": outputs.novelty.tolist(),
    }
    (directory / "expected.json").write_text(json.dumps(expected), "utf-8")
    samples = {
        path.name: re.findall(r"(?s)```python\n(.*?)```", path.read_text("utf-8"))
        for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("book/*.md"))]
    }
    samples = {name: blocks for name, blocks in samples.items() if blocks}
    (directory / "samples.json").write_text(json.dumps(samples), "utf-8")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as name,
        tarfile.open(sys.argv[1], "w:xz") as archive,
    ):
        write_files(Path(name))
        archive.add(name, ".")
