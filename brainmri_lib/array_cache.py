"""An in-memory cache of deterministic preprocessing, which all folds of a run share.

An entry's key is the function object and the contents of its arguments, and never a
path or a row's ID. An edited file, another hyperparameter or a redefined function
therefore cannot receive a stale result. The functions that it calls are not part of the
key, so restart Python after redefining one of those. No scan is written to disk.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from itertools import chain
from threading import Lock

import numpy as np

MAX_CACHE_BYTES = 2**30  # for all functions together


class ArrayCache:
    """Stores arrays, and evicts the least recently used ones beyond a size limit.

    Parameters
    ----------
    max_bytes : int
        The limit on the total size of the stored arrays.

    Attributes
    ----------
    byte_count : int
        The total size of the stored arrays.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.byte_count = max_bytes, 0
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = Lock()  # the app and a Dask worker have several threads

    def load_or_compute(
        self, key: Hashable, compute: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Return a copy of the array under `key`, and compute it if it is missing.

        Parameters
        ----------
        key : hashable
        compute : callable
            Returns the array.

        Returns
        -------
        ndarray
            The caller may modify it.
        """
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
                return self._arrays[key].copy()
        array = compute()
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array.copy()
                self.byte_count += array.nbytes
            while self.byte_count > self.max_bytes:
                self.byte_count -= self._arrays.popitem(last=False)[1].nbytes
        return array


_CACHE = ArrayCache(MAX_CACHE_BYTES)


def cache_by_content[**P](
    function: Callable[P, np.ndarray],
) -> Callable[P, np.ndarray]:
    """Cache the results of a function that depends only on its arguments.

    Nothing that was fitted to other images can enter such a result, so sharing it
    between folds causes no data leakage.

    Parameters
    ----------
    function : callable
        Takes numeric arrays and immutable values, and returns one array.

    Returns
    -------
    callable

    Examples
    --------
    >>> @cache_by_content
    ... def invert_image(image):
    ...     print("computing")
    ...     return 255 - image
    >>> inverted = invert_image(np.zeros((8, 8), np.uint8))
    computing
    >>> inverted = invert_image(np.zeros((8, 8), np.uint8))
    """

    @wraps(function)
    def call_cached(*args: P.args, **kwargs: P.kwargs) -> np.ndarray:
        values = map(_make_argument_key, chain(args, kwargs.values()))
        key = function, tuple(kwargs), tuple(values)
        return _CACHE.load_or_compute(key, lambda: function(*args, **kwargs))

    return call_cached


def _make_argument_key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, hashlib.blake2b(value.tobytes()).digest()
    return type(value), value  # 1, 1.0 and True are equal, but may give other results
