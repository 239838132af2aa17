"""The caps on a run whose inputs were generated: a made-up number may be taken for a size or a trip count."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnxdiff.model import Weights
from onnxdiff.runtime.kernels.common.estimates import PER_NODE
from onnxdiff.runtime.registry import Estimate, Kernel
from onnxdiff.runtime.weight_cache import Stored

MAX_TENSOR_BYTES = 1 << 30
"""Raised to eight times the model's largest weight, which is what widening that weight can take."""
MAX_LIVE_TENSORS = 4
"""The values alive at one time may take this many times the limit for one."""
MAX_LOOP_ITERATIONS = 100_000
"""Of all the Loop nodes in one run together."""
MAX_OPERATIONS = 10**12
"""Of one node with all its iterations, in multiply-adds. It is raised in step with the limit for a tensor."""

ADVICE = "for generated inputs: give real ones with --inputs"

# The multiply-adds that fit in the time that it takes to write a byte.
_PER_BYTE = 4
# Writing less than this costs no more than starting the node.
_NOTABLE_BYTES = PER_NODE // _PER_BYTE


class Limits:
    """What one run has used. Each check raises `ValueError`."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._tensor_bytes = 0
        self._iterations = 0
        self._operations = 0.0
        self._unaudited_bytes = 0

    def check_inputs(self, kernel: Kernel, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        """Refuse before a kernel allocates or computes."""
        for value in inputs:
            if type(value) is Stored and value.key is value:  # A small sparse tensor can stand for any size.
                self.check_tensor(value.nbytes)
        if kernel.size:
            self.check_tensor(_estimate(kernel.size, inputs, attributes))
        if kernel.flops:
            operations = _estimate(kernel.flops, inputs, attributes)
            self._check_operations(operations)
            self._operations += operations

    def check_outputs(self, inputs: Sequence[Any], outputs: Sequence[Any], alive: Iterable[Any]) -> None:
        self._operations += PER_NODE
        for value in outputs:
            if type(value) is not Stored:
                size = getattr(value, "nbytes", 0)
                self._unaudited_bytes += size
                self.check_tensor(size)
                if size > _NOTABLE_BYTES and all(_owner(value) is not _owner(given) for given in inputs):
                    self._operations += size * _PER_BYTE
        # Adding up all that is alive after each node would take time quadratic in the graph.
        if self._unaudited_bytes > MAX_TENSOR_BYTES // 4:
            self._unaudited_bytes = 0
            owners = {id(owner): owner for owner in map(_owner, _tensors([*outputs, *alive]))}
            self.check_together(owner for owner in owners.values() if type(owner) is not Stored)

    def check_tensor(self, size: float) -> None:
        if size > MAX_TENSOR_BYTES and size > (limit := self._raised()):
            raise ValueError(f"a tensor of {_gib(size)} is past the limit of {_gib(limit)} {ADVICE}")

    def check_together(self, values: Iterable[Any]) -> None:
        """Each counts in full, as it does once it is copied."""
        total = sum(tensor.nbytes for tensor in _tensors(values))
        if total > (limit := MAX_LIVE_TENSORS * self._raised()):
            raise ValueError(
                f"the values in use take {_gib(total)}, past the limit of {_gib(limit)} {ADVICE}"
            )

    def repeat(self, count: int | None, *, is_certain: bool, is_loop: bool) -> Iterator[int]:
        """The iteration numbers. When all are certain to run, the early ones speak for the rest."""
        start = self._operations
        for iteration in itertools.count() if count is None else range(count):
            to_follow = count - iteration - 1 if count and is_certain else 0
            self._iterations += is_loop
            if is_loop and self._iterations + to_follow > MAX_LOOP_ITERATIONS:
                raise ValueError(f"it loops past the limit of {MAX_LOOP_ITERATIONS:,} iterations {ADVICE}")
            before = self._operations
            yield iteration
            self._operations += PER_NODE
            # The first iteration often sets up what the others reuse.
            ahead = (self._operations - before) * to_follow if iteration else 0
            self._check_operations(self._operations - start + ahead)

    def _check_operations(self, count: float) -> None:
        if count > MAX_OPERATIONS and count > (limit := MAX_OPERATIONS * self._raised() / MAX_TENSOR_BYTES):
            raise ValueError(f"it takes {count:.1e} operations, past the limit of {limit:.1e} {ADVICE}")

    def _raised(self) -> int:
        if not self._tensor_bytes:
            largest = max((blob.length for blob in self._weights.blobs.values()), default=0)
            self._tensor_bytes = max(MAX_TENSOR_BYTES, 8 * largest)
        return self._tensor_bytes


def _estimate(formula: Estimate, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> float:
    try:
        return formula(*inputs, **attributes)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return 0  # What is wrong with a malformed node is for its kernel to say.


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from (x for x in (value if isinstance(value, list) else [value]) if hasattr(x, "nbytes"))


def _owner(value: Any) -> Any:
    """The array whose memory a view shows."""
    base = getattr(value, "base", None)
    return base if hasattr(base, "shape") else value


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
