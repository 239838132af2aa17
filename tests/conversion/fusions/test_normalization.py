import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from tests.conversion.fusions.patterns import Graph, fused
from tests.support import run_onnxruntime

SQUARES = [lambda g, x: g.Pow(x, 2.0), lambda g, x: g.Mul(x, x)]
DIVISIONS = [
    lambda g, x, v: g.Div(x, g.Sqrt(v)),
    lambda g, x, v: g.Mul(g.Reciprocal(g.Sqrt(v)), x),
    lambda g, x, v: g.Mul(x, g.Div(1.0, g.Sqrt(v))),
    lambda g, x, v: g.Mul(x, g.Pow(v, -0.5)),
]


def standardized(g, x, axes=(-1,), square=SQUARES[0], divide=DIVISIONS[0], is_centered=True):
    x = g.Sub(x, g.ReduceMean(x, axes=list(axes))) if is_centered else x
    return divide(g, x, g.Add(g.ReduceMean(square(g, x), axes=list(axes)), 1e-3))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([11, 13, 18]), st.sampled_from([np.float16, np.float32, np.float64]))
def test_every_mix_of_spellings_becomes_one_node(data, opset, dtype):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    g, is_centered, axes = Graph(opset, dtype, pick(False, True)), pick(False, True), pick([-1], [2], [-1, 1])
    y = standardized(g, g.input("n", 4, 8), axes, pick(*SQUARES), pick(*DIVISIONS), is_centered)
    for op in (g.Mul, g.Add)[: pick(*range(2 + is_centered))]:
        y = op(*[y, g.weight(*(4, 8)[-len(axes) :])][:: pick(1, -1)])
    nodes = [op_type for op_type in fused(g.model(y)).op_types if op_type != "Constant"]
    assert nodes == ["LayerNormalization" if is_centered else "RMSNormalization"]


def as_tensorflow(g, x):
    mean = g.GlobalAveragePool(x)
    variance = g.GlobalAveragePool(g.Mul(deviation := g.Sub(x, mean), deviation))
    factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 1e-3))), g.weight(8))
    return g.Add(g.Mul(x, factor), g.Sub(g.weight(8), g.Mul(mean, factor)))


def as_flax(g, x):
    mean, square = (g.Unsqueeze(g.ReduceMean(v, axes=[2], keepdims=0), [2]) for v in (x, g.Mul(x, x)))
    variance = g.Max(0.0, g.Sub(square, g.Mul(mean, mean)))
    factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 1e-3))), g.weight(1, 1, 8))
    return g.Add(g.Mul(g.Sub(x, mean), factor), g.weight(1, 1, 8))


def by_sums(g, x, count=8.0):
    first, second = (g.Sub(x, g.Div(g.ReduceSum(x, [-1]), count)) for _ in range(2))
    return g.Div(first, g.Sqrt(g.Add(1e-3, g.Div(g.ReduceSumSquare(second, axes=[-1]), count))))


def as_keras(g, x, width=8, ones=1.0, count=None):
    rows = g.Reshape(x, [1, -1, width, 1])
    mean, channels = g.ReduceMean(rows, axes=[0, 2, 3]), g.size(rows, 1)
    count = count or g.cast(g.ReduceProd(g.Gather(g.Shape(rows), [0, 2, 3]), keepdims=0), np.float32)
    variance = g.Div(g.ReduceSumSquare(g.Sub(rows, mean), axes=[0, 2, 3], keepdims=0), count)
    given = g.Expand(ones, channels), g.ConstantOfShape(channels), g.Squeeze(mean, [0, 2, 3]), variance
    y = g.Reshape(g.BatchNormalization(rows, *given, epsilon=0.1), g.Shape(x))
    return g.Add(g.Mul(y, g.weight(8)), g.weight(8))


@pytest.mark.parametrize("write", [as_tensorflow, as_flax, by_sums, as_keras])
def test_other_frameworks_spell_a_layer_norm_otherwise(write):
    g = Graph()
    assert fused(g.model(write(g, g.input("b", "s", 8))), 17).op_types == ["LayerNormalization"]


