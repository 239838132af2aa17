import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types, refusal

X = floats(2, 1, 3, 1)
POSITIVE = np.abs(floats(2, 3, 4)) + 0.1
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
NO_AXES = np.zeros(0, np.int64)


@pytest.mark.parametrize("to", [9, 13, 23])
@pytest.mark.parametrize(
    "node",
    [
        "y = Squeeze<axes=[-1, 1]>(x)",
        "y = Squeeze(x)",
        "y = Unsqueeze<axes=[-1, 0]>(x)",
        "y = Unsqueeze<axes=[3, 0]>(x)",
        "y = ReduceSum<axes=[-2], keepdims=0>(x)",
        "y = Flatten<axis=-2>(x)",
        "y = Concat<axis=-2>(x, x)",
        "y = ArgMax<axis=-2>(x)",
        "a, b = Split<axis=-2, split=[1, 2]>(x)",
    ],
)
def test_attributes_of_opset_11_go_both_ways(node, to):
    (result,) = check_conversion(node, 11, to, x=X).to_proto().graph.node
    if to < 11:
        assert all(min([a.i, *a.ints]) >= 0 and list(a.ints) == sorted(a.ints) for a in result.attribute)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_axes_move_between_attribute_and_input(name):
    check_conversion(f"y = Reduce{name}<axes=[0, -1]>(x)", 11, 18, x=POSITIVE, dynamic=False)
    result = check_conversion(
        f"y = Reduce{name}(x, axes)", 18, 11, x=POSITIVE, axes=const([0, -1]), dynamic=False
    )
    assert op_types(result.to_proto()) == [f"Reduce{name}"]
    assert not result.to_proto().graph.initializer


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reducing_no_axes_still_applies_the_operator_to_each_value(name):
    x = POSITIVE if name == "LogSum" else floats(2, 3)
    each = {"L1": np.abs, "L2": np.abs, "LogSum": np.log, "SumSquare": np.square}.get(name, np.copy)
    check_conversion(f"y = Reduce{name}<noop_with_empty_axes=1>(x)", 18, 12, each(x), x=x, dynamic=False)


@pytest.mark.parametrize("axes", [[-1, 0], [1], []])
@pytest.mark.parametrize("attributes", ["keepdims=0", "keepdims=1", "noop_with_empty_axes=1, keepdims=0"])
def test_reduction_axes_known_only_at_run_time(axes, attributes):
    check_conversion(
        f"y = ReduceMean<{attributes}>(x, axes)", 18, 13, x=POSITIVE, axes=np.array(axes, np.int64)
    )


def test_an_empty_axes_tensor_reduces_everything():
    check_conversion("y = ReduceMax(x, axes)", 18, 17, x=POSITIVE, axes=const(NO_AXES))


@pytest.mark.parametrize(
    "source", ["axes = Constant<value_ints=[-1]>()", "a = Constant<value_int=-1>() axes = Reshape(a, shape)"]
)
def test_computed_axes_are_folded_and_swept(source):
    result = check_conversion(f"{source} y = ReduceMean(x, axes)", 18, 17, x=POSITIVE, shape=const([-1]))
    assert op_types(result.to_proto()) == ["ReduceMean"]


def test_a_rank_is_known_behind_computed_axes():
    nodes = "axes = Neg(one) a = Unsqueeze(x, axes) b = Relu(a) y = Flatten<axis=-2>(b)"
    assert op_types(check_conversion(nodes, 13, 10, x=X, one=const([1])).to_proto()) == [
        "Unsqueeze",
        "Relu",
        "Flatten",
    ]


def test_axes_that_another_node_still_reads_stay():
    nodes = "a = Unsqueeze(x, axes) y = Squeeze(a, axes) z = Gather(x, axes)"
    result = check_conversion(nodes, 13, 11, x=X, axes=const([1])).to_proto()
    assert [tensor.name for tensor in result.graph.initializer] == ["axes"]


@pytest.mark.parametrize("to", [12, 9])
@pytest.mark.parametrize("x", [X, floats(0, 1, 3, 1)])
@pytest.mark.parametrize(
    ("op_type", "axes"), [("Unsqueeze", [-1, 0, 2]), ("Squeeze", [-1]), ("Squeeze", [3, 1])]
)
def test_squeezed_axes_known_only_at_run_time(op_type, axes, x, to):
    check_conversion(f"y = {op_type}(x, axes)", 13, to, x=x, axes=axes)


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("to", [11, 9])
def test_the_last_of_equal_extremes(op_type, to):
    x = integers(0, 2, 3, 5).astype(np.float32)
    check_conversion(f"y = {op_type}<axis=-1, keepdims=0, select_last_index=1>(x)", 13, to, x=x)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_smallest_values_keep_the_order_of_ties(dtype):
    check_conversion(
        "v, i = TopK<largest=0, axis=-2>(x, k)", 11, 9, x=integers(0, 3, 5, 2).astype(dtype), k=const([3])
    )


def test_k_moves_between_attribute_and_input():
    check_conversion("v, i = TopK<k=2>(x)", 9, 11, x=POSITIVE)
    check_conversion("v, i = TopK(x, k)", 11, 9, x=POSITIVE, k=[2], dynamic=False)
    assert "`k` must be constant" in refusal("v, i = TopK(x, k)", 11, 9, x=POSITIVE, k=[2], dynamic=True)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums(exclusive, reverse):
    x = floats(2, 4, 3)
    x[0, 2, 0] = np.inf
    check_conversion(
        f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)", 14, 10, x=x, axis=np.int32(-2)
    )


@pytest.mark.parametrize("shape", [(2, 5), (2, 0), (0, 3)])
@pytest.mark.parametrize("to", [21, 8])
def test_running_products(shape, to):
    x = integers(-3, 4, *shape)
    check_conversion("y = CumProd(x, axis)", 26, to, x.cumprod(1), x=x, axis=const(1))


@pytest.mark.parametrize("to", [8, 7])
def test_axes_that_only_a_run_knows_need_no_scatter(to):
    x, axes = floats(2, 3, 4), [-1, 0]
    check_conversion("y = ReduceSum(x, axes)", 13, to, x=x, axes=axes, dynamic=False)
    check_conversion(
        "y = Pad(x, pads, , axes)", 18, to, x=x, pads=const([1, 0, 2, 3]), axes=axes, dynamic=False
    )
    bounds = {"starts": const([1, 0]), "ends": const([2**63 - 1, 1])}
    check_conversion("y = Slice(x, starts, ends, axes)", 13, to, x=x, axes=axes, dynamic=False, **bounds)
