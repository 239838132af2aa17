"""From an ordinary sample, ones with ties, large magnitudes, NaN, infinities and fully masked rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxdiff.inputs.constraints import Constraint, is_named_mask
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.opsets.types import is_wide_float

_Array = NDArray[Any]
_Change = Callable[[_Array, Constraint, np.random.Generator], _Array | None]

# Past where exp overflows. Then past the range of int32 or float32, or where squares overflow float16.
_MODERATE = {"float64": 1e3, "float32": 100.0, "bfloat16": 100.0, "float16": 16.0}
_HUGE = {"float64": 1e60, "float32": 1e10, "bfloat16": 1e10, "float16": 400.0}
_LARGE, _LARGE_INTEGER = 16.0, 1000
# The first integers that float32 and float64 cannot count.
_UNCOUNTABLE = {4: 2**24 + 1, 8: 2**53 + 1}


def edge_values(
    base: Mapping[str, Any], constraints: Mapping[str, Constraint], seed: int
) -> Iterator[tuple[EdgeCase, dict[str, Any]]]:
    """Only the inputs that have a constraint change, and each only in the ways that it allows."""
    for number, (kind, change) in enumerate(_CHANGES):
        random, changed = np.random.default_rng([seed, number]), {}
        for name, constraint in constraints.items():
            value = base[name]
            if isinstance(value, np.ndarray) and value.size and kind in constraint.edge_cases:
                with np.errstate(all="ignore"):
                    if (new := change(value, constraint, random)) is not None:
                        changed[name] = np.asarray(new).astype(value.dtype)
        if kind in EdgeCase.NON_FINITE and any(value.size > 1 for value in changed.values()):
            # A scalar that is not finite would leave nothing else to be seen.
            changed = {name: value for name, value in changed.items() if value.size > 1}
        if changed:
            yield kind, {**base, **changed}


def unlike_values(
    base: Mapping[str, Any], constraints: Mapping[str, Constraint], seed: int, *, large: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Milder than edge values, and fit for a whole model: large numbers, then masks that hide much."""
    random = np.random.default_rng([seed, len(_CHANGES)])
    scaled, padded = {}, {}
    for name, constraint in constraints.items():
        if not isinstance(value := base[name], np.ndarray) or not value.size:
            continue
        if is_named_mask(name):
            if value.ndim and value.shape[-1] > 1 and value.dtype != object:
                padded[name] = _padded(value, is_additive=is_wide_float(value) and constraint.is_additive)
        elif is_wide_float(value) and EdgeCase.LARGE in constraint.edge_cases and constraint.high == np.inf:
            signs = 1 if constraint.low > -np.inf else random.choice([-1, 1], value.shape)
            sizes = np.maximum(_LARGE * np.abs(random.standard_normal(value.shape)), constraint.low)
            scaled[name] = np.asarray(signs * sizes).astype(value.dtype)
        elif value.dtype.kind in "iu" and constraint == Constraint():
            scaled[name] = _wide_integers(value, random)
    for words, changed in (("large values", large and scaled), ("padding", padded)):
        if changed:
            yield words, {**base, **changed}


def _wide_integers(value: _Array, random: np.random.Generator) -> _Array:
    """Pixels and sound fill their type, and often lie at its limits."""
    limits = np.iinfo(value.dtype)
    if value.itemsize > 2:
        return np.asarray(
            random.integers(max(limits.min, -_LARGE_INTEGER), _LARGE_INTEGER, value.shape), value.dtype
        )
    beyond = random.integers(limits.min - limits.max // 2, limits.max * 3 // 2, value.shape)
    return np.asarray(np.clip(beyond, limits.min, limits.max), value.dtype)


def _padded(mask: _Array, *, is_additive: bool) -> _Array:
    """The later half of each row is hidden."""
    is_kept = np.broadcast_to(np.arange(mask.shape[-1]) < mask.shape[-1] // 2, mask.shape)
    return (np.where(is_kept, 0, -1e4) if is_additive else is_kept).astype(mask.dtype)


def _halves(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
    if constraint.is_mask or not (is_wide_float(value) or value.dtype.kind in "iu"):
        return None
    if is_wide_float(value):
        return np.clip(random.integers(-5, 6, value.shape) / 2, constraint.low, constraint.high)
    low = max(np.ceil(constraint.low), 0 if value.dtype.kind == "u" else -1)
    return np.minimum(low + random.integers(0, 3, value.shape), constraint.high)


def _zeros(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
    is_allowed = is_wide_float(value) and constraint.low <= 0 <= constraint.high
    return np.zeros_like(value) if is_allowed and not constraint.is_mask else None


def _scaled(value: _Array, constraint: Constraint, random: np.random.Generator, size: float) -> _Array | None:
    if constraint.is_mask or constraint.high < np.inf:
        return None
    signs = random.choice([1] if constraint.low > -np.inf else [-1, 1], value.shape)
    return signs * size * random.uniform(0.5, 2, value.shape)


def _moderate(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
    return _scaled(value, constraint, random, _MODERATE[value.dtype.name]) if is_wide_float(value) else None


def _huge(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
    if is_wide_float(value):
        return _scaled(value, constraint, random, _HUGE[value.dtype.name])
    if value.dtype.kind in "iu" and value.itemsize in _UNCOUNTABLE and not constraint.is_mask:
        # All by the same amount, so that they stay close to each other.
        return value + value.dtype.type(_UNCOUNTABLE[value.itemsize])
    return None


def _sprinkled(*specials: float) -> _Change:
    """Few enough that most of a reduction's results stay finite."""

    def change(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
        if constraint.is_mask or not is_wide_float(value):
            return None
        places = random.permutation(value.size)[: len(specials) * (1 + (value.size > 32))]
        changed = value.copy()
        changed.flat[places] = np.resize(specials, places.size)
        return changed

    return change


def _masked(is_infinite: bool) -> _Change:
    """The first row is masked, and so is the first column, as left padding leaves it."""

    def change(value: _Array, constraint: Constraint, random: np.random.Generator) -> _Array | None:
        is_additive = is_wide_float(value) and constraint.is_additive
        is_boolean = value.dtype.kind == "b" or (constraint.is_mask and not is_additive)
        if not value.ndim or not (is_additive or (is_boolean and is_infinite)):
            return None
        rows = value.reshape(-1, value.shape[-1]).copy()
        off = 0 if is_boolean else -np.inf if is_infinite else ml_dtypes.finfo(value.dtype).min
        rows[0] = rows[:, 0] = off
        return rows.reshape(value.shape)

    return change


_CHANGES: list[tuple[EdgeCase, _Change]] = [
    (EdgeCase.TIES, _halves),
    (EdgeCase.TIES, _zeros),
    (EdgeCase.LARGE, _moderate),
    (EdgeCase.LARGE, _huge),
    (EdgeCase.NAN, _sprinkled(np.nan)),
    (EdgeCase.INFINITY, _sprinkled(np.inf, -np.inf)),
    (EdgeCase.MASKED_ROWS, _masked(is_infinite=True)),
    (EdgeCase.MASKED_ROWS, _masked(is_infinite=False)),
]
