"""The language of patterns: Python's arithmetic, and `op.Erf(x)` for any other operator.

Arithmetic is compared as a polynomial, so the order of operands and of steps does not count, nor does the
choice of Pow or Mul, or of Div or Reciprocal, nor do Casts between float types. A keyword stands for the
attribute or the input of that name. Inputs and attributes that a pattern leaves out are for its check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from onnxdiff.conversion.fusions.formulas import Formula, Formulas, Scalar, SquareRoot, rounded
from onnxdiff.conversion.fusions.polynomial import Monomial, Polynomial, polynomial
from onnxdiff.conversion.fusions.symbolic_shapes import input_named
from onnxdiff.model import Node
from onnxdiff.opsets import traits

Value = Polynomial
"""As a parameter of a pattern: any value, the same wherever it stands."""
Number = Polynomial
"""As a parameter of a pattern: any constant of one element."""

# A constant that is further off belongs to some other formula.
_NEAR = 0.05


@dataclass(frozen=True, slots=True)
class Variable:
    name: str


@dataclass(frozen=True, slots=True)
class Coefficient:
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class _Operator:
    op_type: str
    operands: Sequence[Value]
    keywords: Mapping[str, float]


@dataclass(frozen=True, slots=True, eq=False)
class _Either:
    choices: Sequence[Value]


class Pattern:
    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        def operator(*operands: Value | float, **keywords: float) -> Value:
            return Polynomial.of(_Operator(op_type, [polynomial(each) for each in operands], keywords))

        return operator


def either(*choices: Value) -> Value:
    return Polynomial.of(_Either(choices))


def operators_in(pattern: Value) -> set[str]:
    found = set()
    for atom in pattern.atoms:
        if isinstance(atom, _Operator):
            found |= {atom.op_type}.union(*map(operators_in, atom.operands))
        elif isinstance(atom, _Either | Polynomial):
            found.update(*map(operators_in, atom.choices if isinstance(atom, _Either) else [atom]))
    return found


@dataclass(frozen=True, slots=True)
class Binding:
    """One way in which nodes fit a pattern."""

    values: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, Scalar] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()
    rank: int = 0
    """The highest among its constants."""
    flaw: str = ""
    """Set if a constant is only near the right value."""


def bindings(pattern: Value, name: str, graph: Formulas, bound: Binding) -> Iterator[Binding]:
    """The ways in which `name` is what the pattern computes, given what is `bound` already."""
    atom = next(iter(pattern.atoms), None)
    if isinstance(atom, _Either) and pattern == Polynomial.of(atom):
        for choice in atom.choices:
            yield from bindings(choice, name, graph, bound)
        return
    wanted = [atom for atom in pattern.atoms if not isinstance(atom, Coefficient)]
    for formula in graph.of(name):
        if len(formula.polynomial.terms) != len(pattern.terms):
            continue
        atoms = sorted(formula.polynomial.atoms, key=str)
        for paired in _pairings(wanted, atoms, graph) if len(atoms) == len(wanted) else ():
            if fitted := _with_coefficients(pattern, formula, dict(paired), bound):
                yield from _all([(_atom_bindings, *pair) for pair in paired], graph, fitted)


def _pairings(wanted: list[Any], atoms: list[Any], graph: Formulas) -> Iterator[list[tuple[Any, Any]]]:
    """Variables come first, as they are the quickest to rule a pairing out."""
    if not wanted:
        yield []
        return
    first, *rest = sorted(
        wanted, key=lambda atom: (not isinstance(atom, Variable), getattr(atom, "name", ""))
    )
    for atom in atoms:
        if _may_be(first, atom, graph):
            for paired in _pairings(rest, [other for other in atoms if other != atom], graph):
                yield [(first, atom), *paired]


def _may_be(wanted: Any, atom: str | SquareRoot, graph: Formulas) -> bool:
    if isinstance(atom, SquareRoot):
        return isinstance(wanted, _Operator) and wanted.op_type == "Sqrt"
    return not isinstance(wanted, _Operator) or graph.producer(atom, wanted.op_type) is not None


def _with_coefficients(
    pattern: Value, formula: Formula, paired: Mapping[Any, Any], bound: Binding
) -> Binding | None:
    numbers, flaw = dict(bound.numbers), bound.flaw
    for monomial, right in pattern.terms.items():
        key: Monomial = frozenset((paired[atom], power) for atom, power in monomial if atom in paired)
        if (actual := formula.polynomial.terms.get(key)) is None:
            return None
        if free := [atom.name for atom, _ in monomial if atom not in paired]:
            right *= numbers.setdefault(free[0], Scalar(actual / right, formula.error)).value
        if (fault := deviation(Scalar(actual, formula.error), right)) is None:
            return None
        flaw = flaw or fault
    return Binding(bound.values, numbers, bound.nodes + formula.nodes, max(bound.rank, formula.rank), flaw)


def deviation(actual: Scalar, right: float) -> str | None:
    """Empty if it is within a rounding, and None if it is not even near."""
    if math.isclose(actual.value, right, rel_tol=actual.error + 1e-15):
        return ""
    is_near = math.isclose(actual.value, right, rel_tol=_NEAR)
    return f"its constants give {actual.value:.8g} where the operator has {right:.8g}" if is_near else None


def _all(steps: Sequence[tuple[Any, ...]], graph: Formulas, bound: Binding) -> Iterator[Binding]:
    if not steps:
        yield bound
        return
    search, wanted, actual = steps[0]
    for extended in search(wanted, actual, graph, bound):
        yield from _all(steps[1:], graph, extended)


def _atom_bindings(wanted: Any, atom: str | SquareRoot, graph: Formulas, bound: Binding) -> Iterator[Binding]:
    if isinstance(atom, SquareRoot):
        yield from bindings(wanted.operands[0], atom.name, graph, bound)
    elif isinstance(wanted, Variable):
        if bound.values.get(wanted.name, atom) == atom:
            yield replace(bound, values={**bound.values, wanted.name: atom})
    elif isinstance(wanted, _Operator):
        yield from _node_bindings(wanted, graph.scope.producers[atom], graph, bound)
    else:
        yield from bindings(
            Polynomial.of(wanted) if isinstance(wanted, _Either) else wanted, atom, graph, bound
        )


def _node_bindings(wanted: _Operator, node: Node, graph: Formulas, bound: Binding) -> Iterator[Binding]:
    flaw, count = bound.flaw, len(wanted.operands)
    for keyword, right in wanted.keywords.items():
        actual = _keyword(node, keyword, graph)
        if actual is None or (fault := deviation(actual, right)) is None:
            return
        flaw = flaw or fault
    is_commutative = node.op_type in traits.COMMUTATIVE
    if len(node.inputs) < count or (is_commutative and len(node.inputs) > count):
        return
    bound = replace(bound, nodes=(*bound.nodes, node), flaw=flaw)
    for inputs in permutations(node.inputs) if is_commutative else [node.inputs[:count]]:
        yield from _all(
            [(bindings, *pair) for pair in zip(wanted.operands, inputs, strict=True)], graph, bound
        )


def _keyword(node: Node, name: str, graph: Formulas) -> Scalar | None:
    if given := input_named(node, name):
        return graph.scalar(given)
    value = node.attribute(name)
    return rounded(value, np.dtype(np.float32)) if isinstance(value, int | float) else None
