import numpy as np
import onnx.shape_inference
import pytest
from onnx import TensorProto, helper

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


@pytest.mark.parametrize("opset", [1, 3])
@pytest.mark.parametrize(
    ("op_type", "outputs", "attributes"),
    [
        ("TreeEnsembleRegressor", ["y"], {"n_targets": 2, "target_ids": [1], "target_weights": [1.0]}),
        ("TreeEnsembleClassifier", ["y", "z"], {"classlabels_int64s": [4, 5, 6], "class_ids": [2]}),
        ("TreeEnsembleClassifier", ["y", "z"], {"classlabels_strings": ["a", "b"], "class_ids": [0]}),
    ],
)
def test_a_forest_has_the_types_that_onnx_infers_with_its_trees(op_type, outputs, attributes, opset):
    node = helper.make_node(op_type, ["x"], outputs, domain="ai.onnx.ml", nodes_modes=["LEAF"], **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [7, 3])
    proto = helper.make_model(
        helper.make_graph([node], "g", [x], []), opset_imports=[helper.make_opsetid("ai.onnx.ml", opset)]
    )
    expected = {value.name: value.type for value in onnx.shape_inference.infer_shapes(proto).graph.value_info}
    with load(proto) as model:
        assert {name: known for name in outputs if (known := model.graph.type(name))} == expected
    assert expected or opset == 1
