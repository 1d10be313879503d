"""The training loop of every network in the book."""

import math
import time
from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from brainmri_lib.errors import InputError, TrainingDivergedError
from brainmri_lib.progress import track_progress
from brainmri_lib.training import device as hardware
from brainmri_lib.training.augmentation import augment_batch
from brainmri_lib.training.batches import TensorBatch, convert_to_tensor_batch
from brainmri_lib.training.checkpoints import Checkpoints, compute_checkpoint_key
from brainmri_lib.training.code_fingerprint import compute_code_fingerprint
from brainmri_lib.training.inference import INFERENCE_BATCH_SIZE
from brainmri_lib.training.loss_adapter import LossAdapter
from brainmri_lib.training.optimisers import make_optimiser
from brainmri_lib.training.patches import PatchSampler
from brainmri_lib.training.schedules import Plateau, compute_learning_rate
from brainmri_lib.training.settings import TrainingSettings
from brainmri_lib.training.weighted_sampler import WeightedSampler

VALIDATION_BATCH_VOXELS = 2**20


class Trainer:
    """Trains any PyTorch module in place, by default on the fastest device.

    Parameters
    ----------
    model : nn.Module
        Parameters with ``requires_grad=False`` stay frozen. If the model has a method
        ``get_rate_scale(parameter_name)``, that multiplies each learning rate.
    loss_function : callable
        An ordinary loss, ``(outputs, targets) -> tensor``, or a batch loss,
        ``(outputs, batch: TensorBatch) -> dict``. See the notes.
    training_set : TensorBatch, Dataset, WeightedSampler or PatchSampler
        A dataset of (image, target) pairs is read into memory once. One with a
        random transform is refused, since that belongs in `augmentation`.
    settings : TrainingSettings
    seed : int, default 0
        The seed of the mini-batch order, the augmentation and dropout.
    plateau : Plateau, optional
        The rule for reducing the learning rate and for early stopping.
    augmentation : callable, default `augment_batch`
        Transforms each training mini-batch if ``settings.augment`` is true.
    device : torch.device, optional
        The default is that of `select_device`.

    Raises
    ------
    InputError
        If the model has no trainable parameter, or an argument has the wrong form.

    Notes
    -----
    An ordinary loss receives the labels if the outputs have one or two axes, and the
    masks otherwise. With one output channel for each class, the targets are class
    indices without a channel axis, as ``nn.CrossEntropyLoss`` expects. With one logit,
    they are floats of the outputs' shape, as ``nn.BCEWithLogitsLoss`` expects. The
    history then has the accuracy of labels, or the Dice coefficient of masks. Class
    weights in a loss module or a `functools.partial` are moved to the device.

    A batch loss can use the images, labels and masks together. It is recognised by the
    annotation `TensorBatch` on its second parameter, and returns scalar tensors by
    name. The one named "loss" is minimised, and all are recorded in the history.

    Examples
    --------
    >>> images = torch.linspace(-1, 1, 16).reshape(16, 1)
    >>> dataset = TensorBatch(images, labels=(images[:, 0] > 0).long())
    >>> settings = TrainingSettings(
    ...     epochs=2, batch_size=8, learning_rate=0.1, augment=False
    ... )
    >>> trainer = Trainer(nn.Linear(1, 1), nn.BCEWithLogitsLoss(), dataset, settings)
    >>> list(trainer.fit(dataset).filter(like="validation"))
    ['validation_loss', 'validation_accuracy']
    """

    def __init__(
        self,
        model: nn.Module,
        loss_function: Callable[..., Any],
        training_set: TensorBatch | Dataset | WeightedSampler | PatchSampler,
        settings: TrainingSettings,
        seed: int = 0,
        plateau: Plateau | None = None,
        augmentation: Callable[[TensorBatch], TensorBatch] = augment_batch,
        device: torch.device | None = None,
    ) -> None:
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError("The model has no parameter with requires_grad=True.")
        self.model, self.loss_function = model, loss_function
        if not isinstance(training_set, WeightedSampler | PatchSampler):
            training_set = convert_to_tensor_batch(training_set)
        self.training_set = training_set
        self.settings, self.seed, self.plateau = settings, seed, plateau
        self.augmentation = augmentation
        self.device = device or hardware.select_device()
        self._initialise_lazy_layers()
        hardware.move_model(model, self.device)
        self.compute_loss = LossAdapter(loss_function, self.training_set, self.device)
        self.steps_per_epoch = self.training_set.count_batches(settings.batch_size)
        self.step_count = settings.epochs * self.steps_per_epoch
        self.optimiser = make_optimiser(model, settings)
        # Small gradients underflow in float16 unless the loss is scaled up first.
        uses_float16 = hardware.select_dtype(self.device) == torch.float16
        self.scaler = torch.GradScaler(enabled=uses_float16)

    def fit(
        self, validation: TensorBatch | Dataset, checkpoints: Checkpoints | None = None
    ) -> pd.DataFrame:
        """Train for the remaining epochs, and validate after each.

        Parameters
        ----------
        validation : TensorBatch or torch.utils.data.Dataset
        checkpoints : Checkpoints, optional
            Where to save each epoch, and to resume an identical run from.

        Returns
        -------
        DataFrame
            One row per epoch: `epoch`, `seconds`, and each metric with the prefixes
            ``train_`` and ``validation_``.

        Raises
        ------
        TrainingDivergedError
            If a metric is not finite.
        InputError
            If the model's outputs do not match the targets or the loss.
        """
        validation = convert_to_tensor_batch(validation)
        key = self._compute_checkpoint_key(validation) if checkpoints else ""
        names = ("model", "optimiser", "scaler")
        components = {name: getattr(self, name) for name in names}
        history = checkpoints.restore(key, components) if checkpoints else []
        finished_steps = len(history) * self.steps_per_epoch
        with track_progress(total=self.step_count, initial=finished_steps) as progress:
            for epoch in range(len(history) + 1, self.settings.epochs + 1):
                plateau = self.plateau
                plateau_count = plateau.count_plateaus(history) if plateau else 0
                if plateau and plateau_count > plateau.reduction_count:
                    break
                progress.set_description(f"epoch {epoch}/{self.settings.epochs}")
                start_time = time.perf_counter()
                metrics = self.train_epoch(epoch, plateau_count, progress.update)
                metrics |= self.compute_validation_metrics(validation)
                self._check_finite(metrics, epoch)
                progress.set_postfix(validation_loss=metrics["validation_loss"])
                seconds = time.perf_counter() - start_time
                history.append({"epoch": epoch, **metrics, "seconds": seconds})
                if checkpoints:
                    checkpoints.save(key, components, history)
        return pd.DataFrame(history)

    def train_epoch(
        self,
        epoch: int,
        reduction_count: int = 0,
        on_step: Callable[[], object] = lambda: None,
    ) -> dict[str, float]:
        """Train on each mini-batch of the training set once.

        Parameters
        ----------
        epoch : int
            Numbered from 1.
        reduction_count : int, default 0
            How many times the learning rate is divided by 10.
        on_step : callable, optional
            Called after each step.

        Returns
        -------
        dict of str to float
            The mean of each metric over the mini-batches, with the prefix ``train_``.
        """
        # With a seed per epoch, a resumed run equals an uninterrupted one.
        torch.manual_seed(10_000 * self.seed + epoch)
        self.model.train()
        batch_metrics, batch_size = [], self.settings.batch_size
        batches = self.training_set.iterate_batches(
            batch_size, self.device, shuffle=True
        )
        with hardware.avoid_defective_kernels(self.model, self.device):
            for step, batch in enumerate(batches, (epoch - 1) * self.steps_per_epoch):
                progress_fraction = (step + 0.5) / self.step_count
                rate = compute_learning_rate(self.settings, progress_fraction)
                for group in self.optimiser.param_groups:
                    scale = group.get("rate_scale", 1)
                    group["lr"] = scale * rate / 10**reduction_count
                batch_metrics.append(self.train_step(batch))
                on_step()
        return _average_metrics(batch_metrics, "train")

    def train_step(self, batch: TensorBatch) -> dict[str, Tensor]:
        """Update the parameters from one mini-batch.

        Parameters
        ----------
        batch : TensorBatch
            On the trainer's device.

        Returns
        -------
        dict of str to Tensor
            The loss and the metrics before the update.
        """
        if self.settings.augment:
            batch = self.augmentation(batch)
        metrics = self.compute_metrics(batch)
        self.optimiser.zero_grad()
        self.scaler.scale(metrics["loss"]).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: value.detach() for name, value in metrics.items()}

    def compute_metrics(self, batch: TensorBatch) -> dict[str, Tensor]:
        """Run the forward pass in mixed precision, and compute the loss in float32.

        Parameters
        ----------
        batch : TensorBatch
            On the trainer's device.

        Returns
        -------
        dict of str to Tensor
            "loss", and metrics such as "accuracy".
        """
        with hardware.enable_mixed_precision(self.device):
            outputs = self.model(batch.images)
        return self.compute_loss(outputs, batch)

    @torch.no_grad()
    def compute_validation_metrics(
        self, dataset: TensorBatch | Dataset
    ) -> dict[str, float]:
        """Evaluate the model on a dataset, without augmentation.

        Parameters
        ----------
        dataset : TensorBatch or torch.utils.data.Dataset

        Returns
        -------
        dict of str to float
            The mean of each metric over the mini-batches, with the prefix
            ``validation_``.
        """
        self.model.eval()
        tensors = convert_to_tensor_batch(dataset)
        batch_size = INFERENCE_BATCH_SIZE
        if isinstance(self.training_set, PatchSampler):  # large patches limit the batch
            patch_count = VALIDATION_BATCH_VOXELS // self.training_set.patch_size**3
            batch_size = min(batch_size, max(patch_count, self.settings.batch_size))
        batches = tensors.iterate_batches(batch_size, self.device)
        return _average_metrics(list(map(self.compute_metrics, batches)), "validation")

    def update_batch_norm_statistics(self) -> None:
        """Recompute the batch normalisation statistics with the final weights.

        The running averages lag behind weights that a constant learning rate keeps
        changing.
        """
        torch.manual_seed(self.seed)
        batch_size = self.settings.batch_size
        batches = self.training_set.iterate_batches(
            batch_size, self.device, shuffle=True
        )
        torch.optim.swa_utils.update_bn((batch.images for batch in batches), self.model)

    @torch.no_grad()
    def _initialise_lazy_layers(self) -> None:
        """Run one forward pass, from which layers like nn.LazyLinear infer a shape."""
        if any(map(nn.parameter.is_lazy, self.model.parameters())):
            batch = next(self.training_set.iterate_batches(2, self.device))
            self.model.to(self.device).eval()(batch.images)

    def _check_finite(self, metrics: dict[str, float], epoch: int) -> None:
        if not all(map(math.isfinite, metrics.values())):
            raise TrainingDivergedError(
                f"Training diverged at epoch {epoch}: expected finite metrics, got "
                f"{metrics}. Reduce learning_rate (currently "
                f"{self.settings.learning_rate})."
            )

    def _compute_checkpoint_key(self, validation: TensorBatch) -> str:
        """Hash the code, data, hyperparameters and initial weights."""
        functions = (self.model, self.loss_function, self.augmentation)
        code = compute_code_fingerprint(
            type(self),
            *(item for function in functions for item in _list_own_code(function)),
            _list_hyperparameters(self.loss_function),
            _list_hyperparameters(self.augmentation),
        )
        network = (self.model, *self.model.state_dict().values())
        options = (self.settings, self.plateau, self.seed, self.scaler.is_enabled())
        data = (*self.training_set, *validation)
        return compute_checkpoint_key(code, *network, *options, *data)


