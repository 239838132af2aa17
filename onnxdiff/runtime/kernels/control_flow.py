"""Operators that run a subgraph. The values that they pass on may lie on either device."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from onnxdiff.opsets.types import shape_of
from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.numeric import zero_of
from onnxdiff.runtime.registry import Array, Namespace, Subgraph, kernel


@kernel("If", host_inputs=(0,))
def if_(xp: Namespace, condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple((then_branch if _is_true(condition) else else_branch)())


def _is_true(condition: Array) -> bool:
    if condition.size != 1:
        raise ValueError(f"a condition must have one element, not {condition.size}")
    return bool(condition.item())


class _ScanOutputs:
    """What each iteration adds to the last outputs of a body."""

    def __init__(self, body: Subgraph, first: int) -> None:
        if first > len(body.scope.outputs):
            raise ValueError(f"its body needs at least {first} outputs")
        self._body = body
        self._first = first
        self._bytes = 0
        self.columns: list[list[Array]] = [[] for _ in body.scope.outputs[first:]]

    def add(self, outputs: Sequence[Array]) -> None:
        for column, value in zip(self.columns, outputs[self._first :], strict=True):
            column.append(value)
            if self._body.limits:
                self._bytes += value.nbytes
                self._body.limits.check_tensor(self._bytes)

    def stacked(self, xp: Namespace) -> list[Array]:
        return [
            self._stack(xp, column) if column else self._empty(position)
            for position, column in enumerate(self.columns, self._first)
        ]

    def _stack(self, xp: Namespace, column: list[Array]) -> Array:
        if any(value.shape != column[0].shape for value in column):
            raise ValueError("the shape of a scan output changes between iterations")
        if all(isinstance(value, np.ndarray) for value in column):
            return np.stack(column)
        return xp.stack(self._body.device.to_device(column))

    def _empty(self, position: int) -> Array:
        """With no iteration to look at, the type is the inferred or declared one, and unknown sizes are 0."""
        scope = self._body.scope
        assert isinstance(scope.proto, GraphProto)
        name, declared = scope.outputs[position], scope.proto.output[position].type
        if not (elem_type := declared.tensor_type.elem_type or scope.elem_type(name)):
            raise ValueError(f"there is no iteration, and the type of {name!r} is unknown")
        stated, inferred = shape_of(declared), scope.shape(name)
        if stated is None or (inferred is not None and len(inferred) == len(stated)):
            pairs = itertools.zip_longest(inferred or (), stated or ())
            stated = tuple(first if isinstance(first, int) else second for first, second in pairs)
        shape = [dim if isinstance(dim, int) else 0 for dim in stated]
        return np.empty((0, *shape), helper.tensor_dtype_to_np_dtype(elem_type))


@kernel("Loop", host_inputs=(0, 1))
def loop(
    xp: Namespace, trips: Array = None, condition: Array = None, *state: Any, body: Subgraph
) -> tuple[Any, ...]:
    """The body's condition counts even when the node has none, as in every runtime. The spec ignores it."""
    scope, carried = body.scope, list(state)
    scanned = _ScanOutputs(body, 1 + len(carried))
    assert isinstance(scope.proto, GraphProto)
    # Some exporters declare the counter and the condition as vectors of one element.
    counter_shape, condition_shape = ((1,) * len(shape_of(v.type) or ()) for v in scope.proto.input[:2])
    condition = np.full(condition_shape, condition is None or _is_true(condition))
    count = None if trips is None else int(trips.item())
    is_certain = bool(body.limits) and _never_breaks(body)
    for iteration in body.iterations(
        count if _is_true(condition) else 0, is_certain=is_certain, is_loop=True
    ):
        outputs = body(np.full(counter_shape, iteration, np.int64), condition, *carried)
        condition, carried = outputs[0], outputs[1 : 1 + len(carried)]
        scanned.add(outputs)
        if iteration + 1 != count and not _is_true(condition):
            break
    return (*carried, *scanned.stacked(xp))


def _never_breaks(body: Subgraph) -> bool:
    scope = body.scope
    producer = scope.producers.get(scope.outputs[0])
    source = producer.input(0) if producer and producer.op_type == "Identity" else scope.outputs[0]
    return source in scope.inputs[1:2]


