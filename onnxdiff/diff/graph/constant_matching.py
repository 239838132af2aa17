"""Pairing the constants of a rewritten region, where no edge says which is which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from onnxdiff.diff.graph.dataflow import Constant
from onnxdiff.diff.graph.dequantization import is_parameter, is_transposed, quantization_of

_Likeness = Callable[[Constant], Hashable]
_IsConclusive = Callable[[list[Constant], list[Constant]], bool]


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


NEARBY: Sequence[tuple[_Likeness, _IsConclusive]] = (
    (lambda constant: (constant.name, constant.fingerprint), _always),
    (lambda constant: constant.fingerprint, _always),
    (lambda constant: (shape := _real_shape(constant)) and (constant.name, shape), _always),
    (_stem_and_shape, _alone),
    (_real_shape, _alone),
    (_real_shape, _all_quantized),
)
"""Enough for constants that are known to lie in the same region."""
ANYWHERE: Sequence[tuple[_Likeness, _IsConclusive]] = (
    (lambda constant: constant.fingerprint, _alone),
    (_stem_and_shape, _alone),
    (_real_shape, _all_quantized),
)


def match_constants(
    old: Sequence[Constant],
    new: Sequence[Constant],
    evidence: Sequence[tuple[_Likeness, _IsConclusive]] = NEARBY,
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
