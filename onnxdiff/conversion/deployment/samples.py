"""The samples that a model has to pass on a runtime, and the reference's outputs for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from onnxdiff.comparator.tolerance import measure
from onnxdiff.conversion.deployment.windows import is_too_small
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model
from onnxdiff.opsets.types import shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session

_OTHER_SIZES = 3
_MOST_GUESSES = 12


class Sample(NamedTuple):
    words: str
    feeds: Feeds
    expected: Feeds
    is_given: bool = False
    has_other_sizes: bool = False
    detour: tuple[str, ...] = ()
    """The outputs of an If that is made to take its other branch."""


class Reference:
    """The source on the runtime that `--runtime` names. A generated sample that it rejects is left out."""

    def __init__(self, source: Model, options: RunOptions) -> None:
        self.model, self._options = source, options
        self._samples = Samples([source], options)

    @cached_property
    def first(self) -> Sample:
        """Raises `RunError` if the source gives no conclusive outputs."""
        return self._completed(self._samples)

    @cached_property
    def generated(self) -> list[Sample]:
        """Other values, padding, each other branch, and other sizes."""
        base, samples = self.first.feeds, self._samples
        unlike = Samples(
            [self.model], replace(self._options, inputs=None, dims=self._sizes(), seed=self._options.seed + 1)
        )
        found = list(islice(self._accepted("other values", islice(unlike, 2)), 1))
        for words, feeds in unlike.other_kinds(found[0].feeds, large=False) if found else ():
            found += self._accepted(words, [feeds]) if words != "other sizes" else ()
        for words, guesses in samples.other_branches(base):
            found += islice(self._accepted(words, (f for each in guesses for f in islice(each, 2))), 1)
        sizes = islice(samples.other_sizes(base), _MOST_GUESSES)
        # Sizes that small count only if the user's own are.
        is_small = partial(is_too_small, self.model, options=self._options)
        resized = self._accepted("other sizes", sizes, lambda feeds: is_small(feeds) and not is_small(base))
        return found + [sample._replace(has_other_sizes=True) for sample in islice(resized, _OTHER_SIZES)]

    def later(self) -> Iterator[Sample]:
        """The other given samples, one at a time. Raises `RunError` for one that the source rejects."""
        if self._options.inputs is not None:
            yield from map(self._completed, Samples([self.model], self._options).later())

    def _sizes(self) -> dict[str, int]:
        feeds = self.first.feeds
        return {
            dim: size
            for value in self.model.proto.graph.input
            for dim, size in zip(
                shape_of(value.type) or (), np.shape(feeds.get(value.name, ())), strict=False
            )
            if isinstance(dim, str) and value.type.HasField("tensor_type")
        }

    def _completed(self, samples: Samples) -> Sample:
        def attempt(feeds: Feeds) -> Sample:
            return Sample(samples.label, feeds, self.run(feeds, samples.limited), bool(samples.given))

        if not self._is_conclusive(sample := samples.first_that_runs(attempt, self._is_conclusive)):
            raise RunError(f"on {samples.label} every output is NaN, infinite or empty")
        return sample

    def _accepted(
        self, words: str, guesses: Iterable[Feeds], is_unfit: Callable[[Feeds], bool] | None = None
    ) -> Iterator[Sample]:
        for feeds in guesses:
            with suppress(RunError):
                if is_unfit and is_unfit(feeds):
                    continue
                sample = Sample(words, feeds, self.run(feeds))
                if self._is_conclusive(sample) and is_finite(sample) >= is_finite(self.first):
                    yield sample

    def run(self, feeds: Feeds, limited: bool = True) -> Feeds:
        # A session that is used again keeps the weights in memory.
        return open_session(self.model, self._options, limited=limited).run(feeds)

    def _is_conclusive(self, sample: Sample) -> bool:
        return any(measure(value, value, self._options).conclusive for value in sample.expected.values())


def is_finite(sample: Sample) -> bool:
    """Runtimes may part on what made-up values have turned into NaN."""
    arrays = (value for value in sample.expected.values() if isinstance(value, np.ndarray))
    return all(np.isfinite(value).all() for value in arrays if value.dtype.kind not in "OUS")
