"""Executing models: on the bundled kernels, on CPU or CUDA, or on a foreign runtime."""

from __future__ import annotations

from onnxdiff.model import Model
from onnxdiff.options import RunOptions, parse_runtime
from onnxdiff.runtime.engines.bundled.session import (
    BundledSession,
    evaluate_node,
    has_device,
    require_implementations,
)
from onnxdiff.runtime.engines.bundled.sharing import SharedResults
from onnxdiff.runtime.session import Observer, Runtime, RuntimeFailure, Session, Stage

__all__ = [
    "Observer",
    "Runtime",
    "RuntimeFailure",
    "Session",
    "Stage",
    "evaluate_node",
    "has_device",
    "open_session",
    "require_implementations",
    "runtime_named",
]


class _BundledRuntime(Runtime):
    observes_nodes = BundledSession.observes_nodes
    has_every_kernel = BundledSession.has_every_kernel
    version = ""
    _shared: SharedResults | None = None

    def __call__(self, model: Model, options: RunOptions, *, limited: bool = False) -> Session:
        return BundledSession(model, options, limited=limited, shared=self._shared)

    def sharing(self) -> Runtime:
        runtime = _BundledRuntime(self.name)
        runtime._shared = SharedResults()
        return runtime


def runtime_named(text: str) -> Runtime:
    """Raises `InputError` for text that names none."""
    if (name := parse_runtime(text)).name == "bundled":
        return _BundledRuntime(name)
    from onnxdiff.runtime.engines.foreign.runtime import ForeignRuntime

    return ForeignRuntime(name)


def open_session(model: Model, options: RunOptions, *, limited: bool = False) -> Session:
    return runtime_named(options.runtime)(model, options, limited=limited)
