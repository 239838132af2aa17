"""A fixed value as its reader sees it: dequantized, transposed, cut from a packed weight, or computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxdiff.diff.graph.constants import FEW, Tensor
from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.dequantization import Linear, PackedBlocks, layer_quantization, quantization_of
from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import type_name

Reader = Callable[[int, int], NDArray[Any]]

MASKING = -1e4
"""Added to a score, a number this low hides it. Which one it is makes no difference."""

_SAMPLE = 1024
_MOST_NODES, _MOST_FILLED = 200, 1 << 22
_FILLS = ("ConstantOfShape", "Expand")
_EVALUATED = traits.MOVES_VALUES.difference(["Pad", "Tile"]).union(
    traits.ELEMENTWISE, traits.BROADCASTING, _FILLS, ["DequantizeLinear", "MatMul", "QuantizeLinear"]
)


@dataclass(eq=False)
class Operand:
    constants: tuple[Constant, ...]
    """Those of the file that it comes from, the main one first. An operator's definition has none."""
    compute: Callable[[], NDArray[Any] | None]
    stream: tuple[tuple[int, ...], Reader] | None = None
    """Its shape and a way to read a flat range, if it need not be computed whole."""
    bits: int = 0
    """Of each stored value, if it is dequantized."""
    is_transposed: bool = False
    is_part: bool = False
    folded: tuple[Vertex, ...] = ()
    """The nodes whose arithmetic is applied to it."""
    nodes: int = field(default=0, repr=False)
    """How many it takes to compute it."""

    @property
    def stored(self) -> Constant | None:
        return self.constants[0] if self.constants else None

    @property
    def is_weight(self) -> bool:
        stored = self.stored
        return bool(stored and stored.count > FEW and (self.bits or not stored.is_integral))

    @property
    def is_as_stored(self) -> bool:
        """Up to its shape and its float type."""
        return not (self.bits or self.is_transposed or self.is_part or self.folded)

    def is_stored_like(self, other: Operand) -> bool:
        """Whether the two constants can be compared as they are in the files."""
        ours, theirs = (
            (x.bits, x.is_transposed, x.is_part, [v.operator for v in x.folded]) for x in (self, other)
        )
        return ours == theirs and all(vertex.match for vertex in self.folded)

    @cached_property
    def _head(self) -> tuple[tuple[int, ...], NDArray[Any]] | None:
        if self.stream:
            shape, read = self.stream
            return shape, read(start := _middle(math.prod(shape)), start + _SAMPLE)
        if (values := self.compute()) is None:
            return None
        return values.shape, values.flat[(start := _middle(values.size)) : start + _SAMPLE]

    @property
    def is_known(self) -> bool:
        return bool(self.stream or self._head)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stream[0] if self.stream else self._head[0] if self._head else (0,)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Optimizers add and drop axes of size 1."""
        return tuple(size for size in self.shape if size != 1)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def sample(self) -> NDArray[np.float64]:
        """Some values from the middle, or all if they are few."""
        return self._head[1].real.astype(np.float64) if self._head else np.zeros(0)

    def array(self) -> NDArray[Any] | None:
        if self._head and self.count <= _SAMPLE:
            return self._head[1].reshape(self.shape)
        return self.compute()

    def reader(self) -> Reader:
        """One that is not streamed is kept from its first read to its last."""
        if self.stream:
            return self.stream[1]
        kept: list[NDArray[Any]] = []

        def read(start: int, stop: int) -> NDArray[Any]:
            whole = next(iter(kept), None)
            whole = np.reshape(self.array(), -1) if whole is None else whole  # type: ignore[arg-type]
            kept[:] = [whole] * (stop < whole.size)
            return whole[start:stop]

        return read

    def transposed(self) -> Operand:
        return self._derived(lambda values: values.swapaxes(-1, -2), is_transposed=not self.is_transposed)

    def columns(self, start: int, stop: int) -> Operand:
        """A part of the last axis. What is broadcast along it stays whole."""
        if self.shape[-1:] in ((), (1,)):
            return self
        return self._derived(lambda values: values[..., start:stop], is_part=True)

    def scaled(self, factors: NDArray[Any], axis: int) -> Operand:
        if (factors == 1).all():
            return self
        shape, read = self.shape, self.reader()
        scaling = Linear(shape, read, factors, np.zeros(1), axis % max(len(shape), 1), 0)
        return replace(self, compute=partial(_whole, shape, scaling.read), stream=(shape, scaling.read))

    def dequantized(self, scale: Operand, zero_point: Operand) -> Operand:
        """Itself unless it is stored integers, with one scale for all."""
        if not (self.stream and self.stored and self.stored.is_integral and not self.bits):
            return self
        if scale.count != 1 or zero_point.count != 1:
            return self
        return _dequantized(self.stored, Linear(*self.stream, scale.sample, zero_point.sample, 0, 0))

    def _derived(self, function: Callable[[NDArray[Any]], NDArray[Any]], **changes: Any) -> Operand:
        def compute() -> NDArray[Any] | None:
            return None if (values := self.array()) is None else function(values)

        return replace(self, compute=compute, stream=None, **changes)


def _middle(count: int) -> int:
    # The first row of an embedding is often all zeros.
    return max(count - _SAMPLE, 0) // 16 * 8


def _whole(shape: tuple[int, ...], read: Reader) -> NDArray[Any]:
    return read(0, math.prod(shape)).reshape(shape)


def plain(tensor: Tensor) -> Operand:
    """The values as they are stored."""
    constants = (tensor,) if isinstance(tensor, Constant) else ()
    return Operand(constants, tensor.array, (tensor.shape, tensor.read))


def literal(values: Any, constants: tuple[Constant, ...] = ()) -> Operand:
    return Operand(constants, partial(np.asarray, values))


def operand_of(constant: Constant) -> Operand | None:
    """None for strings, and for what is sparse or damaged."""
    is_dense = constant.is_readable and constant.is_numeric and constant.positions is None
    return dequantized(constant) if is_dense else None


def dequantized(constant: Constant, *, format_1: bool = False) -> Operand:
    """As it is stored, unless the nodes that read it say what real numbers it stands for."""
    found = quantization_of(constant)
    return _dequantized(constant, found if found or format_1 else layer_quantization(constant))


def _dequantized(constant: Constant, quantization: Linear | PackedBlocks | None) -> Operand:
    match quantization:
        case Linear(shape=shape) as found:
            compute = partial(_whole, shape, found.read)
            return Operand((constant,), compute, (shape, found.read), constant.bits)
        case PackedBlocks() as blocks:
            return Operand((constant,), blocks.array, bits=blocks.bits)
    return plain(constant)


def computed(node: Node, port: int, inputs: Sequence[Operand | None], vertex: Vertex) -> Operand | None:
    """An output of a node that reads only fixed values. Nothing is evaluated until it is asked for."""
    given = [each for each in inputs if each]
    nodes = 1 + sum(each.nodes for each in given)
    if node.domain or node.op_type not in _EVALUATED or nodes > _MOST_NODES or not (first := inputs[0]):
        return None
    if _changes_nothing(node, first):
        return first
    given.sort(key=lambda each: -(each.stored.count * (1 + each.is_weight) if each.stored else 0))
    main = first if node.op_type in traits.MOVES_FIRST_INPUT else given[0]
    is_moved = node.op_type in traits.RESHAPING or node.op_type in ("Transpose", "Slice", "Split")
    return replace(
        main,
        constants=tuple(dict.fromkeys(c for each in (main, *given) for c in each.constants)),
        compute=partial(_evaluate, node, port, inputs),
        stream=None,
        bits=main.bits or (main.stored.bits if main.stored and node.op_type == "DequantizeLinear" else 0),
        is_transposed=main.is_transposed != (node.op_type == "Transpose"),
        is_part=main.is_part or node.op_type in ("Slice", "Split"),
        folded=main.folded + (vertex,) * (not is_moved),
        nodes=nodes,
    )


def _changes_nothing(node: Node, first: Operand) -> bool:
    """Rounding while the model runs leaves a stored weight as it is."""
    if node.op_type == "Cast":
        to = node.attribute_protos().get("to")
        return to is not None and "float" in type_name(to.i) and bool(first.is_weight or not first.nodes)
    if node.op_type == "DequantizeLinear":
        return first.bits > 0 or bool(
            first.stored and first.stored.bits >= 16 and not first.stored.is_integral
        )
    return node.op_type in ("CastLike", "Identity", "QuantizeLinear")


def _evaluate(node: Node, port: int, inputs: Sequence[Operand | None]) -> NDArray[Any] | None:
    from onnxdiff.runtime import evaluate_node

    arrays = [each.array() if each else None for each in inputs]
    known = [values for values in arrays if values is not None]
    if len(known) < sum(map(bool, inputs)):
        return None
    if node.op_type in _FILLS and not math.prod(known[-1].ravel().tolist()) <= _MOST_FILLED:
        return None
    try:
        result = evaluate_node(node, arrays)[port]
    except (RunError, InputError):
        return None
    return result if isinstance(result, np.ndarray) and result.dtype != object else None


def rounding_of(*operands: Operand) -> float:
    """The relative error that computing with their element types may leave."""
    types = {constant.elem_type for operand in operands for constant in operand.constants}
    return 2e-2 if TensorProto.BFLOAT16 in types else 2e-3 if TensorProto.FLOAT16 in types else 1e-5


def relative_error(old: Operand, new: Operand) -> float:
    """Of their samples. It is infinite if they cannot be laid side by side."""
    if not (old.is_known and new.is_known and old.sizes == new.sizes):
        return math.inf
    ours, theirs = old.sample, new.sample
    with np.errstate(all="ignore"):
        error = np.linalg.norm(np.where(ours == theirs, 0, ours - theirs))
        found = float(error and error / max(np.linalg.norm(ours), np.linalg.norm(theirs)))
    return math.inf if math.isnan(found) else found
