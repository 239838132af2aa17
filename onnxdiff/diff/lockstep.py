"""Running two models in step, and comparing each value as soon as both have computed it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from onnxdiff import progress
from onnxdiff.diff.dataflow import Vertex
from onnxdiff.diff.places import MAIN, ValueKey, node_key, scope_key
from onnxdiff.model import Node, Scope
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Session
from onnxdiff.verify.closeness import Closeness, combine, measure

_MOST_ROUNDS = 8
"""A value in a loop body is compared in this many iterations."""
_MOST_INNER_BYTES = 256 << 20
"""A subgraph runs to its end before the other model's starts, so its values have to wait meanwhile."""


class Probe(NamedTuple):
    """Two values that should be equal."""

    keys: tuple[ValueKey, ValueKey]
    vertex: Vertex
    """The old vertex that computes the first, or the graph output that it is."""
    culprit: Vertex
    """The vertex to name if they are not."""
    is_output: bool = False


class Lockstep:
    def __init__(
        self, probes: Sequence[Probe], calls: Mapping[ValueKey, ValueKey], options: RunOptions
    ) -> None:
        """`calls` gives, for each new call of a function, the old call that it matches."""
        self._results: dict[int, tuple[int, Closeness]] = {}
        self._clock = count()
        self.entered: tuple[set[Hashable], ...] = set(), set()
        """The scopes of each model that ran."""
        self.skipped = 0
        self._probes, self._calls, self._options = probes, calls, options
        self._by_key: tuple[dict[ValueKey, list[int]], ...] = defaultdict(list), defaultdict(list)
        for index, probe in enumerate(probes):
            for side, key in enumerate(probe.keys):
                self._by_key[side][key].append(index)
        self._waiting: tuple[dict[Hashable, Any], ...] = {}, {}
        self._rounds: Counter[Hashable] = Counter()
        self._inner_bytes = 0
        self._place: Callable[[int, Scope], tuple[Hashable, Hashable]] = cache(self._place_of)

    @property
    def results(self) -> list[tuple[Probe, Closeness]]:
        """In the order that the old model computed them. Of many turns, the first that differs counts."""
        return [
            (self._probes[index], found)
            for index, (_, found) in sorted(self._results.items(), key=lambda r: r[1][0])
        ]

    def run(self, sessions: Sequence[Session], feeds: Sequence[Mapping[str, Any]]) -> None:
        traces = {side: sessions[side].trace(feeds[side], partial(self._observe, side)) for side in (0, 1)}
        ahead = 0
        with progress.task(
            "Running both models", sum(len(s.model.graph.producers) for s in sessions)
        ) as advance:
            while traces:
                # The model that has more values waiting for the other pauses.
                side = min(traces, key=lambda side: ahead if side == 0 else -ahead)
                if (computed := next(traces[side], None)) is None:
                    del traces[side]
                    continue
                for index in self._by_key[side].get((MAIN, computed[0]), ()):
                    self._arrive(side, index, index, computed[1])
                    ahead += -1 if side else 1
                advance(1)
        for waiting in self._waiting:
            waiting.clear()

    def _observe(self, side: int, node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        scope, calls = self._place(side, node.scope)
        self.entered[side].add(scope)
        self.entered[side].update((node_key(node), label) for label in _taken(node, inputs))
        if scope == MAIN:
            return
        for name, value in zip(node.outputs, outputs, strict=False):
            for index in self._by_key[side].get((scope, name), ()):
                self._rounds[side, index, calls] += 1
                if (turn := self._rounds[side, index, calls]) > _MOST_ROUNDS:
                    continue
                slot, size = (index, calls, turn), getattr(value, "nbytes", 0)
                is_awaited = slot in self._waiting[1 - side]
                if is_awaited or self._inner_bytes + size <= _MOST_INNER_BYTES:
                    self._inner_bytes += -size if is_awaited else size
                    self._arrive(side, index, slot, value)
                else:
                    self.skipped += 1

    def _place_of(self, side: int, scope: Scope) -> tuple[Hashable, Hashable]:
        """Its key, and the calls that lead to it, in the old model's terms."""
        if (call := scope.root.owner) is None:
            return scope_key(scope), ()
        key = self._calls.get(node_key(call)) if side else node_key(call)
        return scope_key(scope), (self._place(side, call.scope)[1], key)

    def _arrive(self, side: int, index: int, slot: Hashable, value: Any) -> None:
        arrival = next(self._clock), value
        if slot not in self._waiting[1 - side]:
            self._waiting[side][slot] = arrival
            return
        other = self._waiting[1 - side].pop(slot)
        (time, old), (_, new) = (other, arrival) if side else (arrival, other)
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.dtype != new.dtype:
            if _is_float(old) != _is_float(new) and not self._probes[index].is_output:
                return  # One is quantized, and its scale is not at hand.
            if (_is_float(old) and _is_float(new)) or {old.dtype.kind, new.dtype.kind} <= {"i", "u"}:
                common = np.float32 if _is_float(old) and max(old.itemsize, new.itemsize) <= 4 else None
                old, new = (v.astype(common or np.promote_types(old.dtype, new.dtype)) for v in (old, new))
        found = measure(old, new, self._options)
        first, earlier = self._results.get(index, (time, found))
        if earlier is found or earlier.agrees:
            self._results[index] = (first, combine([earlier, found])) if found.agrees else (time, found)


def _is_float(values: np.ndarray[Any, Any]) -> bool:
    return "float" in values.dtype.name


def _taken(node: Node, inputs: Mapping[str, Any]) -> list[str]:
    """The branch that an If took, which may have no node to be seen running."""
    if (node.domain, node.op_type) != ("", "If"):
        return []
    return ["then_branch" if inputs[node.inputs[0]].item() else "else_branch"]
