"""Rewrites of many nodes."""

import numpy as np
import onnx
import pytest

from onnxdiff.conversion.engine.converter import rewrite
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.verify.verification import verify
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
from onnxdiff.options import RunOptions
from tests.conversion.cases import op_types
from tests.support import parse, run_onnxruntime

X = {"x": np.float32([-4, -1, 0.5, 5])}
GATE = "p = Neg(x)\n s = HardSigmoid<alpha=0.16666667>(p)\n y = Mul(p, s)"


def replaced(nodes, kinds, op_type, *inputs, opsets=(13, 14), outputs="", build=None):
    """The result's operators, its one rewrite of many nodes, and the check of that."""

    def apply(edit, members):
        edit.replace(edit.node, getattr(edit.op, op_type)(*inputs))

    def find(scope, context):
        members = [node for node in scope.nodes if node.op_type in kinds]
        is_whole = len(members) == len(kinds)
        return [Match(members, op_type, lambda edit: (build or apply)(edit, members))] * is_whole

    source = load(parse(f"g (float[4] x) => (float[4] y{outputs}) {{ {nodes} }}", opsets[0]))
    result = rewrite(source, Target({"": opsets[1]}), find=find)
    proto = to_proto(result.model)
    onnx.checker.check_model(proto, full_check=True)
    fused = next((each for each in result.rewrites if each.fused_into), None)
    check = verify(source, result.model, result.rewrites, RunOptions()).checks.get(fused)
    if check is None or check.closeness.agrees:
        np.testing.assert_allclose(run_onnxruntime(proto, X), run_onnxruntime(source.proto, X), rtol=1e-6)
    return op_types(proto), fused, check


@pytest.mark.parametrize(("op_type", "agrees"), [("HardSwish", True), ("Relu", False)])
def test_a_set_of_nodes_is_replaced_and_verified_as_one(op_type, agrees):
    nodes, fused, check = replaced(GATE, {"HardSigmoid", "Mul"}, op_type, "p")
    assert (nodes, fused.inputs, fused.outputs) == (["Neg", op_type], ["p"], ["y"])
    assert (check.closeness.agrees, check.on_real_values) == (agrees, True)


def test_a_member_that_is_read_outside_stays():
    nodes, _, check = replaced(GATE, {"HardSigmoid", "Mul"}, "HardSwish", "p", outputs=", float[4] s")
    assert (nodes, check.closeness.agrees) == (["Neg", "HardSigmoid", "HardSwish"], True)


def test_a_member_that_the_replacement_reads_stays():
    source = "c = Constant<value_float=2.0>()\n y = Mul(x, c)"
    nodes, fused, check = replaced(source, {"Constant", "Mul"}, "Mul", "c", "x")
    assert (nodes, fused.inputs, check.closeness.agrees) == (["Constant", "Mul"], ["x", "c"], True)


@pytest.mark.parametrize(("first", "agrees"), [("Neg", True), ("Relu", False)])
def test_a_replacement_that_reads_past_its_set_is_verified_with_the_nodes_in_between(first, agrees):
    nodes, fused, check = replaced(f"p = {first}(x)\n y = Abs(p)", {"Abs"}, "Abs", "x")
    assert (nodes, fused.inputs) == (["Abs"], ["x"])
    assert (check.closeness.agrees, check.on_real_values) == (agrees, True)


def test_a_set_stays_if_the_target_would_take_its_operator_apart():
    nodes, fused, _ = replaced(GATE, {"HardSigmoid", "Mul"}, "HardSwish", "p", opsets=(13, 13))
    assert (nodes, fused) == (["Neg", "HardSigmoid", "Mul"], None)


def test_nothing_is_matched_in_the_body_that_decomposes_an_operator():
    nodes, fused, _ = replaced("y = HardSwish(x)", {"HardSigmoid", "Mul"}, "HardSwish", "X", opsets=(14, 13))
    assert (nodes, fused) == (["HardSigmoid", "Mul"], None)


def test_a_set_may_have_several_outputs():
    def both(edit, members):
        negated = edit.op.Mul("x", np.float32(-1))
        edit.replace(members[0], negated)
        edit.replace(edit.node, edit.op.Max("x", negated))

    source = "n = Neg(x)\n y = Exp(n)\n z = Abs(n)"
    nodes, _, check = replaced(source, {"Neg", "Abs"}, "Max", outputs=", float[4] z", build=both)
    assert (nodes, check.closeness.agrees) == (["Mul", "Exp", "Max"], True)
