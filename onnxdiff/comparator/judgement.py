"""Whether two models agree: the loop over samples, and the verdict on each output."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxdiff.comparator.comparator import Comparator, Comparison
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.statistics import Statistics
from onnxdiff.comparator.tolerance import DEFAULT_RTOL, Closeness, combine, doubtful
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.runtime import Observer

if TYPE_CHECKING:
    from onnxdiff.comparator.culprits.boundaries import Region
    from onnxdiff.comparator.culprits.examination import Examination

KEPT_SAMPLES, KEPT_BYTES = 48, 8 << 20
"""Beside the worst, a random choice of the samples that differ is kept for the search for culprits."""

Watching = Callable[[], AbstractContextManager[Observer | None]]


class Sample(NamedTuple):
    label: str
    feeds: Feeds
    error: float = 0.0


@dataclass
class Output:
    statistics: Statistics
    closeness: Closeness | None = None
    """On the sample where it does worst. It agrees only if it does on all."""
    sample: str = ""
    amplifier: Node | None = None
    """It is beyond the tolerance, but only since this old node amplifies rounding."""
    exceeded: list[tuple[str, float]] = field(default_factory=list)
    """The thresholds that it misses, with its figures."""
    doubt: str = ""
    """Why its agreement shows nothing."""

    @property
    def differs(self) -> bool:
        return bool(self.closeness and not self.closeness.agrees and not self.amplifier)


class LatentChange(NamedTuple):
    """It agrees on the samples, and not on other values."""

    examination: Examination
    region: Region
    values: str
    closeness: Closeness | None
    """None if it could not be shown: `values` then names a limit that none has reached."""


class Judgement:
    """Of `convert`, `compare --run` and the gate alike, on one runtime or two."""

    def __init__(self, comparator: Comparator, samples: Samples) -> None:
        self.comparator, self.samples = comparator, samples
        graph = comparator.old.model.graph
        self.outputs = {pair: Output(Statistics(graph, pair.old[1])) for pair in comparator.outputs}
        self.first: Comparison | None = None
        self.obstacle = ""
        """Why the old model did not run on the first sample, or on some other that was given."""
        self.failure = ""
        """Why the new model did not run where the old one did."""
        self.failed_on: Feeds | None = None
        self.labels: list[str] = []
        """Of the first given sample and of the generated ones."""
        self.later_samples = 0
        """How many were given after the first."""
        self.blank_samples = 0
        """How many of the given ones show nothing."""
        self.generated_for = Counter(samples.generated)
        """For each input, how many of the given samples lack it."""
        self.worst: Sample | None = None
        """Of those on which an output is beyond the tolerance."""
        self.typical: list[Feeds] = []
        self._differing, self._random = 0, Random(0)
        self.entered: tuple[set[Hashable], ...] = set(), set()
        self.latent: list[LatentChange] = []
        self._examined: tuple[Feeds, Examination | None] | None = None
        options = comparator.options
        self._is_by_default = options.rtol is None and options.atol is None
        self._is_changed = not (comparator.pairing and comparator.pairing.is_identical)

    @property
    def differs(self) -> bool:
        return any(output.differs or output.exceeded for output in self.outputs.values())

    @property
    def closeness(self) -> Closeness:
        """Of all outputs on all samples."""
        found = combine(output.closeness for output in self.outputs.values() if output.closeness)
        return replace(
            found, max_abs=max((each.statistics.max_abs for each in self.outputs.values()), default=0)
        )

    def first_divergence(self, pair: ValuePair) -> Node | None:
        """The first old node before that output whose result disagrees, on the worst sample."""
        if not (self.worst and (examination := self.examination(self.worst.feeds))):
            return None
        starts = (examination.in_files(region.computing(0)) for region in examination.divergences(pair))
        return next((nodes[-1] for nodes in starts if nodes), None)

    def rtol(self, pair: ValuePair) -> float:
        """The one that an output is judged with."""
        assert self.first
        found, given = self.outputs[pair].closeness, self.comparator.options.rtol
        if given is not None or (found and found.rtol):
            return found.rtol if found and given is None else given or 0.0
        value = self.first.values[pair][0]
        return DEFAULT_RTOL.get(value.dtype.name if isinstance(value, np.ndarray) else "float32", 0.0)

    def start(self, *, inner: bool = False, watching: Watching = nullcontext) -> None:
        """The first sample. Each try is within `watching`, which may give the old model an observer."""
        try:
            self.first = self._completed(self.samples, inner, watching)
        except RunError as error:
            self.obstacle = str(error)
            return
        self.labels.append(self.samples.label)
        self.blank_samples += not self.first.closeness.conclusive
        self._take(self.samples.label, self.first)

    def finish(self) -> None:
        """The other given samples, one at a time, and the thresholds."""
        for samples in self.samples.later() if self.first else ():
            self.later_samples += 1
            self.generated_for.update(samples.generated)
            try:
                self._take(samples.label, run := self._completed(samples))
                self.blank_samples += not run.closeness.conclusive
            except RunError as error:
                self.obstacle = self.obstacle or f"{samples.label}: {error}"
        self._apply_thresholds()

    def _apply_thresholds(self) -> None:
        for output in self.outputs.values():
            bounded = output.statistics.bounded(self.comparator.options.thresholds)
            output.exceeded = [(name, figure) for name, figure, is_within in bounded if not is_within]

    def challenge(self) -> None:
        """While the outputs agree: other kinds of generated sample, then each change on wide-ranging values.

        A conversion has no need of this, since it verifies each of its rewrites alone.
        """
        if not self.first or self.differs:
            return
        is_plain = not self._is_changed and self.comparator.has_one_runtime
        if is_plain and all(output.statistics.samples for output in self.outputs.values()):
            return
        branches = self._other_branches(self.first.feeds)
        self._try(self._other_kinds(self.first.feeds))
        self._apply_thresholds()
        if not self.differs:
            self._look_behind([self.first.feeds, *branches])

    def _other_branches(self, base: Feeds) -> list[Feeds]:
        taken = []
        for words, guesses in self.samples.other_branches(base):
            for samples in guesses if not self.differs else ():
                with suppress(RunError):
                    taken.append((run := self._completed(samples, inner=True)).feeds)
                    self.labels.append(words)
                    self._take(words, run)
                    break
        return taken

    def _other_kinds(self, base: Feeds) -> Iterator[tuple[str, Feeds]]:
        # A tolerance of the user's is meant for the model's own magnitudes.
        takes_large = self._is_by_default and self.comparator.has_one_runtime
        takes_large &= not self.comparator.options.thresholds
        yield from self.samples.other_kinds(base, large=takes_large)
        may_grow = self._is_changed and self.comparator.has_one_runtime and not self.samples.given
        if may_grow and not self.differs and (examination := self.examination(base)):
            # Larger inputs are slow. They are for a change that differs unseen, or that may count positions.
            is_unseen = self._has_faulty_change(base)
            if is_unseen or not all(map(examination.reads_floats, examination.changes)):
                yield from islice(self.samples.larger(base), None if is_unseen and takes_large else 1)

    def _try(self, samples: Iterable[tuple[str, Feeds]]) -> None:
        for words, feeds in samples:
            if self.differs:
                return
            with suppress(RunError):
                run = self._limited.compare(feeds)
                if run.failure and not self.failure:
                    self.failure, self.failed_on = f"{run.failure.rstrip('.')}, on {words}", feeds
                if not run.failure and not self._is_ill_conditioned(run):
                    self.labels.append(words)
                    self._take(words, run, is_challenge=True)

    def _is_ill_conditioned(self, run: Comparison) -> bool:
        """Made-up values may overflow the old model, or have it magnify what is within the tolerance."""
        if run.closeness.agrees or not self._is_by_default or not self.comparator.has_one_runtime:
            return False
        return not self._has_faulty_change(run.feeds)

    def _has_faulty_change(self, feeds: Feeds) -> bool:
        examination = self.examination(feeds)
        return bool(examination and any(examination.own[region].is_faulty for region in examination.changes))

    @cached_property
    def _limited(self) -> Comparator:
        return self.comparator if self.comparator.limited else replace(self.comparator, limited=True)

    def _completed(
        self, samples: Samples, inner: bool = False, watching: Watching = nullcontext
    ) -> Comparison:
        comparator = self._limited if samples.limited else self.comparator

        def attempt(feeds: Feeds) -> Comparison:
            with watching() as observe:
                run = comparator.compare(feeds, inner=inner, observe=observe)
            if run.failure:
                # Easier sizes may show more, but do not undo this.
                self.failure = self.failure or run.failure
                self.failed_on = self.failed_on or feeds
                raise RunError(run.failure)
            return run

        return samples.first_that_runs(attempt, _is_conclusive)

    def _take(self, label: str, run: Comparison, *, is_challenge: bool = False) -> None:
        """A sample that was made to challenge the models stays out of the figures, unless it shows more."""
        for seen, entered in zip(self.entered, run.entered, strict=False):
            seen |= entered
        error, thresholds = -1.0, self.comparator.options.thresholds
        for pair, measured in run.outputs:
            output, (old, new) = self.outputs[pair], run.values[pair]
            statistics = output.statistics
            statistics.note_spread(old)
            if thresholds:
                statistics.add(label, measured, old, new)
            found, amplifier = self._verdict(output, pair, measured, run)
            if not thresholds:
                if is_challenge and statistics.samples and (found.agrees or amplifier):
                    continue
                statistics.add(label, measured, old, new)
            statistics.differing += not found.agrees
            if not output.closeness or _rank(found, amplifier) > _rank(output.closeness, output.amplifier):
                output.closeness, output.sample, output.amplifier = found, label, amplifier
            if not (found.agrees or amplifier) or (thresholds and measured.max_abs):
                error = max(error, found.relative)
        if error >= 0:
            self._keep(Sample(label, run.feeds, error), is_borrowed=run is not self.first)

    def _keep(self, sample: Sample, *, is_borrowed: bool) -> None:
        """An iterator may fill the same arrays again."""
        self._differing += 1
        size = sum(getattr(value, "nbytes", 0) for value in sample.feeds.values())
        room = min(KEPT_SAMPLES, KEPT_BYTES // max(size, 1))
        slot = len(self.typical) if len(self.typical) < room else self._random.randrange(self._differing)
        is_worst = not self.worst or sample.error > self.worst.error
        if is_borrowed and self.later_samples and (is_worst or slot < room):
            sample = sample._replace(feeds=deepcopy(sample.feeds))
        if slot < room:
            self.typical[slot : slot + 1] = [sample.feeds]
        if is_worst:
            self.worst = sample

    def _verdict(
        self, output: Output, pair: ValuePair, found: Closeness, run: Comparison
    ) -> tuple[Closeness, Node | None]:
        """The tolerance decides, unless the changes, each run alone, say otherwise."""
        options = self.comparator.options
        if (
            self._is_by_default
            and found.max_abs < math.inf
            and any(output.statistics.bounded(options.thresholds))
        ):
            return replace(found, agrees=True), None
        if not found.max_abs:
            return found, None
        if not found.agrees:
            may_be_rounding = self._is_by_default and self.comparator.has_one_runtime and not output.differs
            return found, self._amplifier(pair, found, run) if may_be_rounding else None
        if doubtful(*run.values[pair], options) is None or not (examination := self.examination(run.feeds)):
            return found, None
        if self.comparator.has_one_runtime:
            is_faulty = any(examination.own[region].is_faulty for region in examination.causes()[pair.new[1]])
        else:
            is_faulty = examination.whole(pair).is_faulty
        return replace(found, agrees=not is_faulty), None

    def _amplifier(self, pair: ValuePair, found: Closeness, run: Comparison) -> Node | None:
        """If every change before the output agrees alone, and rounding explains the rest."""
        if not (examination := self.examination(run.feeds)):
            return None
        errors = [examination.own[region] for region in examination.causes()[pair.new[1]]]
        if not errors or any(own.is_faulty or not own.is_conclusive for own in errors):
            return None
        starts = examination.divergences(pair)
        nodes = [examination.in_files(region.computing(0)) for region in starts]
        if not (nodes and all(nodes)):
            return None
        steps = [[node for node in each if node.op_type in traits.ROUNDS] for each in nodes]
        if all(steps):
            return steps[0][0]
        # What an optimizer gets wrong in the whole model may not show in any part.
        runtime = self.comparator.new.runtime
        is_exact = runtime.observes_nodes or runtime.as_deployed is not runtime
        is_last_bits = all(own.is_last_bits for own in errors)
        return nodes[0][-1] if is_exact and is_last_bits and found.max_abs < math.inf else None

    def examination(self, feeds: Feeds) -> Examination | None:
        """None if the models, taken apart, do not run. The last one is kept."""
        from onnxdiff.comparator.culprits.examination import Examination

        if not self._examined or self._examined[0] is not feeds:
            self._examined = feeds, None
            run = self.first if self.first and self.first.feeds is feeds and self.first.inner else None
            with suppress(RunError):
                comparator = self._limited if self.samples.limited else self.comparator
                examination = Examination(comparator, feeds, run)
                if comparator.has_one_runtime:
                    examination.changes  # noqa: B018
                self._examined = feeds, examination
        return self._examined[1]

    def _look_behind(self, samples: list[Feeds]) -> None:
        """For the changes that the outputs do not vouch for."""
        blind = {
            pair.new[1]: why for pair, output in self.outputs.items() if (why := self._blindness(output))
        }
        by_name = {pair.new[1]: output for pair, output in self.outputs.items()}
        known: set[object] = set()
        for examination in filter(None, map(self.examination, samples if self._is_changed else ())):
            causes = examination.causes(if_differing=False)
            seen = {region for name in causes.keys() - blind.keys() for region in causes[name]}
            for name, why in blind.items():
                errors = [(examination.own[r], r) for r in causes[name] if r not in seen]
                if by_name[name].statistics.samples:
                    is_hiding = any(own.is_faulty and examination.gives_floats(r) for own, r in errors)
                else:
                    is_hiding = any(own.is_faulty or not own.is_conclusive for own, _ in errors)
                by_name[name].doubt = by_name[name].doubt or why * is_hiding
            for region, values, found in examination.differing_on_other_values():
                if (
                    key := tuple(node.where for node in examination.in_files((*region.old, *region.new)))
                ) not in known:
                    known.add(key)
                    self.latent.append(LatentChange(examination, region, values, found))

    def _blindness(self, output: Output) -> str:
        """Why a change before it could go unseen."""
        statistics = output.statistics
        if not statistics.samples:
            return "is empty, NaN or infinite in both models"
        if statistics.min_cosine is None:
            return "holds only labels for generated inputs" * (not self.samples.given)
        return "is constant in both models" * statistics.is_constant


def _rank(found: Closeness, amplifier: Node | None) -> tuple[float, ...]:
    return not (found.agrees or amplifier), not found.agrees, found.conclusive, found.relative


def _is_conclusive(run: Comparison) -> bool:
    """Some outputs are empty by design, and other values would not change that."""
    rest = (found for pair, found in run.outputs if not _is_empty(run.values[pair][0]))
    return run.closeness.conclusive and all(found.conclusive for found in rest)


def _is_empty(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.size
