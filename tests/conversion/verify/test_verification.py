import json

import numpy as np
import onnx
import pytest

from onnxdiff import ConversionError, VerificationError, convert
from tests.conversion.sabotage import replaced_adapter
from tests.support import FIXTURES, cli, parse, rules_of

SOFTMAX = "Softmax<axis=1>"
PLACES = {
    "masked by what follows": f"g (float[2,3,4] x) => (int64[3] y) {{ s = {SOFTMAX}(x)\n y = Shape(s) }}",
    "in an untaken branch": f"""g (float[2,3,4] x) => (float[2,3,4] y) <bool never = {{0}}> {{
        y = If(never) <then_branch = a () => (float[2,3,4] s) {{ s = {SOFTMAX}(x) }},
                       else_branch = b () => (float[2,3,4] r) {{ r = Relu(x) }}> }}""",
    "in a loop that never turns": f"""g (float[2,3,4] x) => (float[2,3,4] y) <int64 none = {{0}}> {{
        y = Loop(none, "", x) <body = b (int64 i, bool c, float[2,3,4] v) => (bool d, float[2,3,4] s) {{
            d = Identity(c)\n s = {SOFTMAX}(v) }}> }}""",
    "behind a custom operator": f"""g (float[2,3,4] x) => (float[2,3,4] y) {{
        c = custom.Op(x)\n y = {SOFTMAX}(c) }}""",
    "behind NaN": f"""g (float[2,3,4] x) => (float[2,3,4] y) {{
        z = Sub(x, x)\n n = Div(z, z)\n y = {SOFTMAX}(n) }}""",
    "in a function": f"""g (float[2,3,4] x) => (float[2,3,4] y) {{ y = custom.F(x) }}
        <domain: "custom", opset_import: ["": 12]> F(v) => (s) {{ s = {SOFTMAX}(v) }}""",
}


@pytest.fixture
def broken_softmax():
    """Softmax goes from 12 to 13 unrewritten."""
    with replaced_adapter(("", "Softmax", "up", 13), None):
        yield


@pytest.mark.parametrize("runtime", ["bundled", "onnxruntime"])
def test_a_broken_adapter_is_caught_and_nothing_is_written(tmp_path, broken_softmax, runtime):
    model, output = FIXTURES / "classifier.onnxtxt", tmp_path / "out.onnx"
    code, out, _ = cli("upgrade", model, "--to", "21", "-o", output, "--runtime", runtime, "--format", "json")
    report = json.loads(out)
    assert code == 1
    assert not list(tmp_path.iterdir())
    assert "The first node that differs is normalise" in report["verdict"]
    assert {"rewrite-differs", "converted-output-differs"} <= {
        finding["rule"] for finding in report["findings"]
    }


@pytest.mark.parametrize("place", PLACES)
def test_a_broken_adapter_is_caught_wherever_the_node_is(broken_softmax, place):
    with pytest.raises(ConversionError, match="Softmax and its replacement differ") as raised:
        convert(parse(PLACES[place], 12, custom=1), to=13)
    assert raised.value.exit_code == 1


@pytest.mark.parametrize("place", PLACES)
def test_a_sound_adapter_is_verified_wherever_the_node_is(place):
    report = convert(parse(PLACES[place], 12, custom=1), to=13).report
    figures = report.data["verification"]
    is_whole = place not in ("behind a custom operator", "behind NaN")
    is_reached = is_whole and place != "in a loop that never turns"
    assert figures["whole_model"] == is_whole == ("whole-run-missing" not in rules_of(report))
    assert (figures["checked_on_model_values"], figures["checked_on_generated_values"]) == (
        is_reached,
        not is_reached,
    )


