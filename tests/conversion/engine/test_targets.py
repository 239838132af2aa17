"""Targets that take less than an opset, and rewrites of many nodes."""

from dataclasses import dataclass

import numpy as np
import pytest

from onnxdiff.conversion.engine.converter import Match, rewrite
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.verify.verification import verify
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
from onnxdiff.options import RunOptions
from tests.conversion.cases import op_types
from tests.support import parse, run_onnxruntime

X = {"x": np.float32([-4, -1, 0.5, 5])}


@dataclass(frozen=True)
class Lacking(Target):
    op_type: str = ""
    type: str = ""

    def restricts(self, node):
        return node.op_type != "Cast"

    def has_operator(self, node):
        return node.op_type != self.op_type

    def allowed_types(self, node, parameter):
        return parameter.allowed - {self.type} if self.restricts(node) else parameter.allowed


def test_an_operator_that_the_target_lacks_is_decomposed_at_the_same_opset():
    source = parse("g (float[4] x) => (float[4] y) { y = HardSwish(x) }", 22)
    result = to_proto(rewrite(load(source), Lacking({"": 22}, op_type="HardSwish")).model)
    assert "HardSwish" not in op_types(result)
    np.testing.assert_allclose(run_onnxruntime(result, X), run_onnxruntime(source, X), rtol=1e-6)


def test_an_operator_without_a_decomposition_blocks():
    source = parse("g (float[4] x) => (float[4] y) { y = Exp(x) }", 22)
    (blocker,) = rewrite(load(source), Lacking({"": 22}, op_type="Exp")).blockers
    assert "lacks Exp" in blocker.text


def test_a_type_that_the_target_lacks_is_cast():
    source = parse("g (float16[4] x) => (float16[4] y) { y = Exp(x) }", 22)
    result = rewrite(load(source), Lacking({"": 22}, type="tensor(float16)")).model
    assert op_types(result.proto) == ["Cast", "Exp", "Cast"]


def replacing(kinds, build):
    def find(scope, context):
        nodes = [node for node in scope.nodes if node.op_type in kinds]
        return [Match(nodes, "fused", lambda edit: build(edit, nodes))]

    return find


GATE = (
    "g (float[4] x) => (float[4] y{}) {{ p = Neg(x)\n s = HardSigmoid<alpha=0.16666667>(p)\n y = Mul(p, s) }}"
)


@pytest.mark.parametrize(("op_type", "agrees"), [("HardSwish", True), ("Relu", False)])
def test_a_set_of_nodes_is_replaced_and_verified_as_one(op_type, agrees):
    source = load(parse(GATE.format(""), 13))
    find = replacing(
        {"HardSigmoid", "Mul"}, lambda edit, _: edit.replace(edit.node, getattr(edit.op, op_type)("p"))
    )
    result = rewrite(source, Target({"": 14}), find=find)
    (fused,) = result.rewrites
    assert (op_types(result.model.proto), fused.inputs, fused.outputs) == (["Neg", op_type], ["p"], ["y"])
    check = verify(source, result.model, result.rewrites, RunOptions()).checks[fused]
    assert (check.closeness.agrees, check.on_real_values) == (agrees, True)


def test_a_set_stays_when_an_inner_value_is_read_outside():
    find = replacing({"HardSigmoid", "Mul"}, lambda edit, _: edit.replace(edit.node, edit.op.HardSwish("p")))
    result = rewrite(load(parse(GATE.format(", float[4] s"), 13)), Target({"": 14}), find=find)
    assert (op_types(result.model.proto), result.rewrites) == (["Neg", "HardSigmoid", "Mul"], [])


def test_a_set_may_have_several_outputs():
    def both(edit, nodes):
        negated = edit.op.Mul("x", np.float32(-1))
        edit.replace(nodes[0], negated)
        edit.replace(edit.node, edit.op.Max("x", negated))

    source = parse("g (float[4] x) => (float[4] y, float[4] z) { n = Neg(x)\n y = Exp(n)\n z = Abs(n) }", 13)
    result = to_proto(rewrite(load(source), Target({"": 13}), find=replacing({"Neg", "Abs"}, both)).model)
    assert op_types(result) == ["Mul", "Exp", "Max"]
    np.testing.assert_array_equal(run_onnxruntime(result, X), run_onnxruntime(source, X))
