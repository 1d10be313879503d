"""The joint model's transformer, its learning rates, and its weighted sampling."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from brainmri_lib import InputError
from brainmri_lib.data import Cohort
from brainmri_lib.methods import joint
from brainmri_lib.methods.joint import training_set, views
from brainmri_lib.methods.joint.views import IGNORED_LABEL
from brainmri_lib.training import (
    TensorBatch,
    Trainer,
    TrainingSettings,
    WeightedSampler,
)

CPU = torch.device("cpu")


def sample_labels(sampler):
    torch.manual_seed(0)
    return torch.cat([batch.labels for batch in sampler.iterate_batches(64, CPU)])


def test_sampler_follows_weights():
    dataset = TensorBatch(torch.zeros(3, 1), labels=torch.arange(3))
    sampler = WeightedSampler(dataset, torch.tensor([1.0, 0, 3]), sample_count=4001)
    counts = sample_labels(sampler).bincount()
    assert counts.sum() == 4001
    assert (counts / 4001).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert sampler.count_batches(64) == len(list(sampler.iterate_batches(64, CPU)))
    with pytest.raises(InputError, match="a weight for each of 3 images"):
        WeightedSampler(dataset, torch.ones(2), sample_count=4)


def test_patient_balance_and_auxiliary_fraction(disc_cohort, monkeypatch):
    # One patient has 16 gliomas, and four have one meningioma each.
    table = pd.DataFrame({"patient": [*"a" * 16, *"bcde"], "label": "meningioma"})
    table.loc[:15, "label"] = "glioma"
    shape = (20, 1, 256, 256)
    head_crops = TensorBatch(
        torch.zeros(shape, dtype=torch.uint8),
        torch.tensor([0] * 16 + [1] * 4),
        torch.zeros(shape, dtype=torch.bool),
    )
    auxiliary = disc_cohort[:4]
    auxiliary.table["label"] = ["tumour", "normal", "normal", "normal"]
    monkeypatch.setattr(training_set, "load_auxiliary_cohort", lambda *_: auxiliary)
    changes = {"balance_patients": True, "auxiliary_fraction": 0.2}
    sampler = training_set.create_sampler(
        Cohort("", Path(), table),
        head_crops,
        joint.EXPERIMENT.make_settings("quick", changes),
    )
    totals = pd.Series(sampler.weights).groupby(sampler.labels.numpy()).sum()
    assert totals.to_dict() == pytest.approx({0: 0.4, 1: 0.4, IGNORED_LABEL: 0.2})
    assert sampler.weights[20] == pytest.approx(0.1)  # the only auxiliary tumour
    assert sampler.sample_count == 25


class TwoRateModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.slow, self.fast = (nn.Parameter(torch.zeros(1)) for _ in range(2))

    def forward(self, images):
        return images * (self.slow + self.fast)

    def get_rate_scale(self, parameter_name):
        return 0.1 if parameter_name == "slow" else 1


def test_trainer_scales_each_learning_rate():
    model, dataset = TwoRateModel(), TensorBatch(torch.ones(8, 1), torch.ones(8).long())
    settings = TrainingSettings(
        epochs=3, batch_size=4, learning_rate=0.1, optimiser="sgdm", augment=False
    )
    Trainer(model, nn.BCEWithLogitsLoss(), dataset, settings).fit(dataset)
    assert (model.slow / model.fast).item() == pytest.approx(0.1)


def test_transformer_trains_all_but_early_blocks_and_fits_in_50_megabytes():
    card = joint.ModelCard(classes=[*"abc"], encoder="dinov2", size=192, width=48)
    model = joint.JointModel(card)
    assert sum(weight.nbytes for weight in model.export_weights().values()) < 49e6
    network = joint.TransformerJointNetwork(3, size=64, pretrained=False)
    network.freeze_early_blocks()
    outputs = network(torch.rand(2, 1, 64, 64))
    assert [output.shape for output in outputs] == [(2, 1, 32, 32), (2, 3), (2, 3)]
    sum(output.square().sum() for output in outputs).backward()
    frozen_prefixes = tuple(
        f"encoder.{name}"
        for name in ("cls", "pos", "patch", "blocks.0.", "blocks.1.", "blocks.2.")
    )
    for name, parameter in network.named_parameters():
        assert (parameter.grad is None) == name.startswith(frozen_prefixes), name
    assert network.get_rate_scale("encoder.blocks.5.mlp") == 1
    network.pretrained = True
    scales = [network.get_rate_scale(f"encoder.blocks.{i}.mlp") for i in range(12)]
    assert np.all(np.diff([*scales, network.get_rate_scale("head.bias")]) > 0)


@pytest.mark.parametrize(("upright_fraction", "expected"), [(0, 0.25), (0.8, 0.85)])
def test_upright_fraction_limits_rotation(upright_fraction, expected):
    torch.manual_seed(0)
    ramp = torch.linspace(1, 0.1, 32)[:, None].expand(2000, 1, 32, 32)
    batch = TensorBatch(ramp, torch.zeros(2000).long(), torch.ones_like(ramp))
    centres = views.sample_random_crops(batch, 16, upright_fraction).images
    vertical, horizontal = (
        centres[:, 0, 7, 8] - centres[:, 0, 9, 8],
        centres[:, 0, 8, 7] - centres[:, 0, 8, 9],
    )
    is_within_45_degrees = vertical > horizontal.abs()
    assert is_within_45_degrees.float().mean() == pytest.approx(expected, abs=0.04)


def test_peak_loss_penalises_only_tumour_free_crops():
    logits = torch.full((2, 1, 4, 4), -20.0)
    logits[:, 0, 0, 0] = 10
    masks = torch.zeros(2, 1, 8, 8)
    masks[0, 0, :2, :2] = 1
    outputs = [logits, torch.zeros(2, 3), torch.zeros(2, 3)]
    batch = TensorBatch(None, torch.zeros(2).long(), masks)
    with_peak, without_peak = (
        joint.compute_joint_loss(outputs, batch, weight)["loss"] for weight in (1, 0)
    )
    assert with_peak - without_peak == pytest.approx(10 / 2, abs=1e-3)
