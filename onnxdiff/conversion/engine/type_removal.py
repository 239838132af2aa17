"""Joining the nodes that compute in substitute types, and saying what is left of the excluded ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from onnxdiff.conversion.builders.substitutes import holds, stored_as, substitute_for
from onnxdiff.conversion.edit import Refusal
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import excluded_slots, excluded_types
from onnxdiff.findings import Rule
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.assembly import assemble
from onnxdiff.model.edit.overlay import Names, Overlay
from onnxdiff.model.traversal import Body, graphs_in
from onnxdiff.opsets.types import innermost, type_name
from onnxdiff.rules.conversions import TYPE_KEPT, TYPE_NARROWED
from onnxdiff.util.wording import listed

_BYTES = (TensorProto.INT8, TensorProto.UINT8)


class CastRemoval:
    """Drops the Casts into and out of excluded types that `type_substitution` put between two nodes."""

    def __init__(self, source: Model, target: Target, pinned: Collection[str] = ()) -> None:
        self.blockers: list[tuple[Node, str]] = []
        self._source, self._excluded, self._pinned = source, excluded_types(target), pinned
        self._original = {name for node in source.walk() for name in node.outputs}

    def applied_to(self, proto: ModelProto) -> ModelProto:
        model, result = Model(proto, self._source.weights), ModelProto()
        result.CopyFrom(proto)
        result.graph.CopyFrom(self._body(model.graph, Names(model.graph), {}))  # type: ignore[arg-type]
        for place, scope in zip(result.functions, model.functions.values(), strict=True):
            place.CopyFrom(self._body(scope, Names(scope), {}))  # type: ignore[arg-type]
        return result

    def _body(self, scope: Scope, names: Names, equal: dict[str, str]) -> Body:
        """`equal` has the values that are gone, and what stands for each."""
        overlay, nodes, casts = Overlay(scope, names), [], dict[tuple[str, int], str]()
        exposed = {*scope.outputs, *self._pinned}
        equal = {name: other for name, other in equal.items() if not scope.defines(name)}
        for node in scope.nodes:
            proto = NodeProto()
            proto.CopyFrom(node.proto)
            places = (graph for attribute in proto.attribute for graph in graphs_in(attribute))
            for place, inner in zip(places, node.subgraphs.values(), strict=False):
                place.CopyFrom(self._body(inner, names, equal))  # type: ignore[arg-type]
            value, is_result = self._shortcut(node, overlay)
            proto.input[:] = [equal.get(name, name) for name in ([value] if value else proto.input)]
            if node.op_type == "Cast" and not is_result and node.outputs[0] not in self._original:
                # Each reader of a value that keeps its type has brought a Cast of its own.
                first = casts.setdefault((proto.input[0], scope.elem_type(node.outputs[0])), node.outputs[0])
                if is_result := first != node.outputs[0]:
                    proto.input[0] = first
            is_needed = node.output(0) in exposed or proto.doc_string
            if is_result and not is_needed and scope.is_used(node.outputs[0]):
                equal[node.outputs[0]] = proto.input[0]
                continue
            if is_result:
                proto.op_type = "Identity"
                del proto.attribute[:]
            nodes.append(Node(proto, overlay, node.opset))
        body = assemble(overlay, nodes, self._pinned)
        if isinstance(body, GraphProto):
            self._drop_unread(body, {*scope.inputs, *exposed, *scope.consumers})
        return body

    def _drop_unread(self, graph: GraphProto, read: set[str]) -> None:
        for position, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.data_type in self._excluded and tensor.name not in read:
                del graph.initializer[position]

    def _shortcut(self, node: Node, overlay: Overlay) -> tuple[str, bool]:
        """What the node can read in the place of its input, and whether that is its very result."""
        scope, x = node.scope, node.input(0)
        if node.domain or node.op_type not in ("Cast", "Identity"):
            return "", False
        source, to = scope.elem_type(x), scope.elem_type(node.outputs[0])
        if node.op_type == "Identity":
            # What a folded node has become.
            return (x, True) if source in self._excluded and x in scope.initializers else ("", False)
        if unshifted := self._before_both_shifts(node):
            return unshifted, True
        if source not in self._excluded:
            return "", False
        if cast := _producer(node, "Cast"):
            return cast.inputs[0], scope.elem_type(cast.inputs[0]) == to
        try:
            wide = substitute_for(source, self._excluded) if scope.constant_tensor(x) is not None else 0
            return (wide and stored_as(overlay, x, wide)) or "", wide == to != 0
        except Refusal as refusal:
            self.blockers.append((node, str(refusal)))
            return "", False

    def _before_both_shifts(self, node: Node) -> str:
        """Bytes that one quantized node gives in the excluded sign, and the next takes back."""
        chain: list[Node] = [node]
        for op_type in ("Add", "Cast", "Cast", "Add", "Cast"):
            if not (earlier := _producer(chain[-1], op_type)):
                return ""
            chain.append(earlier)
        scope, first = node.scope, chain[-1].inputs[0]
        is_ours = self._original.isdisjoint(each.outputs[0] for each in (*chain[:3], *chain[4:]))
        shifts = [scope.small_constant(each.inputs[1]) for each in (chain[1], chain[4])]
        is_undone = all(shift is not None and not shift.ndim for shift in shifts) and not sum(shifts)  # type: ignore[arg-type]
        is_byte = scope.elem_type(first) == scope.elem_type(node.outputs[0]) in _BYTES
        is_excluded = scope.elem_type(chain[3].outputs[0]) in self._excluded
        return first if is_ours and is_undone and is_byte and is_excluded else ""


def _producer(node: Node, op_type: str) -> Node | None:
    """Of its first input, if that is such an operator."""
    found = node.scope.producer(node.inputs[0])
    return found if found and (found.domain, found.op_type) == ("", op_type) else None


def what_is_left(source: Model, result: Model, target: Target) -> Iterator[tuple[Node, str, Rule]]:
    """Sentences on each node of the result that still has an excluded type, and on what was narrowed."""
    graph, excluded = result.graph, excluded_types(target)
    yield from _narrowed(source, target)
    interface = dict.fromkeys([*graph.inputs, *graph.outputs])
    for elem_type in sorted(excluded):
        kept = [
            n for n in interface if (t := graph.type(n)) and innermost(t).tensor_type.elem_type == elem_type
        ]
        if node := next(
            (node for node in graph.nodes if {*node.reads, *node.outputs}.intersection(kept)), None
        ):
            text = f"The model's interface does not change, so {type_name(elem_type)} stays the type of"
            advice = "Export it with another type there if a Cast will not do."
            yield node, f"{text} {listed(kept)}. {advice}", TYPE_KEPT
    for node in graph.executed():
        for slot in excluded_slots(node, target) if node.op_type != "Constant" else ():
            if slot.is_fixed and node.schema:
                formal = (node.schema.inputs if slot.is_input else node.schema.outputs)[slot.position].name
                is_stored = (
                    slot.is_input and node.scope.constant_tensor(node.inputs[slot.position]) is not None
                )
                what = "that constant stays" if is_stored else "that computed value stays"
                yield node, f"It takes only {type_name(slot.elem_type)} for `{formal}`, so {what}.", TYPE_KEPT
        if any(name and node.scope.is_used(name) and not node.scope.type(name) for name in node.outputs):
            text = "The type of its result cannot be inferred, so it may be one that was to be left out."
            yield node, text, TYPE_KEPT


def _narrowed(source: Model, target: Target) -> Iterator[tuple[Node, str, Rule]]:
    first: dict[int, Node] = {}
    for node in source.graph.executed():
        for slot in excluded_slots(node, target):
            if not slot.is_fixed and node.op_type != "Constant":
                first.setdefault(slot.elem_type, node)
    for elem_type, node in first.items():
        try:
            wide = substitute_for(elem_type, excluded_types(target))
        except Refusal:
            continue
        if not holds(wide, elem_type):
            old, new = type_name(elem_type), type_name(wide)
            text = f"From here on {new} stands in for {old}, which is right only while the values fit it."
            yield node, text, TYPE_NARROWED
