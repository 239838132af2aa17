"""Large graphs for timing the matcher: a model, and its renamed and reordered twin."""

from __future__ import annotations

from random import Random

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

WIDTH = 8
_NODES_PER_LAYER = 8


def layers(nodes: int) -> ModelProto:
    """A stack of gated residual layers, alike but for their weights, with `nodes` nodes."""
    generator = np.random.default_rng(0)
    made: list[NodeProto] = []
    weights: list[TensorProto] = []

    def op(op_type: str, *inputs: str, **attributes: float) -> str:
        name = f"layer{len(made) // _NODES_PER_LAYER}/{op_type}_{len(made)}"
        made.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return made[-1].output[0]

    def weight(*shape: int) -> str:
        values = generator.standard_normal(shape, np.float32) / WIDTH
        weights.append(
            numpy_helper.from_array(values, f"layer{len(made) // _NODES_PER_LAYER}.w{len(weights)}")
        )
        return weights[-1].name

    x = "x"
    while len(made) + _NODES_PER_LAYER < nodes:
        hidden = op("Add", op("MatMul", x, weight(WIDTH, WIDTH)), weight(WIDTH))
        gated = op("Mul", op("Sigmoid", hidden), op("LeakyRelu", hidden, alpha=0.1))
        x = op("Tanh", op("Add", x, op("Neg", gated)))
    while len(made) < nodes:
        x = op("Relu", x)
    made[-1].output[0] = "y"
    x_type, y_type = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH]) for name in "xy"
    )
    graph = helper.make_graph(made, "layers", [x_type], [y_type], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def twin(model: ModelProto) -> ModelProto:
    """The same computation under meaningless names, in another order that can be executed."""
    random, result = Random(0), ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    inner = [tensor.name for tensor in graph.initializer] + [node.output[0] for node in graph.node[:-1]]
    names = {name: f"t{number}" for number, name in enumerate(random.sample(inner, len(inner)))}
    turns: dict[str, float] = {}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[0] = names.get(node.output[0], node.output[0])
        node.name = f"n{node.output[0]}"
        turns[node.output[0]] = max(turns.get(name, 0) for name in node.input) + random.uniform(0.1, 1)
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    graph.node.sort(key=lambda node: turns[node.output[0]])
    graph.initializer.sort(key=lambda tensor: tensor.name)
    return result


def pair(nodes: int) -> tuple[ModelProto, ModelProto]:
    model = layers(nodes)
    return model, twin(model)
