"""AlexNet with 3D filters, as Rani and colleagues describe it (section 3.3.3)."""

import math

from torch import nn

from brainmri_lib.papers.rani.small_convolution import SmallMapConv3d

HIDDEN_UNIT_COUNT = 4096
MIN_STRIDED_INPUT_SIZE = 32  # voxels; a smaller input omits AlexNet's first stride of 4


def build_alexnet3d(
    input_shape: tuple[int, ...],
    class_count: int,
    width: float = 1,
    convolution_count: int = 5,
    dropout: float = 0.2,
) -> nn.Sequential:
    """Build a 3D AlexNet.

    Parameters
    ----------
    input_shape : tuple of int
        The number of channels, followed by the three spatial sizes.
    class_count : int
    width : float, default 1
        The multiplier of AlexNet's numbers of filters and hidden units.
    convolution_count : int, default 5
        Layers beyond AlexNet's five are inserted before the last convolution.
    dropout : float, default 0.2
        The dropout probability after each hidden linear layer.

    Returns
    -------
    torch.nn.Sequential
        It maps a mini-batch of inputs to logits of shape (batch, class_count).

    Examples
    --------
    >>> import torch
    >>> network = build_alexnet3d((1, 8, 8, 4), class_count=3, width=1 / 16)
    >>> tuple(network(torch.zeros(2, 1, 8, 8, 4)).shape)
    (2, 3)
    """
    network, (in_channels, *sizes) = nn.Sequential(), input_shape
    filter_counts = [96, 256] + [384] * (convolution_count - 3) + [256]
    for layer_number, filter_count in enumerate(filter_counts, start=1):
        is_strided = layer_number == 1 and max(sizes) >= MIN_STRIDED_INPUT_SIZE
        kernel_size, stride = (7, 4) if is_strided else (3, 1)
        # Along an axis of size 1, a larger kernel would only cover padding.
        x, y, z = (kernel_size if size > 1 else 1 for size in sizes)
        out_channels, padding = round(width * filter_count), (x // 2, y // 2, z // 2)
        network.append(
            SmallMapConv3d(in_channels, out_channels, (x, y, z), stride, padding)
        )
        network.append(nn.ReLU())
        if layer_number in (1, 2, convolution_count):
            network.append(nn.MaxPool3d(2, ceil_mode=True))
            stride *= 2
        in_channels, sizes = out_channels, [math.ceil(size / stride) for size in sizes]
    network.append(nn.Flatten())
    unit_count = round(width * HIDDEN_UNIT_COUNT)
    for in_features in (in_channels * math.prod(sizes), unit_count):
        network.append(nn.Linear(in_features, unit_count))
        network.extend([nn.ReLU(), nn.Dropout(dropout)])
    return network.append(nn.Linear(unit_count, class_count))
