import numpy as np
import pytest

from onnxdiff.model import load
from onnxdiff.opsets.types import shape_of
from tests.support import parse, run_onnxruntime


@pytest.mark.parametrize("opset", [10, 13, 21])
@pytest.mark.parametrize("call", ["p = MaxPool", 'p, "" = MaxPool', "p, at = MaxPool", "p = AveragePool"])
def test_a_pool_with_ceil_mode_and_what_follows_it_are_inferred(call, opset):
    pool = f"{call}<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)"
    proto = parse(f"g (float[1,2,5] x) => (float[] y) {{ {pool} y = Relu(p) }}", opset)
    [y] = run_onnxruntime(proto, {"x": np.ones((1, 2, 5), np.float32)})
    with load(proto) as model:
        assert shape_of(model.graph.type("y")) == y.shape == (1, 2, 3)
