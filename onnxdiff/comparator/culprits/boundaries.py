"""Cutting two models at the values that they share, into regions that stand for each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

from onnx import AttributeProto, TensorProto

from onnxdiff.comparator.parts import Cutter, Part
from onnxdiff.model import Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.opsets import traits
from onnxdiff.opsets.semantics import SEMANTIC_CHANGES

Cuts = dict[str, str]
"""For each new value at which the models are cut, the old value that it stands for."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Region(Rewrite):
    """A rewrite whose sides have names of their own for the boundary values. Either side may be empty."""

    cutters: tuple[Cutter, Cutter]
    reads: Cuts
    gives: Cuts
    same: frozenset[Node] = frozenset()
    """The nodes that compute just what one of the other side does."""
    is_changed: bool = True

    def parts(self) -> tuple[Part, Part]:
        old, new = self.cutters
        return old.part(self.old, self.gives.values()), new.part(self.new, self.gives)

    @property
    def read_by_both(self) -> list[str]:
        """By their new names."""
        ours = {*_read_by(self.old), *self.gives.values()}
        return [name for name, old in self.reads.items() if old in ours]

    @property
    def has_halves(self) -> bool:
        """Of either model."""
        return any(cutter.has_halves for cutter in self.cutters)

    def computing(self, side: int) -> list[Node]:
        """Its old or new nodes, without those that only make constants."""
        constants = self.cutters[side].constants
        return [node for node in (self.old, self.new)[side] if not constants.issuperset(node.outputs)]


class Regions:
    """Makes the regions between any cuts. One that has been made before is the same object."""

    def __init__(
        self, old: Cutter, new: Cutter, equal_weights: Collection[tuple[str, str]], retyped: Container[str]
    ) -> None:
        """`retyped` are the new values whose type has changed: the same node computes otherwise on them."""
        self._retyped = retyped
        self._cutters = old, new
        self._known: dict[Hashable, Region] = {}
        self._last: tuple[Cuts, list[Region]] | None = None
        self._numbers: dict[Hashable, int] = defaultdict(count().__next__)
        self._stored: tuple[dict[str, Hashable], dict[str, Hashable]] = {}, {}
        self._old_weight = {theirs: ours for ours, theirs in equal_weights}
        self._operation = cache(self._operation_of)

    def between(self, cuts: Cuts) -> list[Region]:
        """One for each new node that gives a cut, in running order. They overlap where values are shared."""
        old, new = self._cutters
        if self._last and self._last[0] == cuts:
            return self._last[1]
        groups: dict[object, Cuts] = defaultdict(dict)
        for name in (*new.graph.producers, *new.graph.outputs):
            if name in cuts:
                groups[new.graph.producers.get(name, name)][name] = cuts[name]
        stops, regions = set(cuts.values()), []
        for gives in groups.values():
            theirs = new.ancestors(gives, cuts)
            reads = {name: cuts[name] for name in _read_by(theirs) if name in cuts}
            passed = {cuts[n] for n in _dequantized_from(theirs) if n in cuts}
            passed.difference_update(reads.values(), gives.values())
            until = stops - passed if passed else stops
            ours = old.ancestors((name for name in gives.values() if name not in reads.values()), until)
            key = *ours, *theirs, *gives.items(), None, *reads.items()
            if key not in self._known:
                self._known[key] = self._region(ours, theirs, reads, gives)
            regions.append(self._known[key])
        self._last = dict(cuts), regions
        return regions

    def _region(self, ours: list[Node], theirs: list[Node], reads: Cuts, gives: Cuts) -> Region:
        old, new = self._numbered(0, ours, {}), self._numbered(1, theirs, reads)
        common = set(old.values()) & set(new.values())
        same = [
            n for nodes, of in ((ours, old), (theirs, new)) for n in nodes if of.get(n.output(0)) in common
        ]
        is_changed = any(
            self._number(0, one, old, {}) != self._number(1, other, new, reads)
            for other, one in gives.items()
        )
        return Region(
            ours,
            theirs,
            cutters=self._cutters,
            reads=reads,
            gives=gives,
            same=frozenset(same),
            is_changed=is_changed,
        )

    def _numbered(self, side: int, nodes: Sequence[Node], reads: Cuts) -> dict[str, int]:
        """Values get the same number if the same operations compute them from the same cuts and constants."""
        numbers: dict[str, int] = {}
        for node in nodes:
            inputs = [self._number(side, name, numbers, reads) for name in node.reads]
            if node.op_type == "Identity":
                numbers[node.output(0)] = inputs[0]
            elif node.constant_tensor is not None:
                numbers[node.output(0)] = self._numbers[self._constant(side, node.output(0))]
            else:
                key = self._operation(node), *(sorted(inputs) if node.op_type in _ANY_ORDER else inputs)
                numbers.update(
                    (name, self._numbers[port, key]) for port, name in enumerate(node.outputs) if name
                )
        return numbers

    def _number(self, side: int, name: str, numbers: Mapping[str, int], reads: Cuts) -> int:
        if name in numbers:
            return numbers[name]
        if name and name in self._cutters[side].constants:
            return self._numbers[self._constant(side, name)]
        return self._numbers[reads.get(name, name), bool(side) and name in self._retyped]

    def _constant(self, side: int, name: str) -> Hashable:
        if name not in (known := self._stored[side]):
            graph = self._cutters[side].graph
            tensor = graph.initializers.get(name) or graph.constant_tensor(name)
            weights = graph.model.weights
            if not isinstance(tensor, TensorProto):
                known[name] = side, name
            elif not (blob := weights.blob(tensor)):
                values = weights.array(tensor)
                data = tuple(values.flat) if values.dtype == object else values.tobytes()
                known[name] = tensor.data_type, values.shape, data
            elif side and (ours := self._old_weight.get(name)) and self._is_alike(ours, tensor):
                known[name] = self._constant(0, ours)
            else:
                known[name] = tensor.data_type, tuple(tensor.dims), id(blob)
        return known[name]

    def _is_alike(self, name: str, tensor: TensorProto) -> bool:
        graph = self._cutters[0].graph
        ours = graph.initializers.get(name) or graph.constant_tensor(name)
        return isinstance(ours, TensorProto) and (ours.data_type, ours.dims) == (
            tensor.data_type,
            tensor.dims,
        )

    def _operation_of(self, node: Node) -> Hashable:
        attributes = {**node.default_protos(), **node.attribute_protos()}
        # Stubs of two files look alike, and functions of one name need not be.
        has_content = node.subgraphs or node.function or any(a.t.external_data for a in attributes.values())
        key = (
            node.function_key[1:],
            node.domain,
            len(node.outputs),
            _semantics(node.domain, node.op_type, node.opset),
        )
        return key, has_content and id(node.scope.model), frozenset(map(_spelled, attributes.items()))


