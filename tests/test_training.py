import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib.deadline import DeadlineExceeded, set_deadline
from brainmri_lib.errors import InputError
from brainmri_lib.papers.reddy.experiments import OPTIMISER_CLAIMS
from brainmri_lib.training import device, losses
from brainmri_lib.training.augmentation import augment_batch
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.schedules import Plateau
from brainmri_lib.training.settings import TrainingSettings

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def cpu_device(monkeypatch):
    """Only a CPU is bitwise reproducible."""
    monkeypatch.setenv("BRAINMRI_DEVICE", "cpu")


@pytest.fixture
def dataset(disc_cohort):
    return TensorBatch.from_arrays(
        disc_cohort.images(16), disc_cohort.labels == "large"
    )


def make_network():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 4, 3),
        nn.Conv2d(4, 4, 3, stride=2, groups=4),
        nn.BatchNorm2d(4),
    ]
    pooling = [nn.ReLU(), nn.Dropout(0.1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *pooling, nn.Linear(4, 2))


def make_trainer(dataset, seed=0, **changes):
    settings = {"epochs": 4, "batch_size": 8, "learning_rate": 0.03} | changes
    loss = losses.compute_cross_entropy_loss
    return Trainer(make_network(), loss, dataset, TrainingSettings(**settings), seed)


def flatten_weights(model):
    return torch.cat([value.flatten() for value in model.state_dict().values()])


@pytest.mark.parametrize("optimiser", OPTIMISER_CLAIMS)
def test_trainer_fits_training_set(dataset, optimiser):
    learning_rate = {"adadelta": 10, "adagrad": 0.2}.get(optimiser, 0.03)
    trainer = make_trainer(
        dataset, optimiser=optimiser, epochs=12, learning_rate=learning_rate
    )
    assert trainer.fit(dataset)["validation_accuracy"].iloc[-1] > 0.9


def test_optimiser_receives_hyperparameters(dataset):
    changes = {"momentum": 0.97, "epsilon": 1e-7, "weight_decay": 5e-4}
    for name, key, value in [("sgdm", "momentum", 0.97), ("nadam", "eps", 1e-7)]:
        defaults = make_trainer(dataset, optimiser=name, **changes).optimiser.defaults
        assert (defaults[key], defaults["weight_decay"]) == (value, 5e-4)


def test_updated_batch_norm_mean_equals_training_set_mean(dataset):
    trainer = make_trainer(dataset, batch_size=10)
    trainer.fit(dataset)
    trainer.update_batch_norm_statistics()
    feature_maps = trainer.model[:2](dataset.images / 255)
    expected = feature_maps.mean(dim=(0, 2, 3))
    assert torch.allclose(trainer.model[2].running_mean, expected, atol=1e-4)


def test_trainer_matches_plain_loop(dataset, monkeypatch):
    monkeypatch.setattr(device, "select_dtype", lambda _: torch.float32)
    trainer = make_trainer(
        dataset, augment=False, schedule="constant", optimiser="sgdm", batch_size=10
    )
    trainer.fit(dataset)
    model = make_network()
    optimiser = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)
    model.to(memory_format=torch.channels_last)  # dropout samples in memory order
    for epoch in range(1, 5):
        torch.manual_seed(epoch)
        for indices in torch.randperm(60).split(10):
            optimiser.zero_grad()
            logits = model(dataset.images[indices] / 255)
            F.cross_entropy(logits, dataset.labels[indices]).backward()
            optimiser.step()
    torch.testing.assert_close(flatten_weights(trainer.model), flatten_weights(model))


def test_resumed_training_equals_uninterrupted_training(dataset, tmp_path):
    class InterruptedCheckpoints(Checkpoints):
        def save(self, key, components, history):
            super().save(key, components, history)
            if len(history) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_trainer(dataset).fit(dataset, InterruptedCheckpoints(tmp_path))
    resumed, uninterrupted, checkpoints = (
        make_trainer(dataset),
        make_trainer(dataset),
        Checkpoints(tmp_path),
    )
    history = resumed.fit(dataset, checkpoints)
    uninterrupted.fit(dataset)
    assert torch.equal(
        flatten_weights(resumed.model), flatten_weights(uninterrupted.model)
    )
    assert checkpoints.seconds_restored == history["seconds"][:2].sum() > 0


