"""Where two runtimes part on one model, when no node does it alone: a fusion shows only in company."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxdiff.comparator.bisection import reduced
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.own_error import OwnError, Trial
from onnxdiff.comparator.parts import Cutter, Part
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node

_FEW_NODES = 8


class Parting(NamedTuple):
    region: Region
    own: OwnError
    inputs: Feeds
    trials: int


def partings(reference: Cutter, tested: Cutter, feeds: Feeds, least: float | None) -> Iterator[Parting]:
    """The smallest sets of nodes with an error of `least` or more, in running order. The two cut one model.

    Without `least`, those that the tested runtime fails on.
    """
    ranges, errors = Ranges(reference.graph, feeds, 0), {}

    def region_of(part: Part) -> Region:
        reads, gives = ({name: name for name in names} for names in (part.inputs, part.outputs))
        return Region(
            part.nodes, part.nodes, cutters=(reference, tested), reads=reads, gives=gives, is_changed=False
        )

    def search(nodes: Sequence[Node], least: float | None) -> Parting | None:
        def test(part: Part, inputs: Feeds) -> Sequence[str]:
            own = errors[part] = Trial(region_of(part), {}, {}, ranges).own_error(inputs)
            if least is None:
                return part.outputs[-1:] if own.failure else []
            return [own.worst] if own.is_faulty and own.error >= least and not own.failure else []

        found = reduced(reference, feeds, test, nodes)
        parting = found and Parting(region_of(found.part), errors[found.part], found.inputs, found.trials)
        errors.clear()
        return parting

    rest = reference.ancestors(reference.graph.outputs, reference.constants)
    while rest and (found := search(rest, least)):
        nodes = found.region.computing(0)
        # The error may start small, and only grow to that size.
        if least and len(nodes) > _FEW_NODES and (within := search(nodes, 0.0)):
            found = within._replace(trials=found.trials + within.trials)
        yield found
        last = reference.position[found.region.node]
        rest = [node for node in rest if reference.position[node] > last]
