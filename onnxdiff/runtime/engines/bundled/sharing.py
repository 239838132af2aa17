"""Results that one of two models leaves for the other, which would compute the very same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.model import Node
from onnxdiff.opsets.domains import ML_DOMAIN
from onnxdiff.runtime.dispatch import Operator
from onnxdiff.runtime.weight_cache import Stored, WeightCache

# The two runs are abreast, so a result is wanted soon or never.
_MOST_RESULTS = 8
_MOST_BYTES = 32 << 20
# On less, most kernels are as quick as the bookkeeping.
_WORTH_SHARING_BYTES = 1 << 14


class _Result(NamedTuple):
    node: Node
    operator: Operator
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    nbytes: int


class SharedResults:
    """For runs on the CPU that are stepped at the same time, and for kernels that are pure functions.

    A result is taken only for the same kernel and attributes, and for inputs that are equal bit for bit.
    """

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, ...], _Result] = {}

    def take(
        self, node: Node, operator: Operator, inputs: Sequence[Any], weights: WeightCache
    ) -> Sequence[Any] | None:
        found = self._waiting.pop(node.outputs, None)
        if found is None or len(inputs) != len(found.inputs) or not all(map(_is_same, inputs, found.inputs)):
            return None
        if not _computes_alike(node, operator, found):
            return None
        for value in inputs:
            if type(value) is Stored:
                weights.skip(value)
        return found.outputs

    def leave(self, node: Node, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        values = (*inputs, *outputs)
        nbytes = sum([value.nbytes for value in values if type(value) is np.ndarray])
        # The work of a forest lies in its attributes.
        if nbytes < _WORTH_SHARING_BYTES and not (node.domain == ML_DOMAIN or Stored in map(type, inputs)):
            return
        waiting = self._waiting
        while len(waiting) >= _MOST_RESULTS or sum([each.nbytes for each in waiting.values()]) > _MOST_BYTES:
            del waiting[next(iter(waiting))]
        waiting[node.outputs] = _Result(node, operator, inputs, outputs, nbytes)

    def clear(self) -> None:
        self._waiting.clear()


def _computes_alike(node: Node, operator: Operator, other: _Result) -> bool:
    """One kernel may serve several versions. It can tell them apart only through its call."""
    return (
        operator.kernel is other.operator.kernel
        and (not operator.takes_call or operator.version == other.operator.version)
        and node.op_type == other.node.op_type
        and node.scope.model.weights is other.node.scope.model.weights
        and {**node.default_protos(), **node.attribute_protos()}
        == {**other.node.default_protos(), **other.node.attribute_protos()}
    )


def _is_same(ours: Any, theirs: Any) -> bool:
    if ours is theirs:
        return True
    if type(ours) is not type(theirs) or type(ours) not in (np.ndarray, Stored):
        return False
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    return bool(ours.key == theirs.key if type(ours) is Stored else ours.tobytes() == theirs.tobytes())
