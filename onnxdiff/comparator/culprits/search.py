"""The changes that cause a difference in the outputs, ranked by what undoing each does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from statistics import median
from typing import NamedTuple

from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.effects import Case, OutputError, Replay, case_of, share_removed
from onnxdiff.comparator.culprits.examination import Examination
from onnxdiff.comparator.culprits.non_finite import origin
from onnxdiff.comparator.culprits.own_error import OwnError
from onnxdiff.comparator.culprits.runtimes import partings
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.comparator.parts import Cutter
from onnxdiff.errors import RunError
from onnxdiff.model import Node
from onnxdiff.util import progress

FLOAT16_LIMIT = 65504.0
MOST_CULPRITS = 20

_FIRST_RUNS, _RUNS_PER_SAMPLE, _MOST_RUNS = 12, 8, 256
_FINALISTS, _KEPT_IN_FLOAT, _MOST_PARTINGS = 8, 3, 3
_ALL, _MOST, _SOME, _NOTHING = 0.99, 0.5, 0.1, 0.002
_QUANTIZED = re.compile(r"[Qq]uantize|Integer|NBits|Bnb4|^Q[A-Z]")


@dataclass(eq=False)
class Culprit:
    region: Region
    own: OwnError
    old: list[Node]
    new: list[Node]
    """Both in the files, without Constant nodes and those that compute just as before."""
    effect: float | None = None


class KeepInFloat(NamedTuple):
    nodes: list[Node]
    is_quantized: bool
    """Otherwise the new model is in half precision."""
    error: float
    remaining: float
    """The outputs' relative error now, and with those nodes as in the old model."""


@dataclass
class Blame:
    examination: Examination
    changes: list[Culprit]
    """All that ran alone, in running order."""
    budget: int
    """The most runs with a change undone."""
    culprits: list[Culprit] = field(default_factory=list)
    runs: int = 0
    trials: int = 0
    """Of parts of the model, in bisection."""
    samples: int = 1
    keep_in_float: KeepInFloat | None = None
    not_finite_at: Node | None = None


def blame(judgement: Judgement) -> Blame | None:
    """For the outputs that differ. None if there is none, or the models do not run once taken apart."""
    if not (judgement.worst and (examination := judgement.examination(judgement.worst[0].feeds))):
        return None
    with suppress(RunError):
        return _Search(judgement, examination).run()
    return None


def described(examination: Examination, region: Region, own: OwnError) -> Culprit:
    def of(nodes: Iterable[Node]) -> list[Node]:
        return examination.in_files(node for node in nodes if node.op_type != "Constant")

    same = region.same if region.is_changed else ()
    old, new = ([node for node in nodes if node not in same] for nodes in (region.old, region.new))
    if region.cutters[0] is not examination.cutters[0]:
        old = examination.counterparts(region.computing(1))
    served = [node for name in region.gives for node in examination.served.get(name, ())]
    return Culprit(region, own, of(dict.fromkeys(old or examination.counterparts(served))), of(new))


