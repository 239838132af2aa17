"""Replacing onnxruntime's own operators by their definitions."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import ModelProto

from onnxdiff.conversion.builders.tensors import same_shape
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.assumptions import assuming
from onnxdiff.conversion.targets.target import Target
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Model, Node
from onnxdiff.model.edit.assembly import inline
from onnxdiff.model.edit.rewrite import Assumption, Rewrite
from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.body import Invalid, Uncovered
from onnxdiff.opsets.schemas import schema_at

_ACCURACY = "accuracy_level"


def needs_lowering(node: Node, target: Target) -> bool:
    """Of a node with a definition. It cannot stay where a standard operator has taken its name."""
    opset = target.opsets.get(node.domain)
    return not target.has_operator(node) or schema_at(node.domain, node.op_type, opset) is not None


def lower_node(node: Node, edit: Edit) -> None:
    opsets = edit.context.target.opsets
    # onnx's inference gives up on some shapes that follow from the graph all the same.
    shapes = {name: edit.known_shape(name) for name in node.inputs if name and node.scope.shape(name) is None}
    found = [
        Assumption(name, len(shape or ()), axis, size if isinstance(size, int) else None)
        for name, shape in shapes.items()
        for axis, size in enumerate(shape or ())
    ]
    try:
        with assuming(found, node, edit.overlay):
            body = node.expansion(opset=opsets[""])
            assert body is not None
            function = edit.context.convert_expansion(body)
    except Uncovered as gap:
        raise Refusal(str(gap)) from gap
    except Invalid as fault:
        raise Refusal(f"it is not a valid {node.op_type}: {fault}") from fault
    _note_undefined_inputs(node, edit)
    inline(edit, node, function, opsets)


def _note_undefined_inputs(node: Node, edit: Edit) -> None:
    """These have no spec, so the inputs on which a kernel's result hangs on its algorithm are left open."""
    is_causal = node.attribute("causal") or node.attribute("unidirectional")
    if node.op_type in traits.SKIPS_HIDDEN_KEYS and is_causal:
        edit.note(
            "NaN or infinity in a key or value that is hidden reaches the result; onnxruntime may skip it.",
            on=EdgeCase.NON_FINITE,
        )
    if node.op_type in traits.UNDEFINED_ON_INFINITY:
        edit.note("An infinite input gives NaN; onnxruntime may give a number.", on=EdgeCase.INFINITY)
    if node.op_type in traits.QUANTIZES_STATE:
        edit.note(
            "It quantizes the state of the whole batch at once, as onnxruntime does on one thread. "
            "With more threads onnxruntime rounds otherwise, so the two agree only to that rounding."
        )
    if node.op_type.startswith("Skip") and not same_shape(edit, *node.inputs[:2]):
        edit.note("", on=EdgeCase.SIZES)  # onnxruntime does not reject a skip that is larger than the input.


def lowered_operators(rewrites: Iterable[Rewrite]) -> set[tuple[str, str]]:
    """Those whose definitions stand in the result. Not one that only became the standard one of its name."""
    return {
        (node.domain, node.op_type)
        for rewrite in rewrites
        for node in rewrite.old
        if node.definition and [(n.domain, n.op_type) for n in rewrite.new] != [(node.domain, node.op_type)]
    }


def at_full_accuracy(model: Model, target: Target) -> tuple[Model, list[Node]]:
    """The model as its lowering computes it, and the nodes that allowed a runtime less.

    Standard operators cannot ask for quantized activations, so the result is verified against this one.
    """

    def is_lossy(node: Node) -> bool:
        written = node.attribute_protos().get(_ACCURACY) if node.op_type == "MatMulNBits" else None
        return bool(written and written.i > 1 and node.definition and needs_lowering(node, target))

    if not (nodes := list(filter(is_lossy, model.walk()))):
        return model, []
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for node in filter(is_lossy, Model(proto, model.weights).walk()):
        node.attribute_protos()[_ACCURACY].i = 0
    return Model(proto, model.weights, model.path), nodes
