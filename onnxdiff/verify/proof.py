"""Showing that a converted model computes what its source does."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onnxdiff.errors import RunError
from onnxdiff.model import Model, Node
from onnxdiff.model.index import shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Observer, Session, open_session
from onnxdiff.verify.closeness import Closeness, combine, measure
from onnxdiff.verify.inputs import Feeds, first_that_runs
from onnxdiff.verify.substitutions import Check, Facts, Substitution, SubstitutionChecker

# At these a difference in the last bit becomes a whole step, between any two runtimes as well.
_STEPWISE = {
    *("QuantizeLinear", "DynamicQuantizeLinear", "Cast", "CastLike", "Round", "Floor", "Ceil", "Sign"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "ThresholdedRelu"),
    *("ArgMax", "ArgMin", "Hardmax", "TopK", "NonMaxSuppression"),
}


@dataclass(slots=True)
class WholeRun:
    """Both models on the same inputs."""

    feeds: Feeds
    outputs: dict[str, Closeness] = field(default_factory=dict)
    result_failure: str = ""
    """Why the result could not run where the source could."""
    first_difference: Node | None = None
    is_rounding_amplified: bool = False
    """The first node that differs turns values that agree, but not to the last bit, into whole steps."""
    host_nodes: int = 0

    @property
    def closeness(self) -> Closeness:
        return combine(self.outputs.values())


@dataclass(frozen=True, slots=True)
class Proof:
    run: WholeRun | None
    obstacle: str
    """Why there is no whole run."""
    checks: dict[Node, Check]
    rejects_given_inputs: bool


class _ResultFailure(Exception):
    pass


def prove(
    source: Model,
    result: Model,
    substitutions: Sequence[Substitution],
    facts: Facts,
    options: RunOptions,
) -> Proof:
    checker = SubstitutionChecker(source, result, substitutions, facts, options)
    run, pair, obstacle = None, None, ""
    try:
        pair = _Pair(source, result, options)
        observe = checker.observe if substitutions and options.runtime == "bundled" else None
        run = first_that_runs(
            [source],
            options,
            lambda feeds: pair.compare_outputs(feeds, observe),
            lambda tried: bool(tried.result_failure) or tried.closeness.telling,
        )
    except RunError as error:
        obstacle = str(error)
    checker.check_the_rest()
    if run and _has_open_size_of_one(source, run.feeds):
        checker.check_other_sizes(substitutions)
    if pair and run and not run.closeness.agrees:
        # What is known so far stands if a second run fails.
        with suppress(RunError, _ResultFailure):
            pair.least_rtol = checker.coarsest_rtol
            run = pair.compare_outputs(run.feeds, None)
            if not run.closeness.agrees:
                run.first_difference, run.is_rounding_amplified = pair.first_difference(run.feeds)
    return Proof(run, obstacle, checker.checks, bool(obstacle and pair and (options.inputs or options.dims)))


def _has_open_size_of_one(model: Model, feeds: Feeds) -> bool:
    return any(
        size == 1 != declared
        for value in model.proto.graph.input
        for size, declared in zip(
            getattr(feeds.get(value.name), "shape", ()), shape_of(value.type) or (), strict=False
        )
    )


class _Pair:
    def __init__(self, source: Model, result: Model, options: RunOptions) -> None:
        self._source, self._result, self._options = source, result, options
        self.least_rtol = 0.0
        self._limited = options.inputs is None
        self._old = open_session(source, options, limited=self._limited)
        self._new: Session | None = None

    def compare_outputs(self, feeds: Feeds, observe: Observer | None) -> WholeRun:
        run, names = WholeRun(feeds), set(self._source.graph.outputs)
        try:
            for name, expected, actual in self._in_step(feeds, observe, names):
                run.outputs[name] = measure(expected, actual, self._options, least_rtol=self.least_rtol)
        except _ResultFailure as failure:
            run.result_failure = str(failure)
        run.host_nodes = len(self._old.host_nodes) + len(self._new.host_nodes if self._new else ())
        return run

    def first_difference(self, feeds: Feeds) -> tuple[Node | None, bool]:
        """The node, and whether it only amplifies rounding."""
        old, new = self._source.graph, self._result.graph
        inexact: set[str] = set()
        for name, expected, actual in self._in_step(feeds, None, old.producers.keys() & new.producers.keys()):
            closeness = measure(expected, actual, self._options, least_rtol=self.least_rtol)
            if not closeness.agrees:
                node = old.producers[name]
                return node, node.op_type in _STEPWISE and not inexact.isdisjoint(node.inputs)
            if closeness.max_abs:
                inexact.add(name)
        return None, False

    def _in_step(
        self, feeds: Feeds, observe: Observer | None, wanted: Collection[str]
    ) -> Iterator[tuple[str, Any, Any]]:
        """Each wanted value in both models. Keeping the two abreast reads each weight once."""
        shared = set(wanted)
        if self._options.runtime == "bundled":
            shared.update(self._source.graph.producers.keys() & self._result.graph.producers.keys())
        ours, theirs = self._old.trace(feeds, observe, names=shared), self._result_values(feeds, shared)
        early: dict[str, Any] = {}
        for name, expected in ours:
            try:
                while name not in early:
                    early.update([next(theirs)])
            except RunError as error:
                # Inputs that the source rejects further on say nothing against the result.
                for _ in ours:
                    pass
                raise _ResultFailure(error) from error
            actual = early.pop(name)
            if name in wanted:
                yield name, expected, actual

    def _result_values(self, feeds: Feeds, names: set[str]) -> Iterator[tuple[str, Any]]:
        self._new = self._new or open_session(self._result, self._options, limited=self._limited)
        yield from self._new.trace(feeds, names=names)
