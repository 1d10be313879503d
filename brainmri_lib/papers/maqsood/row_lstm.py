"""An LSTM that replaces average pooling: our reading of Maqsood's section 3.3."""

import torch
from torch import Tensor, nn


class RowLSTM(nn.Module):
    """Pools a feature map by reading its rows as a sequence, from the top.

    Parameters
    ----------
    channel_count : int
        The number of channels in the feature map.
    """

    HIDDEN_SIZE = 256

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channel_count, self.HIDDEN_SIZE, batch_first=True)

    def forward(self, feature_map: Tensor) -> Tensor:
        """Compute the hidden state after the last row.

        Parameters
        ----------
        feature_map : Tensor, shape (batch, channel_count, height, width)

        Returns
        -------
        Tensor, shape (batch, 256)
        """
        rows = feature_map.mean(dim=3).transpose(1, 2)  # (batch, height, channel_count)
        # Not every CPU that supports bfloat16 has an LSTM kernel for it.
        with torch.autocast("cpu", enabled=False):
            hidden_states, _ = self.lstm(rows.float())
        return hidden_states[:, -1]
