import numpy as np
import pytest
from onnx import numpy_helper

from tests.conversion.cases import check_conversion, const, floats, integers, op_types

X = floats(3, 4, 2)


def test_constant_negative_indices_are_folded():
    result = check_conversion("y = Gather<axis=1>(x, i)", 11, 10, x=X, i=const([-1, 0, -4])).to_proto()
    assert op_types(result) == ["Gather"]
    assert [numpy_helper.to_array(t).tolist() for t in result.graph.initializer] == [[3, 0, 0]]


def test_other_negative_indices_are_wrapped_at_run_time():
    result = check_conversion("y = Gather<axis=1>(x, i)", 11, 7, x=X, i=np.int32([-1, 0, -4]))
    assert "Add" in op_types(result.to_proto())


def test_indices_that_cannot_be_negative_are_left_alone():
    nodes = "i = ArgMax(x) j = Flatten(i) y = Gather(x, j)"
    assert op_types(check_conversion(nodes, 11, 10, x=X).to_proto()) == ["ArgMax", "Flatten", "Gather"]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements_with_fewer_indices_than_values(axis):
    indices = integers(-2, 2, 2, 3, 1, dtype=np.int32)
    check_conversion(f"y = GatherElements<axis={axis}>(x, i)", 13, 10, x=X, i=indices)


@pytest.mark.parametrize(
    ("batch", "shape", "to"),
    [(0, (5, 2), 10), (0, (3,), 9), (0, (0, 1), 10), (1, (3, 2, 1), 11), (2, (3, 4, 1), 9)],
)
def test_slices_by_index_tuples(batch, shape, to):
    check_conversion(f"y = GatherND<batch_dims={batch}>(x, i)", 13, to, x=X, i=integers(-2, 2, *shape))


def test_narrow_index_tuples():
    check_conversion("y = GatherND(x, i)", 29, 13, X[[2], [1]], x=X, i=np.int32([[2, 1]]))


def test_scatter_and_scatter_elements_replace_each_other():
    values = {"x": floats(2, 4), "i": [[-1, 0], [1, 2]], "u": floats(2, 2)}
    assert op_types(check_conversion("y = Scatter<axis=1>(x, i, u)", 9, 13, **values).to_proto()) == [
        "ScatterElements"
    ]
    check_conversion("y = ScatterElements<axis=1>(x, i, u)", 13, 9, **values)


def test_rows_are_overwritten():
    check_conversion("y = ScatterND(x, i, u)", 13, 10, x=X, i=[[0, -1], [2, 1]], u=floats(2, 2))


@pytest.mark.parametrize("known", [const, np.asarray])
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_repeated_indices_are_all_reduced(reduction, known):
    rows = known([[0, 1], [2, -1], [0, 1], [2, 3], [0, -3]])
    check_conversion(f'y = ScatterND<reduction="{reduction}">(x, i, u)', 18, 15, x=X, i=rows, u=floats(5, 2))
    node = f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    check_conversion(
        node, 18, 9, x=integers(1, 5, 2, 3), i=known(integers(-3, 3, 2, 6)), u=integers(-5, 5, 2, 6)
    )


@pytest.mark.parametrize("dtype", [np.int16, bool])
def test_extremes_of_types_that_max_does_not_run_on(dtype):
    x, updates = np.array([0, 1, 0], dtype), np.array([1, 0, 0], dtype)
    check_conversion(
        'y = ScatterElements<reduction="max">(x, i, u)',
        18,
        13,
        np.array([1, 1, 0], dtype),
        x=x,
        i=[0, 0, 1],
        u=updates,
    )


@pytest.mark.parametrize("count", [0, 30])
def test_no_updates_and_many_rounds_of_them(count):
    indices = const(np.zeros((count, 1), np.int64))
    check_conversion(
        'y = ScatterND<reduction="add">(x, i, u)', 16, 15, x=floats(2), i=indices, u=floats(count)
    )


@pytest.mark.parametrize(
    ("x", "updates", "expected"),
    [
        (np.float32([1, 3e38, 5]), np.float32([3e38, 3e38, 2]), np.float32([1.5, 3e38, 5])),
        (np.int8([-1, 127, 5]), np.int8([127, 126, -2]), np.int8([-2, 126, 5])),
        (np.array([1, 2**62, 5]), np.array([2**62, 2**62 + 3, 2]), np.array([1, 2**62 + 1, 5])),
    ],
)
@pytest.mark.parametrize(
    ("op_type", "indices"), [("ScatterND", [[1], [1], [0]]), ("ScatterElements", [1, 1, 0])]
)
def test_a_mean_rounds_down_and_does_not_overflow(op_type, indices, x, updates, expected):
    check_conversion(f'y = {op_type}<reduction="mean">(x, i, u)', 29, 18, expected, x=x, i=indices, u=updates)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 2, 1]), ("circular", [3, 7, 0])])
def test_a_cache_is_updated(mode, starts):
    update, expected = floats(3, 2, 2), X.copy()
    for sample, start in enumerate(starts):
        expected[sample, [start % 4, (start + 1) % 4]] = update[sample]
    check_conversion(f'y = TensorScatter<mode="{mode}">(x, u, i)', 24, 17, expected, x=X, u=update, i=starts)