_ANY_ORDER = {"Add", "Mul"}


def _spelled(attribute: tuple[str, AttributeProto]) -> Hashable:
    return attribute[0], attribute[1].SerializeToString()


@cache
def _semantics(domain: str, op_type: str, opset: int | None) -> int:
    return sum(key[:2] == (domain, op_type) and key[2] <= (opset or 0) for key in SEMANTIC_CHANGES)


def _read_by(nodes: Sequence[Node]) -> Iterable[str]:
    computed = {name for node in nodes for name in node.outputs}
    return (name for node in nodes for name in node.reads if name not in computed)


def _dequantized_from(nodes: Sequence[Node]) -> Iterable[str]:
    """The floats of what those nodes compute. Reading the integers takes them past the cut at the floats."""
    readers = (reader for node in nodes for reader in node.scope.consumers.get(node.output(0), ()))
    return (n.output(0) for n in readers if n.op_type == "DequantizeLinear" and _is_moved(n))


def _is_moved(dequantizer: Node) -> bool:
    source = dequantizer.scope.producers.get(dequantizer.input(0))
    return source is not None and source.op_type in traits.MOVES_FIRST_INPUT


def fit_to_quantized_nodes(cuts: Cuts, old: Cutter, new: Cutter) -> dict[str, list[Node]]:
    """Moves cuts so that a QuantizeLinear with its DequantizeLinear goes with the one node that it serves.

    A pair that serves several is a region of its own. Returns those nodes, by the name of what it gives.
    """
    graph, served = new.graph, {}
    for quantizer in (node for node in new.nodes if node.op_type == "QuantizeLinear"):
        before, readers = quantizer.input(0), graph.consumers.get(quantizer.output(0), [])
        if [reader.op_type for reader in readers] != ["DequantizeLinear"]:
            continue
        after = readers[0].output(0)
        value = cuts.get(after) or cuts.get(before)
        if not value or _is_beside_a_quantizer(old, value):
            continue
        producer = graph.producers.get(before)
        nodes = [n for n in (producer, *graph.consumers.get(after, ())) if n and _is_quantized(new, n)]
        # The quantizer takes the place of a Relu or Clip, so what it reads is no value of the old model.
        clips = _comes_from(old, value, "Relu", "Clip") > _comes_from(new, before, "Relu", "Clip")
        has_own_input = cuts.get(before, value) == value and not clips
        cuts[after] = value
        if has_own_input:
            cuts[before] = value
        if nodes == [producer] or not has_own_input:
            if _is_read_once(new, before):
                cuts.pop(before, None)
        elif len(nodes) == 1 and _is_read_once(new, after):
            del cuts[after]
        served[after] = nodes
    return served


def _is_beside_a_quantizer(cutter: Cutter, name: str) -> bool:
    readers = {node.op_type for node in cutter.graph.consumers.get(name, ())}
    return "QuantizeLinear" in readers or _comes_from(cutter, name, "DequantizeLinear")


def _is_read_once(cutter: Cutter, name: str) -> bool:
    return name not in cutter.graph.outputs and len(cutter.graph.consumers[name]) == 1


def _comes_from(cutter: Cutter, name: str, *op_types: str) -> bool:
    return name in cutter.graph.producers and cutter.graph.producers[name].op_type in op_types


def _is_quantized(cutter: Cutter, node: Node) -> bool:
    """All the data that it reads is dequantized, and it is no more than a float node after such a pair."""
    data = node.inputs[:1] if node.op_type in traits.MOVES_FIRST_INPUT else list(filter(None, node.inputs))
    from_pairs = [name for name in data if _comes_from(cutter, name, "DequantizeLinear")]
    if any(name not in from_pairs and name not in cutter.constants for name in data) or not from_pairs:
        return any(name in cutter.constants for name in from_pairs)
    readers = [n.op_type for name in node.outputs for n in cutter.graph.consumers.get(name, ())]
    has_weight = not cutter.constants.isdisjoint(from_pairs)
    return has_weight or (len(from_pairs) == len(data) and "QuantizeLinear" in readers)
