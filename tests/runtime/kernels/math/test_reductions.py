import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, run
from tests.runtime.tensor_cases import FLOATS, axes_of, axis_of, floats, ints, pick, shapes, tensors

FILLED = shapes(min_dims=1, max_dims=3, min_side=1)
OF_NOTHING = {
    **dict.fromkeys(["ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"], 0),
    **dict.fromkeys(["ReduceLogSum", "ReduceLogSumExp", "ReduceMax"], -np.inf),
    "ReduceMin": np.inf,
    "ReduceProd": 1,
}


@pytest.mark.parametrize("op_type", OF_NOTHING)
@settings(max_examples=20)
@given(data=st.data())
def test_reductions_match_onnxruntime(op_type, data):
    # On integers onnxruntime truncates each exponential, and the logarithm of zero is undefined.
    dtypes = ["float32"] if "Log" in op_type or op_type == "ReduceProd" else ["float32", "float64", "int32"]
    x, opset = data.draw(tensors(FILLED, dtypes, low=-2, high=2)), pick(data, 7, 11, 13, 18)
    axes, keepdims = data.draw(st.none() | axes_of(x.ndim, opset >= 11)), pick(data, 0, 1)
    if opset >= (13 if op_type == "ReduceSum" else 18):
        noop = pick(data, 0, 1) if x.dtype.kind == "f" else 0
        assert_agrees(op_type, opset, x, ints(*axes or ()), keepdims=keepdims, noop_with_empty_axes=noop)
    else:
        assert_agrees(op_type, opset, x, axes=axes, keepdims=keepdims)


@pytest.mark.parametrize("op_type", OF_NOTHING)
@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.bfloat16])
def test_empty_and_scalar_inputs_reduce(op_type, dtype):
    assert_same(
        run(op_type, 18, np.ones((2, 0), dtype), ints(1)), np.full((2, 1), OF_NOTHING[op_type], dtype)
    )
    assert_same(run(op_type, 18, np.ones((), dtype)), np.array(op_type != "ReduceLogSum", dtype))


def test_long_sums_do_not_drift():
    x = np.full((500_000, 2), 0.1, np.float32)
    assert_same(run("ReduceMean", 13, x, axes=[0]), x[:1], 1e-7)
    assert run("ReduceSum", 11, np.ones((4096, 2), np.float16), axes=[0]).tolist() == [[4096, 4096]]


def test_integer_reductions_stay_exact():
    assert run("ReduceMean", 13, ints(2**61 + 1, 2**61 + 1)).tolist() == [2**61 + 1]
    assert run("ReduceMean", 13, np.int32([2**31 - 1] * 3)).tolist() == [2**31 - 1]
    assert run("ReduceMean", 13, ints(-7, 0, 0)).tolist() == [-2]
    assert run("ReduceMax", 18, ints()).tolist() == [-(2**63)]
    assert run("ReduceMin", 20, np.zeros(0, bool)).tolist() == [True]


def test_log_sum_exp_takes_extreme_values():
    x = floats([1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0])
    expected = floats(1e4 + np.log(2), -np.inf, np.inf)
    assert_same(run("ReduceLogSumExp", 13, x, axes=[1], keepdims=0), expected, 1e-7)
    assert_same(run("LogCumSumExp", 29, x, axis=1), np.stack([x[:, 0], expected], axis=1), 1e-7)


@given(st.data())
def test_arg_max_and_min_match_onnxruntime(data):
    x = data.draw(tensors(FILLED, ["float32", "int32"], low=0, high=1))
    flags = {name: pick(data, 0, 1) for name in ("keepdims", "select_last_index")}
    assert_agrees(pick(data, "ArgMax", "ArgMin"), 13, x, axis=data.draw(axis_of(x.ndim)), **flags)


@given(st.data())
def test_cum_sum_matches_onnxruntime(data):
    x = data.draw(tensors(shapes(min_dims=1), ["float32", "int32", "int64"]))
    flags = {name: pick(data, 0, 1) for name in ("exclusive", "reverse")}
    assert_agrees("CumSum", 14, x, np.int32(data.draw(axis_of(x.ndim))), **flags)


def test_exclusive_product_starts_from_one():
    assert run("CumProd", 26, ints(2, 0, 3), np.int64(0), exclusive=1, reverse=1).tolist() == [0, 3, 1]


@given(st.data())
def test_top_k_breaks_ties_as_onnxruntime(data):
    x = data.draw(tensors(pick(data, (3, 60), (60, 2), (2, 4, 3), (90,)), ["float32", "int64"]))
    axis = data.draw(axis_of(x.ndim))
    k = data.draw(st.integers(1, min(x.shape[axis], 9)))
    assert_agrees("TopK", 11, x, ints(k), outputs=2, axis=axis, largest=pick(data, 0, 1))
    assert_agrees("TopK", 9, x.astype(np.float32), outputs=2, axis=axis % x.ndim, k=k)


def test_top_k_orders_extreme_values():
    def order(x):
        return run("TopK", 11, x, ints(3), outputs=2)[1].tolist()

    assert order(ints(-(2**63), 0, 2**63 - 1)) == order(np.uint8([0, 1, 255])) == [2, 1, 0]
    assert order(floats(np.inf, np.nan, 1, np.nan)) == [1, 3, 0]


@given(st.data())
def test_unique_matches_onnxruntime(data):
    x = data.draw(tensors(FILLED, ["float32", "int64", object], low=0, high=1))
    axis = data.draw(st.none() | axis_of(x.ndim))
    assert_agrees("Unique", 11, x, outputs=4, axis=axis, sorted=pick(data, 0, 1))


def test_invalid_input_is_refused():
    assert_refused("out of range", "ReduceSum", 13, floats(1), ints(1))
    assert_refused("k is 2", "TopK", 11, floats(1), ints(2), outputs=2)
    assert_refused("empty", "ArgMax", 13, floats())