def test_checkpoint_is_not_restored_for_other_data_settings_or_seed(dataset, tmp_path):
    make_trainer(dataset, epochs=1).fit(dataset, Checkpoints(tmp_path))
    edited_images = dataset.images.clone()
    edited_images[30, 0, 8, 8] += 1
    for other_trainer in [
        make_trainer(dataset._replace(images=edited_images), epochs=1),
        make_trainer(dataset._replace(labels=1 - dataset.labels), epochs=1),
        make_trainer(dataset, epochs=1, learning_rate=0.02),
        make_trainer(dataset, epochs=1, seed=1),
    ]:
        checkpoints = Checkpoints(tmp_path)
        other_trainer.fit(dataset, checkpoints)
        assert checkpoints.seconds_restored == 0


def test_checkpoint_is_not_restored_after_editing_forward(dataset, tmp_path):
    def get_restored_seconds(scale):
        notebook = {"__name__": "__main__", "nn": nn}
        cell = "class Model(nn.Sequential):\n"
        cell += f"    def forward(self, x): return {scale} * super().forward(x)"
        exec(cell, notebook)
        settings = TrainingSettings(epochs=1, batch_size=8, learning_rate=0.03)
        model, checkpoints = notebook["Model"](*make_network()), Checkpoints(tmp_path)
        loss = losses.compute_cross_entropy_loss
        Trainer(model, loss, dataset, settings).fit(dataset, checkpoints)
        return checkpoints.seconds_restored

    assert get_restored_seconds(scale=1) == 0
    assert get_restored_seconds(scale=1) > 0
    assert get_restored_seconds(scale=2) == 0


def test_divergence_raises_input_error(dataset):
    with pytest.raises(InputError, match="diverged"):
        make_trainer(dataset, optimiser="sgdm", learning_rate=1e30).fit(dataset)


@pytest.mark.parametrize("sample_count", [2, 3, 9, 17])
def test_batches_cover_dataset_and_have_at_least_two_samples(sample_count):
    dataset = TensorBatch.from_arrays(
        np.zeros((sample_count, 2, 2), np.uint8), np.arange(sample_count)
    )
    batches = [
        batch.labels.tolist() for batch in dataset.iterate_batches(2, CPU, shuffle=True)
    ]
    assert sorted(sum(batches, [])) == list(range(sample_count))
    assert min(map(len, batches)) > 1


def test_augmentation_is_independent_per_image_and_shared_with_mask(disc_cohort):
    torch.manual_seed(0)
    masks = torch.tensor(disc_cohort.load_masks(32)[[1] * 16])[:, None].float()
    augmented = augment_batch(TensorBatch(masks, masks=masks), intensity_scale=0)
    # Bilinear and nearest-neighbour interpolation differ only on the boundary.
    assert (augmented.images - augmented.masks).abs().max() <= 0.75
    assert len(augmented.images.unique(dim=0)) == 16


@pytest.mark.parametrize(("mean", "std"), [(0.2, 0.3), (0, 1 / 4000), (5, 1)])
def test_augmentation_commutes_with_intensity_normalisation(disc_cohort, mean, std):
    images = torch.tensor(disc_cohort.images(32))[:, None] / 255
    torch.manual_seed(0)
    expected = (augment_batch(TensorBatch(images)).images - mean) / std
    torch.manual_seed(0)
    actual = augment_batch(TensorBatch((images - mean) / std)).images
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 / std)


def test_augmentation_keeps_the_labels_of_a_multi_class_mask():
    torch.manual_seed(0)
    masks = torch.tensor([0.0, 1, 4])[torch.randint(3, (8, 1, 16, 16))]
    assert augment_batch(TensorBatch(masks, masks=masks)).masks.unique().tolist() == [
        0,
        1,
        4,
    ]


def test_rotation_keeps_a_disc_circular_in_a_non_square_image():
    torch.manual_seed(0)
    rows, columns = np.ogrid[-31.5:32, -95.5:96]
    masks = torch.tensor(np.hypot(rows, columns) < 20).float().expand(8, 1, -1, -1)
    rotated = augment_batch(
        TensorBatch(masks, masks=masks), degrees=90, zoom=0, shift=0
    )
    assert losses.compute_soft_dice(rotated.masks, masks) > 0.98


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_bfloat16_detection_agrees_with_the_kernels_cpu_flags():
    expected = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    assert device.has_bfloat16_instructions() == expected


