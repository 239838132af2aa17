"""Pairing the constants of a rewritten region, where no edge says which is which."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant
from onnxdiff.diff.graph.dequantization import is_parameter, is_transposed, quantization_of
from onnxdiff.diff.graph.operands import Operand, operand_of
from onnxdiff.util.partition import Partition

_COMPARED, _MOST_PAIRS = 256, 4_000_000
_SIGMAS = 5

_Likeness = Callable[[Constant], Hashable]
_IsConclusive = Callable[[list[Constant], list[Constant]], bool]
Evidence = Sequence[tuple[_Likeness, _IsConclusive]]


def _real_shape(constant: Constant) -> Hashable:
    """Scalars, indices and scales come and go with a rewrite, so their shapes are inconclusive."""
    quantization = quantization_of(constant)
    if constant.count < 2 or is_parameter(constant) or (constant.is_integral and not quantization):
        return None
    shape = quantization.shape if quantization else constant.shape
    return shape[::-1] if is_transposed(constant) else shape


def _stem_and_shape(constant: Constant) -> Hashable:
    """Quantizers add a suffix to the name."""
    stem = constant.name.rpartition("_")[0] if quantization_of(constant) else constant.name
    return (shape := _real_shape(constant)) and (stem, shape)


def _always(ours: list[Constant], theirs: list[Constant]) -> bool:
    return True


def _alone(ours: list[Constant], theirs: list[Constant]) -> bool:
    return len(ours) == len(theirs) == 1


def _all_quantized(ours: list[Constant], theirs: list[Constant]) -> bool:
    return len(ours) == len(theirs) and any(all(map(quantization_of, side)) for side in (ours, theirs))


NEARBY: Evidence = (
    (lambda constant: (constant.name, constant.fingerprint), _always),
    (lambda constant: constant.fingerprint, _always),
    (lambda constant: (shape := _real_shape(constant)) and (constant.name, shape), _always),
    (_stem_and_shape, _alone),
)
"""Enough for constants that are known to lie in the same region."""
ANYWHERE: Evidence = ((lambda constant: constant.fingerprint, _alone), (_stem_and_shape, _alone))
FORMAT_1_NEARBY: Evidence = (*NEARBY, (_real_shape, _alone), (_real_shape, _all_quantized))
FORMAT_1_ANYWHERE: Evidence = (*ANYWHERE, (_real_shape, _all_quantized))
"""Accepted findings of format 1 may rest on a shape alone."""


def match_constants(
    old: Sequence[Constant], new: Sequence[Constant], evidence: Evidence = NEARBY
) -> Iterator[tuple[Constant, Constant]]:
    """Those that are alike in one way after another, each paired in the order given."""
    left = dict.fromkeys(old), dict.fromkeys(new)
    for likeness, is_conclusive in evidence:
        if not all(left):
            return
        buckets: dict[Hashable, tuple[list[Constant], list[Constant]]] = defaultdict(lambda: ([], []))
        for side, constants in enumerate(left):
            for constant in constants:
                buckets[likeness(constant)][side].append(constant)
        buckets.pop(None, None)
        for ours, theirs in buckets.values():
            for one, other in zip(ours, theirs, strict=False) if is_conclusive(ours, theirs) else ():
                del left[0][one], left[1][other]
                yield one, other
    if evidence in (NEARBY, ANYWHERE) and all(left):
        yield from _by_values(*left)


def _by_values(*sides: Iterable[Constant]) -> Iterator[tuple[Constant, Constant]]:
    ours, theirs = ([x for x in map(_as_used, side) if x and x.is_weight] for side in sides)
    alike = resemblances(ours, theirs)
    waiting: dict[Hashable, list[Operand]] = defaultdict(list)
    for operand in reversed(theirs):
        waiting[alike.get(operand, operand)].append(operand)
    for operand in ours:
        if others := waiting.get(alike.get(operand)):
            yield operand.constants[0], others.pop().constants[0]


def _as_used(constant: Constant) -> Operand | None:
    operand = operand_of(constant) if constant.count > FEW and not is_parameter(constant) else None
    return operand.transposed() if operand and is_transposed(constant) else operand


def resemblances(old: Sequence[Operand], new: Sequence[Operand]) -> dict[Operand, Hashable]:
    """One key for the weights whose values are equal, or are too strongly correlated for chance."""
    by_shape: dict[Hashable, tuple[list[Operand], list[Operand]]] = defaultdict(lambda: ([], []))
    for side, operands in enumerate((old, new)):
        for operand in operands:
            by_shape[operand.sizes][side].append(operand)
    classes: Partition[Operand] = Partition()
    for ours, theirs in by_shape.values():
        if not (ours and theirs and ours[0].count > FEW):
            continue
        first: dict[bytes, Operand] = {}
        for operand in ours + theirs:
            classes.join(first.setdefault(operand.sample.tobytes(), operand), operand)
        shared = set(map(classes.leader, ours)) & set(map(classes.leader, theirs))
        ours, theirs = (
            [x for x in side if classes.leader(x) is x and x not in shared] for side in (ours, theirs)
        )
        if 0 < len(ours) * len(theirs) <= _MOST_PAIRS:
            for one, other in _correlated(_standardized(ours), _standardized(theirs)):
                classes.join(ours[one], theirs[other])
    return {operand: classes.leader(operand) for operand in (*old, *new) if operand in classes}


def _standardized(operands: list[Operand]) -> NDArray[Any]:
    samples = np.array([operand.sample[:_COMPARED] for operand in operands])
    with np.errstate(all="ignore"):
        samples -= samples.mean(axis=1, keepdims=True)
        return np.nan_to_num(samples / np.linalg.norm(samples, axis=1, keepdims=True), posinf=0, neginf=0)


def _correlated(ours: NDArray[Any], theirs: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The rows that are each other's best, and pass Fisher's test."""
    correlations = ours @ theirs.T
    least = max(math.tanh(_SIGMAS / math.sqrt(ours.shape[1] - 3)), 0.5)
    best_rows = correlations.argmax(axis=0)
    for row, column in enumerate(correlations.argmax(axis=1).tolist()):
        if best_rows[column] == row and correlations[row, column] > least:
            yield row, column
