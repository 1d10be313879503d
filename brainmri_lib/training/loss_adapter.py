"""One interface for the two forms of loss function that `Trainer` accepts."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from brainmri_lib.errors import InputError
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.losses import compute_soft_dice
from brainmri_lib.training.patches import PatchSampler
from brainmri_lib.training.weighted_sampler import WeightedSampler

# The PyTorch losses that need a channel for each class, and those of probabilities.
SOFTMAX_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, F.cross_entropy, F.nll_loss)
PROBABILITY_LOSSES = (nn.BCELoss, F.binary_cross_entropy)
BATCH_LOSS_ADVICE = (
    "A loss that takes the whole batch must annotate its second parameter, as in "
    "`def compute_loss(outputs, batch: TensorBatch)`, and return {'loss': tensor}."
)


class LossAdapter:
    """Computes the loss and the metrics of a mini-batch.

    Parameters
    ----------
    loss_function : callable
        An ordinary loss or a batch loss, as `Trainer` describes them.
    training_set : TensorBatch, WeightedSampler or PatchSampler
        Only the range of its targets is read.
    device : torch.device
        The device of the mini-batches.
    """

    def __init__(
        self,
        loss_function: Callable[..., Any],
        training_set: TensorBatch | WeightedSampler | PatchSampler,
        device: torch.device,
    ) -> None:
        if isinstance(loss_function, type) or not callable(loss_function):
            raise InputError(
                "loss_function must be a function or an instance, such as "
                f"nn.CrossEntropyLoss(), got {loss_function!r}."
            )
        self.is_batch_loss = _is_batch_loss(loss_function)
        self.function = _move_class_weights(loss_function, device)
        self.training_set = training_set
        # Computed once, because reading a mini-batch's maximum would synchronise a GPU.
        self.max_targets: dict[str, float] = {}

    def __call__(self, outputs: Any, batch: TensorBatch) -> dict[str, Tensor]:
        outputs = _cast_to_float32(outputs)
        if not self.is_batch_loss:
            return self._apply_ordinary_loss(outputs, batch)
        metrics = self._call_function(outputs, batch)
        if not (isinstance(metrics, Mapping) and "loss" in metrics):
            raise InputError(f"The loss has no key 'loss'. {BATCH_LOSS_ADVICE}")
        return dict(metrics)

    def _apply_ordinary_loss(
        self, outputs: Any, batch: TensorBatch
    ) -> dict[str, Tensor]:
        if not isinstance(outputs, Tensor):
            raise InputError(
                f"The model returns several outputs, {_describe_shapes(outputs)}, but "
                f"an ordinary loss takes one tensor. {BATCH_LOSS_ADVICE}"
            )
        field = "masks" if outputs.ndim > 2 else "labels"
        targets = _match_targets(outputs, getattr(batch, field))
        if targets is None:
            raise InputError(
                f"The model's outputs of shape {_describe_shapes(outputs)} do not "
                f"match the targets: {_describe_shapes(batch)}. Expected one output, "
                "or one for each class, per label or per mask pixel."
            )
        is_regression = self._check_targets(outputs, targets, field)
        loss = self._call_function(outputs, targets)
        if isinstance(loss, Mapping):
            raise InputError(f"The loss returned a dictionary. {BATCH_LOSS_ADVICE}")
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            raise InputError(
                f"The loss must return a scalar tensor, got {_describe_shapes(loss)}. "
                "Use reduction='mean'."
            )
        if is_regression:
            return {"loss": loss}
        return {"loss": loss} | self._compute_metric(outputs.detach(), targets)

    def _check_targets(self, outputs: Tensor, targets: Tensor, field: str) -> bool:
        """Reject what would train silently wrong. Return whether it is regression."""
        if targets.shape != outputs.shape:
            return False
        stored_targets = getattr(self.training_set, field)
        if stored_targets is None:  # the augmentation creates them
            stored_targets = targets
        if field not in self.max_targets:
            self.max_targets[field] = float(stored_targets.max())
        has_one_channel = (
            outputs.shape[1:2] in [(), (1,)] or outputs.ndim < stored_targets.ndim
        )
        if has_one_channel and self._is_one_of(SOFTMAX_LOSSES):
            raise InputError(
                "Cross-entropy needs one logit for each class, but the model's outputs "
                f"have shape {_describe_shapes(outputs)}. With one logit, use "
                "nn.BCEWithLogitsLoss()."
            )
        if self.max_targets[field] > 1 and not stored_targets.is_floating_point():
            raise InputError(
                f"Outputs of shape {_describe_shapes(outputs)} need {field} of 0 or 1, "
                f"but the maximum is {self.max_targets[field]:g}. Give the model one "
                "output for each class, or use floating-point targets for regression."
            )
        return self.max_targets[field] > 1

    def _compute_metric(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Compute the accuracy of labels, or the foreground Dice of masks."""
        if targets.shape == outputs.shape and self._is_one_of(SOFTMAX_LOSSES):
            targets = targets.argmax(dim=1)  # one-hot or soft labels
        if targets.shape == outputs.shape:
            threshold = 0.5 if self._is_one_of(PROBABILITY_LOSSES) else 0
            predictions, targets = outputs > threshold, targets > 0.5
        else:
            predictions = outputs.argmax(dim=1)
            if outputs.ndim > 2:
                classes = torch.arange(1, outputs.shape[1], device=outputs.device)
                predictions = predictions[..., None] == classes
                targets = targets[..., None] == classes
        if outputs.ndim > 2:
            return {"dice": compute_soft_dice(predictions.float(), targets.float())}
        return {"accuracy": (predictions == targets).float().mean()}

    def _call_function(self, outputs: Any, targets: Tensor | TensorBatch) -> Any:
        try:
            return self.function(outputs, targets)
        except (InputError, torch.OutOfMemoryError):
            raise
        except (AttributeError, IndexError, RuntimeError, ValueError) as error:
            needs_batch = getattr(error, "name", None) in TensorBatch._fields
            raise InputError(
                f"The loss failed on outputs of shape {_describe_shapes(outputs)} and "
                f"targets of shape {_describe_shapes(targets)}: "
                f"{BATCH_LOSS_ADVICE if needs_batch else error}"
            ) from error

    def _is_one_of(self, losses: tuple[object, ...]) -> bool:
        function = getattr(self.function, "func", self.function)  # of a partial
        return function in losses or type(function) in losses


