"""Compare two training loops, or two precisions, on unseen synthetic patients."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from enum import StrEnum
from unittest import mock

import numpy as np
import torch
import typer

from benchmarks.loops import load_tensors, make_library_loop, make_tutorial_loop
from benchmarks.networks import NETWORKS
from brainmri_lib.data.catalogue import load_cohort
from brainmri_lib.data.splits import split_cohort
from brainmri_lib.training import device
from brainmri_lib.training.environment import describe_hardware
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.patches import PatchSampler

EPOCH_COUNT, TEST_PATCH_COUNT = 6, 256
Comparison = StrEnum("Comparison", ["loops", "precisions"])
VARIANTS = {
    Comparison.loops: ("tutorial", "ours"),
    Comparison.precisions: ("float32", "bfloat16"),
}


def force_precision(variant: str) -> AbstractContextManager:
    """Override the library's choice of precision, if `variant` names one."""
    dtype = getattr(torch, variant, device.select_dtype(device.select_device()))
    return mock.patch.object(device, "select_dtype", return_value=dtype)


def train_and_score(name: str, variant: str, seed: int) -> float:
    """Return the test accuracy, or the Dice coefficient of a segmentation network."""
    torch.backends.cudnn.allow_tf32 = False  # TF32 has only 11 significant bits
    network = NETWORKS[name]
    split = split_cohort(load_cohort(network.dataset), "patient", fold=1)
    settings = network.make_settings("quick", epochs=EPOCH_COUNT)
    torch.manual_seed(seed)
    model = network.build_model(settings)
    arguments = (network, model, settings, split.train)
    with force_precision(variant):
        if variant == "tutorial":
            train_epoch = make_tutorial_loop(*arguments)
        else:
            train_epoch = make_library_loop(*arguments, seed)
        for epoch in range(1, EPOCH_COUNT + 1):
            train_epoch(epoch)
    test_set = load_tensors(network, settings, split.test)
    if isinstance(test_set, PatchSampler):
        torch.manual_seed(0)
        test_set.affine_probability = 0
        test_set = test_set.sample_batch(TEST_PATCH_COUNT)
    with force_precision("float32"):  # as in all of the library's inference
        trainer = Trainer(model, network.loss_function, test_set, settings)
        metrics = trainer.compute_validation_metrics(test_set)
    return metrics.get("validation_accuracy", metrics.get("validation_dice"))


def print_comparison(
    compare: Comparison = Comparison.loops, seeds: int = 3, jobs: int = 1
) -> None:
    """Print each variant's mean score and range, from `jobs` parallel processes."""
    print(describe_hardware(), flush=True)
    for dataset in {network.dataset for network in NETWORKS.values()}:
        load_cohort(dataset)  # generates it once, before the processes need it
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {
            (name, variant): [
                pool.submit(train_and_score, name, variant, seed)
                for seed in range(seeds)
            ]
            for name in NETWORKS
            for variant in VARIANTS[compare]
        }
        for (name, variant), seed_futures in futures.items():
            scores = [future.result() for future in seed_futures]
            score_range = f"({min(scores):.3f} to {max(scores):.3f})"
            print(
                f"{name:20}{variant:10}{np.mean(scores):.3f}", score_range, flush=True
            )


if __name__ == "__main__":
    typer.run(print_comparison)
