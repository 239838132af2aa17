import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    flags,
    generators,
    normal,
    run,
    second_opinion,
    sizes,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OUTPUTS = {"RNN": 2, "GRU": 2, "LSTM": 3}


def layer(rng, op_type, ways=1, length=3, batch=2, width=4, size=5):
    """X, W, R, B, sequence_lens and the initial states, with peepholes for an LSTM."""
    rows = GATES[op_type] * size
    weights = normal(rng, ways, rows, width), normal(rng, ways, rows, size) / 2, normal(rng, ways, 2 * rows)
    lengths = rng.integers(0, length + 1, batch, np.int32)
    states = list(normal(rng, OUTPUTS[op_type] - 1, ways, batch, size))
    peepholes = [normal(rng, ways, 3 * size)] if op_type == "LSTM" else []
    return [normal(rng, length, batch, width), *weights, lengths, *states, *peepholes]


@pytest.mark.parametrize("op_type", GATES)
@given(
    generators,
    st.sampled_from([7, 14, 22]),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    sizes(4),
    st.data(),
)
def test_layers(op_type, rng, opset, direction, dims, data):
    inputs = layer(rng, op_type, 1 + (direction == "bidirectional"), *dims)
    inputs[3:] = [value if data.draw(flags) else None for value in inputs[3:]]
    option = {"RNN": (), "GRU": ("linear_before_reset",), "LSTM": ("input_forget",)}[op_type]
    assert_agrees(
        op_type,
        opset,
        *inputs,
        outputs=OUTPUTS[op_type],
        hidden_size=dims[3],
        direction=direction,
        clip=data.draw(st.sampled_from([None, 0.7])),
        **{name: data.draw(flags) for name in option},
    )


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Relu", "Softsign"], None, None),
        (["Sigmoid", "LeakyRelu", "ScaledTanh"], [0.1, 0.7], [1.3]),
        (["Affine", "Elu", "Softplus"], [0.2, 0.9], [0.1]),
        (["Tanh", "ThresholdedRelu", "Tanh"], [0.4], None),
    ],
)
def test_activations_consume_their_parameters_in_order(activations, alphas, betas):
    inputs = layer(np.random.default_rng(1), "LSTM")[:4]
    options = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    assert_agrees("LSTM", 14, *inputs, outputs=3, hidden_size=5, **options)


@pytest.mark.parametrize("op_type", GATES)
def test_the_batch_first_layout_is_a_transposition(op_type):
    inputs = layer(np.random.default_rng(1), op_type, ways=2, batch=4)
    options = {"outputs": OUTPUTS[op_type], "hidden_size": 5, "direction": "bidirectional"}
    y, *states = second_opinion(op_type, 14, *inputs, **options)
    swapped = [value.swapaxes(0, 1) if index in (0, 5, 6) else value for index, value in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_close(run(op_type, 14, *swapped, layout=1, **options), expected)


@pytest.mark.parametrize("op_type", GATES)
def test_the_first_versions_compute_the_same(op_type):
    inputs = layer(np.random.default_rng(1), op_type)
    options = {"outputs": OUTPUTS[op_type], "hidden_size": 5}
    assert_close(
        run(op_type, 1, *inputs, output_sequence=1, **options), second_opinion(op_type, 7, *inputs, **options)
    )


def test_a_length_beyond_the_sequence_is_refused():
    inputs = layer(np.random.default_rng(1), "GRU")[:4]
    assert_refused("sequence_lens", "GRU", 14, *inputs, np.int32([1, 4]), hidden_size=5)


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize(("length", "batch"), [(0, 2), (2, 0)])
def test_empty_input(op_type, length, batch):
    inputs = layer(np.random.default_rng(1), op_type, length=length, batch=batch)
    y, last = run(op_type, 14, *inputs, outputs=2, hidden_size=5)
    assert y.shape == (length, 1, batch, 5)
    assert_close(last, np.zeros((1, batch, 5), np.float32))
