"""Types and shapes of values, inferred on the model without its weights.

Declarations go stale when a model is edited, so there are two views. The inferred one rests on the graph's
inputs. From `value_info`, outputs and subgraphs it takes only the element types that nothing else gives,
since a runtime refuses a model in which those are wrong. The declared one believes all that is written.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import onnx.checker
import onnx.shape_inference
from numpy.typing import NDArray
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from onnxdiff.model.index import Node, Scope
from onnxdiff.model.inference import stand_ins
from onnxdiff.model.inference.backward import BackwardInference
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, ML_DOMAIN
from onnxdiff.opsets.types import innermost, is_placeholder, rank_of, shape_of, without_shape

INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
)

_Tables = dict[Scope, dict[str, TypeProto]]
# A Loop's body takes the iteration number and the condition first.
_CONTROLS = 2


class InferredTypes:
    """The types in one main graph or function, and in its subgraphs."""

    def __init__(self, root: Scope) -> None:
        self._root = root

    def of(self, scope: Scope, name: str) -> TypeProto | None:
        if name in scope.initializers and name not in scope.input_positions:
            return type_of_tensor(scope.initializers[name])
        return self._inferred.get(scope, {}).get(name)

    def declared(self, scope: Scope, name: str) -> TypeProto | None:
        known = self.of(scope, name)
        if _is_complete(known) and all(isinstance(size, int) for size in shape_of(known) or ()):
            return known
        if self._declares_only_results and name not in self._root.outputs:
            return known
        return self._declared.get(scope, {}).get(name, known)

    @cached_property
    def _declares_only_results(self) -> bool:
        """Then believing the declarations tells nothing more of any other value."""
        root = self._root
        if root.owner or root.subgraphs or root.proto.value_info or self._undefined:
            return False
        return not root.model.function_protos and root.consumers.keys().isdisjoint(root.outputs)

    @cached_property
    def _undefined(self) -> list[Node]:
        """The nodes of unknown operators."""
        return [node for node in self._root.walk() if node.schema is None and node.function is None]

    @cached_property
    def _inferred(self) -> _Tables:
        tables = self._infer({})
        stated: _Tables = {}
        for scope, known in tables.items():
            for name, declared in _declarations(scope).items():
                if name not in known or not innermost(known[name]).tensor_type.elem_type:
                    stated.setdefault(scope, {})[name] = without_shape(declared)
        return self._with_deductions(self._infer(stated) if stated else tables, stated, believing=False)

    @cached_property
    def _declared(self) -> _Tables:
        stated = {scope: _declarations(scope) for scope in self._inferred}
        return self._with_deductions(self._infer(stated, believing=True), stated, believing=True)

    def _with_deductions(self, tables: _Tables, stated: _Tables, *, believing: bool) -> _Tables:
        """Add what their uses tell of the outputs of unknown operators."""
        backward, is_more_known = BackwardInference(partial(_look_up, tables)), False
        for node in self._undefined:
            for name in filter(None, node.outputs):
                known = _look_up(tables, node.scope, name)
                found = None if _is_complete(known) else backward.type(node.scope, name)
                if found and found != known:
                    stated.setdefault(node.scope, {})[name] = found
                    is_more_known = True
        return self._infer(stated, believing=believing) if is_more_known else tables

    def _infer(self, stated: _Tables, *, believing: bool = False) -> _Tables:
        root, premises = self._root, _Premises(stated, believing)
        while True:
            model = ModelProto(ir_version=max(root.model.proto.ir_version, 8))
            model.functions.extend(root.model.functions_reached_from(root.proto))
            for function in model.functions:
                stand_ins.restate_within(function, root.model, premises.stand_ins)
                if not believing:
                    del function.value_info[:]
            opsets = {"": 13, CONTRIB_DOMAIN: 1, **root.opsets, stand_ins.DOMAIN: 1}
            model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
            premises.describe(root, model.graph)
            model.functions.extend([*stand_ins.functions(), *premises.stand_ins.values()])
            try:
                graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
            except INFERENCE_ERRORS:
                graph = model.graph
            tables: _Tables = {}
            _collect(root, graph, tables)
            if believing or premises.are_met(tables):
                return tables


@dataclass
class _Premises:
    """What one pass of inference may rely on."""

    stated: _Tables
    believing: bool
    carried: set[tuple[Scope, int]] = field(default_factory=set)
    """The inputs of Loop bodies that are taken to keep their declared rank."""
    changing: set[tuple[Scope, int]] = field(default_factory=set)
    stand_ins: dict[str, FunctionProto] = field(default_factory=dict)

    def are_met(self, tables: _Tables) -> bool:
        """By induction: a carried value has that rank before the first iteration, and after each."""
        for body, position in self.carried:
            assert body.owner is not None
            values = [
                (body.owner.scope, body.owner.input(position)),
                (body, body.inputs[position]),
                (body, body.outputs[position - 1]),
            ]
            if len({rank_of(_look_up(tables, *value)) for value in values}) > 1:
                self.changing.add((body, position))
        are_met = self.carried.isdisjoint(self.changing)
        self.carried.clear()
        return are_met

    def describe(self, scope: Scope, graph: GraphProto) -> None:
        if not isinstance(scope.proto, GraphProto):
            self._describe_arguments(scope, graph)
        elif scope.parent:
            self._describe_body_inputs(scope, graph)
            graph.output.extend(ValueInfoProto(name=name) for name in scope.outputs)
        else:
            _describe_inputs(scope.proto, graph)
        _describe_nodes(scope, graph, self.stand_ins)
        stated = dict(self.stated.get(scope, {}))
        for subgraph, inner in _subgraphs(scope, graph):
            inner.Clear()
            self.describe(subgraph, inner)
            for position, value in enumerate(inner.input):
                if subgraph.owner and not self.believing and (subgraph, position) in self.carried:
                    stated[subgraph.owner.output(position - _CONTROLS)] = value.type
        outputs = {value.name: value for value in graph.output}
        for name, known in stated.items():
            if name:
                (outputs.get(name) or graph.value_info.add(name=name)).type.CopyFrom(known)

    def _describe_body_inputs(self, body: Scope, graph: GraphProto) -> None:
        assert isinstance(body.proto, GraphProto)
        graph.input.extend(body.proto.input)
        is_loop = body.owner is not None and body.owner.op_type == "Loop"
        for position, value in enumerate(graph.input):
            # A loop may change the sizes of what it carries, whatever its body declares.
            for dim in innermost(value.type).tensor_type.shape.dim:
                dim.Clear()
            if self.believing or (is_loop and position < _CONTROLS):
                continue
            is_carried = is_loop and position <= len(body.outputs) and shape_of(value.type) is not None
            if is_carried and (body, position) not in self.changing:
                self.carried.add((body, position))
            elif value.HasField("type"):
                value.type.CopyFrom(without_shape(value.type))

    def _describe_arguments(self, function: Scope, graph: GraphProto) -> None:
        if (call := function.owner) is None:
            return
        for name, argument in zip(function.inputs, call.inputs, strict=False):
            known = call.scope.declared_type(argument) if self.believing else call.scope.type(argument)
            if known is None:
                continue
            value = call.scope.small_constant(argument)
            if value is None:
                graph.input.add(name=name, type=known)
            else:
                graph.initializer.append(numpy_helper.from_array(value, name))


def _describe_nodes(scope: Scope, graph: GraphProto, functions: dict[str, FunctionProto]) -> None:
    for name, tensor in scope.initializers.items():
        if isinstance(tensor, TensorProto) and not scope.is_overridable(name):
            graph.initializer.add().CopyFrom(tensor)
        elif name not in scope.input_positions:
            graph.value_info.add(name=name, type=type_of_tensor(tensor))
    add = graph.node.add
    for node in scope.nodes:
        proto = add()
        proto.CopyFrom(stand_ins.without_trees(node) if node.domain == ML_DOMAIN else node.bound_proto())
        if node.op_type in stand_ins.RESTATED or proto.domain:
            stand_ins.restate(node, proto, functions)


def _describe_inputs(source: GraphProto, graph: GraphProto) -> None:
    """A dimension without a name of its own gets one, so that it equals only what follows from it."""
    graph.input.extend(source.input)
    numbers = itertools.count()
    for value in graph.input:
        for dim in innermost(value.type).tensor_type.shape.dim:
            if not value.type.HasField("tensor_type"):
                dim.Clear()  # Exporters declare one element's sizes for sequences whose elements differ.
            elif dim.dim_value < 0 if dim.HasField("dim_value") else is_placeholder(dim.dim_param):
                dim.dim_param = f"?{next(numbers)}"


_tensor_type = lru_cache(maxsize=1024)(helper.make_tensor_type_proto)


def type_of_tensor(tensor: TensorProto | SparseTensorProto) -> TypeProto:
    """Like every inferred type it is shared, and must not be changed."""
    elem_type = tensor.data_type if isinstance(tensor, TensorProto) else tensor.values.data_type
    return _tensor_type(elem_type, tuple(tensor.dims[:]))


def _declarations(scope: Scope) -> dict[str, TypeProto]:
    """Of the values that its nodes compute."""
    source = scope.proto
    values = [*source.value_info, *(source.output if isinstance(source, GraphProto) else ())]
    return {v.name: v.type for v in values if v.type.WhichOneof("value") and v.name in scope.producers}


def _look_up(tables: _Tables, scope: Scope, name: str) -> TypeProto | None:
    home = scope.home(name)
    if home and name in home.initializers and name not in home.input_positions:
        return type_of_tensor(home.initializers[name])
    return tables.get(home, {}).get(name) if home else None


def _is_complete(value_type: TypeProto | None) -> bool:
    if value_type is None:
        return False
    tensor = value_type.tensor_type
    return not value_type.HasField("tensor_type") or bool(tensor.elem_type and tensor.HasField("shape"))


def _subgraphs(scope: Scope, graph: GraphProto) -> Iterator[tuple[Scope, GraphProto]]:
    for index, node in enumerate(scope.nodes if scope.subgraphs else ()):
        for attribute in graph.node[index].attribute if node.subgraphs else ():
            if attribute.name in node.subgraphs:
                yield node.subgraphs[attribute.name], attribute.g


def _collect(scope: Scope, graph: GraphProto, tables: _Tables) -> None:
    table = tables[scope] = {
        t.name: type_of_tensor(t) for t in graph.initializer if t.name in scope.input_positions
    }
    # Copies, one for all equal types, let the inferred model go.
    parsed = cache(_parsed_type)
    for value in itertools.chain(graph.output, graph.value_info, graph.input):
        if (known := parsed(value.type.SerializeToString())) is not None:
            table[value.name] = known
    for subgraph, inner in _subgraphs(scope, graph):
        _collect(subgraph, inner, tables)


def _parsed_type(content: bytes) -> TypeProto | None:
    known = TypeProto.FromString(content)
    return known if known.WhichOneof("value") else None


def infer_outputs(
    node: Node, types: Mapping[str, TypeProto | None], values: Mapping[str, NDArray[Any] | None]
) -> dict[str, TypeProto]:
    """The types of one node's outputs, from what is known of the values that it reads."""
    read = {name: types.get(name) or TypeProto() for name in node.reads}
    try:
        found = _infer_node(node, read, values)
    except INFERENCE_ERRORS:
        return {}
    first = found.get(node.output(0), TypeProto()).tensor_type
    if first.elem_type and not first.HasField("shape") and (rank := _rank_of_result(node, read)) is not None:
        found[node.outputs[0]] = helper.make_tensor_type_proto(first.elem_type, [None] * rank)
    return {name: known for name, known in found.items() if known.WhichOneof("value")}


