"""The classes and functions that a model file may refer to by name.

A model file can come from a stranger. Loading it must therefore never reach code
other than network layers, estimators and the modules that the user has imported.
"""

import pkgutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

LAYER_MODULES = (
    "torch.nn.modules.",
    "timm.layers.",
    "timm.models.",
    "torchvision.models.",
    "torchvision.ops.",
)
ACTIVATION_FUNCTIONS = tuple(
    f"torch.nn.functional:{name}"
    for name in ("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "softplus")
) + ("torch:relu", "torch:sigmoid", "torch:tanh")
# What scikit-learn estimators contain, besides the types that skops itself trusts.
ESTIMATOR_COMPONENTS = {"functools.partial", "numpy.dtype"}
# The modules of kernels, feature-selection scores and metrics, which only compute.
ESTIMATOR_FUNCTION_MODULES = ("sklearn.feature_selection.", "sklearn.metrics.")


class UntrustedNameError(ValueError):
    """A class or function is not among those that a model file may refer to."""


def get_trusted_name(definition: Any, pipeline_module: str = "") -> str:
    """Return the name under which `resolve_trusted_name` finds a class or function.

    Parameters
    ----------
    definition : class or function
    pipeline_module : str, optional
        The module of a user's pipeline. A script, a notebook and an imported file have
        different module names, so a definition in it is stored without one.
    """
    if "torch" in sys.modules:
        for name in ACTIVATION_FUNCTIONS:
            if pkgutil.resolve_name(name) is definition:
                return name
    name = f"{definition.__module__}:{definition.__qualname__}"
    if resolve_trusted_name(name) is not definition:
        raise UntrustedNameError(f"{name} cannot be imported")
    is_in_pipeline_module = definition.__module__ == pipeline_module
    if is_in_pipeline_module and _is_user_module(pipeline_module):
        return f":{definition.__qualname__}"
    return name


def resolve_trusted_name(name: str, pipeline_module: str = "") -> Any:
    """Import a class or function named "module:name", or raise UntrustedNameError.

    Parameters
    ----------
    name : str
    pipeline_module : str, optional
        The module of a name that begins with a colon.
    """
    if name in ACTIVATION_FUNCTIONS:
        return pkgutil.resolve_name(name)
    name = pipeline_module + name if name.startswith(":") else name
    module_name = name.partition(":")[0]
    is_own = _is_user_module(module_name)
    if not (is_own or module_name.startswith((*LAYER_MODULES, "brainmri_lib."))):
        raise UntrustedNameError(f"{name} is not a trusted class or function")
    if module_name.endswith("__main__") and not is_own:  # importing it would run it
        raise UntrustedNameError(f"{name} is not a trusted class or function")
    try:
        definition = pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise UntrustedNameError(f"{name} cannot be imported") from error
    is_defined_there = getattr(definition, "__module__", None) == module_name
    if not (is_defined_there and (is_own or _is_network_class(definition))):
        raise UntrustedNameError(f"{name} is not a trusted class or function")
    return definition


def check_estimator_types(names: list[str]) -> None:
    """Raise UntrustedNameError unless each dotted name is part of an estimator.

    Parameters
    ----------
    names : list of str
        The types that skops found in an archive and does not trust by default.
    """
    from sklearn.base import BaseEstimator

    for name in set(names) - ESTIMATOR_COMPONENTS:
        module_name, _, attribute = name.rpartition(".")
        if _is_user_module(module_name):
            resolve_trusted_name(f"{module_name}:{attribute}")
            continue
        is_sklearn = module_name.startswith("sklearn.") and "test" not in module_name
        if is_sklearn or module_name.startswith("brainmri_lib.papers."):
            definition = pkgutil.resolve_name(f"{module_name}:{attribute}")
            is_trusted = module_name.startswith(ESTIMATOR_FUNCTION_MODULES) or (
                isinstance(definition, type)
                and (is_sklearn or issubclass(definition, BaseEstimator))
            )
            if is_trusted and getattr(definition, "__module__", None) == module_name:
                continue
        raise UntrustedNameError(f"{name} is not a trusted part of an estimator")


def _is_network_class(definition: Any) -> bool:
    from torch import nn

    return isinstance(definition, type) and (
        issubclass(definition, nn.Module)
        or definition.__module__.startswith(LAYER_MODULES)
    )


def _is_user_module(module_name: str) -> bool:
    """Return whether a module is already imported from the user's own code."""
    module = sys.modules.get(module_name)
    if module is None or module_name.partition(".")[0] == "brainmri_lib":
        return False
    if not (file_name := getattr(module, "__file__", None)):
        return module_name == "__main__"  # a notebook
    path = Path(file_name).resolve()
    return not (
        {"site-packages", "dist-packages"} & set(path.parts)
        or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        or path.is_relative_to(Path(__file__).resolve().parents[2])
    )
