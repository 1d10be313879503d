"""The hardware and the library versions on which a run's numerical results depend."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from brainmri_lib.training.device import select_device, select_dtype

# The distributions that decode, preprocess, train or score.
NUMERICAL_DISTRIBUTIONS = (
    "captum",
    "nibabel",
    "numba",
    "numpy",
    "pandas",
    "pillow",
    "pywavelets",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "simpleitk",
    "timm",
    "torch",
    "torchio",
    "torchvision",
)


def describe_hardware() -> str:
    """Describe the training device and its precision.

    Returns
    -------
    str
        For example "x86_64 CPU, 2 threads, float32" or "NVIDIA H100, bfloat16".
    """
    device = select_device()
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = f"{platform.machine()} {device.type.upper()}"
        name += f", {get_thread_count()} threads"
    return f"{name}, {str(select_dtype(device)).removeprefix('torch.')}"


def get_thread_count() -> int:
    """Return the number of CPU threads that PyTorch uses within one operation."""
    return torch.get_num_threads()


@cache
def get_cpu_model() -> str:
    """Return the CPU's model name, or its architecture if the system gives no name."""
    model_name = ""
    with suppress(OSError):
        if sys.platform == "linux":
            cpu_info = Path("/proc/cpuinfo").read_text("utf-8")
            match = re.search(r"^model name\s*: (.+)", cpu_info, re.MULTILINE)
            model_name = match[1] if match else ""
        elif sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            model_name = subprocess.run(command, capture_output=True, text=True).stdout
        else:
            model_name = platform.processor()
    return model_name.strip() or platform.machine()


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed numerical libraries."""
    versions = {"python": platform.python_version()}
    for name in NUMERICAL_DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
