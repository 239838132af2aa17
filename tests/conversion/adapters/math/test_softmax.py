import numpy as np
import pytest

import onnxdiff
from tests.conversion.cases import check_conversion, floats, integers, op_types
from tests.support import parse

OPS = ["Softmax", "LogSoftmax", "Hardmax"]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=2>", "<axis=-3>", "<axis=-1>"])
@pytest.mark.parametrize(("opset", "to"), [(11, 13), (12, 21), (13, 12), (13, 7)])
def test_the_axis_keeps_its_semantics(op, axis, opset, to):
    check_conversion(f"y = {op}{axis}(x)", opset, to, x=floats(2, 3, 4, 5))


@pytest.mark.parametrize(("opset", "to"), [(11, 13), (13, 11)])
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1, 1)])
def test_a_single_wide_axis_needs_no_other_node(opset, to, shape):
    assert op_types(check_conversion("y = Softmax<axis=1>(x)", opset, to, x=floats(*shape)).to_proto()) == [
        "Softmax"
    ]


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)])
def test_empty_input_keeps_its_shape(shape):
    source = parse("g (float[a,b,c] x) => (float[a,b,c] y) { y = Softmax(x) }", 11)
    result = onnxdiff.convert(source, to=13).to_proto()
    [y] = onnxdiff.backend.prepare(result).run([np.zeros(shape, np.float32)])
    assert y.shape == shape


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize(
    "attributes", ['reduction="none"', 'reduction="sum", ignore_index=1', "ignore_index=2"]
)
@pytest.mark.parametrize("to", [12, 11, 9])
def test_losses(op, attributes, to):
    values = {"x": floats(3, 4, 2), "labels": integers(0, 4, 3, 2), "weights": np.float32([1, 2, 3, 4])}
    check_conversion(f"y = {op}<{attributes}>(x, labels, weights)", 13, to, **values)


def test_long_index_tables_of_an_expanded_body_reach_opset_7():
    values = {"x": floats(2, 3, 300), "labels": integers(0, 3, 2, 300)}
    check_conversion(
        'y = NegativeLogLikelihoodLoss<reduction="none">(x, labels)', 13, 7, dynamic=False, **values
    )
