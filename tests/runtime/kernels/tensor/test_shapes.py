import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, run
from tests.runtime.tensor_cases import axes_of, axis_of, floats, ints, pick, shapes, tensors
from tests.support import parse, run_onnxruntime

TYPES = ("float32", "int64", "bool", object)
ANY = tensors(shapes(min_dims=1), TYPES)


def numbers(data, count, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


@given(ANY, st.data())
def test_rearranging_matches_onnxruntime(x, data):
    assert_agrees("Transpose", 13, x, perm=data.draw(st.none() | st.permutations(range(x.ndim))))
    assert_agrees("Flatten", 13, x, axis=data.draw(st.integers(-x.ndim, x.ndim)))
    assert_agrees("Concat", 13, x, x[::-1], axis=data.draw(axis_of(x.ndim)))
    assert_agrees("Tile", 13, x, ints(*numbers(data, x.ndim, 0, 2)))
    assert_agrees("Expand", 13, x[None], ints(3, 2, *[1] * x.ndim))
    start, end = numbers(data, 2, -5, 5)
    assert_agrees("Shape", 15, x, start=start, end=end)
    assert_agrees("Size", 13, x)


@given(tensors(shapes(min_dims=1, min_side=1), TYPES), st.data())
def test_reshape_copies_zeros_and_infers_minus_one(x, data):
    assert_agrees("Reshape", pick(data, 7, 14), x, ints(*numbers(data, x.ndim - 1, 0, 1), -1))


def test_reshape_keeps_zeros_when_allowed():
    assert run("Reshape", 14, np.ones((2, 0)), ints(0, 5), allowzero=1).shape == (0, 5)


@given(tensors(dtypes=TYPES), st.data())
def test_squeezing_matches_onnxruntime(x, data):
    axes = data.draw(st.lists(st.integers(0, x.ndim + 1), min_size=2, max_size=2, unique=True))
    expanded, from_end = np.expand_dims(x, axes), ints(*axes) - x.ndim - 2
    assert_agrees("Unsqueeze", 11, x, axes=axes)
    assert_agrees("Unsqueeze", 13, x, from_end)
    assert_agrees("Squeeze", 11, expanded, axes=axes[:1])
    assert_agrees("Squeeze", 13, expanded, pick(data, from_end, ints(), None))


@given(ANY, st.data())
def test_slice_matches_onnxruntime(x, data):
    axes = data.draw(axes_of(x.ndim))
    starts, ends = (numbers(data, len(axes), -6, 6) for _ in range(2))
    steps = [pick(data, 1, 2, -1, -3) for _ in axes]
    assert_agrees("Slice", 13, x, *map(np.int64, (starts, ends, axes, steps)))
    assert_agrees("Slice", 9, x, starts=starts, ends=ends)
    assert_agrees("DynamicSlice", 9, x, *map(np.int64, (starts, ends, axes)))


def test_slice_clamps_a_backward_start_to_the_first_element():
    assert run("Slice", 13, ints(7, 8), ints(-9), ints(-(2**63)), ints(0), ints(-1)).tolist() == [7]


@given(st.lists(st.integers(0, 3), min_size=2, max_size=4), st.data())
def test_split_matches_onnxruntime(sizes, data):
    count = len(sizes)
    x = data.draw(tensors((count * 2, sum(sizes)), TYPES))
    assert_agrees("Split", 11, x, outputs=count, axis=-1, split=sizes)
    assert_agrees("Split", 18, x, ints(*sizes), outputs=count, axis=1)
    assert_agrees("Split", 13, x, outputs=count)
    assert_agrees("Split", 18, x[1:], outputs=count, num_outputs=count)


@given(tensors(shapes(1, 3, min_side=5, max_side=6), ["float32", "int64"]), st.data())
def test_pad_matches_onnxruntime(x, data):
    axes, mode = data.draw(axes_of(x.ndim)), pick(data, "constant", "edge", "reflect", "wrap")
    pads, value = ints(*numbers(data, 2 * len(axes), -1, 2)), pick(data, None, x.dtype.type(7))
    assert_agrees("Pad", 19, x, pads, value, ints(*axes), mode=mode)
    assert_agrees("Pad", 10, x.astype(np.float32), pads=numbers(data, 2 * x.ndim, -2, 2), value=1.5)


def test_pad_fills_with_the_zero_of_any_type():
    assert run("Pad", 19, np.array(["a"], object), ints(1, 0)).tolist() == ["", "a"]
    assert run("Pad", 21, np.ones(1, ml_dtypes.int4), ints(0, 1)).tolist() == [1, 0]
    assert run("Pad", 19, ints(1, 2), ints(-3, 3), np.int64(2**62 + 1)).tolist() == [2**62 + 1] * 2


@given(tensors(shapes(min_dims=2, min_side=1)), st.data())
def test_cropping_and_triangles_match_onnxruntime(x, data):
    axes = data.draw(axes_of(x.ndim))
    assert_agrees("CenterCropPad", 18, x, ints(*numbers(data, len(axes), 1, 7)), axes=axes)
    assert_agrees("Trilu", 14, x, np.int64(data.draw(st.integers(-5, 5))), upper=pick(data, 0, 1))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    x = np.arange(216, dtype=np.float32).reshape(2, 18, 2, 3)
    assert_agrees("DepthToSpace", 13, x, blocksize=3, mode=mode)
    spread = run("DepthToSpace", 13, x, blocksize=3, mode=mode)
    assert_same(run("SpaceToDepth", 28, spread, blocksize=3, mode=mode), x)


def test_first_versions_follow_their_own_signatures():
    x = floats([1, 2], [3, 4])
    assert run("Concat", 1, x, x).shape == (2, 4)
    assert run("Reshape", 1, x, shape=[0, 1, -1]).shape == (2, 1, 2)
    assert run("Pad", 1, x, paddings=[0, 1, 0, 0]).tolist() == [[0, 1, 2], [0, 3, 4]]
    assert run("Tile", 1, x, np.float32(2), np.float32(1)).tolist() == [[1, 2, 1, 2], [3, 4, 3, 4]]
    assert [part.shape for part in run("Split", 1, x, floats(0, 2), outputs=2, axis=1)] == [(2, 0), (2, 2)]


@pytest.mark.parametrize(
    "attribute",
    [
        {"value": numpy_helper.from_array(np.uint8([[1, 2]]))},
        {"value_float": 0.1},
        {"value_floats": [0.1, 2.0]},
        {"value_int": 2**62 + 1},
        {"value_ints": [1, 2]},
        {"value_string": "é"},
        {"value_strings": ["a", ""]},
    ],
)
def test_constants_match_onnxruntime(attribute):
    assert_agrees("Constant", 13, **attribute)


def test_sparse_constant_is_dense():
    parts = map(numpy_helper.from_array, (floats(5), ints(2)))
    assert run("Constant", 11, sparse_value=helper.make_sparse_tensor(*parts, [2, 2])).tolist() == [
        [0, 0],
        [5, 0],
    ]


@given(shapes(), st.data())
def test_generators_match_onnxruntime(shape, data):
    value = pick(
        data, None, numpy_helper.from_array(ints(2**62 + 1)), numpy_helper.from_array(np.array([True]))
    )
    assert_agrees("ConstantOfShape", 20, ints(*shape), value=value)
    k, dtype = pick(data, -1, 0, 2), pick(data, None, TensorProto.INT64)
    assert_agrees("EyeLike", 9, np.ones((3, 4), np.float32), k=k, dtype=dtype)
    scalar = pick(data, np.float32, np.float64, np.int16, np.int64)
    bounds = (*numbers(data, 2, -9, 9), pick(data, 1, 2.5, -1.1, -3))
    assert_agrees("Range", 11, *map(scalar, bounds))


def test_range_is_exact_at_the_limits_of_its_type():
    assert run("Range", 11, *ints(2**62, 2**62 + 3, 2)).tolist() == [2**62, 2**62 + 2]
    assert run("Range", 11, *np.int16([-30000, 30001, 30000])).tolist() == [-30000, 0, 30000]
    assert_same(run("Range", 27, *np.float16([2046, 2052, 1])), np.arange(2046, 2052).astype(np.float16))


@given(tensors(shapes(1, 3, min_side=1), ["int64", "float32"]), st.data())
def test_one_hot_matches_onnxruntime(indices, data):
    depth, axis = indices.dtype.type(4), data.draw(axis_of(indices.ndim + 1))
    assert_agrees("OneHot", pick(data, 9, 11), indices // 1, depth, floats(2, 5), axis=axis)


def test_experimental_fills_take_their_shape_from_the_input():
    assert_same(run("ConstantFill", 7, shape=[2], value=3.0, dtype=TensorProto.INT64), ints(3, 3))
    assert run("ConstantFill", 7, ints(2, 3), extra_shape=[4]).shape == (2, 4)
    assert run("ConstantFill", 7, ints(2, 3), input_as_shape=1).shape == (2, 3)
    assert_same(run("GivenTensorFill", 7, values=[1.0, 2.0], shape=[2, 1]), floats([1], [2]))


@pytest.mark.parametrize(
    ("reason", "op_type", "inputs", "attributes"),
    [
        ("below -1", "Reshape", [ints(-2)], {}),
        ("does not have", "Reshape", [ints(3, 0)], {}),
        ("twice", "Unsqueeze", [ints(0, -3)], {}),
        ("out of range", "Flatten", [], {"axis": 2}),
        ("each of 1 axes", "Tile", [ints(1, 2)], {}),
        ("same length", "Slice", [ints(0), ints(1, 1)], {}),
        ("cannot split", "Split", [ints(1, 1)], {"outputs": 2}),
        ("num_outputs", "Split", [], {"outputs": 3, "num_outputs": 2}),
        ("remove more", "Pad", [ints(-4, 0)], {}),
        ("nothing to pad with", "Pad", [ints(-3, 1)], {"mode": "edge"}),
        ("mode is", "Pad", [ints(0, 1)], {"mode": "mean"}),
    ],
)
def test_invalid_input_is_refused(reason, op_type, inputs, attributes):
    assert_refused(reason, op_type, 18, floats(1, 2, 3), *inputs, **attributes)


def test_endless_range_is_refused():
    assert_refused("delta is zero", "Range", 11, *ints(0, 1, 0))
    assert_refused("no end", "Range", 11, *floats(0, np.inf, 1))


@pytest.mark.parametrize("empty", [(1, 0, 4), (2, 0, 3)])
def test_concat_passes_over_an_empty_input_of_any_shape(empty):
    inputs = np.zeros(empty, np.float32), np.ones((2, 3, 4), np.float32)
    # onnxruntime's shape inference would refuse these sizes if they were declared.
    model = parse("g (float[] a, float[] b) => (float[] y) { y = Concat <axis = 1> (a, b) }", 13)
    assert_same(
        run("Concat", 13, *inputs, axis=1), run_onnxruntime(model, dict(zip("ab", inputs, strict=True)))[0]
    )
    for misfit in ((2, 0), (0, 5, 4)):
        assert_refused("dimensions", "Concat", 13, inputs[1], np.zeros(misfit, np.float32), axis=1)


@pytest.mark.parametrize("shape", [(0, -1), (2, 0, -1, 2)])
def test_reshape_of_an_empty_cache_infers_from_the_other_sizes(shape):
    cache = np.zeros((2, 0, 4), np.float32)
    assert_agrees("Reshape", 14, cache, ints(*shape), allowzero=1)
    assert_refused("cannot reshape", "Reshape", 14, cache, ints(0, -1, 3), allowzero=1)


@pytest.mark.parametrize("op_type", ["Squeeze", "ReduceSum"])
def test_an_axis_may_be_named_twice(op_type):
    assert_agrees(op_type, 13, np.ones((3, 1), np.float32), ints(1, -1))
