"""What two matched canonical graphs show of the files: which nodes and which constants belong together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from onnxdiff.diff.graph.canonical.folding import folded_layers
from onnxdiff.diff.graph.canonical.graph import CanonicalGraph, Edge, Operation
from onnxdiff.diff.graph.canonical.layouts import permuted_stretches
from onnxdiff.diff.graph.canonical.operation_pairs import corresponding_edges, counterpart
from onnxdiff.diff.graph.canonical.steps import Step, composed
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.graph.operands import Operand, plain, relative_error
from onnxdiff.opsets import traits
from onnxdiff.util.partition import Partition

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Mul")
_CLOSE = 2e-3
"""Two numbers are the same one if they differ by no more than a rounding to float16."""
_MOST_FACTORS = 8


class OperandPair(NamedTuple):
    old: Operand
    new: Operand
    readers: tuple[Vertex, Vertex]

    @property
    def is_rearranged(self) -> bool:
        """Whether the two constants must be compared as their readers see them, and not as they are."""
        old, new = self.old, self.new
        if not (old.stored and new.stored) or (old.is_as_stored and new.is_as_stored):
            return False
        if old.stored.fingerprint == new.stored.fingerprint:
            return False
        if not (old.is_known and new.is_known and old.sizes == new.sizes):
            return False
        is_computed = any(each.nodes and each.folded for each in (old, new))
        if is_computed and not (old.bits or new.bits):
            # A node that was put behind a weight is an edit of the graph, and leaves the weight as it is.
            as_stored = relative_error(plain(old.stored), plain(new.stored))
            return relative_error(old, new) < as_stored / 2
        return True


class Factors(NamedTuple):
    """The scalar factors on the way to a value that only one model has in that place."""

    old: tuple[Step, ...] = ()
    new: tuple[Step, ...] = ()
    passed: tuple[Operation, ...] = ()
    """The old products that they have gone through."""
    is_complete: bool = True

    @property
    def products(self) -> tuple[float, float] | None:
        ours, theirs = composed(self.old), composed(self.new)
        return (ours.scale.item(), theirs.scale.item()) if ours and theirs and self.is_complete else None

    @property
    def cancel(self) -> bool:
        return (products := self.products) is not None and math.isclose(*products, rel_tol=_CLOSE)

    def joined(self, other: Factors) -> Factors:
        old, new, passed = self.old + other.old, self.new + other.new, self.passed + other.passed
        if len(old + new + passed) > 2 * _MOST_FACTORS:
            return _UNKNOWN
        return Factors(old, new, passed, self.is_complete and other.is_complete)


_NONE, _UNKNOWN = Factors(), Factors(is_complete=False)


class Correspondence:
    def __init__(self, old: CanonicalGraph, new: CanonicalGraph) -> None:
        self.graphs = old, new
        self.groups: Partition[Vertex] = Partition()
        """The nodes of both models that do one job."""
        self.operations = [(each, other) for each in old.operations if (other := counterpart(each))]
        self.operands: list[OperandPair] = []
        self.factors: list[Factors] = []
        """Those that meet in one product, and are not the same one for one."""
        self._old_steps: dict[Step, Step] = {}
        self._folded: dict[Operation, list[Step]] = {}
        self._settled: set[Hashable] = set()
        self._pending: dict[Operation, Factors] = {}
        for one, other in self.operations:
            self._operation(one, other)
        self.permuted: set[Vertex] = set()
        """The nodes that a Transpose was pushed through."""
        for stretch in permuted_stretches(self.operations):
            self.groups.join(*stretch)
            self.permuted.update(stretch)

    def equal_values(self) -> list[tuple[Vertex, int, Vertex, int]]:
        """The outputs of unmatched nodes that should be the same, as where one fusion feeds the next."""
        sides: tuple[dict[Hashable, tuple[Vertex, int]], ...] = {}, {}
        for graph, first in zip(self.graphs, sides, strict=True):
            for vertex, values in graph.values.items():
                for port, value in enumerate(values):
                    if isinstance(value, Edge) and vertex.node and vertex.outputs[port]:
                        first.setdefault(self._value_key(vertex, value), (vertex, port))
        pairs = ((*ours, *sides[1][key]) for key, ours in sides[0].items() if key and key in sides[1])
        return [each for each in pairs if not (each[0].match or each[2].match)]

    def _value_key(self, vertex: Vertex, value: Edge) -> Hashable:
        """Equal for an old and a new value that should be the same. None if there can be no such other."""
        source, steps = value.source, value.steps
        old = source if source.is_old else counterpart(source)
        is_unscaled = vertex in source.members[:-1] or source.awaits_scale
        folded = self._folded.get(source, [])
        is_behind = old in self._pending and old not in self._folded
        if not (old and old.match) or is_behind or is_unscaled or value.is_quantized:
            return None
        if old.members[0] in self.permuted or any(step not in steps for step in folded):
            return None
        rest = (step for step in steps if step.kind not in traits.ONLY_RETYPES and step not in folded)
        return old, value.port, *(self._old_steps.get(step, step) for step in rest)

    def _operation(self, old: Operation, new: Operation) -> None:
        self.groups.join(*old.members, *new.members)
        edges = corresponding_edges(old, new)
        pending = _NONE if len(edges) == len(old.edges) == len(new.edges) else _UNKNOWN
        if not edges and len(old.edges) == len(new.edges) == 1:
            self._last_steps(old.edges[0].steps, new.edges[0].steps)
        is_product = old.op_type == new.op_type and old.op_type in _PRODUCTS
        is_regrouped = is_product and _regroups_factors(old, new)
        for ours, theirs in edges:
            own = self._edge(ours, theirs, keep_factors=is_regrouped)
            pending = pending.joined(self._factors_passed_on(ours, theirs, own, is_product))
        if old.op_type == new.op_type == "Add" and len(edges) == 2:
            self._moved_bias(old, new)
        if pending.cancel:
            self._settle(pending._replace(passed=(*pending.passed, old)))
            pending = _NONE
        if self._fold(old, new, pending, edges):
            return
        if is_product and pending != _NONE:
            self._pending[old] = pending._replace(passed=(*pending.passed, old))
        readers = old.members[0], new.members[0]
        self.operands += [
            OperandPair(operand, new.operands[slot], readers)
            for slot, operand in old.operands.items()
            if slot in new.operands and old.kind == new.kind
        ]

    def _factors_passed_on(self, old: Edge, new: Edge, own: Factors, is_product: bool) -> Factors:
        """A product that reads an edge takes over the factors that remain unpaired on it."""
        factors = self._pending.get(old.source, _NONE).joined(own)
        last = Factors(_past_shifts(own.old, old), _past_shifts(own.new, new))
        if old.source in self._pending and factors.cancel:
            self._make_up(old, new, factors)
        elif is_product and all(step.only_scales for step in old.steps if step.operands):
            return factors
        elif is_product and (last == factors or not (factors.old and factors.new)):
            return last
        else:
            self._settle(factors)
        return _NONE

    def _moved_bias(self, old: Operation, new: Operation) -> None:
        """It makes no difference to which operand of a sum a bias is added."""
        ours, theirs = (
            [step for edge in each.edges for step in _last_shifts(edge) if self._is_open(step)]
            for each in (old, new)
        )
        self._pair_alike(ours, theirs)
        ours, theirs = (list(filter(self._is_open, steps)) for steps in (ours, theirs))
        if len(ours) == len(theirs) == 1:
            self._pair(ours[0], theirs[0])

    def _make_up(self, old: Edge, new: Edge, factors: Factors) -> None:
        """One model scales a product's operand and the other its result, as two spellings of Gelu do."""
        self._settle(factors)
        for edge, steps in ((old, factors.old), (new, factors.new)):
            self._folded[edge.source] = [step for step in edge.steps if step in steps]

    def _fold(self, old: Operation, new: Operation, pending: Factors, edges: list[tuple[Edge, Edge]]) -> bool:
        """True if that accounts for the weight."""
        vectors: Sequence[Sequence[Step]] = [
            [
                step
                for step in edge.steps
                if step.only_scales and not step.is_scalar_factor and self._is_open(step)
            ]
            for edge in (edges[0] if len(edges) == 1 else ())
        ] or ((), ())
        before = (*pending.old, *vectors[0]), (*pending.new, *vectors[1])
        if not (layers := folded_layers(old, new, before)):
            return False
        ours, theirs = layers
        steps = [*before[0], *ours.after, *before[1], *theirs.after]
        self._settled.update(steps)
        self._folded |= {old: ours.after, new: theirs.after}
        has_weight = bool(ours.weight and old.operands)
        readers = (old.members[0], new.members[0]) if has_weight else (steps[0].vertex, steps[-1].vertex)
        self.groups.join(*(step.vertex for step in steps), *readers)
        for one, other in ((ours.weight, theirs.weight), (ours.bias, theirs.bias)):
            if one and other and readers[0].is_old and not readers[1].is_old:
                self.operands.append(OperandPair(one, other, readers))
        return has_weight

    def _is_open(self, step: Step) -> bool:
        return step not in self._settled

    def _edge(self, old: Edge, new: Edge, *, keep_factors: bool) -> Factors:
        """Pair the steps: those of a kind in order if they are as many, or else by their constants."""
        kinds: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, edge in enumerate((old, new)):
            for step in filter(self._is_open, edge.steps):
                kinds[step.is_scalar_factor or step.kind][side].append(step)
        moves = [[step.kind for step in edge.steps if step.only_moves] for edge in (old, new)]
        for kind, (ours, theirs) in kinds.items():
            if kind is True and keep_factors:
                continue
            is_reshuffled = moves[0] != moves[1] and bool(ours) and ours[0].only_moves
            if len(ours) == len(theirs) and kind is not True and not is_reshuffled:
                for one, other in zip(ours, theirs, strict=True):
                    self._pair(one, other)
                continue
            self._pair_alike(ours, theirs)
            if kind == "Split":
                for edge, steps in ((old, ours), (new, theirs)):
                    self.groups.join(*edge.source.members, *(step.vertex for step in steps))
        return Factors(*(tuple(filter(self._is_open, steps)) for steps in kinds[True]))  # type: ignore[arg-type]

    def _last_steps(self, old: Iterable[Step], new: Iterable[Step]) -> None:
        """Where the way to an operation is spelled differently, its last arithmetic may still be the same."""
        ours, theirs = ([step for step in steps if step.operands] for steps in (old, new))
        if [step.kind for step in ours] == [step.kind for step in theirs]:
            for one, other in zip(ours, theirs, strict=True):
                if self._is_open(one) and self._is_open(other) and not one.is_scalar_factor:
                    self._pair(one, other)

    def _pair_alike(self, old: Sequence[Step], new: Sequence[Step]) -> None:
        for one in old:
            if twin := next((s for s in new if self._is_open(s) and _are_alike(one, s)), None):
                self._pair(one, twin)

    def _pair(self, old: Step, new: Step) -> None:
        self._settled |= {old, new}
        self._old_steps[new] = old
        own = [step.vertex for step in (old, new) if step.is_own_node]
        # A Reshape that feeds several fusions is a part of none, and two inside fusions tie nothing.
        if old.operands or len(own) == 2 or (own and len(own[0].uses) == 1):
            self.groups.join(old.vertex, new.vertex)
        self.operands += [
            OperandPair(one, other, (old.vertex, new.vertex))
            for one, other in zip(old.operands, new.operands, strict=True)
            if one and other and old.kind == new.kind
        ]

    def _settle(self, factors: Factors) -> None:
        """No product follows that could make up for a difference."""
        steps = factors.old + factors.new
        if not steps or (key := frozenset(steps)) in self._settled:
            return
        self._settled.add(key)
        is_one_for_one = [step.kind for step in factors.old] == [step.kind for step in factors.new]
        is_whole = all(step.is_own_node for step in steps)
        if is_one_for_one and is_whole and not factors.cancel and (factors.products or len(steps) == 2):
            for one, other in zip(factors.old, factors.new, strict=True):
                self._pair(one, other)
        elif factors.old and factors.new:
            passed = (v for each in factors.passed for v in each.members)
            self.groups.join(*(step.vertex for step in steps), *passed)
            self.factors.append(factors)


