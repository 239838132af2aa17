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