def node_error(
    node: Node,
    types: Mapping[str, TypeProto | None] | None = None,
    values: Mapping[str, NDArray[Any] | None] | None = None,
) -> str:
    """What onnx has against the node at its own opset, if anything. By default, on what its scope knows."""
    read = {name: (types or {}).get(name) or node.scope.type(name) or TypeProto() for name in node.reads}
    if values is None:
        values = {name: node.scope.small_constant(name) for name in node.inputs}
    try:
        if not node.subgraphs:  # Those have declarations, which may only be stale.
            _infer_node(node, read, values)
    except INFERENCE_ERRORS as error:
        return brief_cause(error)
    return ""


def brief_cause(error: Exception) -> str:
    """The first cause, without onnx's tags and its dump of the node."""
    text = str(error).split("==> Context")[0].strip()
    if found := re.search(r"\(op_type:(\w+)[^\n]*?\): (.*)", text):
        text = f"{found[1]}: {found[2]}"
    text = re.sub(
        r"\[\w+Error\] |Inference error\(s\): |\(op_type:.*?\): |Node\(.*?\) with schema\(.*?\) ", "", text
    )
    return " ".join(text.split())[:300].rstrip(".")


def _infer_node(
    node: Node, read: dict[str, TypeProto], values: Mapping[str, NDArray[Any] | None]
) -> dict[str, TypeProto]:
    if node.schema is None or node.opset is None:
        return {}
    data = {name: numpy_helper.from_array(value) for name, value in values.items() if value is not None}
    opsets = [helper.make_opsetid(*opset) for opset in {**node.scope.opsets, node.domain: node.opset}.items()]
    return onnx.shape_inference.infer_node_outputs(
        node.schema, node.bound_proto(), read, data, opset_imports=opsets
    )


def _rank_of_result(node: Node, read: Mapping[str, TypeProto]) -> int | None:
    """onnx gives up on axes that only a run knows, although their number settles the rank."""
    if node.domain or (rank := rank_of(read.get(node.input(0)))) is None:
        return None
    is_reduction = node.op_type.startswith("Reduce")
    if node.op_type in traits.KEEPS_RANK or (is_reduction and node.attribute("keepdims")):
        return rank
    match shape_of(read.get(node.input(1))):
        case (int(count),) if node.op_type == "Unsqueeze":
            return rank + count
        case (int(count),) if 0 < count <= rank and (is_reduction or node.op_type == "Squeeze"):
            return rank - count
    return None
