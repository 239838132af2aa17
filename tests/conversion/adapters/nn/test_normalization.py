import numpy as np
import pytest
from onnx import helper

import onnxdiff
from tests.conversion.cases import assert_same, check_conversion, const, floats, op_types
from tests.support import parse, run_onnxruntime

X = floats(2, 6, 3, 2)


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def statistics(*shape, dtype=np.float32):
    values = [floats(*shape, dtype=dtype, seed=seed) for seed in range(4)]
    return dict(zip("sbmv", [*values[:3], abs(values[3])], strict=True))


def batch_normalized(x, s, b, m, v):
    s, b, m, v = (p.reshape(p.shape + (1,) * (x.ndim - 1 - p.ndim)) for p in (s, b, m, v))
    return ((x - m) / np.sqrt(v + 1e-5) * s + b).astype(x.dtype)


@pytest.mark.parametrize("axis", [-1, 2, -3])
@pytest.mark.parametrize("to", [16, 11, 7])
def test_layer_normalization(axis, to):
    scale, bias = floats(*X.shape[axis:]), floats(2)
    check_conversion(
        f"y, mean, inverse = LayerNormalization<axis={axis}>(x, s, b)", 17, to, x=X, s=const(scale), b=bias
    )


def test_layer_normalization_is_nine_plain_nodes():
    result = check_conversion(
        "y = LayerNormalization(x, s, b)", 17, 13, x=X, s=const(floats(2)), b=const(floats(2))
    )
    assert " ".join(op_types(result.to_proto())) == "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"


@pytest.mark.parametrize(("op", "opset"), [("LayerNormalization", 17), ("RMSNormalization", 23)])
def test_half_precision_does_not_overflow(op, opset):
    check_conversion(
        f"y = {op}<axis=1>(x, s)", opset, 13, x=(X * 900).astype(np.float16), s=np.ones((6, 3, 2), np.float16)
    )


@pytest.mark.parametrize("to", [22, 17, 9])
def test_rms_normalization(to):
    check_conversion("y = RMSNormalization<epsilon=0.01>(x, s)", 23, to, x=X, s=const(floats(2)))


