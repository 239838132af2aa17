"""Small models to compare, and ways to read the reports."""

import numpy as np
from onnx import helper, numpy_helper

import onnxdiff
from tests.support import parse


def text(body, opset=17, signature="(float[2, 3] x) => (float[2, 3] y)", after="", **options):
    return parse(f"g {signature} {{ {body} }} {after}", opset, **options)


def holding(*tensors, op_type="Identity"):
    """A model whose outputs are its initializers, given as arrays or as tensors."""
    tensors = [numpy_helper.from_array(t) if isinstance(t, np.ndarray) else t for t in tensors]
    graph = helper.make_graph([], "g", [], [])
    for index, tensor in enumerate(tensors):
        is_dense = tensor.DESCRIPTOR.name == "TensorProto"
        (tensor if is_dense else tensor.values).name = f"w{index}"
        (graph.initializer if is_dense else graph.sparse_initializer).append(tensor)
        graph.node.append(helper.make_node(op_type, [f"w{index}"], [f"y{index}"]))
        graph.output.add(name=f"y{index}")
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def serious(report):
    return [finding for finding in report.findings if finding.area != "cosmetic"]


def found(old, new, **options):
    """The findings beyond cosmetics. It also holds that the exit code follows from them."""
    report = onnxdiff.compare(old, new, **options)
    assert (report.outcome == 0) == (not serious(report))
    return serious(report)


def rules(old, new, **options):
    return [finding.rule for finding in found(old, new, **options)]


def weighted(body, opset=18, shape="2, 8", **weights):
    """A model from `x` to `y`. Float weights become float32, and each node is named as its output."""
    model = text(body, opset, f"(float[{shape}] x) => (float[] y)", **{"com.microsoft": 1})
    for name, values in weights.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def relative_error(old, new):
    return np.linalg.norm(new - old) / np.linalg.norm(old)
