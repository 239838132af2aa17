import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.runtime.kernels.tensor.gather import gather
from tests.runtime.single_node import assert_agrees, assert_refused, run
from tests.runtime.tensor_cases import (
    ANY,
    FILLED,
    axis_of,
    floats,
    indices_into,
    ints,
    pick,
    shapes,
    tensors,
    tuples_into,
)


@given(tensors(FILLED, ["float32", "int64"]), shapes(max_dims=2), st.data())
def test_gather_matches_onnxruntime(x, shape, data):
    axis = data.draw(axis_of(x.ndim))
    indices = indices_into(data, x.shape[axis], shape).astype(pick(data, "int32", "int64"))
    assert_agrees("Gather", pick(data, 7, 13), x, indices, axis=axis)


def test_gather_does_not_copy_an_unaligned_table():
    table = np.zeros(4_000_001, np.uint8)[1:].view(np.float32).reshape(-1, 100)
    assert not table.flags.aligned
    tracemalloc.start()
    gather(np, table, ints([1, 2, 3]), axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 10


@given(ANY, shapes(max_dims=2, min_side=1), st.data())
def test_gather_nd_matches_onnxruntime(x, shape, data):
    batch_dims = data.draw(st.integers(0, x.ndim - 1))
    sizes = x.shape[batch_dims : data.draw(st.integers(batch_dims + 1, x.ndim))]
    indices = tuples_into(data, sizes, x.shape[:batch_dims] + shape)
    assert_agrees("GatherND", 13, x, indices, batch_dims=batch_dims)


@given(ANY, st.data())
def test_selecting_by_condition_matches_onnxruntime(x, data):
    condition = data.draw(tensors(shapes(1, 1, max_side=6), ["bool"]))
    assert_agrees("Compress", 11, x, condition, axis=data.draw(st.none() | axis_of(x.ndim)))
    assert_agrees("NonZero", 13, data.draw(tensors(shapes(min_dims=1), ["float32", "bool"], 0, 1)))


def test_non_zero_of_a_scalar_has_no_rows():
    assert run("NonZero", 13, np.float32(3)).shape == (0, 1)
    assert run("NonZero", 13, np.array(["", "0"], object)).tolist() == [[1]]


@given(tensors(shapes(min_dims=2, min_side=1)), st.integers(0, 1), st.data())
def test_reverse_sequence_matches_onnxruntime(x, batch_axis, data):
    lengths = abs(indices_into(data, x.shape[1 - batch_axis], x.shape[batch_axis]))
    assert_agrees("ReverseSequence", 10, x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)


@pytest.mark.parametrize(
    ("reason", "op_type", "inputs"),
    [
        ("index 2 is out of range", "Gather", [np.int64(2)]),
        ("index -3 is out of range", "Gather", [ints(0, -3)]),
        ("index 2 is out of range", "GatherND", [ints([0, 2])]),
        ("no more axes", "GatherND", [ints([0, 0, 0])]),
        ("rank of the data", "GatherElements", [ints(0)]),
        ("lengths from 0 to 2", "ReverseSequence", [ints(3, 1)]),
    ],
)
def test_invalid_input_is_refused(reason, op_type, inputs):
    assert_refused(reason, op_type, 18, floats([1, 2], [3, 4]), *inputs)
