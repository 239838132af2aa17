"""One region run alone: on the values that reach it in the old model, and on wide-ranging ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from onnxdiff.comparator.comparator import Comparator, Pairing
from onnxdiff.comparator.conditioning import for_large, forgiven
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.tolerance import (
    DEFAULT_RTOL,
    HUGE_MASK,
    LAST_BITS,
    Closeness,
    combine,
    doubtful,
    in_one_type,
    is_float,
    measure,
    typical_magnitude,
)
from onnxdiff.errors import RunError
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model.places import MAIN
from onnxdiff.opsets import traits
from onnxdiff.options import RunOptions

_DRAWS, _REPEATS = 4, 2
_SCALES, _ELEMENTWISE_SCALES = (1.0, 16.0), (0.01, 1.0, 16.0, 1000.0)
_LARGEST_HALF_SCALE = 50.0
# A change that is just within the tolerance on one sample may be just beyond it on another.
_MARGIN = 4
_FLIPPED_SHARE = 0.02
_LOOKED_UP_ELEMENTS = 1 << 22
_TAKES_BOUNDS = traits.COMPARISONS | {"Clip", "Max", "Min"}
_ELEMENTWISE = traits.ELEMENTWISE | traits.BROADCASTING | traits.MOVES_VALUES


class OwnError(NamedTuple):
    error: float = 0.0
    """Relative, without the elements that are masked on both sides. Infinite for NaN or another shape."""
    is_faulty: bool = False
    """It is beyond the default tolerance of the type that the region computes in."""
    is_last_bits: bool = True
    is_conclusive: bool = True
    mismatch: str = ""
    worst: str = ""
    """The new name of the value with the largest error."""
    failure: str = ""
    """Why the new side does not run."""


def cast(value: Any, dtype: np.dtype[Any] | None, *, saturates: bool = True) -> Any:
    if dtype is None or not isinstance(value, np.ndarray) or value.dtype == dtype:
        return value
    with np.errstate(all="ignore"):
        if saturates and is_float(value) and dtype.name in DEFAULT_RTOL and dtype.itemsize < value.itemsize:
            limit = float(ml_dtypes.finfo(dtype).max)
            value = np.where(np.isfinite(value), np.clip(value, -limit, limit), value)
        return np.asarray(value).astype(dtype)


class Trial:
    def __init__(
        self, region: Region, new_types: Mapping[str, np.dtype[Any]], new_feeds: Feeds, ranges: Ranges
    ) -> None:
        """`new_feeds` serve the inputs that only the new model has. `ranges` are the old model's."""
        self._region, self._types, self._new_feeds, self._ranges = region, new_types, new_feeds, ranges
        self.old, self.new = region.parts()
        self.inputs = list(dict.fromkeys((*self.old.inputs, *region.reads.values())))
        """The old values that it takes."""
        self._last: tuple[Feeds, Feeds] = {}, {}

    def fed(self, values: Feeds) -> tuple[Feeds, Feeds]:
        """The inputs of both sides. What a narrower type rounds away is gone for both."""
        old, new = dict(values), dict(self._new_feeds)
        for theirs, ours in self._region.reads.items():
            new[theirs] = cast(values[ours], self._types.get(theirs))
            old[ours] = cast(new[theirs], getattr(values[ours], "dtype", None))
        return old, new

    def own_error(self, values: Feeds) -> OwnError:
        try:
            expected = self._expected(values)
        except RunError:
            return OwnError(is_last_bits=False, is_conclusive=False)
        try:
            actual = self._actual()
        except RunError as error:
            # A runtime may refuse nodes alone that it takes in company.
            is_changed = self._region.is_changed
            return OwnError(math.inf if is_changed else 0.0, is_changed, False, failure=str(error))
        each = {name: self._measure(name, expected[name], actual[name]) for name in expected}
        found = combine(each.values())
        is_faulty = not found.agrees or any(
            self._is_always_doubtful(name, closeness.rtol, values, expected, actual)
            for name, closeness in each.items()
            if closeness.max_abs
        )
        return OwnError(
            found.unmasked,
            is_faulty,
            not is_faulty and found.unmasked <= LAST_BITS.get(found.rtol, 0.0),
            found.conclusive,
            found.mismatch,
            max(each, key=lambda name: (not each[name].agrees, each[name].unmasked), default=""),
        )

    def _expected(self, values: Feeds, *, limited: bool = False) -> Feeds:
        """By the new names."""
        self._last = self.fed(values)
        results = self.old.run(self._last[0], limited=limited)
        return {theirs: results[ours] for theirs, ours in self._region.gives.items()}

    def _actual(self, *, limited: bool = False) -> Feeds:
        """On the values that `_expected` had."""
        return self.new.run(self._last[1], limited=limited)

    def _measure(self, name: str, expected: Any, actual: Any) -> Closeness:
        found = measure(*in_one_type(expected, actual), RunOptions())
        if found.agrees or found.mismatch or not self._may_compute_narrower(expected):
            return found
        return self._comparator.measure(
            ValuePair((MAIN, self._region.gives[name]), (MAIN, name)), expected, actual
        )

    def _may_compute_narrower(self, expected: Any) -> bool:
        return getattr(expected, "itemsize", 0) == 8 or all(c.has_halves for c in self._region.cutters)

    @cached_property
    def _comparator(self) -> Comparator:
        old, new = (
            part.cutter.side._replace(model=part.model(fed, sized=False))
            for part, fed in zip((self.old, self.new), self._last, strict=True)
        )
        return Comparator(old, new, RunOptions(), True, Pairing(()))

    def _is_always_doubtful(
        self, name: str, rtol: float, values: Feeds, expected: Feeds, actual: Feeds
    ) -> bool:
        """Rounding leaves a small element far off by chance. A fault does so again on other values."""
        options = RunOptions(rtol=rtol or None)
        if doubtful(expected[name], actual[name], options) is None:
            return False
        with suppress(RunError):
            kept = forgiven(partial(self._expected, limited=True), values, expected, actual)[name]
            if (doubts := doubtful(expected[name], kept, options)) is None:
                return False
            if not (draws := list(self._ranges.alike(values, _DRAWS))):
                return not measure(*in_one_type(expected[name], kept), options, 0.0).agrees or not values
            repeats = np.zeros(doubts.shape, np.int8)
            for draw in draws:
                ours, theirs = self._expected(draw, limited=True)[name], self._actual(limited=True)[name]
                if getattr(ours, "shape", None) == getattr(theirs, "shape", None):
                    again = doubtful(ours, theirs, options)
                    repeats += again is not None and again.shape == doubts.shape and again
            return bool((doubts & (repeats >= _REPEATS)).any())
        return False

    def wide_difference(self, values: Feeds, options: RunOptions) -> tuple[str, Closeness] | None:
        """Words for other values on which it differs, and by how much. `options` may only loosen."""
        for words, draw in self._wide_values(values):
            # What the old nodes reject is no valid input, and the new ones may have limits of their own.
            with suppress(RunError):
                expected, actual = self._expected(draw, limited=True), self._actual(limited=True)
                if any(self._beyond(name, expected, actual, options) for name in expected):
                    kept = forgiven(partial(self._expected, limited=True), draw, expected, actual)
                    for name in expected:
                        if found := self._beyond(name, expected, kept, options):
                            return words, found
        return None

    def _beyond(self, name: str, expected: Feeds, actual: Feeds, options: RunOptions) -> Closeness | None:
        old, new = in_one_type(expected[name], actual[name])
        if is_float(old) and getattr(new, "shape", None) == old.shape and is_float(new):
            new = np.where(np.isfinite(old), new, old)
        if (found := self._measure(name, old, new)).agrees or found.mismatch:
            return None if found.agrees else found
        large = for_large(old, RunOptions(rtol=max(_MARGIN * found.rtol, options.rtol or 0) or None))
        if measure(old, new, large).agrees or (options.atol and found.max_abs <= options.atol):
            return None
        nodes = (*self._region.old, *self._region.new)
        if isinstance(old, np.ndarray) and any(n.op_type in traits.ROUNDS - traits.CASTS for n in nodes):
            # A few elements always lie at a step.
            is_apart = ~np.isclose(old.astype(float), new.astype(float), 1e-2, equal_nan=True)
            return (
                found
                if is_apart.sum() > max(old.size > 1 or self._has_halves, _FLIPPED_SHARE * old.size)
                else None
            )
        return found

    def _wide_values(self, values: Feeds) -> Iterator[tuple[str, Feeds]]:
        region, ranges = self._region, self._ranges
        if (rows := self._table_rows()) and len(values) == 1:
            (name, value), step = next(iter(values.items())), max(1, _LOOKED_UP_ELEMENTS // rows[1])
            for start in range(0, rows[0], step):
                indices = np.arange(start, min(start + step, rows[0]), dtype=value.dtype)
                yield "other indices", {name: indices.reshape(-1, *[1] * (value.ndim - 1))}
        varied = [name for name, value in values.items() if ranges.is_free(name, value)]
        # What only one side reads may follow from the rest, and would no longer fit it.
        shared = set(self.old.inputs).intersection(region.reads.values())
        if varied and not any(name not in shared and ranges.is_data(name) for name in values):
            yield from self._other_magnitudes(values, varied)

    def _other_magnitudes(self, values: Feeds, varied: list[str]) -> Iterator[tuple[str, Feeds]]:
        region, ranges = self._region, self._ranges
        is_elementwise = all(n.op_type in _ELEMENTWISE for side in (0, 1) for n in region.computing(side))
        largest = _LARGEST_HALF_SCALE if self._has_halves else HUGE_MASK
        typical = {name: max(typical_magnitude(values[name].reshape(-1)), 1.0) for name in varied}
        for scale in _ELEMENTWISE_SCALES if is_elementwise else _SCALES:
            sizes = {name: min(scale * size, largest) for name, size in typical.items()}
            for _ in range(1 if min(values[name].size for name in varied) >= 64 else _DRAWS):
                draw = {name: ranges.draw(name, values[name], size) for name, size in sizes.items()}
                yield f"values of magnitude {max(sizes.values()):.2g}", values | draw
        for bound in sorted(each for each in self._bounds() if 0 < abs(each) < largest)[:_DRAWS]:
            for mean in (0.9 * bound, 1.1 * bound):
                draw = {name: ranges.draw(name, values[name], abs(bound) / 50, mean) for name in varied}
                yield f"values near {bound:.3g}", values | draw

    @property
    def _has_halves(self) -> bool:
        return any(cutter.has_halves for cutter in self._region.cutters)

    def _bounds(self) -> set[float]:
        """What only one side clips at or compares with."""
        old, new = (
            {
                float(value.item())
                for node in nodes
                for name in node.inputs * (node.op_type in _TAKES_BOUNDS)
                if (value := node.scope.constant(name, 1)) is not None and is_float(value) and value.size
            }
            for nodes in (self._region.old, self._region.new)
        )
        return old ^ new

    def _table_rows(self) -> tuple[int, int] | None:
        """If the old side only looks up rows of a constant: how many it has, and their size."""
        nodes = self._region.computing(0)
        if [node.op_type for node in nodes] != ["Gather"] or nodes[0].attribute("axis"):
            return None
        table = nodes[0].scope.constant_tensor(nodes[0].input(0))
        dims = list(table.dims) if table else []
        return (dims[0], math.prod(dims[1:])) if dims[1:] and all(dims) else None
