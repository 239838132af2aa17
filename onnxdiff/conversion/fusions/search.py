"""Finding the patterns in a scope, in time that is linear in its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Context, Edit
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.fusions.formulas import Formulas, is_standard
from onnxdiff.conversion.fusions.pattern import Binding, bindings
from onnxdiff.conversion.fusions.registry import Found, Fusion, Mismatch, Replacement, fusions_after
from onnxdiff.model import Node, Scope
from onnxdiff.model.attributes import UnboundAttribute
from onnxdiff.opsets import traits

_MOST_ENDS = 10


@dataclass(frozen=True, slots=True)
class Candidate:
    fusion: Fusion
    node: Node
    """The last of the pattern."""
    match: Match | None
    reason: str = ""
    """Why there is no match."""


def candidates(scope: Scope, context: Context) -> Iterator[Candidate]:
    """What can be fused at some opset, and what comes near."""
    graph, by_anchor, taken = Formulas(scope, context), fusions_after(), set[Node]()
    for anchor in scope.nodes:
        if anchor.op_type in by_anchor and anchor not in taken and is_standard(anchor):
            graph.forget()
            try:
                best = _best(anchor, by_anchor[anchor.op_type], graph, taken)
            except UnboundAttribute:
                continue
            if best:
                taken.update(best.match.nodes if best.match else ())
                yield best


def _best(
    anchor: Node, fusions: Sequence[Fusion], graph: Formulas, taken: Collection[Node]
) -> Candidate | None:
    """The longest match, or else the shortest near one."""
    near = None
    for end in _ends(anchor, graph):
        for fusion in fusions if end not in taken else ():
            for binding in bindings(fusion.pattern, end.outputs[0], graph, Binding()):
                if anchor not in binding.nodes:
                    continue
                try:
                    return Candidate(fusion, end, _checked(fusion, binding, end, graph))
                except Mismatch as mismatch:
                    near = Candidate(fusion, end, None, str(mismatch)) if str(mismatch) else near
    return near


def _ends(anchor: Node, graph: Formulas) -> list[Node]:
    """The nodes at which a pattern with this one may end, the latest first."""
    ends = [anchor]
    for node in ends:
        for user in graph.scope.consumers.get(node.outputs[0], ())[:_MOST_ENDS]:
            if user.op_type in traits.ARITHMETIC and len(ends) < _MOST_ENDS and user not in ends:
                ends.append(user)
    return sorted((n for n in ends if n.op_type != "Identity"), key=graph.positions.__getitem__, reverse=True)


def _checked(fusion: Fusion, binding: Binding, end: Node, graph: Formulas) -> Match:
    found, scope = Found(binding, end.outputs[0], graph), graph.scope
    if binding.flaw:
        raise Mismatch(binding.flaw)
    if binding.rank and binding.rank > len(graph.shape(found.values["x"]) or ()):
        raise Mismatch("a constant may have more axes than its input")
    replacement = fusion.check(found)
    if len(found.types) > 1 and scope.elem_type(found.output) == found.elem_type:
        inner = {scope.elem_type(node.outputs[0]) for node in found.nodes}
        if inner - {found.elem_type, 1}:
            raise Mismatch("it rounds to a narrower type on the way")
    for node in found.nodes - {end}:
        for name in node.outputs:
            if name in scope.outputs or not found.nodes.issuperset(scope.consumers.get(name, ())):
                raise Mismatch("an inner value is used elsewhere")
    nodes = sorted(found.nodes, key=graph.positions.__getitem__)
    return Match(nodes, fusion.op_type, partial(_apply, found, replacement))


def _apply(found: Found, replacement: Replacement, edit: Edit) -> None:
    result, wanted = replacement(edit), found.graph.scope.elem_type(found.output)
    edit.replace(edit.node, cast(edit, result, wanted) if wanted not in (0, found.elem_type) else result)
