"""`--without` a standard operator, with onnxruntime as the judge."""

import re

import numpy as np
import pytest

import onnxdiff
from onnxdiff.conversion.engine.version_steps import NO_VERSION
from onnxdiff.conversion.registry import registered
from tests.conversion.cases import assert_same, build, const, feeds_of, floats, integers, op_types
from tests.support import run_onnxruntime

VALUES = {
    "x": floats(2, 3, 4, 5),
    "w": floats(4, 5, seed=1),
    "positive": np.abs(floats(3, 4)) + 0.5,
    "i": integers(-2, 3, 4, 5),
    "j": integers(-2, 3, 5, seed=1),
    "p": integers(0, 2, 4, 5).astype(bool),
    "q": integers(0, 2, 5, seed=2).astype(bool),
    "c": const([0.5, 1.0, 2.0]),
    "axes": const([-1, 1]),
    "pair": const([3, 2]),
    "pads": const([1, 0, 0, 2]),
    "last": const(-1),
    "scales": const([1.0, 1.0, 1.5, 2.0]),
    **{name: const(value) for name, value in {"three": 3.0, "root": -1.5, "third": 0.3}.items()},
}
CALLS = [
    *(f"{name}(x)" for name in ["Abs", "Ceil", "Dropout", "Erf", "Flatten", "Floor", "HardSwish", "Hardmax"]),
    *(
        f"{name}(x)"
        for name in ["GlobalAveragePool", "GlobalMaxPool", "LpNormalization", "Neg", "Reciprocal"]
    ),
    *(f"{name}(x)" for name in ["ArgMax", "Mish", "Sigmoid", "Size", "Softmax", "Softplus", "Tan", "Tanh"]),
    *(f"{name}(x, w)" for name in ["Div", "Equal", "Greater", "LayerNormalization<axis=-2>", "Less", "Max"]),
    *(f"{name}(x, axes)" for name in ["ReduceLogSumExp", "ReduceMax", "ReduceMean<keepdims=0>", "Unsqueeze"]),
    *(f"{name}(i, j)" for name in ["Equal", "Min", "Sub"]),
    *(f"{name}(p, q)" for name in ["And", "Or", "Xor"]),
    *(f"{name}<kernel_shape=[2, 3], pads=[1, 0, 0, 1]>(x)" for name in ["AveragePool", "LpPool", "MaxPool"]),
    *("Pow(x, three)", "Pow(positive, root)", "Pow(positive, third)", "Pow(three, x)", "Sqrt(positive)"),
    *("ArgMin<select_last_index=1>(i)", "ReduceMin(i)", "Not(p)", "Where(p, x, w)", "Clip(x, third, three)"),
    *("Sum(x, w, x)", "Mean(x, w, x)", "Tile(w, pair)", "Pad(w, pads)", "Gemm<transB=1, alpha=2.0>(w, w)"),
    *("Gather<axis=-1>(x, last)", "Gather<axis=2>(x, axes)", "LRN<size=3, alpha=0.5>(x)"),
    *("BatchNormalization(x, c, c, c, c)", "InstanceNormalization(x, c, c)"),
    *(f'Resize<mode="{mode}">(x, , scales)' for mode in ["nearest", "linear", "cubic"]),
    'Einsum<equation="abij,ij->ba">(x, w)',
]
NODES = [
    *(f"y = {call}" for call in CALLS),
    "u = Unsqueeze(x, axes) y = Squeeze(u, axes)",
    "y, z = Split<axis=-1>(x, pair)",
    "y, z = Split<axis=-1, num_outputs=2>(x)",
]


def last_operator(nodes):
    return re.findall(r"= ([A-Z]\w+)", nodes)[-1]


@pytest.mark.parametrize("nodes", NODES)
def test_an_operator_is_built_from_others(nodes):
    values = {name: value for name, value in VALUES.items() if name in re.findall(r"\w+", nodes)}
    for to, dynamic in (18, False), (12, True):
        source, expected = build(nodes, 18, values, dynamic=dynamic)
        feeds = feeds_of(values)
        result = onnxdiff.convert(source, to=to, without=last_operator(nodes), inputs=feeds).to_proto()
        assert last_operator(nodes) not in op_types(result)
        for actual, right in zip(run_onnxruntime(result, feeds), expected, strict=True):
            assert_same(actual, right, 1e-4)


def test_every_form_is_tested():
    forms = {
        op_type for domain, op_type, *place in registered() if (domain, *place) == ("", "down", NO_VERSION)
    }
    assert "Neg" in forms
    unrolled = {"GRU", "LSTM", "Loop", "RNN", "Scan"}  # They have a file of their own.
    assert forms - set(map(last_operator, NODES)) == unrolled


@pytest.mark.parametrize(
    ("nodes", "without", "reason"),
    [
        ("y = Sin(x)", "Sin", "cannot build Sin"),
        ("y = Pow(x, x)", "Pow", "a constant exponent"),
        ("y = Floor(x)", "Floor,Ceil", "cannot be built"),
    ],
)
def test_what_has_no_form_is_named(nodes, without, reason):
    with pytest.raises(onnxdiff.ConversionError, match=reason):
        onnxdiff.convert(build(nodes, 18, {"x": floats(3)})[0], without=without)
