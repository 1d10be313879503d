"""References to functions and classes whose modules are slow to import."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LazyCallable:
    """A function or class that is imported when it is first called.

    The registered experiments name their pipelines this way, so that listing their
    claims and results does not import PyTorch or scikit-learn.

    Parameters
    ----------
    module_name : str
        The absolute name of the module.
    name : str
        The name of the function or class in that module.

    Examples
    --------
    >>> LazyCallable("math", "sqrt")(9)
    3.0
    """

    module_name: str
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return resolve_callable(self)(*arguments, **keywords)


def resolve_callable[C: Callable[..., Any] | None](value: C) -> C:
    """Import the target of a `LazyCallable`.

    Parameters
    ----------
    value : callable or None

    Returns
    -------
    callable or None
        The imported function or class. Any other `value` is returned unchanged.
    """
    if isinstance(value, LazyCallable):
        return pkgutil.resolve_name(f"{value.module_name}:{value.name}")
    return value
