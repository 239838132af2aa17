"""The first node that a runtime fails on, by bisection over the nodes that lead to it.

A node is tried in the company of all that comes before it, on the model's own inputs. Cut out alone it would
not show an optimizer's fault or a symbolic size, and its inputs may be of types that no runtime takes there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onnx import GraphProto, TensorProto, helper

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.deployment.trials import Failure
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.dependencies import is_random, leading_to
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.model.edit.overlay import Names
from onnxdiff.opsets import traits


class Location(NamedTuple):
    node: Node
    part: Model
    """The node, and all that leads to it."""
    failure: Failure


def first_failing(model: Model, test: Callable[[Model], Failure | None], sound: set[str]) -> Location | None:
    """`sound` has the values that the runtime is known to give, and gains those that it is seen to."""
    graph, folder, found, stride = model.graph, ConstantFolder(), None, 4
    suspects, varying, outputs = [], set(graph.inputs).difference(graph.initializers), set(graph.outputs)
    for node in leading_to(graph.nodes, graph.outputs):
        # Not every runtime can give a constant, so such a node is tried with the first that reads it.
        is_size = node.op_type in traits.READS_ONLY_SHAPE and folder.is_fixed(graph, node.outputs[0])
        if varies := not (is_size or varying.isdisjoint(node.reads)) or is_random(node):
            varying.update(filter(None, node.outputs))
        if varies or not outputs.isdisjoint(node.outputs):
            suspects.append(node)
    while suspects := [node for node in suspects if not sound.issuperset(filter(None, node.outputs))]:
        # Most faults are in the first layer, so the parts start small and grow.
        node = suspects[min(stride, (len(suspects) - 1) // 2)]
        nodes = leading_to(graph.nodes, node.outputs)
        failure = test(part := _part(model, nodes, casts=True))
        if failure and "Cast" in failure.cause and len(part.graph.nodes) > len(nodes):
            # The Cast that hands the result over is not the model's.
            failure = test(part := _part(model, nodes, casts=False))
        if failure:
            found = Location(node, part, failure)
            within = set(nodes[:-1])
            suspects = [each for each in suspects if each in within]
        else:
            # An output that nothing in the part reads has not been tried.
            seen = {*node.outputs, *(name for each in nodes for name in each.reads)}
            sound.update(n for each in nodes for n in each.outputs if n in seen or not graph.is_used(n))
            stride *= 3
    return found


def _part(model: Model, nodes: list[Node], *, casts: bool) -> Model:
    graph, read = model.graph, {name for node in nodes for name in node.reads}
    fed = [value for value in model.proto.graph.input if value.name not in graph.initializers]
    inputs = {value.name: value.type for value in fed if value.name in read}
    outputs = [name for name in nodes[-1].outputs if name and graph.is_used(name)]
    proto, names = excerpt(nodes, inputs, (), model).proto, Names(graph)
    computed = {name for node in nodes[:-1] for name in node.outputs}
    proto.graph.value_info.extend(value for value in model.proto.graph.value_info if value.name in computed)
    for name in outputs:
        _add_output(proto.graph, graph, name, names, casts and name not in graph.outputs)
    return Model(proto, model.weights)


def _add_output(part: GraphProto, graph: Scope, name: str, names: Names, casts: bool) -> None:
    shape, elem_type = graph.shape(name), graph.elem_type(name)
    sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
    # Some runtimes compute in a type that they cannot hand over.
    if casts and elem_type not in (0, TensorProto.FLOAT, TensorProto.STRING):
        part.node.append(helper.make_node("Cast", [name], [names.fresh(name)], to=TensorProto.FLOAT))
        name, elem_type = part.node[-1].output[0], TensorProto.FLOAT
    part.output.add(
        name=name, type=helper.make_tensor_type_proto(elem_type, sizes) if elem_type else graph.type(name)
    )