def epsilon_outside(g, x):
    x = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    return g.Div(x, g.Add(g.Sqrt(g.ReduceMean(g.Pow(x, 2.0), axes=[-1])), 1e-3))


def without_keepdims(g, x):
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1], keepdims=0), 1e-3)))


@pytest.mark.parametrize(
    "write",
    [
        epsilon_outside,
        without_keepdims,
        lambda g, x: by_sums(g, x, 7.0),
        lambda g, x: as_keras(g, x, width=4),
        lambda g, x: as_keras(g, x, ones=2.0),
        lambda g, x: as_keras(g, x, count=7.0),
        lambda g, x: standardized(g, x, [0]),
    ],
)
def test_what_only_looks_like_a_normalization_stays(write):
    g = Graph()
    assert fused(g.model(write(g, g.input(8, 8)))).counts == {}


@pytest.mark.parametrize(("width", "scale"), [(8, (4, 1)), (8, (1, 1, 1, 8)), (8, (4, 8)), ("t", (5,))])
def test_a_scale_that_broadcasts_otherwise_stays_a_mul(width, scale):
    g = Graph()
    result = fused(g.model(g.Mul(standardized(g, g.input("n", 4, width)), g.weight(*scale))))
    assert result.op_types[-2:] == ["LayerNormalization", "Mul"]


def test_casts_around_a_float16_norm_go():
    g = Graph()
    x = g.cast(g.input("n", 8, dtype=np.float16), np.float32)
    y = g.cast(standardized(g, x, is_centered=False), np.float16)
    assert fused(g.model(g.Mul(np.ones(8, np.float16), y))).op_types == ["RMSNormalization"]


def test_a_float16_norm_no_longer_overflows():
    g = Graph(dtype=np.float16)
    source, x = g.model(standardized(g, g.input("n", 2))), {"input0": np.float16([[-400, 400]])}
    result = fused(source, 17)
    assert onnxdiff.backend.prepare(source).run(x)[0].tolist() == [[0, 0]]
    assert onnxdiff.backend.prepare(result.model).run(x)[0].tolist() == [[-1, 1]]
    assert run_onnxruntime(result.model, x)[0].tolist() == [[-1, 1]]
    assert any("no longer overflow" in finding.message for finding in result.report.findings)


def test_a_centered_value_that_is_needed_elsewhere_leaves_an_rms_norm():
    g = Graph()
    centered = g.Sub(x := g.input("n", 8), g.ReduceMean(x, axes=[-1]))
    result = fused(g.model(standardized(g, centered, is_centered=False), centered))
    assert result.op_types == ["ReduceMean", "Sub", "RMSNormalization"]


def group_norm(g, x, groups=2, scale=1, is_written_out=False):
    grouped = g.Reshape(x, [0, groups, -1])
    if is_written_out:
        return g.Reshape(standardized(g, grouped), g.Shape(x))
    unit = (np.full(groups, value, g.dtype) for value in (scale, 0))
    return g.Reshape(g.InstanceNormalization(grouped, *unit, epsilon=1e-3), g.Shape(x))


@pytest.mark.parametrize("is_written_out", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_group_norm(dtype, is_written_out):
    g = Graph(dtype=dtype)
    y = group_norm(g, g.input("b", 6, "s", 4), is_written_out=is_written_out)
    y = g.Add(g.Mul(y, g.Unsqueeze(g.weight(6), [1, 2])), g.weight(1, 6, 1, 1))
    assert fused(g.model(y), 21).op_types == ["GroupNormalization"]


def test_a_scale_along_another_axis_stays_after_a_group_norm():
    g = Graph()
    y = g.Mul(group_norm(g, g.input("b", 6, 6)), g.weight(6))
    assert fused(g.model(y), 21).op_types == ["GroupNormalization", "Mul"]


@pytest.mark.parametrize(("options", "reason"), [({"groups": 4}, "whole channels"), ({"scale": 2}, "scales")])
def test_other_groupings_stay(options, reason):
    g = Graph()
    result = fused(g.model(group_norm(g, g.input("b", 6, 4), **options)), 21)
    assert (result.counts, reason in result.reasons) == ({}, True)
