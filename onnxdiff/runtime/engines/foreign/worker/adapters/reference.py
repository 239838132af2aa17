"""onnx.reference."""

from __future__ import annotations

from typing import Any

import onnx

from ..tensor_protos import from_raw, to_raw
from . import BaseSession, UsageError


def start(module: str) -> str:
    if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 13):
        raise UsageError(f"onnx.reference arrived in onnx 1.13, and this is {onnx.__version__}")
    return onnx.__version__


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        from onnx.reference import ReferenceEvaluator, op_run

        self._evaluator = ReferenceEvaluator(onnx.load(self.path))
        # Before onnx took up ml_dtypes, the evaluator had types of its own for what NumPy lacks.
        self._to_array = getattr(op_run, "to_array_extended", onnx.numpy_helper.to_array)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        given = {name: from_raw(value, self._to_array) for name, value in feeds.items()}
        return to_raw(list(self._evaluator.run(None, given)))
