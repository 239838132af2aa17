import numpy as np
import pytest

import onnxdiff
from tests.conversion.cases import check_conversion, const, floats, refusal
from tests.support import parse, run_onnxruntime

RUNNING_SUM = """body = b (float[2] total, float[2] row) => (float[2] next, float[2] each) {
    sum = Add(total, row) next = Clip<min=-1.0>(sum) each = Mul(next, outer) }"""


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("direction", [0, 1])
def test_a_scan_keeps_its_batch_axis(batch, lengths, direction):
    node = (
        f"last, all = Scan<num_scan_inputs=1, directions=[{direction}], {RUNNING_SUM}>({lengths}, first, x)"
    )
    values = {"first": floats(batch, 2), "x": floats(batch, 4, 2), "outer": floats(2)}
    check_conversion(node, 8, 13, lengths=[2, 4, 1][:batch], **values)


@pytest.mark.parametrize("axes", ["scan_input_axes=[-1], scan_output_axes=[-1]", "scan_input_axes=[1]"])
@pytest.mark.parametrize("to", [10, 8])
def test_scan_axes_and_directions(axes, to):
    body = RUNNING_SUM.replace("Clip<min=-1.0>", "Relu")
    attributes = f"num_scan_inputs=1, {axes}, scan_input_directions=[1], scan_output_directions=[1], {body}"
    check_conversion(
        f"last, all = Scan<{attributes}>(first, x)", 16, to, first=floats(2), x=floats(2, 4), outer=floats(2)
    )


def test_a_loop_that_carries_nothing():
    node = """y = Loop<body = b (int64 i, bool go) => (bool on, float[2] each) {
        on = Identity(go) f = Cast<to=1>(i) each = Mul(f, x) }>(n, "")"""
    check_conversion(node, 13, 9, x=floats(2), n=const(3))


def test_new_constants_inside_and_outside_a_loop_do_not_clash():
    nodes = """u = Unsqueeze<axes=[0]>(x)
        y = Loop<body = b (int64 i, bool go, float[1, 2] v) => (bool on, float[1, 2] w) {
        on = Identity(go) a = Unsqueeze<axes=[1]>(x) t = Transpose(a) w = Add(v, t) }>(n, "", u)"""
    check_conversion(nodes, 11, 13, x=floats(2), n=const(3))


def branches(then, otherwise):
    return f"""y = If<then_branch = t () => (float[?] a) {{ a = {then} }},
        else_branch = e () => (float[?] b) {{ b = {otherwise} }}>(c)"""


@pytest.mark.parametrize("condition", [True, False])
def test_branches_read_outer_values(condition):
    check_conversion(branches("Clip<min=0.0>(x)", "Clip<max=0.0>(x)"), 10, 11, x=floats(4), c=condition)


def test_branches_of_different_shapes_are_refused():
    node = branches("Neg(x)", "Concat<axis=0>(x, x)")
    assert "same shapes" in refusal(node, 11, 10, x=floats(4), c=True)


@pytest.mark.parametrize("to", [15, 13])
def test_a_plain_value_is_its_own_element(to):
    x = floats(2)
    nodes = "y = OptionalGetElement(x) p = OptionalHasElement(x) q = OptionalHasElement()"
    check_conversion(nodes, 18, to, [x, np.True_, np.False_], x=x)


def test_optionals_go_as_far_as_opset_15():
    nodes = "o = Optional(x) y = OptionalGetElement(o)"
    check_conversion(nodes, 18, 15, x=floats(2))
    assert "before opset 15" in refusal(nodes, 18, 14, x=floats(2))


def test_a_sequence_is_mapped_by_a_loop():
    nodes = """s = SequenceConstruct(x, x)
        t = SequenceMap<body = b (float[?] a) => (float[?] c) { c = ReduceMax(a) }>(s)
        y = ConcatFromSequence<axis=0>(t)"""
    check_conversion(nodes, 18, 13, x=floats(3))


def test_a_sequence_is_mapped_inside_a_function():
    text = """g (seq(float[2]) x) => (seq(float[2]) y) { y = local.Negate(x) }
        <domain: "local", opset_import: ["": 17]>
        Negate (s) => (t) { t = SequenceMap<body = b (float[2] a) => (float[2] c) { c = Neg(a) }>(s) }"""
    result = onnxdiff.convert(parse(text, 17, local=1), to=21)
    assert not [finding for finding in result.report.findings if finding.subject == "SequenceMap"]
    assert run_onnxruntime(result.to_proto(), {"x": [np.float32([1, 2])]})[0][0].tolist() == [-1, -2]


def test_sequences_do_not_exist_before_opset_11():
    nodes = "s = SplitToSequence(x) y = ConcatFromSequence<axis=0>(s)"
    assert "SplitToSequence does not exist before opset 11" in refusal(nodes, 11, 10, x=floats(3))