def test_a_rewrite_that_gives_only_nan_is_never_a_pass(tmp_path):
    model = parse("g (float[2,3] x) => (float[2,3] y) <float[3] c = {0, 0, 0}> { y = Gemm(x, w, c) }", 6, 4)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((3, 3), np.nan, np.float32), "w"))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("broadcast", 1))
    with pytest.raises(VerificationError) as raised:
        convert(model, to=13)
    assert "rewrite-unverified" in rules_of(raised.value.report)
    onnx.save(model, tmp_path / "m.onnx")
    code, out, _ = cli("upgrade", tmp_path / "m.onnx", "--to", "13")
    assert code == 3
    assert all(flag in out for flag in ("--inputs", "--runtime", "--no-verify"))
    assert len(list(tmp_path.iterdir())) == 1
    assert "NOT verified" in cli("upgrade", tmp_path / "m.onnx", "--to", "13", "--no-verify").out


@pytest.mark.parametrize("runtime", ["bundled", "onnxruntime"])
def test_both_models_get_the_same_noise(runtime):
    text = "g (float[n, 4] x) => (float[1, n, 4] y) { r = RandomNormalLike(x)\n y = Unsqueeze<axes=[0]>(r) }"
    figures = convert(parse(text, 11), to=21, runtime=runtime).report.data["verification"]
    assert (figures["whole_model"], figures["largest_difference"]) == (True, 0)


def test_given_inputs_that_the_model_rejects_are_not_replaced_quietly():
    with pytest.raises(VerificationError, match="does not run"):
        convert(FIXTURES / "classifier.onnxtxt", to=21, inputs={"ids": np.array([[99]])})


def test_rounding_that_a_quantizer_amplifies_is_told_apart_from_a_fault():
    def one_bit_off(node, edit):
        edit.replace(node, edit.op.Mul(*edit.variant(node), np.float32(1 + 2**-23)))

    model = parse(
        """g (float[1] x) => (uint8[1] y) <float step = {1}> { r = Relu(x)\n y = QuantizeLinear(r, step) }""",
        13,
    )
    on_the_boundary = {"x": np.float32([2.5])}
    with replaced_adapter(("", "Relu", "up", 14), one_bit_off):
        assert "rounding-amplified" in rules_of(convert(model, 14, inputs=on_the_boundary).report)
        with pytest.raises(ConversionError, match="Output y differs"):
            convert(model, 14, inputs=on_the_boundary, atol=1e-3)


RELU = ("", "Relu", "up", 14)
TAME_VALUES = {
    "zeros": "g (float[2,30] x) => (float[2,30] y) { z = Sub(x, x)\n y = Relu(z) }",
    "a default": "g (float[9] x) => (float[9] y) <float[9] x = {1,2,3,4,5,6,7,8,9}> { y = Relu(x) }",
    "the first of two alike": """g (float[2,30] x) => (int64[2] y) {
        p = Exp(x)\n a = Relu(p)\n b = Relu(x)\n s = Add(a, b)\n y = Shape(s) }""",
}


@pytest.mark.parametrize("case", TAME_VALUES)
def test_values_that_hide_a_fault_are_not_the_only_ones_tried(case):
    def right_on_positives(node, edit):
        edit.replace(node, edit.op.Abs(node.inputs[0]))

    with (
        replaced_adapter(RELU, right_on_positives),
        pytest.raises(ConversionError, match="replacement differ"),
    ):
        convert(parse(TAME_VALUES[case], 13), 14)


def test_given_sizes_of_one_do_not_hide_a_fault(broken_softmax):
    model = parse("g (float[a,b,c] x) => (float[a,b,c] y) { y = Softmax(x) }", 12)
    with pytest.raises(ConversionError, match="replacement differ"):
        convert(model, 13, dims={"b": 1})


def test_a_replacement_that_runs_only_on_the_easiest_sizes_is_not_a_pass():
    def only_one_element(node, edit):
        edit.replace(node, edit.op.Reshape(*edit.variant(node), [1, 1]))

    model = parse("g (float[a,b] x) => (float[a,b] y) { r = Relu(x)\n y = custom.Op(r) }", 13, custom=1)
    with (
        replaced_adapter(RELU, only_one_element),
        pytest.raises(VerificationError, match="replacement fails"),
    ):
        convert(model, 14)


