import numpy as np
import pytest
from onnx import numpy_helper

from onnxdiff.comparator.comparator import Comparator, Side
from onnxdiff.model import Model, load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import runtime_named
from onnxdiff.runtime.engines.bundled.devices import Host
from tests.support import parse

X = np.random.default_rng(0).normal(size=(8, 32, 32)).astype(np.float32)


def graph(nodes, opset):
    proto = parse(f"g (float[8,32,32] x) => (float[8,32,32] y) {{ {nodes} }}", opset)
    proto.graph.initializer.extend(numpy_helper.from_array(X[at], name) for at, name in enumerate("vw"))
    return proto


@pytest.fixture
def launched(monkeypatch):
    op_types, launch = [], Host.launch
    monkeypatch.setattr(Host, "launch", lambda *given: op_types.append(given[1].op_type) or launch(*given))
    return op_types


def comparator(old, new, old_opset=13, new_opset=13):
    source = load(graph(old, old_opset))
    proto = graph(new, new_opset)
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(source.proto.graph.initializer)
    runtime = runtime_named("bundled").sharing()
    return Comparator(Side(source, runtime), Side(Model(proto, source.weights), runtime), RunOptions(), False)


def test_what_follows_an_exact_rewrite_is_computed_once(launched):
    rest = "b = MatMul(a, w) y = Relu(b)"
    both = comparator(f"a = Add(x, x) {rest}", f"a = Sum(x, x) {rest}", 11, 21)
    assert both.compare({"x": X}).closeness.agrees
    assert sorted(launched) == ["Add", "MatMul", "Relu", "Sum"]


@pytest.mark.parametrize(
    ("old", "new", "opsets"),
    [
        ("y = Softmax<axis=1>(x)", "y = Softmax<axis=1>(x)", (12, 13)),
        ("y = Softmax(x)", "y = Softmax(x)", (12, 13)),
        ("y = Elu<alpha=1.0>(x)", "y = Elu<alpha=2.0>(x)", ()),
        ("y = Elu(x)", "y = Elu<alpha=2.0>(x)", ()),
        ("y = Sin(x)", "y = Cos(x)", ()),
        ("y = MatMul(x, w)", "y = MatMul(x, v)", ()),
        ("y = MatMul(x, w)", "y = MatMul(w, x)", ()),
        ("y = Sum(x, x)", "y = Sum(x, x, x)", ()),
        ("a = Abs(x) y = Tanh(a)", "a = Neg(x) y = Tanh(a)", ()),
    ],
)
def test_no_difference_is_hidden(old, new, opsets):
    found = comparator(old, new, *opsets).compare({"x": X})
    assert not found.failure
    assert not found.closeness.agrees


def test_nothing_is_left_for_the_next_sample():
    both, x = comparator("y = Tanh(x)", "a = Tanh(x) y = Identity(a)"), X.copy()
    both.compare({"x": x})
    x += 1
    [values] = both.compare({"x": x}).values.values()
    np.testing.assert_allclose(values, [np.tanh(x)] * 2, rtol=1e-6)