class _Search:
    def __init__(self, judgement: Judgement, examination: Examination) -> None:
        self._examination = examination
        examination.split()
        changes = [described(examination, region, examination.own[region]) for region in examination.changes]
        given = 1 + judgement.later_samples
        self._blame = Blame(
            examination, changes, min(_FIRST_RUNS + _RUNS_PER_SAMPLE * (given - 1), _MOST_RUNS)
        )
        self._outputs = [
            pair for pair, output in judgement.outputs.items() if output.differs or output.exceeded
        ]
        # Other samples may take other branches.
        self._others = [] if examination.flat.steering else judgement.worst[1:]
        self._cases = [case_of(examination, judgement.worst[0].feeds, self._outputs)]

    def run(self) -> Blame:
        blame, examination, first = self._blame, self._examination, self._cases[0]
        names = [pair.new[1] for pair in self._outputs]
        start = origin(examination, names) if first.error.lost else None
        blame.not_finite_at = next(iter(examination.in_files([start] if start else [])), None)
        causes = examination.causes()
        before = {region for name in names for region in causes[name]}
        suspects = [c for c in blame.changes if c.region in before and (c.own.is_faulty or c.own.error)]
        suspects.sort(key=lambda c: (start not in c.region.new, not c.own.is_faulty, -c.own.error))
        with suppress(RunError):
            self._measure(suspects)
        if not examination.comparator.has_one_runtime:
            suspects = self._with_partings(suspects)
        blame.culprits = _ranked(examination, suspects, start)[:MOST_CULPRITS]
        with suppress(RunError):
            blame.keep_in_float = self._keep_in_float()
        return blame

    def _measure(self, suspects: Sequence[Culprit]) -> None:
        """Many on the worst sample, then the finalists on the next worst."""
        blame = self._blame
        chosen = suspects[: max(_FIRST_RUNS, blame.budget // 2) if self._others else blame.budget]
        if not chosen:
            return
        replay = Replay(self._examination, (culprit.region for culprit in chosen))
        sums = {culprit: [OutputError()] * 3 for culprit in chosen}

        def undo_each(case: Case, culprits: Sequence[Culprit]) -> None:
            with progress.task("Undoing changes", len(culprits)) as advance, progress.listening(None):
                before = replay.start(case)
                for culprit in culprits:
                    blame.runs += 1
                    if (after := replay.undo([culprit.region])) is not None:
                        sums[culprit] = list(
                            map(OutputError.plus, sums[culprit], (case.error, before, after))
                        )
                        culprit.effect = share_removed(*sums[culprit])
                    advance(1)
                    if (culprit.effect or 0) >= _ALL and case is self._cases[0]:
                        return

        undo_each(self._cases[0], chosen)
        measured = sorted((c for c in chosen if c.effect is not None), key=lambda c: -(c.effect or 0))
        finalists = measured[:_FINALISTS]
        for sample in self._others if finalists[1:] else ():
            if blame.runs + len(finalists) <= blame.budget:
                self._cases.append(case_of(self._examination, sample.feeds, self._outputs))
                undo_each(self._cases[-1], finalists)
        blame.samples = len(self._cases)

    def _with_partings(self, suspects: list[Culprit]) -> list[Culprit]:
        """Where single nodes explain too little, or the runtime has shown too few values to cut at."""
        examination, blame, case = self._examination, self._blame, self._cases[0]
        sharp = [
            c for c in suspects if c.own.is_faulty and (c.region.is_changed or not c.region.computing(1)[1:])
        ]
        if sum(max(c.effect or 0, 0) for c in sharp) >= _MOST:
            return suspects
        tested = examination.cutters[1]
        side = tested.side._replace(runtime=examination.comparator.old.runtime)
        reference, explained = Cutter(side, tested.options, tested.limited, case.new_feeds), 0.0
        least = 0.05 * (1 if case.error.lost else min(case.error.relative, 1))
        with suppress(RunError), progress.task("Bisecting", 1), progress.listening(None):
            for region, own, inputs, trials in islice(
                partings(reference, tested, case.new_feeds, least), _MOST_PARTINGS
            ):
                blame.trials += trials
                examination.note_types(inputs)
                found, nodes = described(examination, region, own), set(region.computing(1))
                suspects = [c for c in suspects if c.region.is_changed or nodes.isdisjoint(c.region.new)]
                suspects.append(found)
                blame.changes.append(found)
                replay = Replay(examination, [region])
                before, blame.runs = replay.start(case), blame.runs + 1
                if (after := replay.undo([region])) is not None:
                    found.effect = share_removed(case.error, before, after)
                if (explained := explained + (found.effect or 0)) >= 1 - _SOME:
                    break
        return suspects

    def _keep_in_float(self) -> KeepInFloat | None:
        blame, (old, new) = self._blame, self._examination.cutters
        is_halved = new.has_halves and not old.has_halves
        lowered = [c for c in blame.changes if _is_quantized(c.region) or (is_halved and c.region.is_changed)]
        if not blame.culprits or blame.culprits[0] not in lowered:
            return None
        if self._cases[0].error.lost:
            # What float16 cannot hold has to stay wide for as long as it is that large.
            too_large = {n for c in lowered if c.own.half_peak > FLOAT16_LIMIT for n in c.region.gives}
            chosen = [
                c for c in lowered if c.own.error == math.inf or not too_large.isdisjoint(c.region.reads)
            ]
            chosen += [c for c in blame.culprits if (c.effect or 0) > _NOTHING]
        else:
            chosen = [c for c in blame.culprits if c in lowered and c.old and (c.effect or 0) > _NOTHING]
            chosen = chosen[:_KEPT_IN_FLOAT]
        nodes = list(dict.fromkeys(node for culprit in chosen for node in culprit.old))
        if not nodes or not all(node.proto.name for node in nodes):
            return None
        kept = set(nodes)
        undone = {c.region for c in lowered if c in chosen or (c.old and kept.issuperset(c.old))}
        replay, error, remaining = Replay(self._examination, undone), OutputError(), OutputError()
        for case in self._cases:
            replay.start(case)
            if (after := replay.undo(undone, saturates=False)) is None:
                return None
            error, remaining = error.plus(case.error), remaining.plus(after)
        now, then = (
            math.inf if each.lost else each.relative / len(self._cases) for each in (error, remaining)
        )
        return KeepInFloat(nodes, _is_quantized(chosen[0].region), now, then) if then < now else None


def _is_quantized(region: Region) -> bool:
    old, new = (any(_QUANTIZED.search(n.op_type) for n in nodes) for nodes in (region.old, region.new))
    return new and not old


def _ranked(examination: Examination, suspects: list[Culprit], start: Node | None) -> list[Culprit]:
    """By effect. Where several changes each ruin the outputs, undoing one does nothing: own error tells."""
    is_explained = any((c.effect or 0) >= _MOST for c in suspects)
    usual = median(c.own.error for c in suspects) if suspects else 0.0

    def matters(culprit: Culprit) -> bool:
        if culprit.effect is None or culprit.effect > _NOTHING:
            return culprit.own.is_faulty or culprit.effect is not None
        if start in culprit.region.new:
            return culprit.own.is_faulty
        is_idle = not culprit.effect and (is_explained or not examination.gives_floats(culprit.region))
        return culprit.own.is_faulty and not is_idle

    def rank(culprit: Culprit) -> tuple[float, ...]:
        effect, own = culprit.effect or 0, culprit.own.error
        is_origin = start in culprit.region.new and own == math.inf
        is_gross = own >= max(10 * usual, 0.5) or own == math.inf
        return is_origin, max(effect if effect > _NOTHING else 0, _SOME * is_gross), own

    return sorted(filter(matters, suspects), key=rank, reverse=True) or suspects[:1]
