import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from onnxdiff.comparator.tolerance import measure
from onnxdiff.options import RunOptions

DEFAULTS = RunOptions()
NAN, INF = np.nan, np.inf


def f32(*values):
    return np.array(values, np.float32)


@given(arrays.arrays(arrays.floating_dtypes(endianness="=") | arrays.integer_dtypes(endianness="="), (2, 3)))
def test_a_value_agrees_with_itself(value):
    closeness = measure(value, value.copy(), DEFAULTS)
    assert (closeness.agrees, closeness.max_abs) == (True, 0)


@pytest.mark.parametrize(
    ("expected", "actual", "agrees"),
    [
        (f32(1, 2), f32(1, 2.00001), True),
        (f32(1, 2), f32(1, 2.001), False),
        (f32(1000, 2000, 0), f32(1000, 2000, 0.001), True),
        (f32(1e-3, 2e-3), f32(1e-3, 2.01e-3), False),
        (f32(-3e38, -3e38, -3e38, 1), f32(-3e38, -3e38, -3e38, 1.01), False),
        (f32(1, NAN, INF), f32(1, NAN, INF), True),
        (f32(1, NAN), f32(1, 0), False),
        (f32(1, 0), f32(1, NAN), False),
        (f32(1, INF), f32(1, -INF), False),
        (f32(1, INF), f32(1, 3e38), False),
        (f32(1, 2), f32(1, 2).reshape(1, 2), False),
        (f32(1, 2), np.array([1.0, 2.0]), False),
        (np.array([2**62]), np.array([2**62 + 1]), False),
        (np.array([True]), np.array([False]), False),
        (f32(1).astype(ml_dtypes.bfloat16), f32(1.01).astype(ml_dtypes.bfloat16), True),
        (f32(1).astype(ml_dtypes.float8_e4m3fn), f32(1.125).astype(ml_dtypes.float8_e4m3fn), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([f32(1)], [f32(1), f32(1)], False),
        ([{"a": 0.5}], [{"a": 0.6}], False),
        (None, f32(1), False),
    ],
)
def test_agreement(expected, actual, agrees):
    assert measure(expected, actual, DEFAULTS).agrees == agrees


@pytest.mark.parametrize(
    ("value", "conclusive"),
    [(f32(NAN), False), (f32(INF, -INF), False), (f32(), False), ([], False), (f32(NAN, 0), True)],
)
def test_nan_and_empty_values_tell_nothing(value, conclusive):
    assert measure(value, value, DEFAULTS).conclusive == conclusive


def test_figures_and_given_tolerances():
    closeness = measure(f32(3, 4), f32(3, 4.5), DEFAULTS)
    assert (closeness.max_abs, closeness.relative) == (0.5, pytest.approx(0.1))
    assert measure(f32(3, 4), f32(3, 4.5), RunOptions(atol=0.5)).agrees
    assert not measure(f32(3, 4), f32(3, 4.000001), RunOptions(rtol=0)).agrees
