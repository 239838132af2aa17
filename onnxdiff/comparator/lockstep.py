"""One run of two models in step, which compares each value as soon as both have computed it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from onnxdiff.comparator.tolerance import Closeness, combine
from onnxdiff.errors import RunError
from onnxdiff.model import Node, Scope
from onnxdiff.model.places import MAIN, ValueKey, node_key, scope_key
from onnxdiff.runtime import Observer, Session
from onnxdiff.util.progress import Advance

_MOST_ROUNDS = 8
"""A value in a loop body is compared in this many iterations."""
_MOST_INNER_BYTES = 256 << 20
"""A subgraph runs to its end before the other model's starts, so its values have to wait meanwhile."""


class ValuePair(NamedTuple):
    """A value of each model, which should be equal."""

    old: ValueKey
    new: ValueKey
    is_output: bool = False


class Lockstep:
    def __init__(
        self,
        pairs: Sequence[ValuePair],
        calls: Mapping[ValueKey, ValueKey],
        judge: Callable[[ValuePair, Any, Any], Closeness | None],
    ) -> None:
        """`calls` gives, for each new call of a function, the old call that it matches."""
        self.entered: tuple[set[Hashable], ...] = set(), set()
        """The scopes of each model that ran."""
        self.skipped = 0
        self.failure = ""
        """Why the new model could not run where the old one could."""
        self._results: dict[int, tuple[int, Closeness]] = {}
        self._clock = count()
        self._pairs, self._calls, self._judge = pairs, calls, judge
        self._by_key: tuple[dict[ValueKey, list[int]], ...] = defaultdict(list), defaultdict(list)
        for index, pair in enumerate(pairs):
            self._by_key[0][pair.old].append(index)
            self._by_key[1][pair.new].append(index)
        self._waiting: tuple[dict[Hashable, Any], ...] = {}, {}
        self._rounds: Counter[Hashable] = Counter()
        self._inner_bytes = 0
        # No cached method: that cycle would keep each sample's values until the collector runs.
        self._places: dict[tuple[int, Scope], tuple[Hashable, Hashable]] = {}

    @property
    def results(self) -> list[tuple[ValuePair, Closeness]]:
        """In the order that the old model computed them. Of many turns, the first that differs counts."""
        in_order = sorted(self._results.items(), key=lambda result: result[1][0])
        return [(self._pairs[index], found) for index, (_, found) in in_order]

    def run(
        self,
        sessions: Sequence[Session],
        feeds: Sequence[Mapping[str, Any]],
        observers: Sequence[Observer | None],
        advance: Advance,
    ) -> None:
        """Raises `RunError` for the old model alone: inputs that it rejects say nothing against the new."""
        traces: dict[int, Iterator[tuple[str, Any]]] = {}
        for side, session in enumerate(sessions):
            names = [name for scope, name in self._by_key[side] if scope == MAIN]
            traces[side] = session.trace(feeds[side], observers[side], names=names)
        ahead = 0
        try:
            while traces:
                # The model that has more values waiting for the other pauses, so each weight is read once.
                side = min(traces) if ahead <= 0 else max(traces)
                try:
                    computed = next(traces[side], None)
                except RunError as error:
                    if not side:
                        raise
                    self.failure, computed = str(error), None
                if computed is None:
                    del traces[side]
                elif not self.failure:
                    for index in self._by_key[side][MAIN, computed[0]]:
                        self._arrive(side, index, index, computed[1])
                        ahead += -1 if side else 1
                advance(1)
        finally:
            traces.clear()
            for waiting in self._waiting:
                waiting.clear()

    def observer(self, side: int) -> Observer:
        """For the values in subgraphs and functions."""
        return partial(self._observe, side)

    def _observe(self, side: int, node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        scope, calls = self._place(side, node.scope)
        self.entered[side].add(scope)
        if node.op_type == "If" and not node.domain:
            # The branch that it took may have no node to be seen running.
            taken = "then_branch" if inputs[node.inputs[0]].item() else "else_branch"
            self.entered[side].add((node_key(node), taken))
        for name, value in zip(node.outputs, outputs, strict=False) if scope != MAIN else ():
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

    def _place(self, side: int, scope: Scope) -> tuple[Hashable, Hashable]:
        """Its key, and the calls that lead to it, in the old model's terms."""
        if (side, scope) not in self._places:
            calls: Hashable = ()
            if call := scope.root.owner:
                key = node_key(call)
                calls = self._place(side, call.scope)[1], self._calls.get(key, key) if side else key
            self._places[side, scope] = scope_key(scope), calls
        return self._places[side, scope]

    def _arrive(self, side: int, index: int, slot: Hashable, value: Any) -> None:
        arrival = next(self._clock), value
        if slot not in self._waiting[1 - side]:
            self._waiting[side][slot] = arrival
            return
        other = self._waiting[1 - side].pop(slot)
        (time, old), (_, new) = (other, arrival) if side else (arrival, other)
        if found := self._judge(self._pairs[index], old, new):
            first, earlier = self._results.get(index, (time, found))
            if earlier is found or earlier.agrees:
                self._results[index] = (first, combine([earlier, found])) if found.agrees else (time, found)
