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
