"""The directories that hold datasets, pretrained weights and cached files."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return the directory for files that the library can create again.

    Returns
    -------
    Path
        The environment variable BRAINMRI_CACHE, or else the user's cache directory.
    """
    default_directory = platformdirs.user_cache_path("brainmri", appauthor=False)
    return Path(os.environ.get("BRAINMRI_CACHE") or default_directory).expanduser()


def get_data_directory() -> Path:
    """Return the directory that holds the named datasets.

    Returns
    -------
    Path
        The environment variable BRAINMRI_DATA, or else `data` in the cache directory.
    """
    return Path(
        os.environ.get("BRAINMRI_DATA") or get_cache_directory() / "data"
    ).expanduser()


def get_imagenet_weights_path(backbone: str) -> Path:
    """Return the path at which a class pack installs a backbone's ImageNet weights.

    Parameters
    ----------
    backbone : str
        The name of a timm model, such as "resnet18.a1_in1k".

    Returns
    -------
    Path
        A safetensors file, which may not exist.
    """
    return get_data_directory() / "imagenet" / f"{backbone}.safetensors"
