"""OpenVINO, on the CPU."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

import numpy as np

from ..protocol import Raw
from . import BaseSession

# Where its telemetry client is installed, the import alone would send an event. It runs without the client.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

if not hasattr(openvino, "Core"):  # Before 2023.1.
    import openvino.runtime as openvino

_NARROW = {16: "bf16", 17: "f8e4m3", 19: "f8e5m2", 21: "u4", 22: "i4", 23: "f4e2m1", 24: "f8e8m0"}
"""Its names for ONNX's element types."""
_core = lru_cache(maxsize=None)(openvino.Core)


def start(module: str) -> str:
    return openvino.get_version().partition("-")[0]


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        # Left to itself it computes in 16 bits on some processors, so a verdict would hold on no other.
        self._model = _core().compile_model(self.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        request = self._model.create_infer_request()
        request.infer({name: _to_tensor(name, value) for name, value in feeds.items()})
        return [_from_tensor(tensor) for tensor in request.output_tensors]


def _to_tensor(name: str, value: Any) -> Any:
    if isinstance(value, Raw) and value.elem_type in _NARROW:
        tensor = openvino.Tensor(
            getattr(openvino.Type, _NARROW[value.elem_type]), openvino.Shape(value.shape)
        )
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(value.data, np.uint8)
        return tensor
    if not isinstance(value, np.ndarray):
        raise TypeError(f"its Python API has no type for the input {name!r}")
    return value.astype(str) if value.dtype == object else value


def _from_tensor(tensor: Any) -> Any:
    kind = tensor.element_type.get_type_name()
    for elem_type, name in _NARROW.items():
        if name == kind:
            return Raw(elem_type, list(tensor.shape), tensor.data.tobytes())
    return np.array(tensor.str_data if kind == "string" else tensor.data)
