"""The first line says what ran, a malformed source is bad input, and sizes are reported."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxdiff
from onnxdiff import ConversionError, convert
from tests.conversion.sabotage import replaced_adapter
from tests.support import parse, refusal, rules_of


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ("y = Softmax(x)", ", verified."),
        (
            "c = custom.Op(x)  y = Softmax(c)",
            ". Only the rewrites ran, and agree to 0; the outputs were NOT compared.",
        ),
        (
            "z = Sub(x, x)  n = Div(z, z)  y = Softmax(n)",
            ". Only the rewrites ran, and agree to 0; the outputs",
        ),
        ("y = custom.Op(x)", ". No node needed a rewrite; the outputs were NOT compared."),
    ],
)
def test_the_verdict_says_what_ran(nodes, said):
    source = parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ {nodes} }}", 12, custom=1)
    assert convert(source, 13).report.verdict.startswith(f"Converted to opset 13{said}")


def test_the_verdict_gives_the_distance_of_amplified_rounding():
    def one_bit_off(node, edit):
        edit.replace(node, edit.op.Mul(*edit.variant(node), np.float32(1 + 2**-23)))

    source = parse("g (float[1] x) => (float[1] y) { r = Relu(x)  y = Round(r) }", 13)
    with replaced_adapter(("", "Relu", "up", 14), one_bit_off):
        verdict = convert(source, 14, inputs={"x": [2.5]}).report.verdict
    assert "the outputs differ by up to 1." in verdict
    assert "verified" not in verdict


BRANCH = """y = If(c) <then_branch = a () => (float[2,3] p) { p = Relu(ghost) },
    else_branch = b () => (float[2,3] q) { q = Relu(x) }>"""


@pytest.mark.parametrize("flags", [[], ["--no-verify"]])
@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, ghost)", "Add(y) reads 'ghost', which nothing defines"),
        ("h = custom.Op(ghost)  y = Relu(h)", "reads 'ghost'"),
        (BRANCH, "reads 'ghost'"),
        ("h = Relu(x)", "the output 'y', which nothing defines"),
        ("y = Attention()", "Attention-23 lacks a required input"),
        ("y = Relu<alpha=1.0>(x)", "Relu-14 has no attribute `alpha`"),
        ("y = Relu(x, x)", "at most 1 input"),
        ("y = Concat(x, x)", "needs the attribute `axis`"),
        ("i = Cast<to=7>(x)  s = Sigmoid(i)  y = Cast<to=1>(s)", "Sigmoid-13 cannot take tensor(int64)"),
    ],
)
def test_a_malformed_source_is_bad_input(tmp_path, nodes, cause, flags):
    path = tmp_path / "m.onnx"
    onnx.save(parse(f"g (float[2,3] x, bool c) => (float[2,3] y) {{ {nodes} }}", 23, custom=1), path)
    message = refusal("downgrade", path, "--to", "18", *flags)
    assert cause in message
    assert str(path) in message
    assert list(tmp_path.iterdir()) == [path]


def test_a_source_whose_shapes_cannot_fit_is_bad_input(tmp_path):
    onnx.save(
        parse("g (float[n,3] x, float[4,5] w) => (float[n,5] y) { y = MatMul(x, w) }", 13),
        tmp_path / "m.onnx",
    )
    assert "not a valid model: MatMul: Incompatible" in refusal("upgrade", tmp_path / "m.onnx", "--to", "18")


def test_an_invalid_result_is_told_in_the_terms_of_the_source():
    def careless(node, edit):
        edit.set_attributes(node, axis=9)

    source = parse("g (float[2,3] x) => (float[2,3] y) { [scores] y = Softmax(x) }", 12)
    with replaced_adapter(("", "Softmax", "up", 13), careless), pytest.raises(ConversionError) as raised:
        convert(source, 13)
    assert "scores: The rewrite of Softmax gives an invalid Softmax: 'axis' must be in" in str(raised.value)
    assert not any(dump in str(raised.value) for dump in ("InferenceError", "op_type:", "not equal"))


@pytest.mark.parametrize(("to", "grows"), [(19, True), (22, False)])
def test_sizes_are_reported_and_growing_weights_are_a_warning(tmp_path, to, grows):
    source = parse("g (float s) => (float[100,200] y) { y = DequantizeLinear(w, s) }", 21)
    source.graph.initializer.append(numpy_helper.from_array(np.ones((100, 200), ml_dtypes.int4), "w"))
    onnx.save(source, tmp_path / "m.onnx")
    with convert(tmp_path / "m.onnx", to) as conversion:
        conversion.save(tmp_path / "out.onnx")
    report, files = conversion.report, [tmp_path / "m.onnx", tmp_path / "out.onnx"]
    assert report.data["nodes"] == [len(onnx.load(path).graph.node) for path in files]
    assert report.data["bytes"] == pytest.approx([path.stat().st_size for path in files], abs=16)
    assert report.data["weight_bytes"] == [10_000, 20_000 if grows else 10_000]
    assert ("weights-grew" in rules_of(report)) == grows
    assert "10.1 kB -> " in report.summary["size"]


def test_a_table_of_indices_is_no_weight():
    text = "g (float[700,2] x, int64[2] n) => (float[700,2] y) { y = ReverseSequence(x, n) }"
    report = convert(parse(text, 13), 9, verify=False).report
    assert report.data["bytes"][1] > 700 * 8
    assert report.data["weight_bytes"] == [0, 0]
    assert "weights-grew" not in rules_of(report)


def test_a_refusal_gives_the_target_beside_the_nearest_opset():
    with pytest.raises(onnxdiff.ConversionError) as refusal:
        onnxdiff.convert(parse("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }", 21), to=13)
    assert refusal.value.report.data == {"target": {"ai.onnx": 13}, "nearest": {"ai.onnx": 20}}
