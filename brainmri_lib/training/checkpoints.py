"""Saving the training state after each epoch, so that an interrupted run resumes."""

import hashlib
import io
import logging
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from brainmri_lib.atomic import write_atomically

log = logging.getLogger(__name__)


class Checkpoints:
    """A directory of checkpoints, each named by a hash of all that determines it.

    Parameters
    ----------
    directory : str or Path
        It is created when the first checkpoint is saved.

    Attributes
    ----------
    seconds_restored : float
        The computation time of the checkpoints that this object has loaded.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     checkpoints = Checkpoints(directory)
    ...     checkpoints.load_or_compute("search", lambda: "computed")
    ...     checkpoints.load_or_compute("search", lambda: "computed again")
    'computed'
    'computed'
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        self.seconds_restored = 0.0

    def restore(self, key: str, components: dict[str, Any]) -> list[dict[str, float]]:
        """Load a checkpoint into `components`, unless it is missing or damaged.

        Parameters
        ----------
        key : str
            The checkpoint's name.
        components : dict of str to object
            Objects with a `load_state_dict` method, named as they were in `save`.

        Returns
        -------
        list of dict of str to float
            The metrics of each finished epoch. Empty if nothing was loaded.
        """
        saved = self._read_file(key, {*components, "history"})
        if saved is None:
            return []
        for name, component in components.items():
            component.load_state_dict(saved[name])
        self.seconds_restored += sum(epoch["seconds"] for epoch in saved["history"])
        return saved["history"]

    def save(
        self, key: str, components: dict[str, Any], history: list[dict[str, float]]
    ) -> None:
        """Write a checkpoint atomically, replacing the previous one of that name.

        Parameters
        ----------
        key : str
            The checkpoint's name.
        components : dict of str to object
            Objects with a `state_dict` method, such as the model and the optimiser.
        history : list of dict of str to float
            The metrics of each finished epoch, with its duration under "seconds".
        """
        states = {name: value.state_dict() for name, value in components.items()}
        self._write_file(key, states | {"history": history})

    def load_or_compute(self, key: str, compute: Callable[[], Any]) -> Any:
        """Cache the result of a long computation that has no epochs.

        Parameters
        ----------
        key : str
            The checkpoint's name.
        compute : callable
            Called if there is no such checkpoint. It must return tensors or built-in
            types.

        Returns
        -------
        object
            The result of `compute`.
        """
        if saved := self._read_file(key, {"result", "seconds"}):
            self.seconds_restored += saved["seconds"]
            return saved["result"]
        start_time, result = time.perf_counter(), compute()
        seconds = time.perf_counter() - start_time
        self._write_file(key, {"result": result, "seconds": seconds})
        return result

    def _read_file(self, key: str, expected_names: set[str]) -> dict[str, Any] | None:
        """Load a checkpoint, or return None if it is missing or damaged."""
        import torch  # the evaluation package imports this module without torch

        path = self.directory / f"{key}.pt"
        if not path.exists():
            return None
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load ignores the checksums
                if member_name := archive.testzip():
                    raise zipfile.BadZipFile(f"Bad CRC-32 for {member_name}")
            saved = torch.load(path, map_location="cpu", weights_only=True)
            return {name: saved[name] for name in expected_names}
        except (MemoryError, PermissionError):
            raise  # the checkpoint may be intact, so it must not be overwritten
        except Exception as error:  # zipfile, pickle and torch raise their own types
            log.warning("%s is damaged, so its work is repeated: %r", path, error)
            return None

    def _write_file(self, key: str, contents: dict[str, Any]) -> None:
        import torch

        # Writing to a file, torch.save reports a full disk as an opaque RuntimeError.
        torch.save(contents, buffer := io.BytesIO())
        with write_atomically(self.directory / f"{key}.pt") as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())


def compute_checkpoint_key(*values: object) -> str:
    """Hash everything that determines a checkpoint.

    Parameters
    ----------
    *values : object
        A tensor is hashed by its contents, and any other value by its `repr`.

    Returns
    -------
    str
        Sixteen hexadecimal digits.
    """
    # No value is a tensor unless torch is imported, and importing it takes seconds.
    torch = sys.modules.get("torch")
    digest = hashlib.sha256()
    for value in values:
        if torch and isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().contiguous().flatten()
            digest.update(tensor.view(torch.uint8).numpy().data)
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()[:16]
