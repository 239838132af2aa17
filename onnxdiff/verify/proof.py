"""Showing that a converted model computes what its source does."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxdiff.errors import RunError
from onnxdiff.model import Model, Node
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Observer, open_session
from onnxdiff.verify.closeness import Closeness, combine, measure
from onnxdiff.verify.inputs import Feeds, first_that_runs
from onnxdiff.verify.substitutions import Check, KnownValue, Substitution, SubstitutionChecker


@dataclass(slots=True)
class WholeRun:
    """Both models on the same inputs."""

    feeds: Feeds
    outputs: dict[str, Closeness] = field(default_factory=dict)
    result_failure: str = ""
    """Why the result could not run where the source could."""
    first_difference: tuple[Node, Closeness] | None = None
    host_nodes: int = 0

    @property
    def parts_at_a_quantizer(self) -> bool:
        """Whether the values agree until they are rounded to a few bits.

        There a difference in the last bit becomes a whole step, between any two runtimes as well.
        """
        node = self.first_difference[0] if self.first_difference else None
        return node is not None and node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")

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
    known_value: KnownValue,
    options: RunOptions,
) -> Proof:
    checker = SubstitutionChecker(source, result, substitutions, options)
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
        if not run.closeness.agrees:
            run.first_difference = pair.first_difference(run.feeds)
    except RunError as error:
        obstacle = str(error)
    checker.check_the_rest(known_value)
    return Proof(run, obstacle, checker.checks, bool(obstacle and pair and (options.inputs or options.dims)))


class _Pair:
    def __init__(self, source: Model, result: Model, options: RunOptions) -> None:
        self._source, self._result, self._options = source, result, options
        self._limited = options.inputs is None
        self._old = open_session(source, options, limited=self._limited)

    def compare_outputs(self, feeds: Feeds, observe: Observer | None) -> WholeRun:
        run, names = WholeRun(feeds), set(self._source.graph.outputs)
        try:
            for name, expected, actual in self._in_step(feeds, observe, names):
                run.outputs[name] = measure(expected, actual, self._options)
        except _ResultFailure as failure:
            run.result_failure = str(failure)
        run.host_nodes = len(self._old.host_nodes)
        return run

    def first_difference(self, feeds: Feeds) -> tuple[Node, Closeness] | None:
        old, new = self._source.graph, self._result.graph
        for name, expected, actual in self._in_step(feeds, None, old.producers.keys() & new.producers.keys()):
            closeness = measure(expected, actual, self._options)
            if not closeness.agrees:
                return old.producers[name], closeness
        return None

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
        session = open_session(self._result, self._options, limited=self._limited)
        yield from session.trace(feeds, names=names)