def _list_own_code(function: Callable[..., Any]) -> list[object]:
    """List a function, or the classes of a module's layers, except the frameworks'.

    A checkpoint can then resume on a machine with other versions of the frameworks.
    """
    definitions: list[object] = [function]
    if isinstance(function, nn.Module):
        definitions = list(dict.fromkeys(map(type, function.modules())))
    return [item for item in definitions if not _is_framework_code(item)]


def _is_framework_code(definition: object) -> bool:
    function = getattr(definition, "func", definition)  # of a partial
    return f"{function.__module__}.".startswith(hardware.FRAMEWORK_PREFIXES)


def _list_hyperparameters(function: Callable[..., Any]) -> list[object]:
    """List the values that configure a loss or an augmentation."""
    if not isinstance(function, nn.Module):
        return [function]
    attributes = [
        (name, value)
        for layer in function.modules()
        for name, value in vars(layer).items()
        if not name.startswith("_") and name != "training"
    ]
    return [repr(function), attributes, function.state_dict()]


def _average_metrics(
    batch_metrics: list[dict[str, Tensor]], prefix: str
) -> dict[str, float]:
    """Read from the device once per epoch, because each `item` synchronises a GPU."""
    return {
        f"{prefix}_{name}": torch.stack([m[name] for m in batch_metrics]).mean().item()
        for name in batch_metrics[0]
    }
