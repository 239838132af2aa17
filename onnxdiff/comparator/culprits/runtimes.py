"""Where two runtimes diverge on one model, when no node does it alone: a fusion shows only in company."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from onnxdiff.comparator.bisection import MOST_TRIALS, reduce
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.own_error import OwnError, Trial
from onnxdiff.comparator.parts import Cutter, Part
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node

_FEW_NODES = 8


class Divergence(NamedTuple):
    region: Region
    own: OwnError
    inputs: Feeds


class Bisector:
    """Both cutters are of one model. Each part runs on the values that `reference` computes."""

    def __init__(self, reference: Cutter, tested: Cutter, feeds: Feeds) -> None:
        self.trials = 0
        self._reference, self._tested, self._feeds = reference, tested, feeds
        self._ranges = Ranges(reference.graph, feeds, 0)
        self._rest = reference.ancestors(reference.graph.outputs, reference.constants)

    def trial(self, region: Region) -> Trial:
        return Trial(region, {}, {}, self._ranges)

    def failure(self) -> Divergence | None:
        """The fewest nodes that the tested runtime fails on."""
        return self._smallest(self._rest, lambda own: bool(own.failure))

    def next_divergence(self, least: float) -> Divergence | None:
        """In running order, the next few nodes that make an error of that size."""
        found = self._smallest(self._rest, lambda own: _differs(own) and own.error >= least)
        if not found:
            return None
        # The error may start small, and only grow to that size.
        if len(nodes := found.region.computing(0)) > _FEW_NODES:
            found = self._smallest(nodes, _differs) or found
        position = self._reference.position
        self._rest = [node for node in self._rest if position[node] > position[found.region.node]]
        return found

    def repeats(self, region: Region) -> Iterator[Divergence]:
        """What an optimizer does to one layer it does to the others: those need no bisection."""
        cutter, pattern = self._reference, set(region.old)
        if len(region.computing(0)) > _FEW_NODES:
            return
        copies = (_copy_at(cutter, pattern, region.node, n) for n in cutter.nodes if n not in pattern)
        parts = [cutter.part(nodes) for nodes in islice(filter(None, copies), MOST_TRIALS)]
        for part, inputs in cutter.values_for(self._feeds, {part: part.inputs for part in parts}):
            if _differs((found := self._tried(part, inputs)).own):
                self._rest = [node for node in self._rest if node not in part.nodes]
                yield found

    def _smallest(self, nodes: Sequence[Node], shows: Callable[[OwnError], bool]) -> Divergence | None:
        last: list[Divergence] = []

        def test(part: Part, inputs: Feeds) -> Sequence[str]:
            if not shows((found := self._tried(part, inputs)).own):
                return []
            last[:] = [found]
            return [found.own.worst] if found.own.worst else part.outputs[-1:]

        reduce(self._reference, self._feeds, test, nodes)
        return last[0] if last else None

    def _tried(self, part: Part, inputs: Feeds) -> Divergence:
        self.trials += 1
        reads, gives = ({name: name for name in names} for names in (part.inputs, part.outputs))
        cutters = self._reference, self._tested
        region = Region(part.nodes, part.nodes, cutters=cutters, reads=reads, gives=gives, is_changed=False)
        return Divergence(region, self.trial(region).own_error(inputs), inputs)


def _differs(own: OwnError) -> bool:
    return own.is_faulty and not own.failure


def _copy_at(cutter: Cutter, pattern: Collection[Node], last: Node, other: Node) -> list[Node]:
    """The nodes up to `other` that have the operators and wiring of those up to `last`, if any do."""
    producers, twins = cutter.graph.producers, {last: other}
    pending = [last]
    for node in pending:
        twin = twins[node]
        if (twin.domain, twin.op_type, len(twin.inputs)) != (node.domain, node.op_type, len(node.inputs)):
            return []
        for ours, theirs in zip(node.inputs, twin.inputs, strict=True):
            if (ours in cutter.constants) != (theirs in cutter.constants):
                return []
            if (before := producers.get(ours)) and before in pattern and before.op_type != "Constant":
                if theirs not in producers:
                    return []
                pending += [before] * (before not in twins)
                twins.setdefault(before, producers[theirs])
    return [node for node in twins.values() if not cutter.constants.issuperset(node.outputs)]
