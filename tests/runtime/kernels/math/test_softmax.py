import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    floats,
    generators,
    normal,
    run,
)

FAMILY = ["Softmax", "LogSoftmax", "Hardmax"]
shapes = st.lists(st.integers(1, 4), min_size=2, max_size=4)


@pytest.mark.parametrize("op_type", FAMILY)
@given(generators, st.sampled_from([7, 11, 13]), shapes, st.data())
def test_family(op_type, rng, opset, shape, data):
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    assert_agrees(op_type, opset, np.round(30 * normal(rng, *shape), -1), axis=axis)


@pytest.mark.parametrize("op_type", FAMILY)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(op_type, shape):
    assert run(op_type, 13, np.zeros(shape, np.float16)).shape == shape


def test_the_semantics_change_at_13():
    x = np.zeros((1, 2, 4), np.float16)
    assert_close(run("Softmax", 12, x, axis=1), x + 1 / 8)
    assert_close(run("Softmax", 13, x, axis=1), x + 1 / 2)


@pytest.mark.parametrize(
    ("op_type", "outputs"), [("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2)]
)
@given(
    generators,
    shapes,
    st.sampled_from(["none", "sum", "mean"]),
    st.sampled_from([None, -100, 0]),
    st.booleans(),
)
def test_losses(op_type, outputs, rng, shape, reduction, ignored, weighted):
    target = rng.integers(0, shape[1], (shape[0], *shape[2:]))
    if ignored is not None:
        target.flat[0] = ignored
    inputs = normal(rng, *shape), target, floats(rng.uniform(0.5, 2, shape[1])) if weighted else None
    assert_agrees(op_type, 13, *inputs, outputs=outputs, reduction=reduction, ignore_index=ignored)


@pytest.mark.parametrize("target", [-1, 2])
def test_a_class_out_of_range_is_refused(target):
    assert_refused("outside the range", "NegativeLogLikelihoodLoss", 13, floats([[1, 2]]), [target])


def test_a_confident_prediction_keeps_its_small_loss():
    loss = run("SoftmaxCrossEntropyLoss", 13, floats([[30, 0]]), [0])
    np.testing.assert_allclose(loss, np.exp(-30), rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((90000, 3), 1), ((5, 300, 200), 1), ((5, 300, 200), 2)])
def test_a_softmax_that_takes_several_blocks(shape, axis):
    assert_agrees("Softmax", 13, normal(np.random.default_rng(0), *shape), axis=axis, tolerance=1e-6)
