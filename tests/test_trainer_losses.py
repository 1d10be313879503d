"""`Trainer` with a user's own model, loss and dataset."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from brainmri_lib.errors import InputError
from brainmri_lib.training import (
    Checkpoints,
    TensorBatch,
    Trainer,
    TrainingSettings,
    compute_cross_entropy_dice_loss,
    compute_cross_entropy_loss,
    compute_squared_error_loss,
    device,
)

SETTINGS = TrainingSettings(
    epochs=3,
    batch_size=8,
    learning_rate=0.1,
    optimiser="sgdm",
    schedule="constant",
    augment=False,
)
CLASS_WEIGHTS = torch.tensor([1.0, 3.0])
GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.arange(24) % 2
IMAGES = torch.randn(24, 1, 6, 6, generator=GENERATOR) + LABELS.view(-1, 1, 1, 1)
MASKS = IMAGES > 0.5
DATASET = TensorBatch(IMAGES, LABELS, MASKS)


@pytest.fixture(autouse=True)
def float32_on_cpu(monkeypatch):
    monkeypatch.setenv("BRAINMRI_DEVICE", "cpu")
    monkeypatch.setattr(device, "select_dtype", lambda _: torch.float32)


class Classifier(nn.Module):
    """It has no batch normalisation, and flattens with `view`, as tutorials do."""

    def __init__(self, *output_shape):
        super().__init__()
        torch.manual_seed(0)
        self.output_shape = output_shape
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Conv2d(2, 2, 3))
        self.head = nn.Linear(8, output_shape[0] if output_shape else 1)

    def forward(self, images):
        features = self.features(images).view(len(images), -1)
        return self.head(features).view(len(images), *self.output_shape)


def make_segmenter(channel_count):
    torch.manual_seed(0)
    return nn.Conv2d(1, channel_count, 1)


def train_plainly(model, loss_function, targets):
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
    for epoch in range(1, 4):
        torch.manual_seed(epoch)
        for indices in torch.randperm(24).split(8):
            optimiser.zero_grad()
            loss_function(model(IMAGES[indices]), targets[indices]).backward()
            optimiser.step()
    return model


def fit(model, loss_function, dataset=DATASET, checkpoints=None):
    return Trainer(model, loss_function, dataset, SETTINGS).fit(dataset, checkpoints)


def compute_dice_loss(logits, masks):
    probabilities = logits.sigmoid()
    return 1 - 2 * (probabilities * masks).sum() / (probabilities + masks).sum()


@pytest.mark.parametrize(
    ("output_shape", "loss_function", "targets"),
    [
        ((2,), nn.CrossEntropyLoss(), LABELS),
        ((2,), F.cross_entropy, LABELS),
        ((2,), nn.CrossEntropyLoss(CLASS_WEIGHTS), LABELS),
        ((2,), partial(F.cross_entropy, weight=CLASS_WEIGHTS), LABELS),
        ((2,), lambda outputs, targets: 2 * F.cross_entropy(outputs, targets), LABELS),
        ((), nn.BCEWithLogitsLoss(), LABELS.float()),
        ((1,), nn.BCEWithLogitsLoss(), LABELS.float()[:, None]),
    ],
)
def test_classifier_matches_plain_loop(output_shape, loss_function, targets):
    history = fit(model := Classifier(*output_shape), loss_function)
    expected = train_plainly(Classifier(*output_shape), loss_function, targets)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    logits = expected(IMAGES)
    predictions = logits.argmax(1) if output_shape == (2,) else logits.flatten() > 0
    accuracy = (predictions == LABELS).float().mean().item()
    assert history["validation_accuracy"].iloc[-1] == pytest.approx(accuracy)
    assert accuracy > 0.7


@pytest.mark.parametrize(
    ("channel_count", "loss_function", "targets"),
    [
        (1, nn.BCEWithLogitsLoss(), MASKS.float()),
        (1, compute_dice_loss, MASKS.float()),
        (2, nn.CrossEntropyLoss(), MASKS[:, 0].long()),
    ],
)
def test_segmenter_matches_plain_loop(channel_count, loss_function, targets):
    history = fit(model := make_segmenter(channel_count), loss_function)
    expected = train_plainly(make_segmenter(channel_count), loss_function, targets)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    logits = expected(IMAGES)
    predictions = logits > 0 if channel_count == 1 else logits[:, 1:] > logits[:, :1]
    intersections = (predictions & MASKS).sum((1, 2, 3))
    areas = predictions.sum((1, 2, 3)) + MASKS.sum((1, 2, 3))
    dice = ((2 * intersections + 1) / (areas + 1)).mean().item()
    assert history["validation_dice"].iloc[-1] == pytest.approx(dice)


@pytest.mark.parametrize("output_shape", [(), (1,)])
def test_library_cross_entropy_of_one_logit_is_binary_cross_entropy(output_shape):
    fit(model := Classifier(*output_shape), compute_cross_entropy_loss)
    targets = LABELS.float().view(-1, *output_shape)
    expected = train_plainly(Classifier(*output_shape), nn.BCEWithLogitsLoss(), targets)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("logit_shape", "loss_function"),
    [
        ((24, 1), compute_squared_error_loss),
        ((24, 1, 6, 6), compute_cross_entropy_dice_loss),
    ],
)
def test_one_logit_equals_two_logits_with_first_at_zero(logit_shape, loss_function):
    logits = torch.randn(logit_shape, generator=GENERATOR)
    batch = DATASET._replace(masks=MASKS.float())
    expected = loss_function(torch.cat([0 * logits, logits], dim=1), batch)
    torch.testing.assert_close(loss_function(logits, batch), expected)


def test_accuracy_of_probabilities_uses_threshold_of_one_half():
    history = fit(nn.Sequential(Classifier(1), nn.Sigmoid()), nn.BCELoss())
    assert history["validation_accuracy"].iloc[-1] > 0.7


def test_regression_history_has_no_accuracy():
    history = fit(Classifier(), nn.L1Loss(), TensorBatch(IMAGES, 2.5 * LABELS))
    assert list(history) == ["epoch", "train_loss", "validation_loss", "seconds"]


def test_float64_inputs_and_class_weights_are_cast():
    fit(expected := Classifier(2), nn.CrossEntropyLoss(CLASS_WEIGHTS))
    dataset = TensorBatch(IMAGES.double(), LABELS.int())
    fit(model := Classifier(2), nn.CrossEntropyLoss(CLASS_WEIGHTS.double()), dataset)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def test_frozen_parameters_are_not_updated():
    model = Classifier(2)
    model.features.requires_grad_(False)
    expected = train_plainly(copy.deepcopy(model), F.cross_entropy, LABELS)
    trainer = Trainer(model, F.cross_entropy, DATASET, SETTINGS)
    trainer.fit(DATASET)
    trainer.update_batch_norm_statistics()
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    with pytest.raises(InputError, match="requires_grad"):
        fit(model.requires_grad_(False), F.cross_entropy)


def test_lazy_layers_are_trained(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.LazyConv2d(2, 3), nn.Flatten(), nn.LazyLinear(2))
    history = fit(model, F.cross_entropy, checkpoints=Checkpoints(str(tmp_path)))
    assert history["validation_accuracy"].iloc[-1] > 0.7


@pytest.mark.parametrize(
    ("make_model", "targets"),
    [(Classifier, LABELS), (make_segmenter, MASKS), (make_segmenter, MASKS[:, 0])],
)
def test_torch_dataset_trains_like_tensor_batch(make_model, targets):
    fit(expected := make_model(2), F.cross_entropy)
    fit(model := make_model(2), F.cross_entropy, TensorDataset(IMAGES, targets))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def test_torch_dataset_of_triples_keeps_labels_and_masks():
    actual = TensorBatch.from_dataset(TensorDataset(IMAGES, LABELS, MASKS[:, 0]))
    torch.testing.assert_close(actual, DATASET)


def test_annotated_loss_receives_whole_batch():
    def compute_loss(outputs, batch: "TensorBatch"):
        loss = F.cross_entropy(outputs, batch.labels)
        return {"loss": loss, "area": batch.masks.mean()}

    area = fit(Classifier(2), compute_loss)["validation_area"].iloc[0]
    assert area == pytest.approx(MASKS.float().mean().item())


@pytest.mark.parametrize(
    ("model", "loss_function", "message"),
    [
        (Classifier(2), nn.BCEWithLogitsLoss(), r"\(8, 2\).*\(8,\)"),
        (nn.Conv2d(1, 1, 3), nn.BCEWithLogitsLoss(), r"\(8, 1, 4, 4\).*\(8, 1, 6, 6\)"),
        (nn.Conv2d(1, 2, 3), compute_cross_entropy_dice_loss, r"2, 4, 4.*1, 6, 6"),
        (Classifier(1), nn.CrossEntropyLoss(), "use nn.BCEWithLogitsLoss"),
        (Classifier(), F.cross_entropy, "use nn.BCEWithLogitsLoss"),
        (Classifier(2), nn.CrossEntropyLoss, "function or an instance"),
        (Classifier(2), nn.CrossEntropyLoss(reduction="none"), "scalar"),
        (Classifier(2), lambda logits, _: {"loss": logits.sum()}, "batch: TensorBatch"),
        (Classifier(2), lambda _, batch: batch.labels, "batch: TensorBatch"),
    ],
)
def test_mismatched_model_and_loss_are_rejected(model, loss_function, message):
    with pytest.raises(InputError, match=message):
        fit(model, loss_function)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (TensorBatch(IMAGES, LABELS[:5]), r"\(24, 1, 6, 6\).*\(5,\)"),
        (TensorBatch(IMAGES, 2 * LABELS), "labels of 0 or 1"),
        (TensorBatch(IMAGES), "labels None"),
        (TensorDataset(IMAGES), "pair"),
        (DataLoader(TensorDataset(IMAGES, LABELS)), r"loader\.dataset"),
    ],
)
def test_invalid_dataset_is_rejected(dataset, message):
    with pytest.raises(InputError, match=message):
        fit(Classifier(1), nn.BCEWithLogitsLoss(), dataset)


def test_checkpoint_resumes_only_with_same_loss(tmp_path):
    def make_scaled_loss(scale):
        return lambda logits, labels: scale * F.cross_entropy(logits, labels)

    def make_losses():
        return [
            nn.CrossEntropyLoss(),
            nn.CrossEntropyLoss(label_smoothing=0.1),
            nn.CrossEntropyLoss(CLASS_WEIGHTS),
            nn.CrossEntropyLoss(CLASS_WEIGHTS + 1e-5),
            F.cross_entropy,
            partial(F.cross_entropy, weight=CLASS_WEIGHTS),
            make_scaled_loss(1),
            make_scaled_loss(2),
            lambda logits, labels: F.multi_margin_loss(logits, labels, p=1),
            lambda logits, labels: F.multi_margin_loss(logits, labels, p=2),
        ]

    for expects_resumption in (False, True):
        for loss_function in make_losses():
            checkpoints = Checkpoints(tmp_path)
            fit(Classifier(2), loss_function, checkpoints=checkpoints)
            assert (checkpoints.seconds_restored > 0) == expects_resumption


def test_dataset_with_random_transform_is_refused(disc_cohort):
    dataset = disc_cohort.to_torch_dataset(8, transform=torch.rand_like)
    with pytest.raises(InputError, match="random transform.*augmentation="):
        TensorBatch.from_dataset(dataset)
