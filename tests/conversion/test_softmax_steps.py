import numpy as np
import pytest

import onnxdiff
from tests.conversion.proving import floats, op_types, prove
from tests.support import parse

OPS = ["Softmax", "LogSoftmax", "Hardmax"]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=2>", "<axis=-3>", "<axis=-1>"])
@pytest.mark.parametrize(("opset", "to"), [(11, 13), (12, 21), (13, 12), (13, 7)])
def test_the_axis_keeps_its_meaning(op, axis, opset, to):
    prove(f"y = {op}{axis}(x)", opset, to, x=floats(2, 3, 4, 5))


@pytest.mark.parametrize(("opset", "to"), [(11, 13), (13, 11)])
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1, 1)])
def test_a_single_wide_axis_needs_no_other_node(opset, to, shape):
    assert op_types(prove("y = Softmax<axis=1>(x)", opset, to, x=floats(*shape)).to_proto()) == ["Softmax"]


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)])
def test_empty_input_keeps_its_shape(shape):
    source = parse("g (float[a,b,c] x) => (float[a,b,c] y) { y = Softmax(x) }", 11)
    result = onnxdiff.convert(source, to=13).to_proto()
    [y] = onnxdiff.backend.prepare(result).run([np.zeros(shape, np.float32)])
    assert y.shape == shape
