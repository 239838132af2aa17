import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from onnxdiff.conversion.fusions.symbolic_shapes import SymbolicShapes
from onnxdiff.model import load
from tests.conversion.fusions.patterns import END, Graph, random_feeds
from tests.support import run_onnxruntime

STEPS = [
    lambda g, x, y: g.Add(x, y),
    lambda g, x, y: g.Concat(x, y, axis=1),
    lambda g, x, y: g.Transpose(x, perm=[1, 0, 2]),
    lambda g, x, y: g.Reshape(x, g.sizes(g.size(y, 0), -1, 4)),
    lambda g, x, y: g.Reshape(x, g.sizes(g.Mul(g.size(x, 0), g.size(x, 1)), 1, -1)),
    lambda g, x, y: g.Reshape(x, g.sizes(0, g.Sub(g.size(y, 1), 2), 4)),
    lambda g, x, y: g.Slice(x, [0], g.size(y, 1), [1]),
    lambda g, x, y: g.Slice(x, [1], g.size(y, 0), [1]),
    lambda g, x, y: g.Slice(x, [0], g.Sub(g.size(x, 1), g.size(y, 1)), [1]),
    lambda g, x, y: g.Slice(x, [0], [END], [1], [2]),
    lambda g, x, y: g.Expand(x, g.sizes(g.size(y, 0), 1, 1)),
    lambda g, x, y: g.Tile(x, g.sizes(1, g.Div(g.Add(g.size(y, 1), 1), 2), 1)),
    lambda g, x, y: g.MatMul(x, g.MatMul(g.Transpose(y, perm=[0, 2, 1]), y)),
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), max_size=5))
def test_sizes_that_are_said_to_be_equal_are_so_on_onnxruntime(steps):
    g = Graph(14)
    values = [g.input("b", "s", 4), g.input("n", "t", 4)]
    for step, first, second in steps:
        values.append(step(g, values[first % len(values)], values[second % len(values)]))
    outputs = [helper.make_tensor_value_info(g.Identity(name), 1, None) for name in values]
    graph = helper.make_graph(g.nodes, "g", g.inputs, outputs, g.initializers)
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 14)])
    scope, random = load(proto).graph, np.random.default_rng(0)
    shapes = SymbolicShapes(scope)
    for _ in range(8):
        try:
            results = run_onnxruntime(
                proto, random_feeds(proto, {name: random.choice([1, 2, 3]) for name in "bsnt"})
            )
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            continue
        seen = {}
        for name, result in zip(values, results, strict=True) if all(r.size for r in results) else ():
            for dim, size in zip(shapes.shape(scope, name), result.shape, strict=True):
                assert size == (dim if isinstance(dim, int) else seen.setdefault(dim, size))


@pytest.mark.parametrize(
    "write",
    [
        lambda g, x: g.Reshape(
            g.Reshape(x, g.sizes(g.Mul(g.size(x, 0), 2), -1, 2)), g.sizes(g.size(x, 0), -1, 4)
        ),
        lambda g, x: g.Add(x, g.Slice(g.weight(1, 9, 4), [0], g.size(x, 1), [1])),
        lambda g, x: g.Expand(g.weight(4), g.Where(g.Equal(g.Shape(x), -1), 1, g.Shape(x))),
    ],
)
def test_it_sees_equal_sizes_that_onnx_does_not(write):
    g = Graph(14)
    y = write(g, x := g.input("b", "s", 4))
    scope = load(g.model(y)).graph
    shapes = SymbolicShapes(scope)
    assert scope.shape(y) != scope.shape(x)
    assert shapes.shape(scope, y) == shapes.shape(scope, x)


def test_computed_sizes_pass_through_onnxruntimes_own_operators():
    g = Graph(14)
    x = g.Concat(g.input("b", "s", 4), g.input("b", "t", 4), axis=1)
    g.nodes.append(helper.make_node("LayerNormalization", [x, g.weight(4)], ["normed"]))
    g.nodes.append(helper.make_node("FastGelu", ["normed"], ["y"], domain="com.microsoft"))
    outputs = [helper.make_tensor_value_info("y", 1, None)]
    graph = helper.make_graph(g.nodes, "g", g.inputs, outputs, g.initializers)
    scope = load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)])).graph
    shapes = SymbolicShapes(scope)
    assert shapes.shape(scope, "y") == shapes.shape(scope, x)
