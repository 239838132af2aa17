"""Two sides, each a model on a runtime of its own, judged on one sample after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.comparator.lockstep import Lockstep, ValuePair
from onnxdiff.comparator.tolerance import DEFAULT_RTOL, NOISE_FLOOR, Closeness, combine, measure
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model, Node
from onnxdiff.model.places import MAIN, ValueKey, computed_values, scope_key
from onnxdiff.opsets import traits
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Observer, Runtime, Session
from onnxdiff.util import progress

_WORTH_SHARING_BYTES = 1 << 20


class Side(NamedTuple):
    model: Model
    runtime: Runtime
    feeds: Callable[[Feeds], Feeds] = dict
    """Gives a sample the model's own input names and types."""


@dataclass(slots=True)
class Comparison:
    """Both models on one sample. Values are in the order that the old one computed them."""

    feeds: Feeds
    outputs: list[tuple[ValuePair, Closeness]] = field(default_factory=list)
    inner: list[tuple[ValuePair, Closeness]] = field(default_factory=list)
    failure: str = ""
    """Why the new model could not run where the old one could."""
    entered: tuple[set[Any], ...] = ()
    skipped: int = 0
    host_nodes: int = 0
    first_difference: Node | None = None
    is_rounding_amplified: bool = False
    """That node turns values that agree, but not to the last bit, into whole steps."""

    @property
    def closeness(self) -> Closeness:
        return combine(found for _, found in self.outputs)


@dataclass
class Comparator:
    old: Side
    new: Side
    options: RunOptions
    limited: bool
    pairs: Sequence[ValuePair] | None = None
    """By default the values that have the same name, which must have the same type too."""
    calls: Mapping[ValueKey, ValueKey] = field(default_factory=dict)
    floor: float = NOISE_FLOOR

    def compare(self, feeds: Feeds, *, inner: bool = False, observe: Observer | None = None) -> Comparison:
        """Inner values are measured if `inner`, or the outputs differ. Else `observe` sees the old model run.

        Raises `RunError` when the old model cannot run.
        """
        if not inner and ((quick := self._run(feeds, False, observe)).failure or quick.closeness.agrees):
            return quick
        try:
            found = self._run(feeds, True, None)
        except RunError:
            if inner:
                raise
            return quick
        if not (found.failure or found.closeness.agrees):
            self._find_first_difference(found)
        return quick if found.failure and not inner else found

    def _run(self, feeds: Feeds, inner: bool, observe: Observer | None) -> Comparison:
        sessions = self.sessions
        # Values that are traced but not measured keep the two runs abreast, so each weight is read once.
        is_free = all(session.observes_nodes for session in sessions)
        pairs = self._pairs(
            inner, traced=inner or (is_free and self.old.model.weights.size > _WORTH_SHARING_BYTES)
        )
        lockstep = Lockstep(pairs, self.calls, partial(self._judge, inner, {}))
        observers = [lockstep.observer(0), lockstep.observer(1)] if inner else [observe, None]
        with progress.task("Running both models", 2 * len(pairs)) as advance:
            lockstep.run(sessions, [self.old.feeds(feeds), self.new.feeds(feeds)], observers, advance)
        found = Comparison(feeds, [], [], lockstep.failure, lockstep.entered, lockstep.skipped)
        found.host_nodes = sum(len(session.host_nodes) for session in sessions)
        for result in lockstep.results:
            (found.outputs if result[0].is_output else found.inner).append(result)
        return found

    @cached_property
    def sessions(self) -> list[Session]:
        return [side.runtime(side.model, self.options, limited=self.limited) for side in (self.old, self.new)]

    @cached_property
    def _producers(self) -> dict[ValueKey, Node]:
        return computed_values(self.old.model)

    def _pairs(self, inner: bool, traced: bool) -> Sequence[ValuePair]:
        if self.pairs is not None:
            return [pair for pair in self.pairs if traced or pair.is_output]
        old, new = self.old.model, self.new.model
        if inner:
            keys = [key for key in computed_values(new) if key in self._producers]
        else:
            keys = [(MAIN, name) for name in new.graph.producers if traced and name in old.graph.producers]
        outputs = ((MAIN, name) for name in dict.fromkeys(old.graph.outputs))
        return [ValuePair(key, key) for key in keys] + [ValuePair(key, key, True) for key in outputs]

    def _judge(
        self, inner: bool, least_rtol: dict[ValueKey, float], pair: ValuePair, old: Any, new: Any
    ) -> Closeness | None:
        """What follows a half-precision value that agrees but is not identical has that type's tolerance."""
        if not (inner or pair.is_output):
            return None
        if self.pairs is not None and isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            if _is_float(old) != _is_float(new) and not pair.is_output:
                return None  # One is quantized, and its scale is not at hand.
            old, new = _in_one_type(old, new)
        found = measure(old, new, self.options, self.floor, least_rtol.get(pair.old, 0.0))
        if inner and found.agrees and found.max_abs and getattr(old, "itemsize", 0) == 2:
            self._spread(least_rtol, pair.old, DEFAULT_RTOL.get(old.dtype.name, 0.0))
        return found

    def _spread(self, least_rtol: dict[ValueKey, float], start: ValueKey, rtol: float) -> None:
        pending = [start]
        while pending:
            key = pending.pop()
            if least_rtol.get(key, 0.0) < rtol and (node := self._producers.get(key)):
                least_rtol[key], scope = rtol, node.scope
                later = list(scope.consumers.get(key[1], ()))
                if key[1] in scope.outputs and key[0] != MAIN:
                    later += [scope.owner] if scope.owner else self._callers.get(scope.proto.name, [])
                later += [
                    inner for user in later for body in user.subgraphs.values() for inner in body.walk()
                ]
                pending += [(scope_key(user.scope), name) for user in later for name in user.outputs]

    @cached_property
    def _callers(self) -> dict[str, list[Node]]:
        callers: dict[str, list[Node]] = {}
        for node in self.old.model.walk():
            if node.function:
                callers.setdefault(node.op_type, []).append(node)
        return callers

    def _find_first_difference(self, found: Comparison) -> None:
        inexact: set[ValueKey] = set()
        for pair, closeness in found.inner:
            if not closeness.agrees:
                node = found.first_difference = self._producers[pair.old]
                reads = ((scope_key(node.scope.home(name) or node.scope), name) for name in node.inputs)
                found.is_rounding_amplified = node.op_type in traits.ROUNDS and not inexact.isdisjoint(reads)
                return
            if closeness.max_abs:
                inexact.add(pair.old)


def _is_float(values: np.ndarray[Any, Any]) -> bool:
    return "float" in values.dtype.name


def _in_one_type(old: np.ndarray[Any, Any], new: np.ndarray[Any, Any]) -> tuple[Any, Any]:
    """Two floats or two integers. A change of type is the interface's finding, not the values'."""
    are_floats = _is_float(old) and _is_float(new)
    if old.dtype == new.dtype or not (are_floats or {old.dtype.kind, new.dtype.kind} <= {"i", "u"}):
        return old, new
    is_narrow = are_floats and max(old.itemsize, new.itemsize) <= 4
    common = np.float32 if is_narrow else np.promote_types(old.dtype, new.dtype)
    return old.astype(common), new.astype(common)
