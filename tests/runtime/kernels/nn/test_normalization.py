import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    flags,
    floats,
    generators,
    normal,
    run,
    sizes,
)

shapes = st.lists(st.integers(2, 4), min_size=3, max_size=5)


def batch_parameters(rng, *shape):
    return normal(rng, *shape), normal(rng, *shape), normal(rng, *shape), abs(normal(rng, *shape))


@given(generators, st.sampled_from([7, 9, 14, 15]), shapes)
def test_batch_normalization(rng, opset, shape):
    assert_agrees(
        "BatchNormalization", opset, normal(rng, *shape), *batch_parameters(rng, shape[1]), epsilon=0.01
    )


@given(generators, shapes)
def test_batch_normalization_per_element(rng, shape):
    assert_agrees("BatchNormalization", 7, normal(rng, *shape), *batch_parameters(rng, *shape[1:]), spatial=0)


@pytest.mark.parametrize(("opset", "mode"), [(9, {"outputs": 5}), (15, {"outputs": 3, "training_mode": 1})])
@given(generators, shapes)
def test_batch_normalization_in_training(opset, mode, rng, shape):
    inputs = normal(rng, *shape), *batch_parameters(rng, shape[1])
    assert_agrees("BatchNormalization", opset, *inputs, momentum=0.7, **mode)


@pytest.mark.parametrize(("opset", "attributes"), [(1, {"consumed_inputs": [0, 0, 0, 1, 1]}), (6, {})])
def test_the_first_batch_normalizations(opset, attributes):
    inputs = floats([[[[3, 5]]]]), floats([3]), floats([1]), floats([1]), floats([4])
    y = run("BatchNormalization", opset, *inputs, is_test=1, epsilon=0.0, **attributes)
    assert_close(y, floats([[[[4, 7]]]]))


def test_batch_normalization_of_a_vector_with_parameters_of_other_types():
    inputs = np.float16([3, 5]), floats([3]), floats([1]), np.float64([1]), np.float64([4])
    assert_close(run("BatchNormalization", 15, *inputs, epsilon=0.0), np.float16([4, 7]))


@given(generators, st.sampled_from([7, 22]), shapes)
def test_instance_normalization(rng, opset, shape):
    inputs = normal(rng, *shape), normal(rng, shape[1]), normal(rng, shape[1])
    assert_agrees("InstanceNormalization", opset, *inputs, epsilon=0.01)


@given(generators, st.sampled_from([18, 21]), shapes, st.integers(1, 3))
def test_group_normalization(rng, opset, shape, groups):
    x = normal(rng, shape[0], groups * shape[1], *shape[2:])
    count = groups if opset < 21 else x.shape[1]
    assert_agrees("GroupNormalization", opset, x, normal(rng, count), normal(rng, count), num_groups=groups)


def test_group_normalization_refuses_the_parameters_of_its_other_version():
    x, per_group = np.ones((1, 4, 2), np.float32), floats([1, 1])
    assert_refused("scale has shape", "GroupNormalization", 21, x, per_group, per_group, num_groups=2)


@given(generators, shapes, st.integers(-3, 2), st.booleans())
def test_layer_and_rms_normalization(rng, shape, axis, biased):
    x, scale = normal(rng, *shape), normal(rng, *shape[axis:])
    bias = normal(rng, *shape[axis:]) if biased else None
    assert_agrees("LayerNormalization", 17, x, scale, bias, outputs=3, axis=axis, epsilon=0.01)
    assert_agrees("RMSNormalization", 23, x, scale, axis=axis, epsilon=0.01)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_layer_normalization_keeps_its_statistics_in_the_stash_type(dtype):
    y, mean, _ = run("LayerNormalization", 17, np.array([[-512, 1536]], dtype), np.ones(2, dtype), outputs=3)
    assert (y.dtype, y.astype(np.float32).tolist()) == (dtype, [[-1, 1]])
    assert_close(mean, floats([[512]]))


@given(generators, shapes, st.integers(-3, 2), st.integers(1, 2))
def test_lp_normalization(rng, shape, axis, p):
    assert_agrees("LpNormalization", 13, np.round(normal(rng, *shape)), axis=axis, p=p)


@given(generators, sizes(4, 1, 6), st.sampled_from([1, 3, 5]))
def test_lrn(rng, shape, size):
    assert_agrees("LRN", 13, normal(rng, *shape), size=size, alpha=0.5, beta=0.6, bias=2.0)


def test_an_even_lrn_window_reaches_further_up():
    y = run("LRN", 13, floats([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_close(y, floats([[1 / 5, 2 / 13, 3 / 9]]))


@given(generators, st.sampled_from([9, 13]), sizes(4, 3, 4), st.sampled_from([None, [1, 2], [-1, 0]]))
def test_mean_variance_normalization(rng, opset, shape, axes):
    assert_agrees("MeanVarianceNormalization", opset, normal(rng, *shape), axes=axes)


@given(generators, sizes(4, 2, 4), flags, flags)
def test_experimental_mean_variance_normalization(rng, shape, across, variance):
    x = normal(rng, *shape)
    assert_agrees("MeanVarianceNormalization", 8, x, across_channels=across, normalize_variance=variance)


def test_mean_variance_normalization_adds_epsilon_after_the_root():
    y = run("MeanVarianceNormalization", 29, floats([10000, 10004]), axes=[0], epsilon=2.0)
    assert_close(y, floats([-0.5, 0.5]))