def _scan(xp: Namespace, body: Subgraph, state: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    """Scan the first axis of each input, forwards."""
    if len({len(x) for x in inputs}) != 1:
        raise ValueError("the scan inputs must have one length")
    scanned = _ScanOutputs(body, len(state))
    for position in body.iterations(len(inputs[0])):
        outputs = body(*state, *(x[position, ...] for x in inputs))
        state = outputs[: len(state)]
        scanned.add(outputs)
    return [*state, *scanned.stacked(xp)]


def _flags(given: list[int] | None, count: int, name: str) -> Iterable[int]:
    if given and len(given) != count:
        raise ValueError(f"{name} must have {count} entries")
    return given or [0] * count


def _state_count(inputs: Sequence[Array], num_scan_inputs: int) -> int:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs must be from 1 to {len(inputs)}")
    return len(inputs) - num_scan_inputs


def _moved(x: Array, source: int, target: int) -> Array:
    order = list(range(x.ndim))
    order.insert(checked_axis(target, x.ndim), order.pop(checked_axis(source, x.ndim)))
    return x.transpose(order)


@kernel("Scan", since=9)
def scan(xp: Namespace, *inputs: Array, body: Subgraph, num_scan_inputs: int, **layout: Any) -> Any:
    def arranged(side: str, values: Sequence[Array]) -> Iterable[tuple[Array, int, int]]:
        names = f"scan_{side}_axes", f"scan_{side}_directions"
        return zip(values, *(_flags(layout.get(name), len(values), name) for name in names), strict=True)

    states = _state_count(inputs, num_scan_inputs)
    sequences = [
        _moved(x, axis, 0)[:: -1 if backwards else 1]
        for x, axis, backwards in arranged("input", inputs[states:])
    ]
    outputs = _scan(xp, body, inputs[:states], sequences)
    placed = (
        _moved(y[:: -1 if backwards else 1], 0, axis)
        for y, axis, backwards in arranged("output", outputs[states:])
    )
    return (*outputs[:states], *placed)


@kernel("Scan", until=9, host_inputs=(0,))
def scan_batches(
    xp: Namespace,
    lengths: Array,
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Any = None,
) -> Any:
    """Every value has a batch axis in front. Outputs are zero past the length of their sequence."""
    states = _state_count(inputs, num_scan_inputs)
    batch, longest = inputs[-1].shape[:2]
    counts = [longest] * batch if lengths is None else lengths.tolist()
    if any(len(x) != len(counts) for x in inputs) or not all(0 <= count <= longest for count in counts):
        raise ValueError(
            f"every input needs a batch of {batch}, and every length must be from 0 to {longest}"
        )
    strides = [-1 if backwards else 1 for backwards in _flags(directions, num_scan_inputs, "directions")]
    rows = []
    for row, count in enumerate(counts):
        sequences = [x[row, :count][::stride] for x, stride in zip(inputs[states:], strides, strict=True)]
        rows.append(body.device.to_host(_scan(xp, body, [x[row, ...] for x in inputs[:states]], sequences)))
    if not rows:
        empty = _ScanOutputs(body, states).stacked(xp)
        return (*inputs[:states], *(y.reshape(0, longest, *y.shape[1:]) for y in empty))
    columns = list(zip(*rows, strict=True))
    return (*map(np.stack, columns[:states]), *(_padded(column, longest) for column in columns[states:]))


def _padded(sequences: Sequence[Array], length: int) -> Array:
    longest = max(sequences, key=len)
    padded = np.full((len(sequences), length, *longest.shape[1:]), zero_of(longest.dtype), longest.dtype)
    for row, sequence in zip(padded, sequences, strict=True):
        if len(sequence):
            row[: len(sequence)] = sequence
    return padded


@kernel("SequenceMap")
def sequence_map(xp: Namespace, first: list[Array], *others: Any, body: Subgraph) -> tuple[list[Array], ...]:
    if any(isinstance(other, list) and len(other) != len(first) for other in others):
        raise ValueError("the sequences must have one length")
    mapped = _ScanOutputs(body, 0)
    for position in body.iterations(len(first)):
        mapped.add(body(*(x[position] if isinstance(x, list) else x for x in (first, *others))))
    return tuple(mapped.columns)
