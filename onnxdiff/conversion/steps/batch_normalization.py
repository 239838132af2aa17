"""BatchNormalization, and the first versions of InstanceNormalization, which share its history."""

from __future__ import annotations

from onnx import TensorProto

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.formulas import along, scaled, unsqueezed
from onnxdiff.conversion.idioms import cast, is_used, keep_outputs
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.conversion.steps.normalization import guarded_root, moments
from onnxdiff.model import Node

_BATCH = "BatchNormalization"

no_rewrite(_BATCH, to=15, why="scale and bias may have a type of their own")


def _trains(node: Node) -> bool:
    return bool(node.attribute("training_mode", any(node.outputs[1:]) and not node.attribute("is_test")))


@step(_BATCH, "InstanceNormalization", to=6)
def consumed_inputs_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)


@step(_BATCH, "InstanceNormalization", below=6)
def the_input_is_made_an_image(node: Node, edit: Edit) -> None:
    if node.op_type == _BATCH:
        edit.set_attributes(node, consumed_inputs=[0, 0, 0, 1, 1])
    x, *parameters = node.inputs
    if (rank := edit.rank(x)) == 4:
        return
    extra = list(range(rank, 4))
    image = unsqueezed(edit, x, extra) if extra else edit.op.Reshape(x, [0, 0, 0, -1])
    y, *statistics = edit.variant(node, image, *parameters)
    y = edit.op.Squeeze(y, extra) if extra else edit.op.Reshape(y, edit.op.Shape(x))
    edit.replace(node, y, *statistics)


@step(_BATCH, to=7)
def the_outputs_select_the_mode(node: Node, edit: Edit) -> None:
    is_test = node.attribute("is_test")
    edit.set_attributes(node, is_test=None)
    if not node.attribute("spatial") and edit.rank(node.inputs[1]) == 1:
        edit.set_attributes(node, spatial=None)
    if not any(node.outputs[1:]):
        if not is_test:
            edit.note("is_test=0 asks for training and a single output for inference; it infers.")
    elif is_test:
        # The stored statistics are the only ones that a node in test mode has.
        mean, variance = node.inputs[3:]
        y = edit.at(7).BatchNormalization(*node.inputs, **node.attribute_protos())
        inverse = edit.op.Reciprocal(guarded_root(node, edit, variance))
        edit.replace(node, y, mean, variance, mean, inverse)


@step(_BATCH, below=7)
def the_mode_becomes_an_attribute(node: Node, edit: Edit) -> None:
    if not _trains(node):
        edit.set_attributes(node, is_test=1)
    if not node.attribute("spatial"):
        each_element_becomes_a_channel(node, edit)


@step(_BATCH, to=9)
def each_element_becomes_a_channel(node: Node, edit: Edit) -> None:
    is_spatial = node.attribute("spatial")
    edit.set_attributes(node, spatial=None)
    x, *parameters = node.inputs
    if is_spatial or len(edit.known_shape(x) or ()) == 2:
        return
    flat = (edit.op.Reshape(name, [-1]) for name in parameters)
    y, *statistics = edit.variant(node, edit.op.Flatten(x), *flat)
    shaped = (name and edit.op.Reshape(name, edit.op.Shape(parameters[2])) for name in statistics)
    edit.replace(node, edit.op.Reshape(y, edit.op.Shape(x)), *shaped)


@step(_BATCH, below=9)
def a_vector_is_given_a_channel(node: Node, edit: Edit) -> None:
    x, *parameters = node.inputs
    if len(edit.known_shape(x) or ()) == 1:
        y, *statistics = edit.variant(node, edit.op.Unsqueeze(x, [1]), *parameters)
        edit.replace(node, edit.op.Squeeze(y, [1]), *statistics)


@step(_BATCH, to=14)
def training_becomes_an_attribute(node: Node, edit: Edit) -> None:
    if not _trains(node):
        keep_outputs(node, 1)
        return
    attributes = {**node.attribute_protos(), "training_mode": 1}
    outputs = edit.at(14).BatchNormalization(*node.inputs, outputs=3, **attributes)
    if is_used(node, edit, 3) or is_used(node, edit, 4):
        edit.note("The spec leaves saved_var open; it is the inverse standard deviation, as in onnxruntime.")
        _, mean, variance = _batch_moments(node, edit, _widest_type(node, edit))
        saved = (mean, edit.op.Reciprocal(guarded_root(node, edit, variance)))
        outputs += [_as_statistic(node, edit, value) for value in saved]
    edit.replace(node, *outputs)


@step(_BATCH, below=14)
def training_and_mixed_types_are_written_out(node: Node, edit: Edit) -> None:
    if not _trains(node):
        _unify_types(node, edit, node.inputs)
        return
    # Older versions do not say how the running statistics move, so the node itself cannot stay.
    x, work, momentum = node.inputs[0], _widest_type(node, edit), node.attribute("momentum")
    scale, bias, *stored = (
        along(edit, cast(edit, name, work), 1, max(edit.rank(x), 2)) for name in node.inputs[1:]
    )
    deviations, *current = _batch_moments(node, edit, work)
    y = edit.op.Add(edit.op.Mul(deviations, edit.op.Div(scale, guarded_root(node, edit, current[1]))), bias)
    running = (
        _as_statistic(node, edit, edit.op.Add(scaled(edit, old, momentum), scaled(edit, new, 1 - momentum)))
        for old, new in zip(stored, current, strict=True)
    )
    edit.replace(node, cast(edit, y, edit.elem_type(x)), *running)


@step(_BATCH, below=15)
def the_inputs_are_cast_to_one_type(node: Node, edit: Edit) -> None:
    _unify_types(node, edit, node.inputs[:3])


def _unify_types(node: Node, edit: Edit, tied: tuple[str, ...]) -> None:
    if len({edit.overlay.elem_type(name) for name in tied} - {0}) > 1:
        work = _widest_type(node, edit)
        y, *running = edit.variant(node, *(cast(edit, name, work) for name in node.inputs))
        statistics = (cast(edit, name, edit.elem_type(node.inputs[3])) for name in running)
        edit.replace(node, cast(edit, y, edit.elem_type(node.inputs[0])), *statistics)


def _widest_type(node: Node, edit: Edit) -> int:
    has_doubles = TensorProto.DOUBLE in map(edit.elem_type, node.inputs)
    return TensorProto.DOUBLE if has_doubles else TensorProto.FLOAT


def _batch_moments(node: Node, edit: Edit, elem_type: int) -> tuple[str, str, str]:
    x = node.inputs[0]
    return moments(edit, cast(edit, x, elem_type), [0, *range(2, edit.rank(x))])


def _as_statistic(node: Node, edit: Edit, value: str) -> str:
    return cast(edit, edit.op.Reshape(value, [-1]), edit.elem_type(node.inputs[3]))
