"""Out-of-distribution (OOD) detection from the texture statistics of an image."""

import torch
from torch import Tensor, nn

IN_DISTRIBUTION_QUANTILE = 0.99  # this fraction of the training set scores at most 1
RIDGE = 0.01  # keeps a low-variance direction from dominating the distance


class MahalanobisDetector(nn.Module):
    """The Mahalanobis distance from the training set, as an OOD score.

    Parameters
    ----------
    feature_count : int

    Attributes
    ----------
    mean : Tensor, shape (feature_count,)
    whitening : Tensor, shape (feature_count, feature_count)
        The Cholesky factor of the inverse covariance, scaled so that 99% of the
        training set scores at most 1.
    """

    mean: Tensor
    whitening: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("whitening", torch.eye(feature_count))

    def fit(self, features: Tensor, *other_features: Tensor) -> None:
        """Estimate the mean and covariance, and scale the distance.

        Parameters
        ----------
        features : Tensor, shape (image_count, feature_count)
            The features of the training images.
        *other_features : Tensor, shape (image_count, feature_count)
            Those of further valid images, such as degraded copies. They add variance
            in harmless directions, and do not determine the scale.
        """
        samples = torch.cat([features, *other_features]).double()
        covariance = samples.T.cov()
        covariance += torch.diag(RIDGE * covariance.diag() + 1e-8)
        self.mean.copy_(samples.mean(dim=0))
        self.whitening.copy_(torch.linalg.cholesky(covariance.inverse()))
        distances = self(features.to(self.mean.device))
        self.whitening /= distances.quantile(IN_DISTRIBUTION_QUANTILE)

    def forward(self, features: Tensor) -> Tensor:
        """Compute the OOD scores.

        Parameters
        ----------
        features : Tensor, shape (image_count, feature_count)

        Returns
        -------
        Tensor, shape (image_count,)
            Non-negative and dimensionless.
        """
        return ((features - self.mean) @ self.whitening).norm(dim=1)


def compute_texture_statistics(feature_map: Tensor) -> Tensor:
    """Compute each channel's mean and standard deviation, which ignore spatial layout.

    Parameters
    ----------
    feature_map : Tensor, shape (image_count, channel_count, height, width)

    Returns
    -------
    Tensor, shape (image_count, 2 * channel_count)
    """
    return torch.cat([feature_map.mean((2, 3)), feature_map.std((2, 3))], dim=1)
