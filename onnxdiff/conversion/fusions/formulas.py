"""What the arithmetic of a scope computes, as polynomials in the values that it starts from."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxdiff.conversion.fusions.polynomial import Polynomial, polynomial
from onnxdiff.conversion.fusions.symbolic_shapes import Dims, SymbolicShapes, is_standard
from onnxdiff.model import Node, Scope
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import FLOAT_TYPES

_MOST_NODES = 14
_MOST_TERMS = 6
_MOST_POWER = 3
# Numbers such as 0.5, 3 and 6 are the same in every type.
_EXACT_BITS = 3


class Scalar(NamedTuple):
    value: float
    error: float = 0.0
    """How far rounding may have moved it, as a share of its value."""
    rank: int = 0


class SquareRoot(NamedTuple):
    """An atom, where a Pow takes the root of that value."""

    name: str


class Formula(NamedTuple):
    polynomial: Polynomial
    nodes: tuple[Node, ...] = ()
    error: float = 0.0
    """Of its coefficients."""
    rank: int = 0
    """The highest among its constants, to which the result is broadcast."""


class Formulas:
    def __init__(self, scope: Scope, shapes: SymbolicShapes) -> None:
        self.scope = scope
        self.shapes = shapes
        self.facts: dict[Hashable, Any] = {}
        """What a check has found out, and will need again."""
        self._scalars: dict[str, Scalar | None] = {}
        self._definitions: dict[str, Formula | None] = {}
        self._formulas: dict[str, list[Formula]] = {}

    @cached_property
    def positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self.scope.nodes)}

    def producer(self, name: str, *op_types: str) -> Node | None:
        """Only a standard operator of this scope, and of those types if any are given."""
        node = self.scope.producers.get(name)
        is_wanted = node is not None and (not op_types or node.op_type in op_types)
        return node if node and is_wanted and is_standard(node) else None

    def shape(self, name: str) -> Dims | None:
        return self.shapes.shape(self.scope, name)

    def is_static(self, name: str) -> bool:
        shape = self.shape(name)
        return shape is not None and all(isinstance(size, int) for size in shape)

    def readers(self, name: str) -> list[Node]:
        """The nodes that read more of it than its shape."""
        return [n for n in self.scope.consumers.get(name, ()) if n.op_type not in traits.READS_ONLY_SHAPE]

    def sole_reader(self, name: str, *op_types: str) -> Node | None:
        readers = self.readers(name) if name not in self.scope.outputs else []
        is_sole = len(readers) == 1 and readers[0].op_type in op_types and is_standard(readers[0])
        return readers[0] if is_sole else None

    def is_fixed(self, name: str) -> bool:
        return self.shapes.folder.is_fixed(self.scope, name)

    def value(self, name: str) -> NDArray[Any] | None:
        return self.shapes.folder.value(self.scope, name)

    def scalar(self, name: str) -> Scalar | None:
        """A constant of one element."""
        if name not in self._scalars:
            is_single = self.is_fixed(name) and all(size == 1 for size in self.shape(name) or ())
            value = self.value(name) if is_single else None
            self._scalars[name] = None
            if value is not None and value.size == 1 and value.dtype.kind in "iufV":
                self._scalars[name] = rounded(float(value.item()), self._coarsest(name, value), value.ndim)
        return self._scalars[name]

    def _coarsest(self, name: str, value: NDArray[Any]) -> np.dtype[Any]:
        """A Cast to a wider type does not bring back what a constant has lost."""
        dtypes = [value.dtype]
        while node := self.producer(name, *traits.CASTS):
            if (elem_type := self.scope.elem_type(name := node.inputs[0])) in FLOAT_TYPES:
                dtypes.append(helper.tensor_dtype_to_np_dtype(elem_type))
        return max(dtypes, key=_rounding)

    def of(self, name: str) -> Iterator[Formula]:
        """The value itself, then with one more of the nodes before it each time, the latest first."""
        known = self._formulas.setdefault(name, [])
        if not known:
            known.append(self._operand(name))
        for count in range(_MOST_NODES):
            if count == len(known):
                if (longer := self._longer(known[-1])) is None:
                    return
                known.append(longer)
            yield known[count]

    def forget(self) -> None:
        """Formulas are seldom needed again once the search has moved on."""
        self._formulas.clear()

    def _longer(self, formula: Formula) -> Formula | None:
        steps = [
            (atom, definition)
            for atom in formula.polynomial.atoms
            if isinstance(atom, str) and (definition := self.definition(atom))
        ]
        for atom, step in sorted(steps, key=lambda item: -self.positions[item[1].nodes[0]]):
            expanded = formula.polynomial.substituted(atom, step.polynomial)
            if expanded is not None and len(expanded.terms) <= _MOST_TERMS:
                error, rank = formula.error + step.error, max(formula.rank, step.rank)
                return Formula(expanded, formula.nodes + step.nodes, error, rank)
        return None

    def definition(self, name: str) -> Formula | None:
        """In terms of the inputs of the one node that computes it. Weights are not taken apart."""
        if name not in self._definitions:
            node = self.producer(name, *traits.ARITHMETIC)
            is_plain = node is not None and ((node.opset or 0) >= 7 or node.attribute("axis") is None)
            is_data = is_plain and not (self.is_fixed(name) and self.is_static(name))
            self._definitions[name] = self._define(node) if node and is_data else None
        return self._definitions[name]

    def _define(self, node: Node) -> Formula | None:
        types = [self.scope.elem_type(name) for name in (node.inputs[0], node.outputs[0])]
        if not all(known in FLOAT_TYPES or not (known or node.op_type in traits.CASTS) for known in types):
            return None
        operands = [
            self._operand(name) for name in node.inputs[: 1 if node.op_type in traits.CASTS else None]
        ]
        if (result := _computed(node, *(operand.polynomial for operand in operands))) is None:
            return None
        return Formula(result, (node,), sum(o.error for o in operands), max(o.rank for o in operands))

    def _operand(self, name: str) -> Formula:
        if (scalar := self.scalar(name)) and math.isfinite(scalar.value):
            return Formula(polynomial(scalar.value), (), scalar.error, scalar.rank)
        return Formula(Polynomial.of(name))


def rounded(value: float, dtype: np.dtype[Any], rank: int = 0) -> Scalar:
    is_exact = (math.frexp(value)[0] * 2**_EXACT_BITS).is_integer()
    return Scalar(value, 0.0 if is_exact else _rounding(dtype), rank)


def _rounding(dtype: np.dtype[Any]) -> float:
    """Half types get one rounding of the right value. Wider ones may have been computed in their type."""
    if dtype.kind in "iu":
        return 0.0
    return float(ml_dtypes.finfo(dtype).eps) * (0.5 if dtype.itemsize <= 2 else 1)


def _computed(node: Node, first: Polynomial, *others: Polynomial) -> Polynomial | None:
    match node.op_type:
        case "Sub":
            return first - others[0]
        case "Mul":
            return first * others[0]
        case "Div":
            return first / others[0] if others[0].terms else None
        case "Neg":
            return -first
        case "Reciprocal":
            return first**-1
        case "Pow":
            return _power(node.inputs[0], others[0].constant or 0)
    return sum(others, first)


def _power(name: str, exponent: float) -> Polynomial | None:
    if abs(exponent) == 0.5:
        return Polynomial.of(SquareRoot(name)) ** int(2 * exponent)
    return Polynomial.of(name) ** int(exponent) if abs(exponent) in range(1, _MOST_POWER + 1) else None
