"""Every pipeline's training step on the `meta` device, which stands in for a GPU.

Meta tensors have shapes but no values, so a step is fast, and reading a value fails.
"""

from contextlib import nullcontext, suppress
from copy import deepcopy

import pytest
import test_unet3d
import torch
import torch.nn.functional as F
from test_pipeline_contract import SMALL_SETTINGS, make_run
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from brainmri_lib import Run
from brainmri_lib.papers.catalogue import EXPERIMENTS
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.settings import TrainingSettings

# The settings that select other networks or losses. A linear probe has no Trainer.
VARIANTS = {
    "baselines": [],
    "maqsood": [{}, {"pooling": "lstm"}],
    "maqsood-region": [{"epochs": 1, "segmenter.epochs": 1}],
    "maqsood-segmentation": [{}, {"loss": "cross_entropy"}],
    "qureshi": [{}, {"centre_inputs": True}],
    "pms-bcc": [{"epochs": 1, "classifier.epochs": 1, "classifier.layer_steps": 1}],
    "rani": [{}, {"feed": "wireframe"}],
    "unet": [{}, {"encoder": "mobilenetv3_large_100.ra_in1k", "pretrained": False}],
    "unet3d": [{}, {"dimension_count": 2}],
    "probe": [{"method": "fine_tuning"}, {"method": "scratch"}],
    "joint": [{}, {"encoder": "dinov2"}],
}
CASES = [
    (name, changes) for name in EXPERIMENTS for changes in VARIANTS.get(name, [{}])
]
# These train on the CPU too, because each network provides the next one's inputs.
MULTI_STAGE_NAMES = {"maqsood-region", "pms-bcc"}
# CUDA accepts a CPU tensor as the source of a copy, or as indices.
CROSS_DEVICE_OPERATORS = {"copy_", "index", "index_put", "index_put_"}


class DeviceMismatchError(Exception):
    pass


class FirstStageChecked(Exception):
    pass


class SingleDeviceMode(TorchDispatchMode):
    """Apply CUDA's rule to every operator. Many meta kernels accept mixed devices."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        devices = {x.device.type for x in tensors if x.ndim or x.is_meta}
        name = operator.overloadpacket.__name__
        is_allowed = name in CROSS_DEVICE_OPERATORS and tensors[0].is_meta
        if len(devices) > 1 and not is_allowed:
            raise DeviceMismatchError(f"{operator} got tensors on {sorted(devices)}.")
        return operator(*args, **(kwargs or {}))


def run_meta_step(model, loss_function, *args, initialise=Trainer.__init__, **kwargs):
    """Run one training step and one validation step on a copy of the model."""
    trainer = object.__new__(Trainer)
    kwargs["device"] = torch.device("meta")
    initialise(trainer, *deepcopy((model, loss_function)), *args, **kwargs)
    for group in trainer.optimiser.param_groups:
        group["fused"] = False  # the fused optimisers have no meta kernel
    with SingleDeviceMode():
        batch = next(trainer.training_set.iterate_batches(2, trainer.device, True))
        trainer.model.train()
        training_loss = trainer.train_step(batch)["loss"]
        if trainer.settings.augment:  # the joint model's augmentation crops its inputs
            batch = trainer.augmentation(batch)
        trainer.model.eval()
        validation_loss = trainer.compute_metrics(batch)["loss"]
    assert training_loss.is_meta
    assert validation_loss.is_meta
    assert any(parameter.grad is not None for parameter in trainer.model.parameters())


@pytest.mark.parametrize(("name", "changes"), CASES, ids=str)
def test_training_step_keeps_every_tensor_on_device(
    name, changes, tmp_path, tmp_path_factory, monkeypatch
):
    if EXPERIMENTS[name].reads_slices:
        cohort = make_run(name, False, tmp_path_factory).cohort
        changes = SMALL_SETTINGS.get(name, {}) | changes
    else:
        cohort = test_unet3d.make_cohort(tmp_path)
        changes = test_unet3d.SMALL_SETTINGS | changes
    run = Run(EXPERIMENTS[name], cohort, changes=changes)
    checked_models, initialise = [], Trainer.__init__

    def check_and_initialise(trainer, model, *args, **kwargs):
        run_meta_step(model, *args, **kwargs)
        checked_models.append(model)
        if name not in MULTI_STAGE_NAMES:
            raise FirstStageChecked
        initialise(trainer, model, *args, **kwargs)

    monkeypatch.setattr(Trainer, "__init__", check_and_initialise)
    split = run.split(1)
    with suppress(FirstStageChecked):
        pipeline = run.experiment.pipeline(run.settings, run.seed)
        pipeline.fit(split.train[::4], split.validation[::2])
    assert len(checked_models) >= (2 if name in MULTI_STAGE_NAMES else 1)


class FixedFilter(nn.Module):
    """`Module.to` moves a buffer, but not a tensor that is a plain attribute."""

    def __init__(self, is_buffer):
        super().__init__()
        kernel = torch.ones(1, 1, 3, 3)
        self.kernel = nn.Buffer(kernel) if is_buffer else kernel

    def forward(self, images):
        return F.conv2d(images, self.kernel)


@pytest.mark.parametrize("defect", [None, "model", "loss", "augmentation"])
def test_tensor_left_on_cpu_is_detected(defect):
    def get_device(component, tensor):
        return "cpu" if defect == component else tensor.device

    def compute_loss(logits, labels):
        class_weights = torch.ones(2, device=get_device("loss", logits))
        return F.cross_entropy(logits, labels, weight=class_weights)

    def add_noise(batch):
        device = get_device("augmentation", batch.images)
        return batch._replace(images=batch.images + torch.rand(4, 4, device=device))

    model = nn.Sequential(FixedFilter(defect != "model"), nn.Flatten(), nn.Linear(4, 2))
    dataset = TensorBatch(torch.rand(4, 1, 4, 4), torch.arange(4) % 2)
    settings = TrainingSettings(epochs=1, batch_size=2, learning_rate=0.1)
    arguments = (model, compute_loss, dataset, settings)
    with pytest.raises(DeviceMismatchError) if defect else nullcontext():
        run_meta_step(*arguments, augmentation=add_noise)
