"""The joint model on your own scans."""

from brainmri_lib.prediction.files import predict

__all__ = ["predict"]