def _is_batch_loss(loss_function: Callable[..., Any]) -> bool:
    """Return whether the second parameter is annotated as `TensorBatch`."""
    if isinstance(loss_function, nn.Module):
        loss_function = loss_function.forward
    if inspect.isbuiltin(getattr(loss_function, "func", loss_function)):
        return False  # it has no signature
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # evaluating an annotation could raise NameError
        from annotationlib import Format

        options["annotation_format"] = Format.STRING
    parameters = list(inspect.signature(loss_function, **options).parameters.values())
    return len(parameters) > 1 and "TensorBatch" in str(parameters[1].annotation)


def _move_class_weights(
    loss_function: Callable[..., Any], device: torch.device
) -> Callable[..., Any]:
    """Move a module's buffers, or a partial's tensors, to `device` as float32."""
    if isinstance(loss_function, nn.Module):
        return loss_function.to(device, torch.float32)
    if isinstance(loss_function, partial):
        weights = {
            name: _cast_to_float32(value).to(device)
            for name, value in loss_function.keywords.items()
            if isinstance(value, Tensor)
        }
        return partial(loss_function, **weights)
    return loss_function


def _match_targets(outputs: Tensor, targets: Tensor | None) -> Tensor | None:
    """Give targets the shape and type that PyTorch's losses expect, or return None."""
    if targets is None or outputs.ndim == 0:
        return None
    if targets.shape == outputs.shape:
        return targets.float()
    indices = targets.squeeze(1) if targets.ndim > 1 else targets
    if outputs.shape in (indices.shape, indices.unsqueeze(1).shape):  # one logit
        return indices.float().reshape(outputs.shape)
    if outputs.ndim > 1 and outputs[:, 0].shape == indices.shape:  # one for each class
        return indices.long()
    return None


def _cast_to_float32(value: Any) -> Any:
    match value:
        case Tensor() if value.is_floating_point():
            return value.float()
        case list() | tuple():  # a network with several heads
            return list(map(_cast_to_float32, value))
        case Mapping():
            return {name: _cast_to_float32(item) for name, item in value.items()}
    return value


def _describe_shapes(value: Any) -> str:
    match value:
        case Tensor():
            return str(tuple(value.shape))
        case TensorBatch(_, labels, masks):
            return f"labels {_describe_shapes(labels)}, masks {_describe_shapes(masks)}"
        case list() | tuple():
            return ", ".join(map(_describe_shapes, value))
        case Mapping():
            return _describe_shapes(list(value.values()))
    return repr(value)
