"""A typical tutorial training loop and the library's, behind one interface."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.networks import NetworkSpecification
from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.label_maps import REGIONS
from brainmri_lib.methods.unet3d.pipeline import AFFINE_PROBABILITY, VolumeSegmenter
from brainmri_lib.papers.maqsood.segmentation_network import Segmenter17
from brainmri_lib.papers.rani.pipeline import WireframeClassifier
from brainmri_lib.papers.rani.small_convolution import SmallMapConv3d
from brainmri_lib.papers.reddy.softplus import Softplus
from brainmri_lib.training.augmentation import augment_batch
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.device import select_device
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.patches import PatchSampler, augment_patches
from brainmri_lib.training.schedules import compute_learning_rate

EpochFunction = Callable[[int], object]  # takes the epoch, numbered from 1


class ImageFileDataset(Dataset):
    """Reads and augments one image at a time, as tutorials do."""

    def __init__(self, cohort: Cohort, size: int, with_masks: bool) -> None:
        self.image_paths = cohort.get_paths()
        self.mask_paths = cohort.get_paths("mask") if with_masks else []
        self.labels = [cohort.classes.index(label) for label in cohort.labels]
        bilinear = v2.InterpolationMode.BILINEAR
        transforms = [
            v2.Resize((size, size)),
            v2.RandomHorizontalFlip(),
            v2.RandomAffine(15, (0.05, 0.05), (0.9, 1.1), interpolation=bilinear),
            v2.ColorJitter(brightness=0.15),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
        ]
        self.transform = v2.Compose(transforms)

    def __len__(self) -> int:
        return len(self.image_paths)

    def __getitem__(self, index: int) -> tuple[Tensor | int, ...]:
        image = Image.open(self.image_paths[index])
        if not self.mask_paths:
            return self.transform(image), self.labels[index]
        mask = tv_tensors.Mask(Image.open(self.mask_paths[index]))
        image, mask = self.transform(image, mask)
        return image, self.labels[index], (mask > 0).float()


class PatchDataset(Dataset):
    """Samples and augments one patch at a time, from volumes that are in memory."""

    def __init__(self, sampler: PatchSampler) -> None:
        self.sampler = sampler

    def __len__(self) -> int:
        return self.sampler.patch_count

    def __getitem__(self, index: int) -> tuple[Tensor, int, Tensor]:
        batch = augment_patches(self.sampler.sample_batch(1))
        return batch.images[0], 0, batch.get_masks()[0]  # the label is unused


def load_tensors(
    network: NetworkSpecification, settings: Any, cohort: Cohort
) -> TensorBatch | PatchSampler:
    if network.reads_volumes:
        segmenter = VolumeSegmenter(settings)
        segmenter.sequences, segmenter.region_count = cohort.sequences, len(REGIONS)
        return segmenter._create_sampler(cohort, AFFINE_PROBABILITY)
    if network.experiment == "rani":
        pipeline = WireframeClassifier(settings.model_copy(update={"orientations": 1}))
        pipeline.threshold = 16
        inputs = pipeline.prepare_inputs(
            pipeline.extract_features(pipeline.preprocess_scans(cohort))
        )
    else:
        inputs = cohort.images(settings.size)
    labelled = TensorBatch.from_class_names(inputs, cohort.labels, cohort.classes)
    if not network.needs_masks:
        return labelled
    return labelled._replace(
        masks=torch.tensor(cohort.load_masks(settings.size))[:, None]
    )


def make_library_loop(
    network: NetworkSpecification,
    model: nn.Module,
    settings: Any,
    cohort: Cohort,
    seed: int = 0,
) -> EpochFunction:
    dataset = load_tensors(network, settings, cohort)
    augmentation = augment_patches if network.reads_volumes else augment_batch
    return Trainer(
        model, network.loss_function, dataset, settings, seed, augmentation=augmentation
    ).train_epoch


def make_tutorial_loop(
    network: NetworkSpecification,
    model: nn.Module,
    settings: Any,
    cohort: Cohort,
    worker_count: int = 0,
) -> EpochFunction:
    device = select_device()
    _disable_optimised_layers(model.to(device))
    if network.reads_volumes:
        dataset: Dataset = PatchDataset(load_tensors(network, settings, cohort))
    elif settings.augment:
        dataset = ImageFileDataset(cohort, settings.size, network.needs_masks)
    else:
        dataset = TensorDataset(*load_tensors(network, settings, cohort)[:2])
    options = {"num_workers": worker_count, "persistent_workers": worker_count > 0}
    if worker_count and sys.platform == "linux":  # a spawned worker imports torch again
        options["multiprocessing_context"] = "fork"
    loader = DataLoader(dataset, settings.batch_size, shuffle=True, **options)
    optimiser = torch.optim.Adam(model.parameters(), lr=1)
    step_count = settings.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: compute_learning_rate(settings, (step + 0.5) / step_count),
    )

    def train_epoch(epoch: int) -> None:
        model.train()
        for tensors in loader:
            batch = TensorBatch(*(tensor.to(device) for tensor in tensors))
            optimiser.zero_grad()
            loss = network.loss_function(model(batch.images), batch)["loss"]
            loss.backward()
            optimiser.step()
            schedule.step()
            loss.item()

    return train_epoch


def _disable_optimised_layers(model: nn.Module) -> None:
    """Replace the library's optimised forward passes with equivalent plain ones."""
    for module in model.modules():
        if isinstance(module, Softplus):
            module.forward = F.softplus
        elif isinstance(module, SmallMapConv3d):
            module.forward = partial(nn.Conv3d.forward, module)
    if isinstance(model, Segmenter17):
        model.forward = lambda x: model.layers(4 * (x - x.mean((2, 3), keepdim=True)))