@pytest.mark.parametrize(("opset", "to"), [(18, 21), (18, 19), (20, 13), (21, 18), (21, 11)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_group_normalization(opset, to, dtype):
    x, count = X.astype(dtype), 6 if opset == 21 else 2
    scale, bias = floats(count, dtype=dtype), floats(count, dtype=dtype, seed=1)
    s, b = (p.repeat(6 // count)[:, None, None] for p in (scale, bias))
    expected = (standardized(x.reshape(2, 2, -1).astype(float), 2).reshape(x.shape) * s + b).astype(dtype)
    stash = ", stash_type=11" if opset == 21 and dtype == np.float64 else ""
    nodes = f"y = GroupNormalization<num_groups=2{stash}>(x, s, b)"
    result = check_conversion(nodes, opset, to, expected, x=x, s=scale, b=const(bias))
    assert ("GroupNormalization" in op_types(result.to_proto())) == (to == 21)


@pytest.mark.parametrize(("opset", "to"), [(9, 18), (13, 9), (13, 7)])
@pytest.mark.parametrize("axes", ["", "<axes=[1,-1]>"])
def test_mean_variance_normalization(opset, to, axes):
    expected = standardized(X, (1, 3) if axes else (0, 2, 3), 0)
    check_conversion(f"y = MeanVarianceNormalization{axes}(x)", opset, to, expected, x=X)


@pytest.mark.parametrize(("attributes", "epsilon"), [("", 0), ("<epsilon=0.5>", 0.5)])
def test_mean_variance_normalization_loses_its_epsilon(attributes, epsilon):
    expected = (X - X.mean((0, 2, 3), keepdims=True)) / (X.std((0, 2, 3), keepdims=True) + epsilon)
    check_conversion(f"y = MeanVarianceNormalization{attributes}(x)", 29, 18, expected, x=X)


@pytest.mark.parametrize("flags", ["", "<across_channels=1>", "<normalize_variance=0>"])
def test_experimental_mean_variance_normalization(flags):
    check_conversion(f"y = MeanVarianceNormalization{flags}(x)", 8, 13, x=X)


@pytest.mark.parametrize(
    ("attributes", "opset", "to", "shape", "parameters"),
    [
        ("<is_test=1, consumed_inputs=[0,0,0,1,1]>", 1, 15, X.shape, (6,)),
        ("<is_test=1, spatial=0>", 6, 9, X.shape, (6,)),
        ("<spatial=0>", 7, 15, X.shape, (6, 3, 2)),
        ("<spatial=0>", 7, 6, X.shape, (6, 3, 2)),
        ("<training_mode=0>", 15, 13, X.shape, (6,)),
        ("", 15, 7, (5,), (1,)),
        ("", 9, 5, (2, 6, 3), (6,)),
    ],
)
def test_batch_normalization_infers(attributes, opset, to, shape, parameters):
    x, values = floats(*shape), statistics(*parameters)
    check_conversion(
        f"y = BatchNormalization{attributes}(x, s, b, m, v)",
        opset,
        to,
        batch_normalized(x, **values),
        x=x,
        **values,
    )


def test_batch_normalization_in_test_mode_loses_its_statistics():
    values = statistics(6)
    expected = [batch_normalized(X, **values), values["m"], values["v"]]
    check_conversion(
        "y, mean, var = BatchNormalization<is_test=1>(x, s, b, m, v)", 6, 9, expected, x=X, **values
    )


@pytest.mark.parametrize("to", [14, 9])
def test_batch_normalization_of_mixed_types(to):
    x, values = X.astype(np.float16), statistics(6)
    check_conversion(
        "y = BatchNormalization(x, s, b, m, v)", 15, to, batch_normalized(x, **values), x=x, **values
    )


def test_batch_normalization_trains():
    check_conversion(
        "y, mean, var = BatchNormalization<training_mode=1>(x, s, b, m, v)", 15, 9, x=X, **statistics(6)
    )
    check_conversion(
        "y, mean, var, m2, v2 = BatchNormalization<momentum=0.7>(x, s, b, m, v)", 9, 15, x=X, **statistics(6)
    )


@pytest.mark.parametrize("shape", [(2, 6, 3), (2, 6, 3, 2, 2)])
def test_instance_normalization_is_given_an_image(shape):
    x = floats(*shape)
    expected, unit = standardized(x, tuple(range(2, x.ndim))), np.ones(6, np.float32)
    check_conversion("y = InstanceNormalization(x, s, b)", 6, 5, expected, x=x, s=unit, b=unit * 0)


def test_group_normalization_of_an_empty_batch():
    check_conversion("y = GroupNormalization<num_groups=2>(x, s, s)", 21, 17, X[:0], x=X[:0], s=floats(6))


@pytest.mark.parametrize(("opset", "to"), [(12, 13), (12, 18), (17, 9)])
def test_float16_mvn_loads_where_onnxruntime_would_take_its_float32_body(opset, to):
    check_conversion(
        "y = MeanVarianceNormalization<axes=[2,3]>(x)", opset, to, x=floats(2, 2, 3, 3, dtype="f2")
    )


@pytest.mark.parametrize(("elem_type", "dtype"), [("float16", "f2"), ("float", "f4"), ("double", "f8")])
def test_rms_norm_of_a_value_whose_type_is_unknown(elem_type, dtype):
    x, scale = floats(2, 4, dtype=dtype), floats(4, dtype=dtype)
    nodes = "t = my.Op(x) y = RMSNormalization(t, s)"
    source = parse(
        f"g ({elem_type}[2,4] x, {elem_type}[4] s) => ({elem_type}[2,4] y) {{ {nodes} }}", 23, my=1
    )
    result = onnxdiff.convert(source, to=18).to_proto()
    for model in (source, result):
        model.graph.node[0].CopyFrom(helper.make_node("Identity", ["x"], ["t"]))
    assert_same(*(run_onnxruntime(model, {"x": x, "s": scale})[0] for model in (result, source)))
