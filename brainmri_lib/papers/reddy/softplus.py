"""Softplus, log(1 + exp(x)), with a fast CPU implementation."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor, nn

LINEAR_THRESHOLD = 20  # above this, softplus(x) equals x in float32

# bfloat16 has only 65,536 values, so the function and its derivative are tabulated.
ALL_BFLOAT16_VALUES = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16)
VALUE_TABLE = F.softplus(ALL_BFLOAT16_VALUES)
DERIVATIVE_TABLE = ALL_BFLOAT16_VALUES.sigmoid()


class Softplus(nn.Module):
    """The softplus activation function.

    PyTorch's own CPU kernel would take half of each training step of Reddy's CNN.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply softplus to each element of a tensor of any shape.

        Parameters
        ----------
        inputs : Tensor

        Returns
        -------
        Tensor
        """
        if inputs.device.type == "cpu":
            return _CpuSoftplus.apply(inputs)
        return F.softplus(inputs)


class _CpuSoftplus(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        context.save_for_backward(inputs)
        if inputs.dtype == torch.bfloat16:
            return _apply_lookup_table(VALUE_TABLE, inputs)
        exponentials = inputs.clamp(max=LINEAR_THRESHOLD).exp_()
        return exponentials.add_(1).log_().clamp_(min=inputs)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> Tensor:
        (inputs,) = context.saved_tensors
        if inputs.dtype == torch.bfloat16:
            return _apply_lookup_table(DERIVATIVE_TABLE, inputs).mul_(output_gradient)
        return inputs.sigmoid().mul_(output_gradient)


def _apply_lookup_table(table: Tensor, inputs: Tensor) -> Tensor:
    """Use the 16 bits of each element of `inputs` as an index into `table`."""
    outputs = torch.empty_like(inputs)
    if outputs.stride() != inputs.stride():  # `inputs` is not dense in memory
        inputs = outputs.copy_(inputs)
    _gather_values(*map(_view_as_uint16, (table, inputs, outputs)))
    return outputs


def _view_as_uint16(tensor: Tensor) -> np.ndarray:
    """Flatten in memory order, so that a channels-last tensor is not copied."""
    return tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint16).numpy()


@njit(cache=True)
def _gather_values(table: np.ndarray, indices: np.ndarray, outputs: np.ndarray) -> None:
    """Gather without first converting `indices` to 64 bits, as NumPy and torch do."""
    for position in range(len(indices)):
        outputs[position] = table[indices[position]]
