"""Converting a fitted pipeline to JSON and named arrays."""

import hashlib
import io
import re
import zipfile
import zlib
from collections import Counter, OrderedDict
from collections.abc import Collection
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from sklearn.base import BaseEstimator
from torch import nn

from brainmri_lib.evaluation.pipeline import BuildsNetworks
from brainmri_lib.evaluation.saving.trusted_names import (
    UntrustedNameError,
    check_estimator_types,
    get_trusted_name,
)

COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "ordered_dict": OrderedDict,
    "counter": Counter,
}
MIN_IDENTIFIER_COUNT = 3  # fewer matches in one attribute may be a coincidence


class StateEncoder:
    """Describes an object as a tree of JSON nodes, and collects its arrays.

    A *template* is the corresponding part of a newly constructed pipeline. Whatever
    the constructor creates is filled in on loading, so its class is not stored.

    Parameters
    ----------
    pipeline_module : str, optional
        The name of the module that defines the pipeline.
    identifiers : collection of str, optional
        Patient IDs and file names. An attribute that lists them is omitted.

    Attributes
    ----------
    arrays : dict of str to ndarray
        The arrays, named by a hash of their contents, so each is stored once.
    omitted : dict of str to str
        The attributes that could not be saved, each with the reason.
    """

    def __init__(
        self, pipeline_module: str = "", identifiers: Collection[str] = ()
    ) -> None:
        self._get_name = partial(get_trusted_name, pipeline_module=pipeline_module)
        self._identifiers = set(identifiers)
        self._seen_identifiers: set[str] = set()
        self._member_names: dict[bytes, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.omitted: dict[str, str] = {}
        self._saves_weights_only = False
        self._network_count = 0

    def encode_attributes(self, instance: Any, template: Any) -> dict[str, Any]:
        """Encode the attributes of an object that the constructor creates.

        Parameters
        ----------
        instance, template : object
            The fitted object, and a new one of the same class.
        """
        node: dict[str, Any] = {"attributes": {}, "networks": {}, "omitted": []}
        outer_mode, outer_count = self._saves_weights_only, self._network_count
        self._saves_weights_only = isinstance(instance, BuildsNetworks)
        for name, value in vars(instance).items():
            initial_value = vars(template).get(name)
            if name == "history" or _is_unchanged(value, initial_value):
                continue
            self._network_count, array_names = 0, set(self.arrays)
            self._seen_identifiers = set()
            try:
                if callable(getattr(type(instance), name, None)):
                    raise TypeError("it replaces a method")
                encoded = self.encode(value, initial_value)
            except (UntrustedNameError, TypeError, RecursionError) as error:
                self.arrays = {key: self.arrays[key] for key in array_names}
                self._member_names.clear()
                if not _looks_unchanged(value, initial_value):
                    self.omitted[name] = str(error)
                    node["omitted"].append(name)
            else:
                group = "networks" if self._network_count else "attributes"
                node[group][name] = encoded
        self._saves_weights_only, self._network_count = outer_mode, outer_count
        return {"type": "attributes"} | node

    def encode(self, value: Any, template: Any = None) -> Any:
        """Encode any supported value, or raise TypeError or UntrustedNameError.

        Parameters
        ----------
        value : object
        template : object, optional
        """
        if isinstance(value, str) and value in self._identifiers:
            self._seen_identifiers.add(value)
            if len(self._seen_identifiers) >= MIN_IDENTIFIER_COUNT:
                raise TypeError("it holds patient IDs or file names")
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list and isinstance(template, list):
            templates = dict(enumerate(template))
            items = [self.encode(v, templates.get(i)) for i, v in enumerate(value)]
            return {"type": "list", "items": items}
        for name, collection_type in COLLECTIONS.items():
            if type(value) is collection_type:
                return {"type": name, "items": list(map(self.encode, value))}
        for name, mapping_type in MAPPINGS.items():
            if type(value) is mapping_type:
                templates = template if isinstance(template, dict) else {}
                items = [
                    [self.encode(key), self.encode(item, templates.get(key))]
                    for key, item in value.items()
                ]
                return {"type": name, "items": items}
        match value:
            case np.generic():
                return {"type": "scalar", "array": self.encode(np.asarray(value))}
            case np.ndarray():
                return self._encode_array(value)
            case torch.Tensor():
                is_parameter = isinstance(value, nn.Parameter)
                array = self.encode(value.detach().cpu().numpy())
                return {
                    "type": "parameter" if is_parameter else "tensor",
                    "array": array,
                }
            case torch.device():
                return {"type": "device"}
            case BaseEstimator():
                return self._encode_estimator(value)
            case nn.Module() if self._saves_weights_only:
                self._network_count += 1
                return {
                    "type": "weights",
                    "state": self.encode(dict(value.state_dict())),
                }
            case Enum():
                name = self._get_name(type(value))
                return {"type": "enum", "class": name, "member": value.name}
            case partial():
                parts = [value.func, value.args, value.keywords]
                return {"type": "partial", "parts": self.encode(parts)}
            case type() | FunctionType() | BuiltinFunctionType():
                return {"type": "definition", "name": self._get_name(value)}
        return self._encode_object(value, template)

    def _encode_object(self, value: Any, template: Any) -> dict[str, Any]:
        # A class that extends a built-in container has state outside its __dict__.
        if not hasattr(value, "__dict__") or isinstance(value, tuple | list | dict):
            raise TypeError(f"the type {type(value).__name__} is not supported")
        is_constructed = type(template) is type(value) and _is_own_object(value)
        if is_constructed and not isinstance(value, nn.Module):
            return self.encode_attributes(value, template)
        name = self._get_name(type(value))
        state = value.__getstate__() if isinstance(value, nn.Module) else vars(value)
        return {"type": "object", "class": name, "state": self.encode(state)}

    def _encode_array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind in "biuf":
            return {"type": "array", "name": self._store_array(array)}
        if array.dtype.kind not in "UO":
            raise TypeError(f"arrays of type {array.dtype} are not supported")
        items = self.encode(array.ravel().tolist())
        layout = {"dtype": array.dtype.str, "shape": array.shape}
        return {"type": "object_array", "items": items} | layout

    def _encode_estimator(self, estimator: BaseEstimator) -> dict[str, Any]:
        """Store each member of the skops archive as a compressed array of bytes."""
        import skops.io  # slow to import

        contents = skops.io.dumps(estimator)
        check_estimator_types(skops.io.get_untrusted_types(data=contents))
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            members = {
                name: self._store_compressed(archive.read(name))
                for name in archive.namelist()
            }
        return {"type": "estimator", "members": members}

    def _store_compressed(self, contents: bytes) -> str:
        digest = hashlib.sha256(contents).digest()
        if digest not in self._member_names:  # classifiers often share their features
            compressed = np.frombuffer(zlib.compress(contents, 1), np.uint8)
            self._member_names[digest] = self._store_array(compressed)
        return self._member_names[digest]

    def _store_array(self, array: np.ndarray) -> str:
        array = np.require(array, requirements="C")
        digest = hashlib.sha256(
            f"{array.dtype}{array.shape}".encode() + array.tobytes()
        )
        self.arrays[name := digest.hexdigest()[:24]] = array
        return name


def _is_own_object(value: Any) -> bool:
    """Return whether an object's class belongs to this library or to the user."""
    package_name = type(value).__module__.partition(".")[0]
    return package_name == "brainmri_lib" or bool(get_trusted_name(type(value)))


def _is_unchanged(value: Any, initial_value: Any) -> bool:
    """Return whether the constructor provides this function or these settings."""
    if isinstance(value, FunctionType) and isinstance(initial_value, FunctionType):
        return value.__code__ is initial_value.__code__
    is_immutable = isinstance(value, BaseModel | BuiltinFunctionType | np.ufunc)
    return is_immutable and value == initial_value


def _looks_unchanged(value: Any, initial_value: Any) -> bool:
    """Return whether a value that cannot be saved prints as the constructor's does."""
    texts = {
        re.sub("0x[0-9a-fA-F]+", "", repr(item)) for item in (value, initial_value)
    }
    return len(texts) == 1
