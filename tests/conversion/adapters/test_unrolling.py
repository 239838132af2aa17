import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxdiff
from tests.support import parse, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def check(source, op_type, feeds, run=run_onnxruntime, **options):
    with onnxdiff.convert(source, without=op_type, **options) as conversion:
        result = conversion.to_proto()
    assert op_type not in {node.op_type for node in result.graph.node}
    for actual, expected in zip(run_onnxruntime(result, feeds), run(source, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)


def recurrent(op_type, attributes, operands, signature, sides=1, opset=14):
    source = parse(
        f"g {signature} {{ y, last = {op_type}<hidden_size = 5 {attributes}>({operands}) }}", opset, 8
    )
    rows = 5 * GATES[op_type]
    shapes = {"W": (rows, 2), "R": (rows, 5), "B": (2 * rows,), "H": (3, 5), "P": (15,)}
    source.graph.initializer.extend(
        numpy_helper.from_array(normal(sides, *shape) / 2, name)
        for name, shape in shapes.items()
        if name in operands
    )
    return source


@pytest.mark.parametrize(
    "layer",
    [
        ("RNN", "", "x, W, R, B, lengths, H"),
        ("GRU", "", "x, W, R"),
        ("GRU", "", "x, W, R, B, lengths, H"),
        ("GRU", ", linear_before_reset = 1", "x, W, R, B, , H"),
        ("LSTM", "", "x, W, R, B"),
        ("LSTM", "", "x, W, R, B, lengths, H, H, P"),
    ],
)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_a_recurrent_layer(layer, direction):
    (op_type, attributes, operands), sides = layer, 1 + (direction == "bidirectional")
    signature = (
        f"(float[4, 3, 2] x, int32[3] lengths) => (float[4, {sides}, 3, 5] y, float[{sides}, 3, 5] last)"
    )
    source = recurrent(op_type, f'{attributes}, direction = "{direction}"', operands, signature, sides)
    feeds = {"x": normal(4, 3, 2), "lengths": np.int32([4, 2, 0])}
    check(source, op_type, feeds, inputs=feeds)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_with_an_open_batch(op_type):
    signature = "(float[n, 4, 2] x) => (float[n, 4, 1, 5] y, float[n, 1, 5] last)"
    source = recurrent(op_type, ", layout = 1", "x, W, R, B", signature)
    check(source, op_type, {"x": normal(3, 4, 2)}, lambda model, x: ReferenceEvaluator(model).run(None, x))


@pytest.mark.parametrize("opset", [9, 22])
def test_other_activations_and_opsets(opset):
    signature = "(float[4, 3, 2] x) => (float[4, 1, 3, 5] y, float[1, 3, 5] last)"
    source = recurrent("GRU", ', activations = ["Tanh", "Relu"]', "x, W, R, B", signature, opset=opset)
    check(source, "GRU", {"x": normal(4, 3, 2)})


def loop(count=3, condition="Identity(go)"):
    return parse(
        f"""g (float[2] x) => (float[2] y, float[?, 2] all) <int64 n = {{{count}}}, bool yes = {{1}}> {{
            y, all = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] v) =>
                (bool on, float[2] w, float[2] s) <float[2] k = {{2, -1}}> {{
                    f = Cast<to = 1>(i) m = Mul(v, k) a = Add(m, f) w = Gelu(a) s = Sub(v, x)
                    sum = ReduceSum<keepdims = 0>(v) on = {condition}
            }}>
        }}""",
        20,
    )


@pytest.mark.parametrize("to", [None, 12, 21])
def test_a_counted_loop(to):
    check(loop(), "Loop", {"x": normal(2)}, to=to)


def test_a_scan_along_other_axes_and_backwards():
    source = parse(
        """g (float[2] s, float[2, 3] x) => (float[2] e, float[2, 3] y) {
            e, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] a, float[2] v) => (float[2] n, float[2] o) { n = Sub(v, a) o = Mul(n, v) }>
        }""",
        18,
    )
    check(source, "Scan", {"s": normal(2), "x": normal(2, 3)})


OPEN_LENGTH = "(float[t, 3, 2] x) => (float[t, 1, 3, 5] y, float[1, 3, 5] last)"


@pytest.mark.parametrize(
    ("source", "op_type", "reason"),
    [
        (loop(condition="Less(f, sum)"), "Loop", "end it early"),
        (loop(1000), "Loop", "1 to 256 steps"),
        (recurrent("GRU", "", "x, W, R", OPEN_LENGTH), "GRU", "--static"),
    ],
)
def test_what_cannot_be_unrolled_is_refused(source, op_type, reason):
    with pytest.raises(onnxdiff.ConversionError, match=reason):
        onnxdiff.convert(source, without=op_type)
