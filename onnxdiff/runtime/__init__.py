"""Executing models: on the bundled kernels, on CPU or CUDA, or on onnxruntime."""

from __future__ import annotations

from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.runtime.bundled import BundledSession, evaluate_node
from onnxdiff.runtime.noise import RANDOM_OPERATORS
from onnxdiff.runtime.session import Observer, Session

__all__ = ["RANDOM_OPERATORS", "Observer", "Session", "evaluate_node", "open_session"]


def open_session(model: Model, options: RunOptions, *, limited: bool = False) -> Session:
    """`limited` applies the caps on memory and loop iterations that generated inputs call for."""
    if options.runtime == "onnxruntime":
        from onnxdiff.runtime.onnxruntime_engine import OnnxruntimeSession

        return OnnxruntimeSession(model, options, limited=limited)
    return BundledSession(model, options, limited=limited)
