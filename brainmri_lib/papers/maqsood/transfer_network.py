"""An ImageNet backbone with a new classification head."""

from torch import Tensor, nn

from brainmri_lib.models.backbones import load_backbone, normalise_input
from brainmri_lib.papers.maqsood.row_lstm import RowLSTM


class TransferNetwork(nn.Module):
    """Backbone → feature map → pooled features → one logit per class.

    Parameters
    ----------
    backbone : str
        The name of a convolutional timm model.
    class_count : int
    use_lstm : bool, default False
        Whether a `RowLSTM` replaces global average pooling.
    pretrained : bool, default True
        Whether to load the ImageNet weights, which are downloaded on first use.
    """

    def __init__(
        self,
        backbone: str,
        class_count: int,
        use_lstm: bool = False,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        self.backbone = load_backbone(backbone, pretrained)
        channel_count = self.backbone.head_hidden_size
        assert isinstance(channel_count, int)
        average_pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.pool = RowLSTM(channel_count) if use_lstm else average_pool
        feature_count = RowLSTM.HIDDEN_SIZE if use_lstm else channel_count
        self.head = nn.Linear(feature_count, class_count)

    def compute_feature_map(self, images: Tensor) -> Tensor:
        """Compute the backbone's last feature map.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, height, width)
            Intensities in [0, 1].

        Returns
        -------
        Tensor, shape (batch, channel_count, height / 32, width / 32)
        """
        return self.backbone(normalise_input(images, self.backbone))

    def extract_features(self, images: Tensor) -> Tensor:
        """Pool the feature map into one vector per image.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, height, width)

        Returns
        -------
        Tensor, shape (batch, feature_count)
        """
        return self.pool(self.compute_feature_map(images))

    def forward(self, images: Tensor) -> Tensor:
        """Compute the class logits.

        Parameters
        ----------
        images : Tensor, shape (batch, 1, height, width)

        Returns
        -------
        Tensor, shape (batch, class_count)
        """
        return self.head(self.extract_features(images))
