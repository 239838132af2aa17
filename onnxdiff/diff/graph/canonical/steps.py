"""What happens to a value between two operations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.operands import Operand
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_LONGEST_VECTOR = 1 << 20
_DEFAULT_EPSILON = 1e-5


class Affine(NamedTuple):
    """x * scale + shift. Each is one number, or one for each channel."""

    scale: NDArray[Any]
    shift: NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    kind: str
    """An operator, or "Sub from" for a value that is subtracted from the operand."""
    vertex: Vertex
    node: Node
    """The vertex's own, or one of its definition."""
    operands: tuple[Operand | None, ...] = ()
    """Only arithmetic has any. None is for one that follows from a shape."""

    @property
    def is_own_node(self) -> bool:
        """As opposed to a part of a fused node, or the bias of a layer."""
        return self.node is self.vertex.node and self.kind.split()[0] == self.node.op_type

    @property
    def only_moves(self) -> bool:
        return not (self.operands or self.kind in traits.ONLY_RETYPES)

    @property
    def only_scales(self) -> bool:
        return self.kind in ("Mul", "Div")

    @property
    def is_scalar_factor(self) -> bool:
        return self.only_scales and (not (operand := self.operands[0]) or operand.count == 1)

    @property
    def keeps_columns(self) -> bool:
        return self.kind not in ("Transpose", "BatchNormalization", "Expand", "Split") and all(self.operands)

    @property
    def content(self) -> Hashable:
        if self.operands:
            return tuple(operand and (operand.sizes, operand.sample.tobytes()) for operand in self.operands)
        fixed = (source.fingerprint for source in self.vertex.sources if isinstance(source, Constant))
        return self.vertex.label, *fixed

    def columns(self, start: int, stop: int) -> Step:
        return replace(self, operands=tuple(each and each.columns(start, stop) for each in self.operands))

    def affine(self) -> Affine | None:
        if not all(
            each and len(each.sizes) < 2 and 0 < each.count <= _LONGEST_VECTOR for each in self.operands
        ):
            return None
        first, *rest = (np.real(each.array()).astype(np.float64).ravel() for each in self.operands if each)  # type: ignore[arg-type]
        one, zero = np.ones(1), np.zeros(1)
        if self.kind == "BatchNormalization":
            if any(values.size != first.size for values in rest):
                return None
            (shift, mean, variance), epsilon = rest, self.node.attribute_protos().get("epsilon")
            scale = first / np.sqrt(variance + (epsilon.f if epsilon else _DEFAULT_EPSILON))
            return Affine(scale, shift - mean * scale)
        if self.only_scales:
            return Affine(first if self.kind == "Mul" else 1 / first, zero)
        return Affine(-one if self.kind == "Sub from" else one, -first if self.kind == "Sub" else first)


def composed(steps: Iterable[Step]) -> Affine | None:
    """None unless all are known, and their vectors have one length."""
    scale, shift = np.ones(1), np.zeros(1)
    with np.errstate(all="ignore"):
        for step in steps:
            found = step.affine()
            if not found or len({values.size for values in (scale, shift, *found)} - {1}) > 1:
                return None
            scale, shift = scale * found.scale, shift * found.scale + found.shift
    return Affine(scale, shift)
