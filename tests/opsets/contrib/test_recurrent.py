import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import (
    Fixed,
    Open,
    assert_agrees,
    bytes_types,
    integers,
    maybe,
    opsets,
    optional,
    scale,
)
from tests.runtime.single_node import generators, normal, sizes

directions = st.sampled_from(["forward", "reverse", "bidirectional"])


@given(st.data(), generators, opsets, sizes(4), directions, bytes_types, st.booleans())
def test_dynamic_quantize_lstm(data, rng, opset, shape, direction, dtype, is_per_column):
    count, batch, width, hidden = shape
    sides = 1 + (direction == "bidirectional")
    columns = [4 * hidden] * is_per_column
    inputs = [Open(normal(rng, count, batch, width), "steps", "batch")]
    inputs += [Fixed(integers(rng, dtype, sides, rows, 4 * hidden) // 2) for rows in (width, hidden)]
    inputs.append(maybe(data, Fixed(normal(rng, sides, 8 * hidden))))
    inputs.append(maybe(data, Open(rng.integers(1, count + 1, batch, np.int32), "batch")))
    inputs += [maybe(data, Open(normal(rng, sides, batch, hidden), None, "batch")) for _ in range(2)]
    inputs.append(maybe(data, Fixed(normal(rng, sides, 3 * hidden))))
    zero_point = Fixed(np.full((sides, *columns), 64 * (dtype is np.uint8), dtype))
    for _ in range(2):
        inputs += [scale(rng, sides, *columns, around=0.01), zero_point]
    attributes = optional(data, clip=[1.0], input_forget=[1])
    if data.draw(st.booleans()):
        attributes["activations"] = ["HardSigmoid", "Relu", "Softsign"] * sides
        attributes |= {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    attributes |= {"hidden_size": hidden, "direction": direction}
    assert_agrees("DynamicQuantizeLSTM", inputs, opset, outputs=3, **attributes)
