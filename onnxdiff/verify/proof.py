"""Showing that a converted model computes what its source does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxdiff.errors import RunError
from onnxdiff.model import Model, Node
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session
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

    def compare_outputs(self, feeds: Feeds, observe: Callable[..., None] | None) -> WholeRun:
        run, names = WholeRun(feeds), self._source.graph.outputs
        try:
            for name, expected, actual in self._in_step(feeds, observe):
                if name in names:
                    run.outputs[name] = measure(expected, actual, self._options)
        except _ResultFailure as failure:
            run.result_failure = str(failure)
        run.host_nodes = len(self._old.host_nodes)
        return run

    def first_difference(self, feeds: Feeds) -> tuple[Node, Closeness] | None:
        for name, expected, actual in self._in_step(feeds, None):
            closeness = measure(expected, actual, self._options)
            if not closeness.agrees and name in self._source.graph.producers:
                return self._source.graph.producers[name], closeness
        return None

    def _in_step(self, feeds: Feeds, observe: Callable[..., None] | None) -> Iterator[tuple[str, Any, Any]]:
        """The values that both models compute. Keeping them abreast reads each weight once."""
        old, new = self._source.graph, self._result.graph
        shared = (old.producers.keys() & new.producers.keys()).union(old.outputs)
        theirs, early = self._result_values(feeds), {}
        ours = self._old.trace(feeds, observe)
        for name, expected in ours:
            if name not in shared:
                continue
            try:
                while name not in early:
                    other, value = next(theirs)
                    if other in shared:
                        early[other] = value
            except RunError as error:
                # Inputs that the source rejects further on say nothing against the result.
                for _ in ours:
                    pass
                raise _ResultFailure(error) from error
            yield name, expected, early.pop(name)

    def _result_values(self, feeds: Feeds) -> Iterator[tuple[str, Any]]:
        yield from open_session(self._result, self._options, limited=self._limited).trace(feeds)