@pytest.mark.parametrize("has_extension", [False, True])
def test_avx512_alone_does_not_select_bfloat16(monkeypatch, has_extension):
    features = {"avx512f": True, "avx512bf16": has_extension}
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(device, "get_host_cpu_features", lambda: features)
    assert device.has_bfloat16_instructions.__wrapped__() == has_extension


def test_pixel_loss_equals_two_channel_cross_entropy():
    torch.manual_seed(0)
    logits, masks = torch.randn(3, 2, 5, 5), torch.rand(3, 1, 5, 5).round()
    actual = losses.compute_pixel_cross_entropy_loss(
        logits, TensorBatch(masks, masks=masks)
    )["loss"]
    torch.testing.assert_close(actual, F.cross_entropy(logits, masks[:, 0].long()))


def test_inference_output_is_independent_of_batch(disc_cohort):
    model, images = make_network(), disc_cohort.images(16)
    assert run_inference(model, images)[7] == pytest.approx(
        run_inference(model, images[7:8])[0], abs=1e-5
    )


@pytest.mark.parametrize(
    ("major_version", "dtype"),
    [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)],
)
def test_gpu_dtype_follows_compute_capability(monkeypatch, major_version, dtype):
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda _: (major_version, 0)
    )
    assert device.select_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize("seed", range(5))
def test_plateau_count_matches_reduce_lr_on_plateau(seed):
    optimiser = torch.optim.SGD(make_network().parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, "max", patience=2, threshold=0, eps=0
    )
    history = []
    for score in np.random.default_rng(seed).integers(0, 20, 30) + np.arange(30):
        scheduler.step(score)
        history.append({"validation_accuracy": score, "validation_loss": -score})
        for metric in ("accuracy", "loss"):
            plateau_count = Plateau(metric, patience=3).count_plateaus(history)
            assert 0.1**plateau_count == pytest.approx(
                optimiser.param_groups[0]["lr"], 1e-9, 0
            )


def test_plateau_reduces_learning_rate_then_stops_even_after_resuming(
    dataset, tmp_path
):
    def make_stagnant_trainer():
        trainer = make_trainer(dataset, epochs=50, schedule="constant")
        trainer.plateau = Plateau("accuracy", patience=2, reduction_count=2)
        trainer.compute_validation_metrics = lambda _: {
            "validation_accuracy": 1,
            "validation_loss": 1,
        }
        return trainer

    first, second = make_stagnant_trainer(), make_stagnant_trainer()
    assert len(first.fit(dataset, Checkpoints(tmp_path))) == 1 + 3 * 2
    assert first.optimiser.param_groups[0]["lr"] == pytest.approx(0.03 / 100)
    assert len(second.fit(dataset, Checkpoints(tmp_path))) == 1 + 3 * 2
    assert flatten_weights(second.model).equal(flatten_weights(first.model))


def test_squared_error_matches_pms_bcc_equation_12():
    logits, labels = torch.tensor([[0.8, 0.2], [0.4, 0.6]]).log(), torch.tensor([0, 0])
    metrics = losses.compute_squared_error_loss(logits, TensorBatch(logits, labels))
    assert metrics["loss"] == pytest.approx((0.2**2 + 0.6**2) / 2)
    assert metrics["accuracy"] == 0.5


def test_expired_deadline_stops_training_and_inference(dataset, disc_cohort):
    trainer = make_trainer(dataset)
    initial_weights = flatten_weights(trainer.model)
    with set_deadline(0):
        with pytest.raises(DeadlineExceeded):
            trainer.fit(dataset)
        with pytest.raises(DeadlineExceeded):
            run_inference(trainer.model, disc_cohort.images(16))
    assert torch.equal(flatten_weights(trainer.model), initial_weights)


def test_augmentation_rejects_feature_vectors():
    with pytest.raises(InputError, match="augment=False"):
        augment_batch(TensorBatch(torch.zeros(4, 10)))


def test_modules_that_evaluation_uses_do_not_import_torch():
    code = """if True:
        import importlib, sys
        for name in ("checkpoints", "code_fingerprint", "schedules", "settings"):
            importlib.import_module(f"brainmri_lib.training.{name}")
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
