"""onnxruntime. It has TF32 off, and never falls back to the CPU."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..protocol import Raw
from . import BaseSession, UsageError

# Once imported, it would otherwise store a device id and send usage events to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from .ort_values import from_ort_value, is_narrow, to_ort_value

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4


def start(module: str) -> str:
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime.__version__


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        options = onnxruntime.SessionOptions()
        source: str | bytes = self.path
        # Threads that spin after a run would take the cores from onnxdiff, whose turn it is.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not settings["optimize"]:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if folder := settings["data_folder"]:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            source = Path(self.path).read_bytes()  # The setting counts only for a model without a path.
        if settings["arena_bytes"]:
            _register_arena(settings["arena_bytes"])
            for entry in (
                "use_env_allocators",
                "use_device_allocator_for_initializers",
                "disable_prepacking",
            ):
                options.add_session_config_entry(f"session.{entry}", "1")
        provider = _provider(settings["cuda"])
        self._session = onnxruntime.InferenceSession(source, options, [provider], enable_fallback=0)
        self._session.disable_fallback()
        if provider[0] not in self._session.get_providers():
            raise UsageError(
                "onnxruntime could not start CUDA: check the driver, and its CUDA and cuDNN libraries"
            )

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        feeds = {name: value for name, value in feeds.items() if value is not None}
        types = {output.name: output.type for output in self._session.get_outputs()}
        # `run` cannot give a type that NumPy lacks, and `run_with_ort_values` gives only tensors.
        tensors = [name for name, kind in types.items() if kind.startswith("tensor")]
        raw = tensors if any(is_narrow(types[name]) for name in tensors) else []
        values: dict[str, Any] = {}
        if plain := [name for name in types if name not in raw]:
            given = {name: to_ort_value(x) if isinstance(x, Raw) else x for name, x in feeds.items()}
            values.update(zip(plain, self._session.run(plain, given)))
        if raw:
            given = {name: to_ort_value(value) for name, value in feeds.items()}
            values.update(zip(raw, map(from_ort_value, self._session.run_with_ort_values(raw, given))))
        return [values[name] for name in self.outputs]


def _provider(cuda: int | None) -> tuple[str, dict[str, str]]:
    if cuda is None:
        return _CPU, {}
    if _CUDA not in onnxruntime.get_available_providers():
        raise UsageError("this onnxruntime has no CUDA: install onnxruntime-gpu in its place")
    return _CUDA, {"device_id": str(cuda), "use_tf32": "0"}


@lru_cache(maxsize=None)
def _register_arena(most_bytes: int) -> None:
    """One for the process. Only the sessions that ask for it use it."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    defaults = -1, -1, -1
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(most_bytes, *defaults))
