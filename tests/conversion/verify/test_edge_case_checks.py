"""Rewrites that are right on tame values and wrong on one kind of edge case."""

import numpy as np
import pytest

from onnxdiff import ConversionError, convert
from onnxdiff.inputs.edge_cases import EdgeCase
from tests.conversion.sabotage import replaced_adapter
from tests.support import parse, rules_of

F = np.float32


def rounds_ties_up(node, edit):
    edit.replace(node, edit.op.Floor(edit.op.Add(node.inputs[0], F(0.5))))


def counts_in_int32(node, edit):
    edit.replace(node, edit.op.Cast(edit.op.Cast(*edit.variant(node), to=6), to=1))


def overflows(node, edit):
    edit.replace(node, edit.op.Log(edit.op.Add(edit.op.Exp(node.inputs[0]), edit.like(1, node.inputs[0]))))


def computes_in_float32(node, edit):
    narrow = [edit.op.Cast(x, to=1) for x in node.inputs]
    edit.replace(node, edit.op.Cast(*edit.variant(node, *narrow), to=edit.elem_type(node.inputs[0])))


def drops_nan(node, edit):
    edit.replace(node, edit.op.Where(edit.op.Greater(node.inputs[0], F(0)), node.inputs[0], F(0)))


def multiplies_by_zero(node, edit):
    (x,) = node.inputs
    edit.replace(node, edit.op.Mul(x, edit.op.Cast(edit.op.Greater(x, F(0)), to=1)))


def squeezes_too_much(node, edit):
    edit.replace(node, edit.op.Squeeze(edit.op.Unsqueeze(*edit.variant(node), [0])))


def assumes_equal_sizes(node, edit):
    a, b = node.inputs
    edit.replace(node, *edit.variant(node, a, edit.op.Reshape(b, edit.op.Shape(a))))


def masks_with_a_large_number(node, edit):
    *qkv, mask = node.inputs
    if edit.dtype(mask).kind == "b":
        bias = edit.op.Where(mask, F(0), F(-1e30))
    else:
        bias = edit.op.Max(mask, F(-1e30))
    edit.replace(node, *edit.variant(node, *qkv, bias))


def unary(op_type, elem_type="float", shape="n,6"):
    return f"({elem_type}[{shape}] x) => ({elem_type}[{shape}] y) {{ y = {op_type}(x) }}"


def attention(mask):
    return f"(float[2,1,20,4] q, {mask}[20,20] m) => (float[2,1,20,4] y) {{ y = Attention(q, q, q, m) }}"


BINARY = "({0}[a,b] x, {0}[c,b] z) => ({0}[a,b] y) {{ y = Add(x, z) }}"
FAULTS = [
    (unary("Round"), "Round", 22, rounds_ties_up, "ties", EdgeCase.TIES),
    (unary("Round", shape="300,400"), "Round", 22, rounds_ties_up, "ties", EdgeCase.TIES),
    (unary("Round"), "Round", 22, counts_in_int32, "large", EdgeCase.LARGE | EdgeCase.NON_FINITE),
    (unary("Softplus"), "Softplus", 22, overflows, "large", EdgeCase.LARGE),
    (unary("Softplus", "float16"), "Softplus", 22, overflows, "large", EdgeCase.LARGE),
    (unary("Relu", "double"), "Relu", 14, computes_in_float32, "large", EdgeCase.LARGE),
    (BINARY.format("int64"), "Add", 14, computes_in_float32, "large", EdgeCase.LARGE),
    (unary("Relu"), "Relu", 14, drops_nan, "NaN", EdgeCase.NAN),
    (unary("Relu"), "Relu", 14, multiplies_by_zero, "infinities", EdgeCase.INFINITY),
    (unary("Relu"), "Relu", 14, squeezes_too_much, r"inputs of shapes \[1, 6\]", EdgeCase.SIZES),
    (BINARY.format("float"), "Add", 14, assumes_equal_sizes, "inputs of shapes", EdgeCase.SIZES),
    (attention("bool"), "Attention", 24, masks_with_a_large_number, "fully masked", EdgeCase.MASKED_ROWS),
    (attention("float"), "Attention", 24, masks_with_a_large_number, "fully masked", EdgeCase.MASKED_ROWS),
]
each_fault = pytest.mark.parametrize(("graph", "op_type", "to", "adapter", "words", "kind"), FAULTS)


@each_fault
@pytest.mark.parametrize("is_reached", [True, False])
def test_the_fault_is_caught_and_its_kind_named(graph, op_type, to, adapter, words, kind, is_reached):
    source = parse(f"g {graph}", to - 1, custom=1)
    if not is_reached:
        source.graph.node.add(op_type="Op", domain="custom", input=["y"], output=["unread"])
    with (
        replaced_adapter(("", op_type, "up", to), adapter),
        pytest.raises(ConversionError, match=f"replacement differ on {words}") as raised,
    ):
        convert(source, to)
    assert raised.value.exit_code == 1


@each_fault
def test_an_adapter_may_call_that_kind_undefined(graph, op_type, to, adapter, words, kind):
    def frank(node, edit):
        edit.note("The spec is silent.", on=kind)
        adapter(node, edit)

    with replaced_adapter(("", op_type, "up", to), frank):
        assert "meaning-chosen" in rules_of(convert(parse(f"g {graph}", to - 1), to).report)


def test_edge_cases_run_whichever_runtime_verifies():
    with replaced_adapter(("", "Relu", "up", 14), drops_nan), pytest.raises(ConversionError, match="on NaN"):
        convert(parse(f"g {unary('Relu')}", 13), 14, runtime="onnxruntime")


def test_a_note_excuses_no_other_kind():
    def half_frank(node, edit):
        edit.note("The spec is silent.", on=EdgeCase.NAN)
        multiplies_by_zero(node, edit)

    with (
        replaced_adapter(("", "Relu", "up", 14), half_frank),
        pytest.raises(ConversionError, match="infinities"),
    ):
        convert(parse(f"g {unary('Relu')}", 13), 14)


def test_cancellation_that_is_only_rounding_is_no_fault():
    def by_way_of_degrees(node, edit):
        edit.replace(node, *edit.variant(node, edit.op.Div(edit.op.Mul(node.inputs[0], F(57.3)), F(57.3))))

    with replaced_adapter(("", "Sin", "up", 22), by_way_of_degrees):
        assert convert(parse(f"g {unary('Sin')}", 21), 22).report.verdict.endswith("verified.")


def test_a_rewrite_may_rely_on_sizes_that_the_graph_fixes():
    def flat(node, edit):
        edit.replace(
            node, edit.op.Reshape(*edit.variant(node, edit.op.Reshape(node.inputs[0], [-1])), [100, 90])
        )

    with replaced_adapter(("", "Relu", "up", 14), flat):
        assert convert(parse(f"g {unary('Relu', shape='100,90')}", 13), 14).report.verdict.endswith(
            "verified."
        )


def test_a_range_is_tried_on_integers_that_a_double_cannot_count():
    def in_doubles(node, edit):
        edit.replace(
            node, edit.op.Cast(*edit.variant(node, *(edit.op.Cast(x, to=11) for x in node.inputs)), to=7)
        )

    source = parse("g (int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }", 26)
    with replaced_adapter(("", "Range", "up", 27), in_doubles), pytest.raises(ConversionError, match="large"):
        convert(source, 27)
