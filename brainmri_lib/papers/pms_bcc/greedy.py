"""The multilayer perceptron, and its three training methods (section 3.3)."""

import copy
import math
from functools import partial
from typing import Literal

import pandas as pd
import torch
from torch import nn

from brainmri_lib.errors import TrainingDivergedError
from brainmri_lib.models.initialisation import apply_he_initialisation
from brainmri_lib.papers.pms_bcc.settings import ClassifierSettings
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import (
    LossFunction,
    compute_reconstruction_loss,
    compute_squared_error_loss,
)

TrainingMethod = Literal["conventional", "greedy", "autoencoder"]
# The steps are so small that a GPU would spend its time on launching kernels.
_create_trainer = partial(Trainer, device=torch.device("cpu"))


def build_classifier(
    feature_count: int, class_count: int, settings: ClassifierSettings
) -> nn.Sequential:
    """Create a multilayer perceptron with ReLU activations and He initialisation.

    Parameters
    ----------
    feature_count, class_count : int
    settings : ClassifierSettings
        `hidden_layers` and `units` define the architecture.

    Returns
    -------
    nn.Sequential
        The hidden layers, then the output layer. It maps (batch, feature_count) to
        logits of shape (batch, class_count).
    """
    input_sizes = [feature_count] + [settings.units] * (settings.hidden_layers - 1)
    hidden_layers = [
        nn.Sequential(nn.Linear(size, settings.units), nn.ReLU())
        for size in input_sizes
    ]
    network = nn.Sequential(*hidden_layers, nn.Linear(settings.units, class_count))
    apply_he_initialisation(network)
    return network


def train_classifier(
    method: TrainingMethod,
    datasets: tuple[TensorBatch, TensorBatch],
    class_count: int,
    settings: ClassifierSettings,
    seed: int,
) -> tuple[nn.Sequential, pd.DataFrame]:
    """Create a multilayer perceptron, optionally pre-train it, and train all layers.

    Parameters
    ----------
    method : {"conventional", "greedy", "autoencoder"}
        No pre-training, supervised pre-training or unsupervised pre-training.
    datasets : tuple of (TensorBatch, TensorBatch)
        The training and validation sets, with inputs of shape (count, feature_count).
    class_count : int
    settings : ClassifierSettings
    seed : int
        With the same seed, all methods start from the same weights.

    Returns
    -------
    network : nn.Sequential
    history : DataFrame
        One row per epoch of the final stage.
    """
    train, validation = datasets
    torch.manual_seed(seed)
    network = build_classifier(train.images.shape[1], class_count, settings)
    if method != "conventional":
        supervised = method == "greedy"
        pretrain_hidden_layers(
            network, supervised, datasets, class_count, settings, seed
        )
    loss = compute_squared_error_loss
    trainer = _create_trainer(network, loss, train, settings, seed, settings.plateau)
    return network, trainer.fit(validation)


def pretrain_hidden_layers(
    network: nn.Sequential,
    supervised: bool,
    datasets: tuple[TensorBatch, TensorBatch],
    class_count: int,
    settings: ClassifierSettings,
    seed: int,
) -> None:
    """Train each hidden layer in turn, on the output of the frozen layers before it.

    Parameters
    ----------
    network : nn.Sequential
        From `build_classifier`. It is modified in place.
    supervised : bool
        Whether a layer's temporary head predicts the class. Otherwise it reconstructs
        the layer's input, as an autoencoder.
    datasets : tuple of (TensorBatch, TensorBatch)
        The training and validation sets.
    class_count : int
    settings : ClassifierSettings
        Each layer is trained for at least `layer_steps` steps.
    seed : int
    """
    train, validation = datasets
    *hidden_layers, output_layer = network
    steps_per_epoch = train.count_batches(settings.batch_size)
    epoch_count = math.ceil(settings.layer_steps / steps_per_epoch)
    stage_settings = settings.model_copy(update={"epochs": epoch_count})
    loss = compute_squared_error_loss if supervised else compute_reconstruction_loss
    for layer in hidden_layers:
        output_size = class_count if supervised else train.images.shape[1]
        temporary_head = nn.Linear(settings.units, output_size)
        apply_he_initialisation(temporary_head)
        stage = nn.Sequential(layer, temporary_head)
        train_stage(stage, loss, (train, validation), stage_settings, seed)
        train, validation = _apply_layer(layer, train), _apply_layer(layer, validation)
    if supervised:  # the last temporary head becomes the output layer
        output_layer.load_state_dict(temporary_head.state_dict())


def train_stage(
    stage: nn.Module,
    loss: LossFunction,
    datasets: tuple[TensorBatch, TensorBatch],
    settings: ClassifierSettings,
    seed: int,
) -> None:
    """Train one greedy stage. If it diverges, restart at a tenth of the learning rate.

    An autoencoder can diverge because no softmax bounds its loss.

    Parameters
    ----------
    stage : nn.Module
        A hidden layer and its temporary head. It is modified in place.
    loss : callable
    datasets : tuple of (TensorBatch, TensorBatch)
        The training and validation sets.
    settings : ClassifierSettings
    seed : int

    Raises
    ------
    TrainingDivergedError
        If the second attempt also diverges.
    """
    train, validation = datasets
    initial_state = copy.deepcopy(stage.state_dict())
    try:
        _create_trainer(stage, loss, train, settings, seed).fit(validation)
    except TrainingDivergedError:
        stage.load_state_dict(initial_state)
        changes = {"learning_rate": settings.learning_rate / 10}
        retry_settings = settings.model_copy(update=changes)
        _create_trainer(stage, loss, train, retry_settings, seed).fit(validation)


@torch.no_grad()
def _apply_layer(layer: nn.Module, dataset: TensorBatch) -> TensorBatch:
    """Replace the inputs of a dataset with a layer's activations."""
    return dataset._replace(images=layer(dataset.images))
