"""Two sides, each a model on a runtime of its own, run on one sample."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.comparator.layouts import is_rearranged
from onnxdiff.comparator.lockstep import Lockstep, ValuePair
from onnxdiff.comparator.precision import Precision
from onnxdiff.comparator.tolerance import NOISE_FLOOR, Closeness, combine, in_one_type, is_float, measure
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model
from onnxdiff.model.places import MAIN, ValueKey, computed_values
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Observer, Runtime, Session
from onnxdiff.util import progress

_WORTH_SHARING_BYTES = 1 << 20


class Side(NamedTuple):
    model: Model
    runtime: Runtime
    feeds: Callable[[Feeds], Feeds] = dict
    """Gives a sample the model's own input names and types."""


class Pairing(NamedTuple):
    """What two models have in common."""

    values: Sequence[ValuePair]
    calls: Mapping[ValueKey, ValueKey] = {}
    """For each new call of a function, the old call that it matches."""
    inputs: Mapping[str, str] = {}
    """The old name of each input that was renamed."""
    equal_weights: Collection[tuple[str, str]] = ()
    """By their old and new names. Those that are left out may differ."""
    is_identical: bool = False
    """No node and no weight differs."""
    edited: Collection[str] = ()
    """Where old nodes have another operator, attribute or weight, beyond any loss of precision."""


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
    values: dict[ValuePair, tuple[Any, Any]] = field(default_factory=dict)
    """Of the outputs."""
    types: dict[ValuePair, tuple[np.dtype[Any], np.dtype[Any]]] = field(default_factory=dict)
    """Of the tensors that were measured."""
    rearranged: set[ValuePair] = field(default_factory=set)

    @property
    def closeness(self) -> Closeness:
        return combine(found for _, found in self.outputs)


@dataclass
class Comparator:
    old: Side
    new: Side
    options: RunOptions
    limited: bool
    pairing: Pairing | None = None
    """By default values are paired by name, and must have the same type too."""
    floor: float = NOISE_FLOOR

    def compare(self, feeds: Feeds, *, inner: bool = False, observe: Observer | None = None) -> Comparison:
        """Inner values are measured if `inner`. Else `observe` sees the old model run.

        Raises `RunError` when the old model cannot run.
        """
        sessions, found = self.sessions, Comparison(feeds)
        # Values that are traced but not measured keep the two runs abreast, so each weight is read once.
        is_free = all(session.observes_nodes for session in sessions)
        is_traced = inner or (is_free and self.old.model.weights.size > _WORTH_SHARING_BYTES)
        pairs = self.pairs if is_traced else self.outputs
        calls = self.pairing.calls if self.pairing else {}
        lockstep = Lockstep(pairs, calls, partial(self._judge, inner, found))
        observers = [lockstep.observer(0), lockstep.observer(1)] if inner else [observe, None]
        with progress.task("Running both models", 2 * len(pairs)) as advance:
            lockstep.run(sessions, [self.old.feeds(feeds), self.new.feeds(feeds)], observers, advance)
        found.failure, found.entered, found.skipped = lockstep.failure, lockstep.entered, lockstep.skipped
        found.host_nodes = sum(len(session.host_nodes) for session in sessions)
        for result in lockstep.results:
            (found.outputs if result[0].is_output else found.inner).append(result)
        return found

    @cached_property
    def sessions(self) -> list[Session]:
        return [side.runtime(side.model, self.options, limited=self.limited) for side in (self.old, self.new)]

    @property
    def has_one_runtime(self) -> bool:
        return self.old.runtime.label == self.new.runtime.label

    @cached_property
    def outputs(self) -> list[ValuePair]:
        if self.pairing:
            return [pair for pair in self.pairing.values if pair.is_output]
        return [ValuePair((MAIN, n), (MAIN, n), True) for n in dict.fromkeys(self.old.model.graph.outputs)]

    @cached_property
    def pairs(self) -> Sequence[ValuePair]:
        if self.pairing:
            return self.pairing.values
        ours, theirs = computed_values(self.old.model), computed_values(self.new.model)
        return [ValuePair(key, key) for key in theirs if key in ours] + self.outputs

    def measure(self, pair: ValuePair, old: Any, new: Any) -> Closeness:
        """At the tolerance of the narrowest float type that both models compute in on the way to it."""
        if self.pairing:
            old, new = in_one_type(old, new)
        found = measure(old, new, self.options, self.floor)
        if found.agrees or found.mismatch or self.options.rtol is not None:
            return found
        is_double = getattr(old, "dtype", None) == np.float64
        if not (is_double or all(precision.has_halves for precision in self._precisions)):
            return found
        rtol = min(self._precisions[0].rtol(pair.old), self._precisions[1].rtol(pair.new))
        return measure(old, new, self.options, self.floor, rtol) if rtol else found

    @cached_property
    def _precisions(self) -> list[Precision]:
        return [Precision(side.model) for side in (self.old, self.new)]

    def _judge(self, inner: bool, run: Comparison, pair: ValuePair, old: Any, new: Any) -> Closeness | None:
        if pair.is_output:
            run.values[pair] = old, new
        elif not inner or (self.pairing and is_float(old) != is_float(new)):
            return None  # One is quantized, and its scale is not at hand.
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            run.types[pair] = old.dtype, new.dtype
        found = self.measure(pair, old, new)
        if inner and is_rearranged(old, new, found):
            run.rearranged.add(pair)
        return found
