"""The changes that cause a difference in the outputs, ranked by what undoing each does."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import median

import numpy as np

from onnxdiff.comparator.culprits.effects import NO_EFFECT, Case, OutputError, Replay, case_of, share_removed
from onnxdiff.comparator.culprits.examination import Examination
from onnxdiff.comparator.culprits.keep_in_float import keep_in_float
from onnxdiff.comparator.culprits.non_finite import origin
from onnxdiff.comparator.culprits.records import Blame, Suspect, suspect
from onnxdiff.comparator.culprits.runtimes import Bisector
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.parts import Cutter
from onnxdiff.comparator.tolerance import is_float
from onnxdiff.errors import RunError
from onnxdiff.model import Node
from onnxdiff.util import progress

MOST_CULPRITS = 20

_FIRST_RUNS, _RUNS_PER_SAMPLE, _MOST_RUNS = 12, 16, 512
_FEWEST_ROWS, _TELLING_SAMPLES = 4, 4
_FINALISTS, _MOST_JOINED, _MOST_BISECTIONS, _ADVICE_SAMPLES = 6, 2, 3, 8
_HELD_BYTES = 256 << 20
# Shares of the output error.
_ALL, _MOST, _SOME = 0.99, 0.5, 0.1


def blame(judgement: Judgement) -> Blame | None:
    """For the outputs that differ. None if there is none, or the models do not run once taken apart."""
    if not (judgement.worst and (examination := judgement.examination(judgement.worst.feeds))):
        return None
    with suppress(RunError):
        return _Search(judgement, examination).run()
    return None


def _budget(judgement: Judgement) -> int:
    """A given batch counts as its rows."""
    given = [value for value in judgement.samples.given.values() if isinstance(value, np.ndarray)]
    rows = min((len(value) for value in given if value.ndim > 1), default=1)
    samples = max(1 + judgement.later_samples, rows if rows >= _FEWEST_ROWS else 1)
    return min(_FIRST_RUNS + _RUNS_PER_SAMPLE * (samples - 1), _MOST_RUNS)


def _without_labels(examination: Examination, outputs: list[ValuePair]) -> list[ValuePair]:
    """Unless one has a cause of its own. The error of a class number would drown that of the scores."""
    causes, values = examination.causes(), examination.run.values
    floats = [pair for pair in outputs if is_float(values[pair][0])]
    known = {region for pair in floats for region in causes[pair.new[1]]}
    is_known = bool(known) and examination.comparator.has_one_runtime
    return [p for p in outputs if p in floats or not (is_known and known.issuperset(causes[p.new[1]]))]


class _Search:
    def __init__(self, judgement: Judgement, examination: Examination) -> None:
        self._examination = examination
        examination.split()
        changes = [suspect(examination, region, examination.own[region]) for region in examination.changes]
        self._blame = Blame(examination, changes, _budget(judgement))
        differing = [pair for pair, each in judgement.outputs.items() if each.differs or each.exceeded]
        self._outputs = _without_labels(examination, differing)
        self._first = case_of(examination, examination.run.feeds, self._outputs)
        # Other samples may take other branches.
        others = () if examination.flat.steering else judgement.typical
        self._others = [feeds for feeds in others if feeds is not examination.run.feeds]
        self._sums: dict[Suspect, list[OutputError]] = defaultdict(lambda: [OutputError()] * 3)

    def run(self) -> Blame:
        blame, examination = self._blame, self._examination
        names = [pair.new[1] for pair in self._outputs]
        start = origin(examination, names) if self._first.error.lost else None
        blame.not_finite_at = next(iter(examination.in_files([start] if start else [])), None)
        causes = examination.causes()
        before = {region for name in names for region in causes[name]}
        suspects = [c for c in blame.changes if c.region in before and (c.own.is_faulty or c.own.error)]
        suspects.sort(key=lambda c: (start not in c.region.new, not c.own.is_faulty, -c.own.error))
        with suppress(RunError):
            self._measure(suspects)
            suspects = self._with_joined(suspects)
        if not examination.comparator.has_one_runtime:
            suspects = self._with_bisected(suspects)
        ranked = _ranked(examination, suspects, start, is_lost=bool(self._first.error.lost))
        blame.culprits = ranked[:MOST_CULPRITS]
        with suppress(RunError):
            blame.keep_in_float = keep_in_float(blame, self._cases(0, _ADVICE_SAMPLES))
        return blame

    def _cases(self, start: int, stop: int) -> Iterator[Case]:
        """The worst sample, then others at random."""
        yield from [self._first] * (not start)
        for feeds in self._others[max(start - 1, 0) : stop - 1]:
            yield case_of(self._examination, feeds, self._outputs)

    def _measure(self, suspects: Sequence[Suspect]) -> None:
        """Successive halving: the better half goes on to more samples, while there are samples and runs."""
        blame = self._blame
        alive = suspects[: max(_FIRST_RUNS, blame.budget // 6) if self._others else blame.budget]
        blame.samples = 0
        while alive and (left := 1 + len(self._others) - blame.samples):
            rounds = 1 + max(0, math.ceil(math.log2(len(alive) / _FINALISTS)))
            if not (affordable := (blame.budget - blame.runs) // len(alive)):
                break
            # The worst sample is no typical one, so it never decides alone.
            count = min(max(affordable // rounds, 1 if blame.samples else 2), affordable, left)
            is_explained = self._undo_each(alive, blame.samples, blame.samples + count)
            blame.samples += count
            if is_explained or not alive[1:]:
                break
            alive = _better_half(alive, blame.samples)
        blame.samples = max(blame.samples, 1)

    def _undo_each(self, suspects: Sequence[Suspect], start: int = 0, stop: int = 1) -> bool:
        """On those samples. It ends with True as soon as one change explains all of the worst."""
        total = len(suspects) * (stop - start)
        with progress.task("Undoing changes", total) as advance, progress.listening(None):
            for group in self._within_memory(suspects):
                replay = Replay(self._examination, (each.region for each in group))
                for case in self._cases(start, stop):
                    before = replay.start(case)
                    for each in group:
                        self._blame.runs += 1
                        if (after := replay.undo([each.region])) is not None:
                            errors = case.error, before, after
                            self._sums[each] = list(map(OutputError.plus, self._sums[each], errors))
                            each.effect = share_removed(*self._sums[each])
                        advance(1)
                        if case is self._first and (each.effect or 0) >= _ALL and not self._others:
                            return True
        return not start and any((each.effect or 0) >= _ALL for each in suspects)

    def _within_memory(self, suspects: Iterable[Suspect]) -> Iterator[list[Suspect]]:
        """A replay holds the values at each of its regions."""
        group, held = [], 0
        for each in suspects:
            group.append(each)
            if (held := held + self._examination.sizes.get(each.region, 0)) > _HELD_BYTES:
                yield group
                group, held = [], 0
        yield from [group] * bool(group)

    def _with_joined(self, suspects: list[Suspect]) -> list[Suspect]:
        """Two gross changes may be halves of one, like the transpositions around a node."""
        if any((each.effect or 0) >= _MOST for each in suspects):
            return suspects
        halves = [
            c.region for c in suspects[:_FIRST_RUNS] if c.own.error >= _MOST and (c.effect or 0) < _SOME
        ]
        for region, members in islice(self._examination.joined(halves), _MOST_JOINED):
            whole = suspect(self._examination, region, self._examination.own[region])
            self._blame.budget += 1
            self._undo_each([whole])
            if (whole.effect or 0) >= _SOME:
                suspects = [whole, *(each for each in suspects if each.region not in members)]
        return suspects

    def _with_bisected(self, suspects: list[Suspect]) -> list[Suspect]:
        """Where single nodes explain too little, or the runtime has shown too few values to cut at."""
        examination, blame, case = self._examination, self._blame, self._first
        sharp = [c for c in suspects if c.region.is_changed or not c.region.computing(1)[1:]]
        if sum(max(c.effect or 0, 0) for c in sharp if c.own.is_faulty) >= _MOST:
            return suspects
        tested = examination.cutters[1]
        side = tested.side._replace(runtime=examination.comparator.old.runtime)
        bisector = Bisector(
            Cutter(side, tested.options, tested.limited, case.new_feeds), tested, case.new_feeds
        )
        least, explained = 0.05 * min(case.error.lost + case.error.relative, 1), 0.0
        with suppress(RunError), progress.task("Bisecting", 1), progress.listening(None):
            for _ in range(_MOST_BISECTIONS):
                if explained >= 1 - _SOME or not (first := bisector.next_divergence(least)):
                    break
                found = []
                for region, own, inputs in chain([first], bisector.repeats(first.region)):
                    examination.note(region, inputs)
                    found.append(suspect(examination, region, own))
                nodes = {node for each in found for node in each.region.computing(1)}
                suspects = [c for c in suspects if c.region.is_changed or nodes.isdisjoint(c.region.new)]
                suspects += found
                blame.changes += found
                likeliest = sorted(found, key=lambda each: -each.own.error)[:_FIRST_RUNS]
                blame.budget += len(likeliest)
                self._undo_each(likeliest)
                explained += sum(each.effect or 0 for each in likeliest)
        blame.trials = bisector.trials
        return suspects


def _better_half(suspects: Sequence[Suspect], samples: int) -> list[Suspect]:
    """Undoing a change rounds all later values anew. Until samples average that out, own errors count too."""
    measured = [each for each in suspects if each.effect is not None]
    count = max(len(measured) // 2, _FINALISTS)
    largest = sorted(measured, key=lambda each: -each.own.error)[: count // 2 * (samples < _TELLING_SAMPLES)]
    return list(dict.fromkeys(largest + sorted(measured, key=lambda each: -(each.effect or 0))))[:count]


def _ranked(
    examination: Examination, suspects: list[Suspect], start: Node | None, *, is_lost: bool
) -> list[Suspect]:
    """By effect. Where several changes each ruin the outputs, undoing one does nothing: own error tells."""
    best = max((each.effect or 0 for each in suspects), default=0)
    usual = median(each.own.error for each in suspects) if suspects else 0.0
    largest = max((min(each.own.error, 1) for each in suspects), default=0.0)

    def is_gross(each: Suspect) -> bool:
        return each.own.error >= max(10 * usual, _MOST) or each.own.error == math.inf

    def is_origin(each: Suspect) -> bool:
        return start in each.region.new and each.own.error == math.inf

    def matters(each: Suspect) -> bool:
        if (each.effect or 0) > NO_EFFECT or is_origin(each):
            return True
        if each.effect is not None and (best >= 1 - _SOME or not examination.gives_floats(each.region)):
            return False
        return each.own.is_faulty and (each.own.error >= _SOME * largest or not (is_lost or best >= _MOST))

    def rank(each: Suspect) -> tuple[float, ...]:
        effect = each.effect if each.effect and each.effect > NO_EFFECT else 0
        return is_origin(each), max(effect, _SOME * is_gross(each)), each.own.error

    unrefuted = [each for each in suspects[:1] if each.effect is None or each.own.is_faulty]
    return sorted(filter(matters, suspects), key=rank, reverse=True) or unrefuted
