"""Taking one node to the target opset, hop by hop, along with the nodes that its steps add."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnxdiff.conversion import landing
from onnxdiff.conversion.editing import Edit, Refusal, Surroundings
from onnxdiff.conversion.retyping import types_are_cast_to_fit
from onnxdiff.conversion.routes import Hop, next_hop
from onnxdiff.conversion.tidying import stand_in
from onnxdiff.model import Node
from onnxdiff.model.attributes import UnboundAttribute, decode
from onnxdiff.model.operators import schema_at
from onnxdiff.model.overlay import Overlay, rename_values

# Far above any real chain of steps; it stops two decompositions that lean on each other.
_MAX_DEPTH = 60


class Carrier:
    """The journey of one of the model's nodes."""

    def __init__(self, node: Node, overlay: Overlay, around: Surroundings) -> None:
        self.steps: list[str] = []
        """What was done to the node itself."""
        self.notes: list[str] = []
        self._overlay = overlay
        self._around = around
        self._stem = next(filter(None, node.outputs), node.op_type)

    def edit(self, node: Node, opset: int | None) -> Edit:
        return Edit(node, self._overlay, opset, self._stem, self._around)

    def carry(self, node: Node, typed_at: int | None, depth: int = 0) -> list[Node]:
        """The nodes that mean at the target what `node` means. It is known to be well typed at `typed_at`."""
        target = self._around.targets.get(node.domain)
        if target is None or node.opset is None:
            return [node]
        if depth > _MAX_DEPTH:
            raise Refusal(f"{node.op_type} cannot be built from the operators of opset {target}")
        if hop := next_hop(node.domain, node.op_type, node.opset, target):
            return self._apply(node, hop.end, hop.step.description, partial(_take, hop), typed_at, depth)
        at_target = schema_at(node.domain, node.op_type, target)
        assert at_target is not None
        if typed_at is None or at_target is not schema_at(node.domain, node.op_type, typed_at):
            landing.check_signature(node, target)
        may_misfit = typed_at is None or landing.narrows(node.domain, node.op_type, typed_at, target)
        if may_misfit and (misfits := landing.misfits(node, target)):
            refit = partial(types_are_cast_to_fit, misfits=misfits)
            return self._apply(node, target, "types are cast to fit", refit, None, depth)
        if len(node.proto.input) > at_target.max_input or len(node.outputs) > at_target.max_output:
            trimmed = rename_values(node.proto, {})
            del trimmed.input[at_target.max_input :], trimmed.output[at_target.max_output :]
            return [Node(trimmed, self._overlay, target)]
        return [node]

    def _apply(
        self,
        node: Node,
        opset: int,
        description: str,
        rewrite: Callable[[Node, Edit], None],
        typed_at: int | None,
        depth: int,
    ) -> list[Node]:
        edit = self.edit(node, opset)
        try:
            rewrite(edit.node, edit)
        except UnboundAttribute as error:
            raise Refusal(f"the rewrite depends on `{error}`, which no call of its function gives") from error
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if depth or not (fault := landing.malformation(node)):
                raise
            raise Refusal(f"it is not a valid {node.op_type}: {fault}") from error
        self.notes += edit.notes
        is_changed = edit.is_replaced or edit.node.proto != node.proto
        if is_changed and (typed_at is not None or not self.steps) and description not in self.steps:
            self.steps.append(description)
        return self.settle(edit, typed_at, depth + 1)

    def settle(self, edit: Edit, typed_at: int | None = None, depth: int = 0) -> list[Node]:
        """Finish an edit, and carry each of its nodes on."""
        settled: list[Node] = []
        stand_ins: dict[str, str] = {}
        for node in edit.finish():
            is_own = node is edit.node
            if not stand_ins.keys().isdisjoint(node.reads):
                node = Node(rename_values(node.proto, stand_ins), self._overlay, node.opset)
            is_spare = not is_own and node.output(0) not in (*edit.node.outputs, *edit.heir_outputs)
            if is_spare and (equal := stand_in(node, self._overlay, self._around.folder)):
                stand_ins[node.outputs[0]] = equal
                continue
            if is_spare:
                self._overlay.refine(node)
            try:
                settled += self.carry(node, typed_at if is_own else None, depth)
            except Refusal as refusal:
                if node.op_type == edit.node.op_type or typed_at is None:
                    raise
                raise Refusal(f"it is built with {node.op_type}, and {refusal}") from refusal
        return settled


def _take(hop: Hop, node: Node, edit: Edit) -> None:
    node.opset = hop.start
    if hop.lost_attributes:
        written, defaults, weights = node.attribute_protos(), node.default_protos(), node.scope.model.weights
        for name in hop.lost_attributes:
            if name not in written or (
                name in defaults and decode(written[name], weights) == decode(defaults[name], weights)
            ):
                edit.set_attributes(node, **{name: None})
    if hop.step.rewrite:
        hop.step.rewrite(node, edit)
