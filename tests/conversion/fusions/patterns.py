"""Writing a pattern out as nested calls, fusing it, and judging the result by onnxruntime.

    g = Graph(13)
    x = g.input("n", 8)
    fused(g.model(g.Mul(x, g.Sigmoid(x))), 24).counts == {"Swish": 1}

A Python float becomes a constant of the graph's type, and an int or a list one of int64.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxdiff
from onnxdiff.opsets.schemas import schema_at
from tests.support import run_onnxruntime

END = 2**63 - 1
SIZES = {"b": 2, "s": 3, "t": 5, "n": 3}


def elem_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, opset=13, dtype=np.float32, constant_nodes=False):
        self.opset, self.dtype, self.constant_nodes = opset, dtype, constant_nodes
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, *shape, dtype=None, name=None):
        name = name or f"input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, elem_type(dtype or self.dtype), shape))
        return name

    def weight(self, *shape):
        random = np.random.default_rng(len(self.nodes) + len(self.initializers))
        return self.constant(random.uniform(0.5, 1.5, shape).astype(self.dtype))

    def constant(self, value):
        if isinstance(value, str):
            return value
        tensor = numpy_helper.from_array(np.asarray(value, self.dtype if type(value) is float else None))
        if self.constant_nodes:
            return self.Constant(value=tensor)
        tensor.name = f"constant{len(self.initializers)}"
        self.initializers.append(tensor)
        return tensor.name

    def cast(self, x, dtype):
        return self.Cast(x, to=elem_type(dtype))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def sizes(self, *parts):
        return self.Concat(*(part if isinstance(part, str) else [part] for part in parts), axis=0)

    def __getattr__(self, op_type):
        return partial(self._node, op_type)

    def _node(self, op_type, *inputs, outputs=1, **keywords):
        """A keyword becomes an input where the opset has one of that name."""
        formal = [parameter.name for parameter in schema_at("", op_type, self.opset).inputs]
        inputs = [*map(self.constant, [*inputs, *(keywords.pop(n) for n in formal if n in keywords)])]
        names = [f"value{len(self.nodes)}_{position}" for position in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **keywords))
        return names if outputs > 1 else names[0]

    def model(self, *outputs):
        values = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "g", self.inputs, values, self.initializers)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
        for value, known in zip(model.graph.output, _inferred(model).output, strict=True):
            value.type.CopyFrom(known.type)
        return model


def _inferred(model):
    """With the outputs' ranks alone."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    ranks = (
        [value.ndim for value in run_onnxruntime(model, random_feeds(model, SIZES))]
        if any(not value.type.tensor_type.HasField("shape") for value in graph.output)
        else [len(value.type.tensor_type.shape.dim) for value in graph.output]
    )
    for value, rank in zip(graph.output, ranks, strict=True):
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, [None] * rank))
    return graph


def random_feeds(model, sizes, seed=0):
    random, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = random.normal(size=shape) * 2 if dtype.kind == "f" else random.integers(0, 2, shape)
        feeds[value.name] = np.asarray(numbers).astype(dtype)
    return feeds


class Fused(NamedTuple):
    model: onnx.ModelProto
    report: onnxdiff.Report

    @property
    def counts(self):
        return self.report.data["fused"]

    @property
    def op_types(self):
        return [node.op_type for node in self.model.graph.node]

    @property
    def reasons(self):
        return " ".join(f.message for f in self.report.findings if f.rule == "pattern-not-fused")

    def node(self, op_type):
        return next(node for node in self.model.graph.node if node.op_type == op_type)

    def attributes(self, op_type):
        return {a.name: helper.get_attribute_value(a) for a in self.node(op_type).attribute}


def fused(source, to=23, feeds=None):
    """The result computes the same on onnxruntime, and verification has had to take nothing back."""
    conversion = onnxdiff.convert(source, to, fuse=True)
    result = conversion.to_proto()
    assert result == onnxdiff.convert(source, to, verify=False, fuse=True).to_proto()
    onnx.checker.check_model(result, full_check=True)
    for sample in feeds or [random_feeds(source, SIZES), random_feeds(source, dict.fromkeys(SIZES, 1))]:
        assert_same_outputs(source, result, sample)
    return Fused(result, conversion.report)


def assert_same_outputs(source, result, feeds):
    is_half = any(value.dtype == np.float16 for value in feeds.values())
    for actual, expected in zip(run_onnxruntime(result, feeds), run_onnxruntime(source, feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = 3e-2 if is_half else 1e-4
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
