"""No rewrite stores a table the size of an activation, or takes many nodes because a shape is open."""

import numpy as np
import pytest

import onnxdiff
from tests.conversion.cases import build, check_conversion, const, floats

X = floats(2, 3, 4, 6)
LONG = floats(1, 1, 1, 300_000)
ZERO = const(0.0)


@pytest.mark.parametrize(
    ("nodes", "opset", "to", "values"),
    [
        ("c = Greater(x, z) y = Where(c, x, z)", 13, 8, {"z": ZERO}),
        ("y = Slice(x, a, b, c, c)", 13, 9, {"a": const([1]), "b": const([2**40]), "c": const([3])}),
        ("y = ArgMax<axis=3, select_last_index=1>(x)", 13, 9, {}),
        ('y = Pad<mode="wrap">(x, p)', 19, 10, {"p": const([0, 0, 0, 2] * 2)}),
        ('y = Resize<mode="linear">(x, "", s)', 13, 10, {"s": const([1, 1, 1, 0.75])}),
        ("y = MaxPool<kernel_shape=[1,2], dilations=[1,2]>(x)", 12, 9, {}),
        ("y = Trilu(x)", 14, 9, {}),
        ("w = HannWindow(n) y = Mul(x, w)", 17, 10, {"n": const(300_000)}),
        ("r = Range(z, n, d) y = Add(x, r)", 11, 10, {"z": ZERO, "n": const(3e5), "d": const(1.0)}),
    ],
)
def test_no_table_grows_with_the_activations(nodes, opset, to, values):
    # onnxruntime's Resize takes its positions in float32.
    tolerance = 0.5 if "Resize" in nodes else None
    result = check_conversion(nodes, opset, to, dynamic=False, tolerance=tolerance, x=LONG, **values)
    assert result.to_proto().ByteSize() < 50_000


def test_the_basis_of_a_long_transform_is_computed():
    result = check_conversion("y = DFT(x)", 17, 13, dynamic=False, tolerance=1e-3, x=floats(1, 512, 1))
    assert result.to_proto().ByteSize() < 50_000


@pytest.mark.parametrize(
    ("most", "nodes", "opset", "to", "values"),
    [
        (15, "a, b = Split<num_outputs=2>(x)", 18, 9, {}),
        (8, "a, b = Split<num_outputs=2>(x)", 18, 10, {}),
        (18, "y = Slice(x, a, b)", 13, 9, {"a": const([0]), "b": np.array([1])}),
        (20, 'y = Pad(x, p, "", a)', 18, 10, {"p": np.array([1, 2]), "a": const([-1])}),
        (10, "y = CumSum(x, a)", 14, 10, {"a": const(1)}),
        (8, "y = GatherND(x, i)", 13, 10, {"i": const([[1], [-1]])}),
        (28, "c = Greater(x, z) y = Where(c, x, z)", 13, 8, {"z": ZERO}),
        (16, "y = Attention<is_causal=1>(x, x, x)", 23, 17, {}),
    ],
)
def test_open_shapes_take_few_nodes(most, nodes, opset, to, values):
    check_conversion(nodes, opset, to, x=X, **values)
    source, _ = build(nodes, opset, {"x": X, **values}, dynamic=True)
    assert len(onnxdiff.convert(source, to=to, verify=False).to_proto().graph.node) <= most