def test_rewrites_with_different_large_constants_are_not_alike():
    factors = iter([1, 2])

    def wrong_the_second_time(node, edit):
        edit.replace(node, edit.op.Mul(*edit.variant(node), np.full(300, next(factors), np.float32)))

    text = "g (float[300] x) => (float[300] y) { a = Relu(x)\n b = Relu(x)\n y = custom.Op(a, b) }"
    with replaced_adapter(RELU, wrong_the_second_time), pytest.raises(ConversionError, match=r"Relu\(b\)"):
        convert(parse(text, 13, custom=1), 14)


@pytest.mark.parametrize(
    ("elem_type", "last", "warnings"),
    [("float", "Round", {"rounding-amplified"}), ("float16", "Cast<to=1>", set())],
)
def test_rounding_is_no_fault_after_a_step_or_a_wider_type(elem_type, last, warnings):
    def one_bit_off(node, edit):
        dtype = edit.dtype(node.inputs[0])
        edit.replace(node, edit.op.Mul(*edit.variant(node), dtype.type(1) + np.finfo(dtype).eps))

    model = parse(f"g ({elem_type}[1] x) => (float[1] y) {{ r = Relu(x)\n y = {last}(r) }}", 13)
    with replaced_adapter(RELU, one_bit_off):
        report = convert(model, 14, inputs={"x": [2.5]}).report
    assert rules_of(report) - {"opset-converted", "node-rewritten"} == warnings
    assert report.data["verification"]["largest_difference"] > 0


def test_a_rewrite_that_differs_on_equal_values_is_not_excused_as_rounding():
    def ties_go_up(node, edit):
        edit.replace(node, edit.op.Floor(edit.op.Add(node.inputs[0], np.float32(0.5))))

    text = "g (float[1] x, float[1] tie) => (float[1] y, float[1] z) { y = Round(x)\n z = Round(tie) }"
    with (
        replaced_adapter(("", "Round", "up", 22), ties_go_up),
        pytest.raises(ConversionError, match="Output z"),
    ):
        convert(parse(text, 21), 22, inputs={"x": [0.2], "tie": [2.5]})


@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("float[a,b,c] v, int64[1] axes = {1}", "y = Squeeze(v, axes)"),
        ("float[a,b] v, int64[2] sizes = {10, 27}", "y, rest = Split<axis=1>(v, sizes)"),
        (f"float[a,b] v, float[9] w = {{{', '.join('123456789')}}}", "y = LayerNormalization(v, w)"),
        (
            "float[a,3] v, int64[1] two = {2}",
            "axes = Abs(two)\n u = Unsqueeze(v, axes)\n y = Softmax<axis=1>(u)",
        ),
    ],
)
def test_generated_values_fit_a_node_behind_a_custom_operator(declared, nodes):
    text = f"g (float[2] x) => (float[2] z) <{declared}> {{ v = custom.Op(x)\n {nodes}\n z = custom.Op(y) }}"
    figures = convert(parse(text, 17, custom=1), 11).report.data["verification"]
    assert figures["checked_on_generated_values"] == figures["nodes_to_check"] > 0


@pytest.mark.parametrize(("start", "end", "step"), [(2, 4, -1), (7, 0, 1)])
def test_a_slice_that_is_empty_on_usual_bounds_is_verified_on_extreme_ones(start, end, step):
    text = f"""g (float[9] x, bool c) => (float[?] y, float[9] z)
        <int64[1] s = {{{start}}}, int64[1] e = {{{end}}}, int64[1] a = {{0}}, int64[1] step = {{{step}}}> {{
        n = Not(c)  never = And(c, n)  zero = Cast<to=7>(never)  end = Add(e, zero)
        t = Identity(step)  y = Slice(x, s, end, a, t)  z = Relu(x) }}"""
    figures = convert(parse(text, 13), 9).report.data["verification"]
    assert figures["checked_on_generated_values"] == 1
