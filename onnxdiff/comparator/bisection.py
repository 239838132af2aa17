"""The fewest nodes of a model that still show a fault, when the rest is replaced by its values."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

from onnxdiff.comparator.parts import Cutter, Part
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node

MOST_TRIALS = 64

Test = Callable[[Part, Feeds], Sequence[str]]
"""Tries a part on those inputs. It gives the outputs at fault, the worst first, or none."""


def reduce(reference: Cutter, feeds: Feeds, test: Test, nodes: Sequence[Node]) -> None:
    """Tests ever fewer of the nodes: the last part that shows the fault is the smallest.

    `reference` runs the model to get inner values. A part shows only what leaves it, so the runtime under
    test can still fuse what lies within.
    """
    search = _Search(reference, feeds, test)
    if search.shows(nodes):
        search.shorten(lambda nodes, count: nodes[:count])
        search.keep_one_output()
        search.shorten(lambda nodes, count: nodes[-count:])
        search.drop_single_nodes()


class _Search:
    """Whatever shows the fault becomes the new best, so the result does even where bisection is misled."""

    def __init__(self, reference: Cutter, feeds: Feeds, test: Test) -> None:
        self._trials = 0
        self._cutter, self._feeds, self._test = reference, feeds, test
        self._nodes: Sequence[Node] = ()
        self._faulty: Sequence[str] = ()
        self._output: list[str] | None = None
        self._known: Feeds | None = None

    def shows(self, nodes: Sequence[Node]) -> bool:
        cutter = self._cutter
        nodes = [node for node in nodes if not cutter.constants.issuperset(node.outputs)]
        if not nodes or self._trials >= MOST_TRIALS:
            return False
        self._trials += 1
        part = cutter.part(nodes, self._output)
        if self._known is None:
            inputs = dict(cutter.values_for(self._feeds, {0: part.inputs})).get(0)
        else:
            inputs = {name: self._known[name] for name in part.inputs if name in self._known}
        if inputs is None or len(inputs) < len(part.inputs) or not (faulty := self._test(part, inputs)):
            return False
        self._nodes, self._faulty = nodes, faulty
        return True

    def shorten(self, cut: Callable[[Sequence[Node], int], Sequence[Node]]) -> None:
        nodes = self._nodes
        bisect_left(range(len(nodes)), True, 1, key=lambda count: self.shows(cut(nodes, count)))

    def keep_one_output(self) -> None:
        self._output = list(self._faulty[:1])
        if not self.shows(self._leading_to_output(self._nodes)):
            self._output = None

    def drop_single_nodes(self) -> None:
        names = {name for node in self._nodes for name in node.reads} - self._cutter.constants
        if len(self._nodes) > MOST_TRIALS:
            return
        wanted = {name: [name] for name in names}
        self._known = {name: got[name] for name, got in self._cutter.values_for(self._feeds, wanted)}
        for node in reversed(self._nodes[: -1 if self._output else None]):
            if node in self._nodes:
                self.shows(self._leading_to_output([each for each in self._nodes if each is not node]))

    def _leading_to_output(self, nodes: Sequence[Node]) -> Sequence[Node]:
        if self._output is None:
            return nodes
        given = {name for node in nodes for name in node.reads}.difference(*(n.outputs for n in nodes))
        return self._cutter.ancestors(self._output, given)
