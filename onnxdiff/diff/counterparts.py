"""Pairing the constants of a rewritten region, where no edge says which is which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from onnxdiff.diff.constants import Constant
from onnxdiff.diff.quantization import is_transposed, quantization_of


def _matrix_shape(constant: Constant) -> Hashable:
    """Scalars and shapes come and go with a rewrite, so their looks prove nothing."""
    quantization = quantization_of(constant)
    shape = quantization.shape if quantization else constant.shape
    if constant.count < 2 or (constant.is_exact and constant.is_integral and not quantization):
        return None
    return shape[::-1] if is_transposed(constant) else shape


_LIKENESSES: tuple[Callable[[Constant], Hashable], ...] = (
    lambda constant: (constant.name, constant.fingerprint),
    lambda constant: constant.fingerprint,
    lambda constant: (shape := _matrix_shape(constant)) and (constant.name, shape),
    _matrix_shape,
)


def counterparts(old: Sequence[Constant], new: Sequence[Constant]) -> Iterator[tuple[Constant, Constant]]:
    """By equal values, then by name, then by a shape that only one of each side has."""
    left = dict.fromkeys(old), dict.fromkeys(new)
    for likeness in _LIKENESSES:
        if not all(left):
            return
        buckets: dict[Hashable, tuple[list[Constant], list[Constant]]] = defaultdict(lambda: ([], []))
        for side, constants in enumerate(left):
            for constant in constants:
                buckets[likeness(constant)][side].append(constant)
        buckets.pop(None, None)
        for ours, theirs in buckets.values():
            if likeness is not _matrix_shape or len(ours) == len(theirs) == 1:
                for one, other in zip(ours, theirs, strict=False):
                    del left[0][one], left[1][other]
                    yield one, other
