"""The training time of the 3D U-Net and of MONAI's BraTS tutorial, to the same Dice.

The peer follows 3d_segmentation/brats_segmentation_3d.ipynb of Project-MONAI/tutorials.
It keeps the volumes in memory at their own spacing, with a crop of the same size in
millimetres. Both use the training and validation patients of the first fold.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import BenchmarkResult, Clock
from brainmri_lib.data.catalogue import is_fetched, load_cohort
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.label_maps import convert_labels_to_regions
from brainmri_lib.evaluation.overlap import compute_dice
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.methods.unet3d.experiments import EXPERIMENT
from brainmri_lib.methods.unet3d.pipeline import VolumeSegmenter
from brainmri_lib.methods.unet3d.preprocessing import preprocess_volume
from brainmri_lib.training.device import select_device, select_dtype

DATASET, EPOCH_COUNT = "brats_volumes", 5
GOAL, MAX_RATIO = 3, 4  # the peer stops at MAX_RATIO times our time
CROP_SHAPE, WINDOW_SHAPE = (112, 112, 72), (120, 120, 80)  # in voxels of 2 mm
KEYS = ["image", "label"]

# Maps the voxels of a patient and their affine to the probability of each region.
Segmenter = Callable[[np.ndarray, np.ndarray], np.ndarray]


def read_patients(cohort: Cohort) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the voxels, the affine and the region masks of each patient."""
    volumes = cohort.read_volumes(cohort.sequences)
    for (voxels, affine), labels in zip(volumes, cohort.read_label_maps(), strict=True):
        yield voxels.astype(np.float32), affine, convert_labels_to_regions(labels)


def compute_mean_dice(segment: Segmenter, cohort: Cohort) -> float:
    """Average over patients and regions, without any post-processing."""
    scores = [
        compute_dice(probabilities > 0.5, mask)
        for voxels, affine, masks in read_patients(cohort)
        for probabilities, mask in zip(segment(voxels, affine), masks, strict=True)
    ]
    return float(np.mean(scores))


def train_unet(train: Cohort, validation: Cohort) -> Segmenter:
    settings = EXPERIMENT.make_settings("course", {"epochs": EPOCH_COUNT})
    pipeline = VolumeSegmenter(settings).fit(train, validation)

    def segment(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
        volume, grid = preprocess_volume(voxels, affine, settings.voxel_size)
        return grid.invert_resampling(pipeline.predict_probabilities(volume))

    return segment


def import_monai() -> Any:
    # MONAI 1.6.2 applies this decorator, which torch 2.16 lacks, to an unused network.
    vars(torch.jit).setdefault("interface", lambda definition: definition)
    import monai

    return monai


def iterate_tutorial_epochs(train: Cohort) -> Iterator[Segmenter]:
    """Train the tutorial's SegResNet, and yield its inference after each epoch."""
    monai, device = import_monai(), select_device()
    monai.utils.set_determinism(seed=0)
    transforms = monai.transforms
    normalise = transforms.NormalizeIntensityd("image", nonzero=True, channel_wise=True)
    steps = [
        transforms.RandSpatialCropd(KEYS, CROP_SHAPE),
        *(transforms.RandFlipd(KEYS, 0.5, axis) for axis in range(3)),
        normalise,
        transforms.RandScaleIntensityd("image", 0.1, prob=1),
        transforms.RandShiftIntensityd("image", 0.1, prob=1),
    ]
    patients = [
        {"image": voxels, "label": masks.astype(np.float32)}
        for voxels, _, masks in read_patients(train)
    ]
    dataset = monai.data.Dataset(patients, transforms.Compose(steps))
    network = monai.networks.nets.SegResNet(
        init_filters=16, in_channels=4, out_channels=3, dropout_prob=0.2
    ).to(device)
    compute_loss = monai.losses.DiceLoss(sigmoid=True, squared_pred=True, smooth_nr=0)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300)

    @torch.no_grad()
    def segment(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
        volume = normalise({"image": voxels})["image"][None].to(device)
        logits = monai.inferers.sliding_window_inference(
            volume, WINDOW_SHAPE, 1, network.eval()
        )
        return logits[0].sigmoid().cpu().numpy()

    while True:
        network.train()
        for batch in monai.data.DataLoader(dataset, shuffle=True):
            volumes, masks = (batch[key].to(device) for key in KEYS)
            optimiser.zero_grad()
            compute_loss(network(volumes), masks).backward()
            optimiser.step()
        schedule.step()
        yield segment


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    if not is_fetched(DATASET):
        print(f"Skipped time_to_dice, which needs the dataset {DATASET}.")
        return
    split = Run(EXPERIMENT, load_cohort(DATASET), profile="course").split(1)
    start_time = clock()
    segment = train_unet(split.train, split.validation)
    seconds = clock() - start_time
    dice = compute_mean_dice(segment, split.validation)

    peer_epochs = iterate_tutorial_epochs(split.train)
    peer_seconds, peer_dice = 0.0, 0.0
    while peer_dice < dice and peer_seconds < MAX_RATIO * seconds:
        start_time = clock()
        segment = next(peer_epochs)
        peer_seconds += clock() - start_time
        peer_dice = max(peer_dice, compute_mean_dice(segment, split.validation))
    details = (
        f"Dice {dice:.3f} in {seconds:.0f} s against {peer_dice:.3f} in "
        f"{peer_seconds:.0f} s{', so a lower bound' if peer_dice < dice else ''}"
    )
    precision = str(select_dtype(select_device())).removeprefix("torch.")
    yield BenchmarkResult(
        "3D U-Net: time to Dice", peer_seconds / seconds, GOAL, details, precision
    )
