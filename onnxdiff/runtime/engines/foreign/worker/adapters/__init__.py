"""One module for each runtime, which calls it as its users do.

A module has `start(module)`, which imports the runtime and gives its version, and a `Session`.
"""

from __future__ import annotations

from typing import Any, Iterable


class LoadError(Exception):
    """From a runtime that finishes loading only when it sees the inputs."""


class UsageError(Exception):
    """It is not the model's fault, as with a device that is not there."""


class BaseSession:
    note = ""
    """What it took beyond the runtime's default settings."""

    def __init__(self, path: str, inputs: list[str], outputs: list[str], **settings: Any) -> None:
        """`inputs` are those without a default, and both are in the model's order."""
        self.path, self.inputs, self.outputs = path, inputs, outputs
        self.load(**settings)

    def load(self, **settings: Any) -> None:
        """It takes the settings that it knows, of those in `ForeignSession._load`."""
        raise NotImplementedError

    def run(self, feeds: dict[str, Any]) -> Iterable[Any]:
        """The outputs in order, in memory that no later run writes to."""
        raise NotImplementedError


def require_numpy_tensors(feeds: dict[str, Any]) -> None:
    for name, value in feeds.items():
        if not hasattr(value, "dtype") or value.dtype.kind not in "biuf":
            raise TypeError(f"its Python API takes only tensors of NumPy's numbers, which {name!r} is not")
