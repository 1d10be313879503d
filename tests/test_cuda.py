"""Training and inference on an NVIDIA GPU. `pytest -m cuda` selects these tests."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib.training import device
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.inference import run_inference
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss
from brainmri_lib.training.settings import TrainingSettings

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="requires CUDA"),
]


class InterruptedCheckpoints(Checkpoints):
    def save(self, key, components, history):
        super().save(key, components, history)
        if len(history) == 2:
            raise KeyboardInterrupt


@pytest.fixture
def dataset(disc_cohort):
    return TensorBatch.from_arrays(
        disc_cohort.images(16), disc_cohort.labels == "large"
    )


@pytest.fixture
def make_trainer(dataset, monkeypatch):
    def create_trainer(device_name, dtype=torch.float32, **changes):
        monkeypatch.setenv("BRAINMRI_DEVICE", device_name)
        monkeypatch.setattr(device, "select_dtype", lambda _: dtype)
        torch.manual_seed(0)
        features = [nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)]
        defaults = {"epochs": 12, "batch_size": 8, "learning_rate": 0.03}
        settings = TrainingSettings(**defaults | changes)
        model = nn.Sequential(*features, *head)
        return Trainer(model, compute_cross_entropy_loss, dataset, settings)

    return create_trainer


def test_cpu_and_cuda_train_the_same_model(make_trainer, dataset, disc_cohort):
    logits = {}
    for device_name in ("cpu", "cuda"):
        trainer = make_trainer(device_name, optimiser="sgdm", epochs=4)
        trainer.fit(dataset)
        logits[device_name] = run_inference(trainer.model, disc_cohort.images(16))
        assert next(trainer.model.parameters()).device.type == device_name
    np.testing.assert_allclose(logits["cuda"], logits["cpu"], atol=5e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_fits_the_training_set(make_trainer, dataset, dtype):
    trainer, output_dtypes = make_trainer("cuda", dtype), set()
    trainer.model[0].register_forward_hook(
        lambda _layer, _inputs, output: output_dtypes.add(output.dtype)
    )
    assert trainer.fit(dataset)["validation_accuracy"].iloc[-1] > 0.9
    assert output_dtypes == {dtype}


@pytest.mark.parametrize("optimiser", ["adam", "sgdm"])
@pytest.mark.parametrize(
    ("first_device", "second_device"), [("cpu", "cuda"), ("cuda", "cpu")]
)
def test_a_checkpoint_resumes_on_another_device(
    make_trainer, dataset, tmp_path, optimiser, first_device, second_device
):
    changes = {"optimiser": optimiser, "epochs": 4}
    expected = make_trainer("cpu", **changes).fit(dataset)
    with pytest.raises(KeyboardInterrupt):
        make_trainer(first_device, **changes).fit(
            dataset, InterruptedCheckpoints(tmp_path)
        )
    checkpoints = Checkpoints(tmp_path)
    history = make_trainer(second_device, **changes).fit(dataset, checkpoints)
    assert checkpoints.seconds_restored == history["seconds"][:2].sum() > 0
    np.testing.assert_allclose(
        history["validation_loss"], expected["validation_loss"], atol=0.01
    )


@pytest.mark.parametrize(
    "make_loss", [nn.CrossEntropyLoss, partial(partial, F.cross_entropy)]
)
def test_class_weights_are_moved_to_the_gpu(make_trainer, dataset, make_loss):
    template = make_trainer("cuda")
    loss_function = make_loss(weight=torch.tensor([1.0, 2.0]))
    trainer = Trainer(template.model, loss_function, dataset, template.settings)
    assert trainer.fit(dataset)["validation_accuracy"].iloc[-1] > 0.9
