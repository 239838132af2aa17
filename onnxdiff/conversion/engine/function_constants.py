"""Constants of local functions, in types that the target lacks.

Before opset 9 a Constant holds only floats, and a function has no initializers to hold the rest.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import FunctionProto, NodeProto, helper, numpy_helper

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.type_casts import castable_types
from onnxdiff.model import Model, Scope
from onnxdiff.model.edit.overlay import Names
from onnxdiff.opsets.types import type_string

OPSETS = range(6, 9)
"""Those whose Constant lacks integers, and whose Add has them."""


def cast_integer_constants(function: FunctionProto, model: Model) -> None:
    scope = Scope(function, model)
    names = Names(scope)
    nodes: list[NodeProto] = []
    for node in scope.nodes:
        value = scope.constant(node.output(0))
        if value is not None and value.dtype.kind in "biu":
            nodes += _from_doubles(value, node.outputs[0], names)
        else:
            nodes.append(node.proto)
    copies = FunctionProto(node=nodes)
    del function.node[:]
    function.node.extend(copies.node)


def _from_doubles(value: np.ndarray, output: str, names: Names) -> Iterator[NodeProto]:
    parts = [value]
    if (np.abs(value.astype(np.float64)) >= 2**53).any():
        # A double holds each half of a 64-bit integer exactly.
        parts = [value >> 32 << 32, value & 0xFFFFFFFF]
    results = [output] if len(parts) == 1 else [names.fresh(output) for _ in parts]
    for part, result in zip(parts, results, strict=True):
        stored = names.fresh(output)
        yield helper.make_node(
            "Constant", [], [stored], value=numpy_helper.from_array(np.asarray(part, float))
        )
        yield helper.make_node("Cast", [stored], [result], to=helper.np_dtype_to_tensor_dtype(value.dtype))
    if len(parts) > 1:
        yield helper.make_node("Add", results, [output])


def withhold_absorbed_weights(call: Edit, body: Scope, form: FunctionProto) -> None:
    """A weight of a type that the target lacks is stored anew in the function, and must not be passed too."""
    for position, (name, argument) in enumerate(zip(body.inputs, call.node.inputs, strict=False)):
        if (
            name in body.consumers
            and call.context.folder.is_fixed(call.overlay, argument)
            and (spelled := type_string(call.overlay.type(argument)))
            and spelled not in castable_types(call)
            and name not in Scope(form, body.model).consumers
        ):
            call.set_input(call.node, position, np.float32(0))
