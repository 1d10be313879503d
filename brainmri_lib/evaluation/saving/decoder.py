"""Restoring a fitted pipeline from the output of `StateEncoder`."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from brainmri_lib.evaluation.saving.encoder import COLLECTIONS, MAPPINGS
from brainmri_lib.evaluation.saving.trusted_names import (
    check_estimator_types,
    resolve_trusted_name,
)


class StateDecoder:
    """Rebuilds the values that the nodes of a `StateEncoder` describe.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        The encoder's arrays.
    pipeline_module : str, optional
        The name of the module that defines the pipeline in this process.
    """

    def __init__(
        self, arrays: Mapping[str, np.ndarray], pipeline_module: str = ""
    ) -> None:
        self.arrays = arrays
        self._resolve = partial(resolve_trusted_name, pipeline_module=pipeline_module)

    def decode(self, node: Any, template: Any = None) -> Any:
        """Rebuild one value. Tensors and networks are placed on the CPU.

        Parameters
        ----------
        node : object
            Parsed JSON.
        template : object, optional
            The corresponding part of a new pipeline. An object or a network there is
            filled in, and not replaced.

        Returns
        -------
        object
        """
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case name if name in COLLECTIONS:
                templates = dict(enumerate(template)) if type(template) is list else {}
                return COLLECTIONS[name](
                    self.decode(item, templates.get(index))
                    for index, item in enumerate(node["items"])
                )
            case name if name in MAPPINGS:
                templates = template if isinstance(template, dict) else {}
                pairs = [(self.decode(key), item) for key, item in node["items"]]
                return MAPPINGS[name](
                    {key: self.decode(item, templates.get(key)) for key, item in pairs}
                )
            case "array":
                return self.arrays[node["name"]].copy()
            case "object_array":
                items = np.fromiter(self.decode(node["items"]), object)
                return items.astype(node["dtype"]).reshape(node["shape"])
            case "scalar":
                return self.decode(node["array"])[()]
            case "tensor":
                return torch.from_numpy(self.decode(node["array"]))
            case "parameter":
                return nn.Parameter(torch.from_numpy(self.decode(node["array"])), False)
            case "device":
                return torch.device("cpu")
            case "estimator":
                return self._decode_estimator(node["members"])
            case "weights":
                template.load_state_dict(self.decode(node["state"]))
                return template.eval()
            case "enum":
                return self._resolve(node["class"])[node["member"]]
            case "partial":
                function, arguments, keywords = self.decode(node["parts"])
                return partial(function, *arguments, **keywords)
            case "definition":
                return self._resolve(node["name"])
            case "object":
                return self._decode_object(node["class"], self.decode(node["state"]))
            case "attributes":
                return self._restore_attributes(node, template)
        raise ValueError(f"Unknown node type '{node['type']}'.")

    def _decode_object(self, class_name: str, state: dict[str, Any]) -> Any:
        instance = object.__new__(self._resolve(class_name))
        if isinstance(instance, nn.Module):
            instance.__setstate__(state)
        else:
            vars(instance).update(state)
        return instance

    def _restore_attributes(self, node: dict[str, Any], instance: Any) -> Any:
        attributes = vars(instance)
        for name in node["omitted"]:  # its initial value would give wrong predictions
            attributes.pop(name, None)
        values = {
            name: self.decode(child, attributes.get(name))
            for name, child in node["attributes"].items()
        }
        for name in values:
            if (
                callable(getattr(type(instance), name, None))
                or name in node["networks"]
            ):
                raise ValueError(f"The attribute {name} would replace a method.")
        attributes.update(values)
        if node["networks"]:
            instance.build_networks()
            attributes.update(values)  # `build_networks` may have initialised some
        for name, child in node["networks"].items():
            attributes[name] = self.decode(child, attributes[name])
        return instance

    def _decode_estimator(self, members: Mapping[str, str]) -> Any:
        import skops.io  # slow to import

        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for member_name, array_name in members.items():
                contents = zlib.decompress(self.arrays[array_name].tobytes())
                archive.writestr(member_name, contents)
        type_names = skops.io.get_untrusted_types(data=buffer.getvalue())
        check_estimator_types(type_names)
        return skops.io.loads(buffer.getvalue(), trusted=type_names)
