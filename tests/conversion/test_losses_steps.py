import numpy as np
import pytest

from tests.conversion.proving import floats, integers, prove


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize(
    "attributes", ['reduction="none"', 'reduction="sum", ignore_index=1', "ignore_index=2"]
)
@pytest.mark.parametrize("to", [12, 11, 9])
def test_losses(op, attributes, to):
    values = {"x": floats(3, 4, 2), "labels": integers(0, 4, 3, 2), "weights": np.float32([1, 2, 3, 4])}
    prove(f"y = {op}<{attributes}>(x, labels, weights)", 13, to, **values)


def test_long_index_tables_of_an_expanded_body_reach_opset_7():
    values = {"x": floats(2, 3, 300), "labels": integers(0, 3, 2, 300)}
    prove('y = NegativeLogLikelihoodLoss<reduction="none">(x, labels)', 13, 7, dynamic=False, **values)
