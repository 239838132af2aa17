"""Telling rounding from a fault, where a computation magnifies the last bits of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.comparator import Comparator
from onnxdiff.comparator.tolerance import DEFAULT_RTOL, doubtful, in_one_type, measure
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds
from onnxdiff.opsets.types import is_wide_float
from onnxdiff.options import RunOptions

_TRIALS = 4
_ULPS = 2
_MARGIN = 8
DRAWS, _REPEATS = 4, 2

Run = Callable[[Feeds], Feeds]


def is_only_rounding(comparator: Comparator, feeds: Feeds) -> bool:
    """Whether the outputs differ no more than the old model's own do when its inputs move by a few ulps.

    A result may also overflow, if the product of two inputs does.
    Raises `RunError` when a model cannot run.
    """
    old, new = comparator.sessions

    def run(values: Feeds) -> Feeds:
        return old.run(comparator.old.feeds(values))

    expected = run(feeds)
    actual = forgiven(run, feeds, expected, new.run(comparator.new.feeds(feeds)))
    return all(
        measure(right, actual[name], for_large(right, comparator.options), comparator.floor).agrees
        for name, right in expected.items()
    )


def is_always_doubtful(
    name: str,
    values: tuple[Any, Any],
    runs: tuple[Run, Run],
    feeds: Feeds,
    draws: Iterable[Feeds],
    options: RunOptions,
    doubts_of: Callable[[Any, Any, RunOptions], NDArray[np.bool_] | None] = doubtful,
) -> bool:
    """Rounding leaves a small element far off by chance. A fault does so again on other values.

    `values` are those of `name` that the two `runs` gave for `feeds`, and `draws` are other feeds like them.
    """
    expected, actual = values
    if doubts_of(expected, actual, options) is None:
        return False
    with suppress(RunError):
        kept = forgiven(runs[0], feeds, {name: expected}, {name: actual})[name]
        if (doubts := doubts_of(expected, kept, options)) is None:
            return False
        if not (draws := list(draws)):
            return not measure(*in_one_type(expected, kept), options, 0.0).agrees or not feeds
        repeats = np.zeros(doubts.shape, np.int8)
        for draw in draws:
            ours, theirs = (run(draw)[name] for run in runs)
            if getattr(ours, "shape", None) == getattr(theirs, "shape", None):
                again = doubts_of(ours, theirs, options)
                repeats += again is not None and again.shape == doubts.shape and again
        return bool((doubts & (repeats >= _REPEATS)).any())
    return False


def forgiven(run: Run, feeds: Feeds, expected: Feeds, actual: Feeds) -> Feeds:
    """`actual`, with the expected value for each element whose error a few ulps in the inputs explain."""
    random, kept = np.random.default_rng(0), {}
    nudged = [run({name: _nudged(value, random) for name, value in feeds.items()}) for _ in range(_TRIALS)]
    may_overflow = any(map(_squares_overflow, feeds.values()))
    for name, right in expected.items():
        found, others = actual.get(name), [outputs[name] for outputs in nudged]
        are_alike = all(_are_alike(right, value) for value in (found, *others))
        kept[name] = _forgiven(right, found, others, may_overflow) if are_alike else found
    return kept


def for_large(expected: Any, options: RunOptions) -> RunOptions:
    """The default `atol` takes large values for masks, but here they are the terms that cancel."""
    if options.atol is not None or not is_wide_float(expected):
        return options
    sizes = np.abs(expected.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = float(np.quantile(sizes, 0.75, method="lower")) if sizes.size else 0.0
    return (
        replace(options, atol=max(DEFAULT_RTOL[expected.dtype.name], options.rtol or 0) * typical)
        if typical > 1
        else options
    )


def _squares_overflow(value: Any) -> bool:
    with np.errstate(all="ignore"):
        return is_wide_float(value) and bool((np.isfinite(value) & ~np.isfinite(value * value)).any())


def _nudged(value: Any, random: np.random.Generator) -> Any:
    if not is_wide_float(value):
        return value
    step = _ULPS * float(ml_dtypes.finfo(value.dtype).eps)
    with np.errstate(all="ignore"):
        return np.asarray(value * (1 + step * random.choice([-1, 1], value.shape))).astype(value.dtype)


def _are_alike(one: Any, other: Any) -> bool:
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return (
        are_arrays and (one.shape, one.dtype) == (other.shape, other.dtype) and one.dtype.kind not in "OSUc"
    )


def _forgiven(expected: Any, actual: Any, others: list[Any], may_overflow: bool) -> Any:
    """`actual`, with the expected value for each element that lies within the spread of the others."""
    with np.errstate(all="ignore"):
        right = expected.astype(np.float64)
        errors = [
            np.where((value == right) | (np.isnan(value) & np.isnan(right)), 0, np.abs(value - right))
            for value in (each.astype(np.float64) for each in (actual, *others))
        ]
        error, *spreads = (np.nan_to_num(each, nan=np.inf, posinf=np.inf) for each in errors)
        spread = np.max(spreads, axis=0)
        has_overflowed = may_overflow & ~np.isfinite(actual.astype(np.float64))
        return np.where(has_overflowed | ((spread > 0) & (error <= _MARGIN * spread)), expected, actual)
