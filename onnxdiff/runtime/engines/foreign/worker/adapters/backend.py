"""Any `onnx.backend.base.Backend`, called as onnx's own test runner calls one."""

from __future__ import annotations

import copy
import sys
from importlib import import_module
from typing import Any, Mapping

import onnx

from ..tensor_protos import from_raw, to_raw
from . import BaseSession, UsageError

_backend: Any = None


def start(module: str) -> str:
    """The module has `prepare` itself, as is the custom, or defines one class that has."""
    global _backend
    _backend = import_module(module)
    if not hasattr(_backend, "prepare"):
        classes = [x for x in vars(_backend).values() if isinstance(x, type) and x.__module__ == module]
        if len(classes := [x for x in classes if hasattr(x, "prepare")]) != 1:
            raise UsageError(f"{module} is no ONNX backend: it needs `prepare`, or one class that has it")
        _backend = classes[0]
    homes = sys.modules[module], sys.modules[module.partition(".")[0]]
    return next((home.__version__ for home in homes if hasattr(home, "__version__")), "")


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        model, cuda = onnx.load(self.path), settings["cuda"]
        if cuda is not None and not _supports("CUDA"):
            raise UsageError("this backend does not support CUDA")
        if cuda is None and not _supports("CPU"):
            raise UsageError("this backend does not support the CPU: try --device cuda")
        self._prepared = _backend.prepare(
            model, "CPU" if cuda is None else f"CUDA:{cuda}" if cuda else "CUDA"
        )

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        given = {name: from_raw(value) for name, value in feeds.items()}
        # Every backend takes a list. Only names can say which default a value replaces.
        outputs = self._prepared.run(list(given.values()) if list(given) == self.inputs else given)
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in self.outputs]
        return to_raw(copy.deepcopy([outputs] if hasattr(outputs, "shape") else list(outputs)))


def _supports(device: str) -> bool:
    return not hasattr(_backend, "supports_device") or bool(_backend.supports_device(device))
