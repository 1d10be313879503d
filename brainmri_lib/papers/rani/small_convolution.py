"""A 3D convolution that is faster on a feature map with few voxels."""

import math
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_VOXEL_COUNT = 8  # the size of the matrix grows with its square


class SmallMapConv3d(nn.Conv3d):
    """An ungrouped `nn.Conv3d` with a bias, and with a faster path on a CPU.

    On a feature map of 2 × 2 × 1 voxels, most of the kernel covers padding. One matrix
    product computes the same linear function without those terms.

    Examples
    --------
    >>> layer, inputs = SmallMapConv3d(2, 5, 3, padding=1), torch.rand(1, 2, 2, 2, 1)
    >>> expected = F.conv3d(inputs, layer.weight, layer.bias, padding=1)
    >>> torch.allclose(layer(inputs), expected, atol=1e-6)
    True
    """

    @override
    def forward(self, input: Tensor) -> Tensor:
        """Convolve a tensor of shape (batch, in_channels, x, y, z)."""
        shape = input.shape[2:]
        if not input.is_cpu or math.prod(shape) > MAX_VOXEL_COUNT:
            return super().forward(input)
        # responses[p, k, q] is 1 if kernel element k links input voxel p to output q.
        impulses, kernels = _list_impulses(shape), _list_impulses(self.kernel_size)
        responses = self._conv_forward(impulses, kernels, None).to(self.weight.dtype)
        weights = self.weight.flatten(2)
        matrix = torch.einsum("oik,pkq->qopi", weights, responses.flatten(2))
        outputs = F.linear(
            input.movedim(1, -1).flatten(1), matrix.flatten(2).flatten(0, 1)
        ).view(len(input), *responses.shape[2:], self.out_channels)
        assert self.bias is not None
        return (outputs + self.bias).movedim(-1, 1)


def _list_impulses(shape: tuple[int, ...]) -> Tensor:
    """Stack every one-channel volume of this shape that has a single 1."""
    return torch.eye(math.prod(shape)).view(-1, 1, *shape)
