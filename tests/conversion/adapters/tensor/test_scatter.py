import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types

X = floats(3, 4, 2)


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
