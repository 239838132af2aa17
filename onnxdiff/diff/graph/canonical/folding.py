"""Scales and shifts that one model applies as nodes, and the other has folded into a weight or a bias."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from onnxdiff.diff.graph.canonical.graph import Operation
from onnxdiff.diff.graph.canonical.steps import Step, composed
from onnxdiff.diff.graph.operands import Operand, literal, relative_error

# By operator: the position of the weight, and its axes for the input's channels and the output's.
_WEIGHTS = {"MatMul": (1, -2, -1), "Conv": (1, 1, 0), "ConvTranspose": (1, 0, 1), "Gather": (0, 0, -1)}


@dataclass(slots=True)
class Layer:
    """An operation with the arithmetic just before and after it, and what all that amounts to."""

    after: list[Step]
    weight: Operand | None
    bias: Operand | None


def folded_layers(
    old: Operation, new: Operation, before: tuple[Sequence[Step], Sequence[Step]]
) -> tuple[Layer, Layer] | None:
    """The two, if folding explains their values. `before` has the factors that only one of them applies."""
    ours, theirs = _arithmetic_after(old), _arithmetic_after(new)
    while ours and theirs and (ours[-1].kind, ours[-1].content) == (theirs[-1].kind, theirs[-1].content):
        del ours[-1], theirs[-1]
    if old.op_type not in _WEIGHTS or not (_weight(old) and _weight(new)):
        before = (), ()
    if not any(before) and [step.kind for step in ours] == [step.kind for step in theirs]:
        return None
    if not ((one := _folded(old, before[0], ours)) and (other := _folded(new, before[1], theirs))):
        return None
    weights = _error(one.weight, other.weight), _error(_first(old, ours), _first(new, theirs))
    biases = _error(one.bias, other.bias), _error(_first_bias(ours), _first_bias(theirs))
    is_explained = any(folded < plain / 2 for folded, plain in (weights, biases))
    # One of the two may have been edited as well, which folding then does not make much worse.
    is_plausible = all(folded <= 3 * plain + 0.05 for folded, plain in (weights, biases))
    return (one, other) if is_explained and is_plausible and max(weights[0], biases[0]) < math.inf else None


def _arithmetic_after(operation: Operation) -> list[Step]:
    """That which comes before every reader."""
    edges = [user.edges[slot] for user, slot in operation.uses if isinstance(user, Operation)]
    columns = zip(*(edge.steps for edge in edges), strict=False)
    return [steps[0] for steps in takewhile(lambda steps: len(set(steps)) == 1, columns) if steps[0].operands]


def _weight(operation: Operation) -> Operand | None:
    return operation.operands.get(_WEIGHTS[operation.op_type][0]) if operation.op_type in _WEIGHTS else None


def _first(operation: Operation, steps: Sequence[Step]) -> Operand | None:
    """The weight, or else the first vector that it is scaled by."""
    scales = (s.operands[0] for s in steps if s.kind == "BatchNormalization" or s.only_scales)
    return _weight(operation) or next((each for each in scales if each and each.count > 1), None)


def _first_bias(steps: Sequence[Step]) -> Operand | None:
    shifts = (step for step in steps if not step.only_scales)
    return next((step.operands[step.kind == "BatchNormalization"] for step in shifts), None)


def _folded(operation: Operation, before: Sequence[Step], after: list[Step]) -> Layer | None:
    if not ((inner := composed(before)) and (outer := composed(after))):
        return None
    weight, bias = _first(operation, after), _first_bias(after)
    if weight and _weight(operation):
        for factors, axis in zip((inner.scale, outer.scale), _WEIGHTS[operation.op_type][1:], strict=True):
            if factors.size > 1 and (len(weight.shape) < 2 or weight.shape[axis] != factors.size):
                return None
            weight = weight.scaled(factors, axis)
        weight = _noting(weight, [step for step in (*before, *after) if _scales(step)])
    elif weight:
        weight = _noting(literal(outer.scale, weight.constants), [step for step in after if _scales(step)])
    elif not np.array_equal(outer.scale, [1]):
        return None
    if bias and (len(after) > 1 or after[0].kind != "Add"):
        bias = _noting(replace(literal(outer.shift, bias.constants), bits=bias.bits), after)
    return Layer(after, weight, bias)


def _scales(step: Step) -> bool:
    return step.kind not in ("Add", "Sub")


def _noting(operand: Operand, steps: Sequence[Step]) -> Operand:
    """With the nodes that were folded into it, and their constants. Its own node is none of them."""
    others = [step for step in steps if step.operands[1:] or step.operands[0].stored is not operand.stored]  # type: ignore[union-attr]
    constants = (c for step in others for each in step.operands if each for c in each.constants)
    return replace(
        operand,
        constants=tuple(dict.fromkeys([*operand.constants, *constants])),
        folded=(*operand.folded, *(step.vertex for step in others)),
    )


def _error(old: Operand | None, new: Operand | None) -> float:
    """A missing bias is all zeros."""
    if old and new:
        return relative_error(old, new)
    return float(bool((only := old or new) and only.sample.any()))
