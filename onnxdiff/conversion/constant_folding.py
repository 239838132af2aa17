"""Values that are fixed before the model runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TypeProto

from onnxdiff.errors import RunError
from onnxdiff.model import Node, Scope
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import shape_of

_MAX_ELEMENTS = 1 << 22
_Key = tuple[Scope, str]


class ConstantFolder:
    def __init__(self, type_of: Callable[[Scope, str], TypeProto | None] | None = None) -> None:
        """`type_of` tells the sizes that a Shape node reads. By default they are the inferred ones."""
        self.type_of = type_of or (lambda scope, name: scope.type(name))
        self._values: dict[_Key, NDArray[Any] | None] = {}
        self._fixed: dict[_Key, list[_Key] | None] = {}
        """The sources of each value, or None if it is not fixed."""

    def is_fixed(self, scope: Scope, name: str) -> bool:
        """Whether only constants and shapes feed the value. Nothing is computed."""
        return (key := scope.origin(name)) is not None and self._fixed_sources(key) is not None

    def _fixed_sources(self, key: _Key) -> list[_Key] | None:
        fixed = self._fixed
        pending = [] if key in fixed else [(key, _sources(*key))]
        while pending:
            top, sources = pending[-1]
            if open_ones := [source for source in sources or () if source not in fixed]:
                pending += [(source, _sources(*source)) for source in open_ones]
            else:
                fixed[top] = None if None in map(fixed.get, sources or ()) else sources
                pending.pop()
        return fixed[key]

    def value(self, scope: Scope, name: str) -> NDArray[Any] | None:
        key, values = scope.origin(name), self._values
        if key is None or self._fixed_sources(key) is None:
            return None
        pending = [] if key in values else [key]
        while pending:
            if open_ones := [source for source in self._fixed[pending[-1]] or () if source not in values]:
                pending += open_ones
            elif (done := pending.pop()) not in values:
                values[done] = self._compute(*done)
        return values[key]

    def _compute(self, scope: Scope, name: str) -> NDArray[Any] | None:
        node = scope.producers.get(name)
        if node is None or node.op_type == "Constant":
            return scope.constant(name)
        if node.op_type in traits.READS_ONLY_SHAPE:
            return _fixed_sizes(node, self._sizes(node))
        inputs = [self.value(scope, read) if read else None for read in node.inputs]
        picks_sizes = inputs and inputs[0] is None and node.op_type in ("Gather", "Slice")
        if picks_sizes and (shape := scope.producer(node.inputs[0])) and shape.op_type == "Shape":
            inputs[0] = self._sizes(shape)
        if any(value is None and read for value, read in zip(inputs, node.inputs, strict=True)):
            return None
        value = evaluate(node, inputs).get(name)
        return None if value is None or (picks_sizes and (value < 0).any()) else value

    def _sizes(self, node: Node) -> NDArray[np.int64] | None:
        """What a Shape node gives, with -1 for each size that is not fixed."""
        if (shape := shape_of(self.type_of(node.scope, node.input(0)))) is None:
            return None
        picked = shape[node.attribute("start") : node.attribute("end")]
        return np.array([size if isinstance(size, int) else -1 for size in picked], np.int64)


def evaluate(node: Node, inputs: list[NDArray[Any] | None]) -> dict[str, NDArray[Any]]:
    """The node's tensor outputs; none when it is random, too large or cannot run."""
    from onnxdiff import runtime

    dims = [dim for name in node.outputs for dim in node.scope.shape(name) or () if isinstance(dim, int)]
    if node.op_type in traits.RANDOM or max(math.prod(dims), _broadcast_size(node, inputs)) > _MAX_ELEMENTS:
        return {}
    try:
        outputs = runtime.evaluate_node(node, inputs)
    except RunError:
        return {}
    return {
        name: out for name, out in zip(node.outputs, outputs, strict=False) if isinstance(out, np.ndarray)
    }


def _broadcast_size(node: Node, inputs: list[NDArray[Any] | None]) -> int:
    """Inference does not know the sizes of what is computed from a Range."""
    shapes = (
        value.shape[::-1] for value in inputs if value is not None and node.op_type in traits.BROADCASTING
    )
    return math.prod(map(max, zip_longest(*shapes, fillvalue=1)))


def _sources(scope: Scope, name: str) -> list[_Key] | None:
    """The values needed to compute this one; None when it can only be known at run time."""
    node = scope.producers.get(name)
    if node is None:
        return [] if name in scope.initializers and not scope.is_overridable(name) else None
    if node.schema is None or node.subgraphs or node.op_type in traits.RANDOM:
        return None
    if node.op_type in traits.READS_ONLY_SHAPE:
        return []
    origins = [scope.origin(read) for read in node.inputs if read]
    return None if None in origins else [origin for origin in origins if origin]


def _fixed_sizes(node: Node, sizes: NDArray[np.int64] | None) -> NDArray[np.int64] | None:
    if sizes is None or (sizes < 0).any():
        return None
    return sizes if node.op_type == "Shape" else np.asarray(sizes.prod())
