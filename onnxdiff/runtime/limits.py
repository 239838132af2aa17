"""The caps on a run whose inputs were generated: a made-up number may be taken for a size or a trip count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from onnxdiff.model import Weights
from onnxdiff.runtime.forecast import FORECASTS
from onnxdiff.runtime.stored import Stored

MAX_TENSOR_BYTES = 1 << 30
"""Raised to eight times the model's largest weight, which is what widening that weight can take."""
MAX_LIVE_TENSORS = 4
"""The values alive at one time may take this many times the limit for one."""
MAX_LOOP_ITERATIONS = 100_000
"""Of all the Loop nodes in one run together."""

ADVICE = "for generated inputs: give real ones with --inputs"


class Limits:
    """What one run has used. Each check raises `ValueError`."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._tensor_bytes = MAX_TENSOR_BYTES
        self._iterations = 0
        self._unaudited_bytes = 0

    def check_inputs(self, op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        """Refuse before a kernel allocates."""
        for value in inputs:
            if type(value) is Stored and value.key is value:  # A small sparse tensor can stand for any size.
                self.check_tensor(value.nbytes)
        if forecast := FORECASTS.get(op_type):
            size = 0.0
            # What is wrong with a malformed node is for its kernel to say.
            with suppress(ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
                size = forecast(*inputs, **attributes)
            self.check_tensor(size)

    def check_outputs(self, outputs: Sequence[Any], alive: Mapping[str, Any]) -> None:
        for value in outputs:
            if type(value) is not Stored:
                size = getattr(value, "nbytes", 0)
                self._unaudited_bytes += size
                self.check_tensor(size)
        # Adding up all that is alive after each node would take time quadratic in the graph.
        if self._unaudited_bytes > MAX_TENSOR_BYTES // 4:
            self._unaudited_bytes = 0
            total, limit = _held_bytes([*outputs, *alive.values()]), MAX_LIVE_TENSORS * MAX_TENSOR_BYTES
            if total > limit and total > (limit := MAX_LIVE_TENSORS * self._raised()):
                raise ValueError(
                    f"the values in use take {_gib(total)}, past the limit of {_gib(limit)} {ADVICE}"
                )

    def check_tensor(self, size: float) -> None:
        if size > self._tensor_bytes and size > (limit := self._raised()):
            raise ValueError(f"a tensor of {_gib(size)} is past the limit of {_gib(limit)} {ADVICE}")

    def count_iteration(self, certain_to_follow: int = 0) -> None:
        self._iterations += 1
        if self._iterations + certain_to_follow > MAX_LOOP_ITERATIONS:
            raise ValueError(f"it loops past the limit of {MAX_LOOP_ITERATIONS:,} iterations {ADVICE}")

    def _raised(self) -> int:
        largest = max((blob.length for blob in self._weights.blobs.values()), default=0)
        self._tensor_bytes = max(MAX_TENSOR_BYTES, 8 * largest)
        return self._tensor_bytes


def _held_bytes(values: Iterable[Any]) -> int:
    owners = {}
    for value in values:
        for array in value if isinstance(value, list) else (value,):
            if hasattr(array, "base"):
                owner = array.base if hasattr(array.base, "shape") else array
                owners[id(owner)] = owner.nbytes
    return sum(owners.values())


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