def _regroups_factors(*products: Operation) -> bool:
    """Whether a fused node has more or fewer of them, so that only their product can be compared."""
    ours, theirs = ([s for e in each.edges for s in e.steps if s.is_scalar_factor] for each in products)
    inner = (
        s
        for steps, each in zip((ours, theirs), products, strict=True)
        for s in steps
        if s.vertex is each.members[0]
    )
    return len(ours) != len(theirs) and any(inner)


def _last_shifts(edge: Edge) -> list[Step]:
    steps = (step for step in reversed(edge.steps) if step.kind not in traits.ONLY_RETYPES)
    return [step for step in takewhile(lambda step: step.kind == "Add", steps) if step.operands[0]]


def _past_shifts(factors: Sequence[Step], edge: Edge) -> tuple[Step, ...]:
    """Those that nothing is added to before the edge ends."""
    last = list(takewhile(lambda step: step.only_scales or not step.operands, reversed(edge.steps)))
    return tuple(step for step in factors if step in last)


def _are_alike(old: Step, new: Step) -> bool:
    if old.kind != new.kind:
        return False
    operands = list(zip(old.operands, new.operands, strict=True))
    is_close = bool(operands) and all(a and b and relative_error(a, b) < _CLOSE for a, b in operands)
    return is_close or old.content == new.content
