import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, run
from tests.runtime.tensor_cases import floats

COUNT = 40_000


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_uniform_values_fill_a_half_open_interval(dtype):
    values = run("RandomUniformLike", 22, np.zeros(COUNT, dtype), low=-1.0, high=3.0)
    assert values.dtype == dtype
    assert -1 <= values.min() < -0.99 and 2.9 < values.max() < 3
    assert values.astype(float).mean() == pytest.approx(1, abs=0.03)


def test_normal_values_have_the_mean_and_scale_asked_for():
    values = run("RandomNormal", 7, shape=[2, COUNT], mean=5.0, scale=2.0, dtype=TensorProto.DOUBLE)
    assert (values.shape, values.dtype) == ((2, COUNT), np.float64)
    assert (values.mean(), values.std()) == pytest.approx((5, 2), abs=0.03)


def test_bernoulli_is_one_where_the_same_uniform_random_numbers_are_below_p():
    p = np.tile(np.float16([0, 0.2, 1]), (COUNT, 1))
    ones = run("Bernoulli", 15, p, dtype=TensorProto.BOOL)
    assert_same(ones, run("RandomUniformLike", 15, p) < p)
    assert ones.mean(axis=0) == pytest.approx([0, 0.2, 1], abs=0.01)


def test_multinomial_samples_in_proportion():
    logits = floats([1000, -np.inf, 1000 + np.log(3)], [-np.inf, 0, -np.inf])
    samples = run("Multinomial", 7, logits, sample_size=COUNT)
    assert samples.dtype == np.int32
    assert np.bincount(samples[0]) / COUNT == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert (samples[1] == 1).all()


@pytest.mark.parametrize("opset", [7, 10, 12, 13])
def test_dropout_outside_training_matches_onnxruntime(opset):
    assert_agrees("Dropout", opset, floats(1, 2), outputs=2)


def test_dropout_in_training_scales_what_it_keeps():
    x = np.full(COUNT, 3, np.float32)
    dropped, mask = run("Dropout", 13, x, np.float32(0.25), np.True_, outputs=2)
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    assert_same(dropped, mask * np.float32(4), 1e-6)
    assert_same(run("Dropout", 6, x, ratio=0.25), dropped)
    assert_same(run("Dropout", 6, x, ratio=0.25, is_test=1), x)
    assert_refused("ratio 1.0", "Dropout", 13, x, np.float32(1), np.True_)
