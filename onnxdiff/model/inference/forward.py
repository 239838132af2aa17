"""Types and shapes of values, inferred on the model without its weights.

`value_info` goes stale when a model is edited, so it is believed only where inference has nothing:
in full for the outputs of unknown operators, and otherwise for element type and rank alone.
Where an unknown operator's output is not declared at all, its uses may tell; see `backward`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

import onnx.checker
import onnx.defs
import onnx.shape_inference
from numpy.typing import NDArray
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from onnxdiff.model.attributes import kind_of
from onnxdiff.model.index import Node, Scope
from onnxdiff.model.inference.backward import BackwardInference
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import ML_DOMAIN

INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
)


# onnx infers these better at a later version that computes the same: Reshape learns its rank from the
# length of the shape, and pooling stops counting a last window that no runtime computes.
_INFERRED_AS = {"Reshape": 14, **dict.fromkeys(sorted(traits.POOLING), 22)}
_BORROWED = "onnxdiff.inference"

# These have no inference at all. Each keeps its input's shape, and gives float32 or its input's type.
_ML_ELEMENTWISE = {"Imputer": "Identity", "Normalizer": "Cast", "Scaler": "Cast"}
_RESTATED = {*_INFERRED_AS, *traits.EXPERIMENTAL_ELEMENTWISE}

_Tables = dict[Scope, dict[str, TypeProto]]


class InferredTypes:
    """The types in one main graph or function, and in its subgraphs."""

    def __init__(self, root: Scope) -> None:
        self._root = root

    def of(self, scope: Scope, name: str) -> TypeProto | None:
        if name in scope.initializers and name not in scope.input_positions:
            return type_of_tensor(scope.initializers[name])
        inferred = self._inferred.get(scope, {}).get(name)
        if inferred is not None and _is_complete(inferred):
            return inferred
        declared = self._with_declared_ranks.get(scope, {}).get(name)
        is_blank = inferred is None or not inferred.tensor_type.elem_type
        return declared if declared is not None and (is_blank or _is_complete(declared)) else inferred

    @cached_property
    def _inferred(self) -> _Tables:
        return self._infer(declared_ranks=False)

    @cached_property
    def _with_declared_ranks(self) -> _Tables:
        tables = self._infer(declared_ranks=True)
        backward = BackwardInference(lambda scope, name: _look_up(tables, scope, name))
        deduced: _Tables = {}
        for node in filter(_is_opaque, self._root.walk()):
            for name in filter(None, node.outputs):
                known = _look_up(tables, node.scope, name)
                if (known is None or not _is_complete(known)) and (found := backward.type(node.scope, name)):
                    deduced.setdefault(node.scope, {})[name] = found
        return self._infer(declared_ranks=True, deduced=deduced) if deduced else tables

    def _infer(self, declared_ranks: bool, deduced: _Tables | None = None) -> _Tables:
        root = self._root
        model = ModelProto(ir_version=max(root.model.proto.ir_version, 8))
        model.functions.extend([*root.model.functions_reached_from(root.proto), *_borrowed_inference()])
        opsets = {"": 13, **root.opsets, _BORROWED: 1}
        model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
        _describe(root, model.graph, declared_ranks, deduced or {})
        try:
            graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        except INFERENCE_ERRORS:
            graph = model.graph
        tables: _Tables = {}
        _collect(root, graph, tables)
        return tables


def type_of_tensor(tensor: TensorProto | SparseTensorProto) -> TypeProto:
    elem_type = tensor.data_type if isinstance(tensor, TensorProto) else tensor.values.data_type
    return helper.make_tensor_type_proto(elem_type, list(tensor.dims))


def _is_opaque(node: Node) -> bool:
    return node.schema is None and node.function is None


def _look_up(tables: _Tables, scope: Scope, name: str) -> TypeProto | None:
    home = scope.home(name)
    if home and name in home.initializers and name not in home.input_positions:
        return type_of_tensor(home.initializers[name])
    return tables.get(home, {}).get(name) if home else None


def _is_complete(value_type: TypeProto) -> bool:
    tensor = value_type.tensor_type
    return not value_type.HasField("tensor_type") or bool(tensor.elem_type and tensor.HasField("shape"))


@cache
def _borrowed_inference() -> list[FunctionProto]:
    """A function for each of those operators, since only a function can import another opset."""
    functions = []
    for op_type, opset in _INFERRED_AS.items():
        schema = onnx.defs.get_schema(op_type, opset)
        inputs, outputs = ([formal.name for formal in side] for side in (schema.inputs, schema.outputs))
        node = helper.make_node(op_type, inputs, outputs)
        for name, spec in schema.attributes.items():
            node.attribute.add(name=name, ref_attr_name=name, type=kind_of(spec))
        imports = [helper.make_opsetid("", opset)]
        functions.append(
            helper.make_function(_BORROWED, op_type, inputs, outputs, [node], imports, [*schema.attributes])
        )
    return functions


def _borrows_inference(node: Node) -> bool:
    is_older = not node.domain and (node.opset or 0) < _INFERRED_AS[node.op_type]
    return is_older and (len(node.inputs) == 2 or "ceil_mode" in node.attribute_protos())


def _describe(scope: Scope, graph: GraphProto, declared_ranks: bool, deduced: _Tables) -> None:
    """Fill `graph` with what inference may rely on."""
    source = scope.proto
    if isinstance(source, GraphProto):
        graph.input.extend(source.input)
        for value in graph.input:
            for dim in value.type.tensor_type.shape.dim:
                # A loop may change the sizes of what it carries, whatever its body declares.
                if dim.dim_value < 0 or scope.parent:
                    dim.Clear()
        if scope.parent:
            graph.output.extend(ValueInfoProto(name=name) for name in scope.outputs)
    else:
        _describe_arguments(scope, graph)
    for name, tensor in scope.initializers.items():
        if isinstance(tensor, TensorProto) and not scope.is_overridable(name):
            graph.initializer.append(tensor)
        elif name not in scope.input_positions:
            graph.value_info.add(name=name, type=type_of_tensor(tensor))

    graph.node.extend(node.bound_proto() for node in scope.nodes)
    for index, node in enumerate(scope.nodes):
        if node.op_type in _RESTATED or node.proto.domain:
            _restate(node, graph.node[index])
    for subgraph, inner in _subgraphs(scope, graph):
        inner.Clear()
        _describe(subgraph, inner, declared_ranks, deduced)
    _declare(scope, graph, declared_ranks, deduced.get(scope, {}))


def _subgraphs(scope: Scope, graph: GraphProto) -> Iterator[tuple[Scope, GraphProto]]:
    for index, node in enumerate(scope.nodes):
        for attribute in graph.node[index].attribute if node.subgraphs else ():
            if attribute.name in node.subgraphs:
                yield node.subgraphs[attribute.name], attribute.g


def _restate(node: Node, proto: NodeProto) -> None:
    """Make it a node that onnx infers, and that gives the same types."""
    if node.op_type in _INFERRED_AS and _borrows_inference(node):
        proto.domain = _BORROWED
    elif node.op_type in traits.EXPERIMENTAL_ELEMENTWISE and not node.domain and node.schema is None:
        proto.CopyFrom(helper.make_node("Identity", node.inputs[:1], node.outputs[:1]))
    elif node.domain == ML_DOMAIN and (op_type := _ML_ELEMENTWISE.get(node.op_type)):
        to = TensorProto.FLOAT if op_type == "Cast" else None
        proto.CopyFrom(helper.make_node(op_type, node.inputs[:1], node.outputs[:1], to=to))
    else:
        proto.domain = node.domain


def _declare(scope: Scope, graph: GraphProto, declared_ranks: bool, deduced: dict[str, TypeProto]) -> None:
    source = scope.proto
    declared = [*source.value_info, *(source.output if isinstance(source, GraphProto) else ())]
    outputs = {value.name: value for value in graph.output}
    for name, known in ({v.name: v.type for v in declared if v.HasField("type")} | deduced).items():
        if (producer := scope.producers.get(name)) and (
            (is_opaque := _is_opaque(producer)) or declared_ranks
        ):
            entry = outputs.get(name) or graph.value_info.add(name=name)
            entry.type.CopyFrom(known)
            for dim in () if is_opaque else entry.type.tensor_type.shape.dim:
                dim.Clear()


def _describe_arguments(function: Scope, graph: GraphProto) -> None:
    if (call := function.owner) is None:
        return
    for name, argument in zip(function.inputs, call.inputs, strict=False):
        if (known := call.scope.type(argument)) is None:
            continue
        value = call.scope.small_constant(argument)
        if value is None:
            graph.input.add(name=name, type=known)
        else:
            graph.initializer.append(numpy_helper.from_array(value, name))


def _collect(scope: Scope, graph: GraphProto, tables: _Tables) -> None:
    table = tables[scope] = {
        t.name: type_of_tensor(t) for t in graph.initializer if t.name in scope.input_positions
    }
    for value in (*graph.output, *graph.value_info, *graph.input):
        if value.type.WhichOneof("value"):
            table[value.name] = value.type
    for subgraph, inner in _subgraphs(scope, graph):
        _collect(subgraph, inner, tables)


def infer_outputs(
    node: Node, types: Mapping[str, TypeProto | None], values: Mapping[str, NDArray[Any] | None]
) -> dict[str, TypeProto]:
    """The types of one node's outputs, from what is known of the values that it reads."""
    if node.schema is None or node.opset is None:
        return {}
    read = {name: types.get(name) or TypeProto() for name in node.reads}
    data = {name: numpy_helper.from_array(value) for name, value in values.items() if value is not None}
    opsets = [helper.make_opsetid(*opset) for opset in {**node.scope.opsets, node.domain: node.opset}.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(
            node.schema, node.bound_proto(), read, data, opset_imports=opsets
        )
    except INFERENCE_ERRORS:
        return {}
    return {name: known for name, known in found.items() if known.WhichOneof("value")}
