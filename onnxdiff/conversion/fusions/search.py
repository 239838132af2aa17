"""Finding the patterns in a scope, in time that is linear in its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.found import USED_ELSEWHERE, Found, Mismatch
from onnxdiff.conversion.fusions.pattern import Binding, bindings
from onnxdiff.conversion.fusions.registry import Fusion, Replacement, fusions_around
from onnxdiff.conversion.fusions.symbolic_shapes import SymbolicShapes, is_standard
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node, Scope
from onnxdiff.model.attributes import UnboundAttribute
from onnxdiff.opsets.types import FLOAT_TYPES

Place = tuple[str, str]
"""Of a node. It is the same in a copy of the model."""

_MOST_ENDS = 12


@dataclass(frozen=True, slots=True)
class Candidate:
    fusion: Fusion
    anchor: Node
    found: Found
    replacement: Replacement | None
    reason: str = ""
    """Why there is no replacement."""

    @property
    def node(self) -> Node:
        """The last."""
        return self.found.graph.scope.producers[self.found.output]

    def match(self, is_alone: bool = False) -> Match:
        found = self.found
        nodes = sorted(found.nodes | found.own_shape_arithmetic(), key=found.graph.positions.__getitem__)
        return Match(
            nodes, self.fusion.op_type, self._apply, found.stand_in or (found.alone if is_alone else None)
        )

    def _apply(self, edit: Edit) -> None:
        assert self.replacement is not None
        result, wanted = self.replacement(edit), edit.overlay.elem_type(self.found.output)
        is_typed = wanted in (0, self.found.elem_type)
        edit.replace(edit.node, result if is_typed else cast(edit, result, wanted))


def place(node: Node) -> Place:
    return node.scope.where, node.outputs[0]


def candidates(scope: Scope, shapes: SymbolicShapes, retried: Collection[Place] = ()) -> Iterator[Candidate]:
    """What can be fused at some opset, and what comes near."""
    graph, around, taken = Formulas(scope, shapes), fusions_around(), set[Node]()
    near = []
    for anchor in scope.nodes:
        if anchor.op_type not in around or anchor in taken or not is_standard(anchor):
            continue
        if scope.elem_type(anchor.output(0)) not in (0, *FLOAT_TYPES):
            continue
        graph.forget()
        try:
            best = _best(anchor, around[anchor.op_type], graph, taken, place(anchor) in retried)
        except UnboundAttribute:
            continue
        if best and best.replacement:
            taken.update(best.found.nodes - best.found.shared)
            yield best
        elif best:
            near.append(best)
    yield from {each.node: each for each in near if each.anchor not in taken}.values()


def _best(
    anchor: Node, fusions: Sequence[Fusion], graph: Formulas, taken: set[Node], is_retry: bool
) -> Candidate | None:
    """The longest match, or else the shortest near one."""
    near, ends = None, {each: _ends(anchor, each, graph) for each in {f.operators for f in fusions}}
    for end in sorted(set().union(*ends.values()) - taken, key=graph.positions.__getitem__, reverse=True):
        for fusion in (each for each in fusions if end in ends[each.operators]):
            for binding in bindings(fusion.pattern, end.outputs[0], graph, Binding()):
                if anchor not in binding.nodes:
                    continue
                found = Found(binding, end.outputs[0], graph, is_retry)
                try:
                    replacement = _checked(fusion, binding, found)
                except Mismatch as mismatch:
                    near = Candidate(fusion, anchor, found, None, str(mismatch)) if str(mismatch) else near
                    continue
                if taken.isdisjoint(found.nodes):
                    return Candidate(fusion, anchor, found, replacement)
    return near


def _ends(anchor: Node, operators: Collection[str], graph: Formulas) -> set[Node]:
    """The nodes at which a pattern with this one may end."""
    ends = [anchor]
    for node in ends:
        for user in graph.scope.consumers.get(node.outputs[0], ())[:_MOST_ENDS]:
            if user.op_type in operators and len(ends) < _MOST_ENDS and user not in ends:
                ends.append(user)
    return {node for node in ends if node.op_type != "Identity"}


def _checked(fusion: Fusion, binding: Binding, found: Found) -> Replacement:
    replacement = fusion.check(found)
    if binding.flaw:
        raise Mismatch(binding.flaw)
    if binding.rank and binding.rank > len(found.graph.shape(found.values.get("x", "")) or ()):
        raise Mismatch("a constant may have more axes than the input")
    found.settle_type()
    if found.used_elsewhere():
        raise Mismatch(USED_ELSEWHERE)
    if found.in_order("Expand", "Gather", "Reshape") and not found.stand_in:
        found.undefined_on |= EdgeCase.SIZES  # The shapes that they are given fit only the model's sizes.
    return replacement
