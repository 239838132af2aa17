"""Taking one node to the target opset, one version step at a time, with the nodes that its adapters add."""

from __future__ import annotations

from functools import partial

from onnxdiff.conversion.edit import Context, Edit, Note, Refusal
from onnxdiff.conversion.engine import type_substitution
from onnxdiff.conversion.engine.lowering import lower_node, needs_lowering
from onnxdiff.conversion.engine.simplify import simplified
from onnxdiff.conversion.engine.type_casts import cast_to_fit
from onnxdiff.conversion.engine.version_steps import VersionStep, decomposing_step, next_step
from onnxdiff.conversion.registry import DECOMPOSED, Adapter, Apply
from onnxdiff.conversion.targets.target import TypeViolation
from onnxdiff.conversion.targets.without import Slot, excluded_types, takes_operator
from onnxdiff.errors import DATA_ERRORS, InternalError
from onnxdiff.model import Node
from onnxdiff.model.attributes import UnboundAttribute, decode
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.model.inference.forward import node_error
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.validation import narrows, signature_at

# Far above any real chain of adapters; it stops two decompositions that lean on each other.
_MAX_DEPTH = 60
_LOWERING = Adapter(DECOMPOSED, lower_node)


class NodeConverter:
    """Converts one of the model's nodes, or one set of them."""

    def __init__(self, node: Node, overlay: Overlay, context: Context) -> None:
        self.descriptions: list[str] = []
        """What was done to the node itself."""
        self.notes: list[Note] = []
        self._node = node
        self._decomposing: set[str] = set()
        """The operators that the target has, but not for the types at hand."""
        self._overlay = overlay
        self._context = context
        self._stem = next(filter(None, node.outputs), node.op_type)

    def edit(self, node: Node, opset: int | None) -> Edit:
        return Edit(node, self._overlay, opset, self._stem, self._context)

    def convert(
        self, node: Node, typed_at: int | None, depth: int = 0, keeps_types: bool = False
    ) -> list[Node]:
        """The nodes that compute at the target what `node` does. It is well typed at `typed_at`."""
        target = self._context.target
        opset = target.opsets.get(node.domain)
        if depth > _MAX_DEPTH:
            raise Refusal(f"{node.op_type} cannot be built from the operators of {target}")
        if step := self._next_step(node, opset):
            edit = self._edited(
                node, step.end, step.adapter.description, partial(_take, step), typed_at, depth
            )
            return self.settle(edit, typed_at, depth + 1, is_substitution=keeps_types)
        if not keeps_types and (slots := type_substitution.replaceable(node, target, self._context.folder)):
            return self._substitute(node, opset or node.opset or 1, slots, depth)
        if opset is None or node.opset is None or node.definition:
            return [node]
        return self._fitted(node, opset, typed_at, depth)

    def _fitted(self, node: Node, opset: int, typed_at: int | None, depth: int) -> list[Node]:
        """A node that has the target's semantics, within the target's signature and types."""
        target, operator = self._context.target, (node.domain, node.op_type)
        signature = signature_at(*operator, opset)
        assert signature is not None
        is_new = typed_at is None or schema_at(*operator, opset) is not schema_at(*operator, typed_at)
        if is_new and (error := signature.error(node.inputs, node.outputs, node.attribute_protos())):
            raise Refusal(error)
        may_violate = typed_at is None or narrows(*operator, typed_at, opset) or target.restricts(node)
        if may_violate and (violations := target.violations(node)):
            return self._cast_to_fit(node, opset, violations, depth)
        if len(node.proto.input) > signature.max_inputs or len(node.outputs) > signature.max_outputs:
            trimmed = rename_values(node.proto, {})
            del trimmed.input[signature.max_inputs :], trimmed.output[signature.max_outputs :]
            return [Node(trimmed, self._overlay, opset)]
        return [node]

    def _cast_to_fit(self, node: Node, opset: int, violations: list[TypeViolation], depth: int) -> list[Node]:
        target = self._context.target
        refit = partial(cast_to_fit, violations=violations)
        try:
            edit = self._edited(node, opset, "types are cast to fit", refit, None, depth)
        except Refusal as refusal:
            if not (target.restricts(node) or excluded_types(target)):
                raise
            return self._decomposed(node, depth, refusal)
        return self.settle(edit, None, depth + 1)

    def _substitute(self, node: Node, opset: int, slots: list[Slot], depth: int) -> list[Node]:
        description = type_substitution.description(node, slots, self._context.folder)
        try:
            apply = partial(type_substitution.substitute, slots=slots)
            edit = self._edited(node, opset, description, apply, None, depth)
        except Refusal as refusal:
            return self._decomposed(node, depth, refusal)
        return self.settle(edit, None, depth + 1, is_substitution=True)

    def _decomposed(self, node: Node, depth: int, refusal: Refusal) -> list[Node]:
        """In other operators, which may do without the type. If not, the first reason stands."""
        if node.op_type in self._decomposing or node.definition:
            raise refusal
        self._decomposing.add(node.op_type)
        try:
            return self.convert(node, node.opset, depth + 1)
        except Refusal as other:
            raise refusal from other
        finally:
            self._decomposing.remove(node.op_type)

    def _next_step(self, node: Node, opset: int | None) -> VersionStep | None:
        target, own = self._context.target, node.opset or 1
        if node.definition:
            return VersionStep(_LOWERING, own, own) if needs_lowering(node, target) else None
        if node.op_type in self._decomposing or not takes_operator(target, node):
            return decomposing_step(node.domain, node.op_type, own)
        return next_step(node.domain, node.op_type, own, opset) if opset and node.opset else None

    def _edited(
        self,
        node: Node,
        opset: int,
        description: str,
        apply: Apply,
        typed_at: int | None,
        depth: int,
    ) -> Edit:
        edit = self.edit(node, opset)
        try:
            apply(edit.node, edit)
        except UnboundAttribute as error:
            raise Refusal(f"the rewrite depends on `{error}`, which no call of its function gives") from error
        except DATA_ERRORS as error:
            if not (fault := node_error(self._node if depth else node)):
                raise InternalError(f"cannot convert {self._node.where}: {error!r}") from error
            raise Refusal(f"it is not a valid {self._node.op_type}: {fault}") from error
        self.notes += edit.notes
        is_changed = edit.is_replaced or edit.node.proto != node.proto
        if (
            is_changed
            and (typed_at is not None or not self.descriptions)
            and description not in self.descriptions
        ):
            self.descriptions.append(description)
        return edit

    def settle(
        self, edit: Edit, typed_at: int | None = None, depth: int = 0, *, is_substitution: bool = False
    ) -> list[Node]:
        """Finish an edit, and convert each of its nodes. A substitution ends in the excluded types."""
        settled: list[Node] = []
        equal_to: dict[str, str] = {}
        for node in edit.finish():
            is_own = node is edit.node
            if not equal_to.keys().isdisjoint(node.reads):
                node = Node(rename_values(node.proto, equal_to), self._overlay, node.opset)
            is_spare = not is_own and node.output(0) not in (*edit.node.outputs, *edit.heir_outputs)
            if is_spare and (equal := simplified(node, self._overlay, self._context.folder)):
                equal_to[node.outputs[0]] = equal
                continue
            if is_spare:
                self._overlay.refine(node)
            is_border = node.op_type in ("Cast", "Identity") and node.output(0) in edit.node.outputs
            try:
                settled += self.convert(
                    node, typed_at if is_own else None, depth, is_substitution and is_border
                )
            except Refusal as refusal:
                if node.op_type == edit.node.op_type or typed_at is None:
                    raise
                raise Refusal(f"it is built with {node.op_type}, and {refusal}") from refusal
        return settled


def _take(step: VersionStep, node: Node, edit: Edit) -> None:
    node.opset = step.start
    if step.lost_attributes:
        written, defaults, weights = node.attribute_protos(), node.default_protos(), node.scope.model.weights
        for name in step.lost_attributes:
            if name not in written or (
                name in defaults and decode(written[name], weights) == decode(defaults[name], weights)
            ):
                edit.set_attributes(node, **{name: None})
    if step.adapter.apply:
        step.adapter.apply(node, edit)
