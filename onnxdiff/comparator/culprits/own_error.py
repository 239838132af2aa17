"""One region run alone: on the values that reach it in the old model, and on wide-ranging ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.comparator.comparator import Comparator, Pairing
from onnxdiff.comparator.conditioning import DRAWS, for_large, forgiven, is_always_doubtful
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.other_values import Draw, OtherValues
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.tolerance import (
    DEFAULT_RTOL,
    LAST_BITS,
    MASK_MAGNITUDE,
    NOISE_FLOOR,
    Closeness,
    combine,
    in_one_type,
    is_float,
    measure,
)
from onnxdiff.errors import RunError
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model.places import MAIN
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import limits
from onnxdiff.options import RunOptions

# A change that is just within the tolerance on one sample may be just beyond it on another.
_MARGIN = 4
_FLIPPED_SHARE = 0.02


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
            value = np.where(np.isfinite(value), np.clip(value, *limits(dtype)), value)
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

    def _measure(self, name: str, expected: Any, actual: Any, floor: float = NOISE_FLOOR) -> Closeness:
        found = measure(*in_one_type(expected, actual), RunOptions(), floor)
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
        runs = partial(self._expected, limited=True), lambda _: self._actual(limited=True)
        draws, options = self._ranges.alike(values, DRAWS), RunOptions(rtol=rtol or None)
        return is_always_doubtful(name, (expected[name], actual[name]), runs, values, draws, options)

    def wide_difference(self, values: Feeds, options: RunOptions) -> tuple[str, Closeness] | None:
        """Words for other values on which it differs, and by how much. `options` may only loosen."""
        for words, draw, floor, is_exact in self._draws(values):
            # What the old nodes reject is no valid input, and the new ones may have limits of their own.
            with suppress(RunError):
                expected, actual = self._expected(draw, limited=True), self._actual(limited=True)
                found = self._first_beyond(expected, actual, options, floor)
                if found and not is_exact:
                    kept = forgiven(partial(self._expected, limited=True), draw, expected, actual)
                    found = self._first_beyond(expected, kept, options, floor)
                if found:
                    return words, found
        return None

    def _first_beyond(
        self, expected: Feeds, actual: Feeds, options: RunOptions, floor: float
    ) -> Closeness | None:
        each = (
            self._beyond(name, *in_one_type(expected[name], actual[name]), options, floor)
            for name in expected
        )
        return next(filter(None, each), None)

    def _beyond(self, name: str, old: Any, new: Any, options: RunOptions, floor: float) -> Closeness | None:
        if is_float(old) and getattr(new, "shape", None) == old.shape and is_float(new):
            # A score added to the lowest float16 is -inf, and masks as well as before.
            is_mask = (np.maximum(old, new) <= -MASK_MAGNITUDE) & self._region.has_halves
            new = np.where(np.isfinite(old) & ~is_mask, new, old)
        if (found := self._measure(name, old, new, floor)).agrees or found.mismatch:
            return None if found.agrees else found
        large = for_large(old, RunOptions(rtol=max(_MARGIN * found.rtol, options.rtol or 0) or None))
        if measure(old, new, large, floor).agrees or (options.atol and found.max_abs <= options.atol):
            return None
        nodes = (*self._region.old, *self._region.new)
        if isinstance(old, np.ndarray) and any(n.op_type in traits.ROUNDS - traits.CASTS for n in nodes):
            # A few elements always lie at a step.
            is_apart = ~np.isclose(old.astype(float), new.astype(float), 1e-2, equal_nan=True)
            return (
                found
                if is_apart.sum() > max(old.size > 1 or self._region.has_halves, _FLIPPED_SHARE * old.size)
                else None
            )
        return found

    def _draws(self, values: Feeds) -> Iterator[Draw]:
        others = OtherValues(self._region, values, self._ranges)
        yield from others.indices()
        # What only one side reads may follow from the rest, and would no longer fit it.
        shared = set(self.old.inputs).intersection(self._region.reads.values())
        if not any(name not in shared and self._ranges.is_data(name) for name in values):
            yield from others.numbers()
