"""Targets that take less than an opset."""

from dataclasses import dataclass

import numpy as np

from onnxdiff.conversion.engine.converter import rewrite
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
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
    assert "cannot build Exp" in blocker.text


def test_a_type_that_the_target_lacks_is_cast():
    source = parse("g (float16[4] x) => (float16[4] y) { y = Exp(x) }", 22)
    result = rewrite(load(source), Lacking({"": 22}, type="tensor(float16)")).model
    assert op_types(result.proto) == ["Cast", "Exp", "Cast"]


def test_an_operator_that_no_wider_type_serves_is_decomposed():
    source = parse("g (double[4] x) => (double[4] y) { y = Softsign(x) }", 22)

    class LackingKernel(Lacking):
        def restricts(self, node):
            return node.op_type == "Softsign"

    result = rewrite(load(source), LackingKernel({"": 22}, type="tensor(double)"))
    assert not result.blockers
    assert "Softsign" not in op_types(result.model.proto)
