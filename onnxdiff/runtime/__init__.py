"""Executing models: on the bundled kernels, on CPU or CUDA, or on onnxruntime."""

from __future__ import annotations

from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.runtime.engines.bundled.session import BundledSession, evaluate_node
from onnxdiff.runtime.session import Observer, Session

__all__ = ["Observer", "Session", "evaluate_node", "open_session", "runtime_named"]


def runtime_named(name: str) -> type[Session]:
    if name == "onnxruntime":
        from onnxdiff.runtime.engines.onnxruntime_session import OnnxruntimeSession

        return OnnxruntimeSession
    return BundledSession


def open_session(model: Model, options: RunOptions, *, limited: bool = False) -> Session:
    return runtime_named(options.runtime)(model, options, limited=limited)
