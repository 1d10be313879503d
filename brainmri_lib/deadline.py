"""Cooperative cancellation: long computations check a deadline between their steps."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DEADLINE: ContextVar[float] = ContextVar("deadline", default=math.inf)


class DeadlineExceeded(BaseException):
    """The deadline has passed. Like KeyboardInterrupt, it is not an `Exception`."""


@contextmanager
def set_deadline(deadline: float) -> Iterator[None]:
    """Set the deadline that `check_deadline` tests, in the current thread or context.

    Parameters
    ----------
    deadline : float
        A value of `time.time`, in seconds. If blocks are nested, the earliest
        deadline applies.

    Examples
    --------
    >>> import time
    >>> with set_deadline(time.time() - 1):
    ...     try:
    ...         check_deadline()
    ...     except DeadlineExceeded:
    ...         print("stopped")
    stopped
    """
    token = _DEADLINE.set(min(deadline, _DEADLINE.get()))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def check_deadline() -> None:
    """Raise DeadlineExceeded if the deadline of an enclosing `set_deadline` has passed.

    The call is cheap enough for the body of any loop.
    """
    if time.time() >= _DEADLINE.get():
        raise DeadlineExceeded
