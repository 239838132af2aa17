"""Generated inputs fit the node that reads them at the first guess. onnxruntime is the judge."""

import warnings

import pytest
from onnx.backend.test.loader import load_model_tests

from onnxdiff import convert
from onnxdiff.errors import InternalError
from onnxdiff.inputs import required_shapes
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from tests.conversion.cases import build, const, floats, integers
from tests.support import parse, run_onnxruntime

X, X3 = floats(2, 3, 4, 5), floats(2, 3, 6)
CASES = [
    (
        "y = LSTM<hidden_size=1>(x, w, r)",
        14,
        {"x": X3, "w": const(floats(1, 4, 6)), "r": const(floats(1, 4, 1))},
    ),
    (
        'y = GRU<hidden_size=2, direction="bidirectional">(x, w, r, "", "", h)',
        14,
        {"x": X3, "w": floats(2, 6, 6), "r": floats(2, 6, 2), "h": floats(2, 3, 2)},
    ),
    ("y = Reshape<allowzero=1>(x, s)", 14, {"x": X, "s": const([8, 15])}),
    ("y = Reshape(x, s)", 14, {"x": floats(2, 3, 17), "s": const([0, -1, 17])}),
    ("y = AffineGrid(x, s)", 20, {"x": floats(5, 3, 4), "s": const([5, 1, 2, 3, 4])}),
    ("y = GridSample(x, g)", 20, {"x": X, "g": floats(2, 6, 7, 2)}),
    ('y = Resize(x, "", s)', 18, {"x": floats(1, 1, 2, 600), "s": const([1, 1, 1, 1 / 300])}),
    (
        "y = Attention<q_num_heads=3, kv_num_heads=1>(x, k, v)",
        23,
        {"x": X3, "k": floats(2, 5, 2), "v": floats(2, 5, 4)},
    ),
    ("y = Attention(x, k, k, m)", 23, {"x": X, "k": floats(2, 1, 6, 5), "m": floats(4, 6)}),
    ('y = Einsum<equation="...ij,jk->...ik">(x, w)', 18, {"x": X3, "w": const(floats(6, 9))}),
    ("y = SoftmaxCrossEntropyLoss(x, t)", 18, {"x": X3, "t": integers(0, 3, 2, 6)}),
    ("y = ScatterND(x, i, u)", 18, {"x": floats(9, 4), "i": const([[8], [-2]]), "u": floats(2, 4)}),
    ("y = GatherND<batch_dims=1>(x, i)", 18, {"x": floats(3, 12), "i": const([[11], [0], [1]])}),
    ("y = ReverseSequence(x, n)", 18, {"x": floats(12, 3), "n": const([12, 1, 2])}),
    ("y = Col2Im(x, i, b)", 18, {"x": floats(1, 4, 12), "i": const([4, 5]), "b": const([2, 2])}),
    ("y = MaxPool<kernel_shape=[9], dilations=[2]>(x)", 18, {"x": floats(1, 1, 20)}),
    ("y = Slice(x, s, e, a)", 18, {"x": floats(2, 60), "s": const([50]), "e": const([99]), "a": const([1])}),
    ("y = QuantizeLinear<axis=1>(x, s)", 18, {"x": X, "s": const([1.0, 2.0, 3.0])}),
    ('y = DepthToSpace<blocksize=7, mode="CRD">(x)', 18, {"x": floats(1, 49, 2, 3)}),
    ("y = SpaceToDepth<blocksize=9>(x)", 18, {"x": floats(1, 2, 9, 18)}),
]


@pytest.mark.parametrize(("node", "opset", "values"), CASES)
def test_the_first_guess_runs(node, opset, values):
    model, _ = build(node, opset, values, dynamic=True)
    assert run_onnxruntime(model, next(iter(Samples([load(model)], RunOptions()))))[0].size


@pytest.mark.parametrize(("node", "opset", "values"), CASES)
def test_a_rewrite_behind_a_custom_operator_is_verified(node, opset, values):
    model, _ = build(node, opset, values, dynamic=True)
    model.graph.node.add(op_type="Op", domain="custom", input=["y"], output=["unread"])
    model.opset_import.add(domain="custom", version=1)
    figures = convert(model, 11).report.data["verification"]
    assert figures["checked_on_generated_values"] == figures["nodes_to_check"]


def test_no_valid_node_raises_an_error(monkeypatch):
    monkeypatch.setattr(required_shapes, "DATA_ERRORS", ())
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]
    assert len(cases) > 1000
    for case in cases:
        graph = load(case.model or f"{case.model_dir}/model.onnx").graph
        for name in graph.inputs:
            required_shapes.requirement_on(graph, name, {}, {})


@pytest.mark.parametrize("attributes", ["", "<blocksize=[2]>", "<blocksize=0>"])
def test_a_malformed_node_requires_nothing(attributes):
    model = parse(f"g (float[n,c,h,w] x) => (float[n,?,?,?] y) {{ y = DepthToSpace{attributes}(x) }}", 13)
    assert required_shapes.requirement_on(load(model).graph, "x", {}, {}) == required_shapes.Requirement()


def test_a_mistake_of_ours_on_a_valid_node_shows(monkeypatch):
    monkeypatch.setattr(required_shapes, "_at_least", None)
    with pytest.raises(InternalError):
        Samples(
            [load(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }", 13))], RunOptions()
        ).first_that_runs(len)
