import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.diff.small_models import found, rules, text

CONTRADICTED = "declaration-contradicted"


def shape_of_relu(declared=None, elem_type=TensorProto.FLOAT, batch="B", inner="h"):
    model = text(f"{inner} = Relu(x) y = Shape({inner})", signature=f"(float[{batch}, 4] x) => (int64[2] y)")
    if declared:
        model.graph.value_info.append(helper.make_tensor_value_info(inner, elem_type, declared))
    return model


def test_onnxruntime_believes_a_stale_size():
    session = onnxruntime.InferenceSession(shape_of_relu([1, 4]).SerializeToString())
    assert session.run(None, {"x": np.ones((3, 4), np.float32)})[0].tolist() == [1, 4]


@pytest.mark.parametrize(
    "new",
    [
        shape_of_relu([1, 4]),
        shape_of_relu(["B", 5]),
        shape_of_relu(["B"]),
        shape_of_relu(["B", 4], TensorProto.FLOAT16),
    ],
)
@pytest.mark.parametrize("old", [shape_of_relu(), shape_of_relu(["B", 4]), shape_of_relu([2, 4])])
def test_a_declaration_that_comes_to_contradict_the_graph_is_breaking(old, new):
    assert [(each.rule, each.severity, each.subject) for each in found(old, new)] == [
        (CONTRADICTED, "breaking", "h")
    ]


def test_a_true_declaration_and_one_that_was_stale_before_are_cosmetic():
    assert rules(shape_of_relu(), shape_of_relu(["other", 4])) == []
    assert rules(shape_of_relu([1, 4]), shape_of_relu([1, 4], inner="renamed")) == []
    assert CONTRADICTED not in rules(shape_of_relu([1, 4]), shape_of_relu([1, 4], batch="N", inner="renamed"))


def test_an_edit_elsewhere_can_leave_a_declaration_behind():
    assert CONTRADICTED in rules(shape_of_relu([1, 4], batch=1), shape_of_relu([1, 4]))
    models = []
    for scale in (2, 3):
        body = f"s = Constant<value_floats = [1.0, {scale}.0]>() h = Resize(x, , s) y = Shape(h)"
        models.append(text(body, signature="(float[1, 4] x) => (int64[2] y)"))
        models[-1].graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, [1, 8]))
    assert CONTRADICTED in rules(*models)


def test_a_branch_has_declarations_too():
    body = "y = If(c) <then_branch = a () => (float[{}] p) {{ p = Neg(x) }}, "
    body += "else_branch = b () => (float[N] q) {{ q = Abs(x) }}>"
    old, new = (
        text(body.format(size), signature="(bool c, float[N] x) => (float[N] y)") for size in ("N", 1)
    )
    assert rules(old, new) == [CONTRADICTED]


def test_new_weights_alone_need_no_inference(monkeypatch):
    models = []
    for value in (1, 2):
        models.append(text("h = Mul(x, w) y = Neg(h)", signature="(float[99] x) => (float[99] y)"))
        models[-1].graph.initializer.append(numpy_helper.from_array(np.full(99, value, np.float32), "w"))
        models[-1].graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, [99]))
    monkeypatch.delattr("onnxdiff.model.Model.infer_types")
    assert rules(*models) == ["weight-changed"]


def window(node):
    return text(
        f"y = {node}", signature="(float[1, 1, 4, 4] x, float[1, 1, 3, 3] w) => (float[?, ?, ?, ?] y)"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('Conv<auto_pad = "SAME_UPPER">(x, w)', 'Conv<auto_pad = "SAME_UPPER", pads = [0, 0, 0, 0]>(x, w)'),
        ("Conv<pads = [1, 1, 1, 1]>(x, w)", 'Conv<auto_pad = "VALID", pads = [1, 1, 1, 1]>(x, w)'),
        ("Conv(x, w)", "Conv<strides = [1]>(x, w)"),
        ("Conv<pads = [0, 0, 0, 0]>(x, w)", "Conv<pads = [0, 0]>(x, w)"),
        ("Transpose(x)", "Transpose<perm = [4, 3, 2, 1, 0]>(x)"),
    ],
)
def test_an_attribute_that_onnxruntime_refuses_is_no_default(old, new):
    onnxruntime.InferenceSession(window(old).SerializeToString())
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        onnxruntime.InferenceSession(window(new).SerializeToString())
    assert ("attribute-invalid", "breaking") in [
        (each.rule, each.severity) for each in found(window(old), window(new))
    ]
    assert rules(window(new), window(new)) == []


def test_valid_defaults_stay_no_change():
    written = 'Conv<auto_pad = "NOTSET", pads = [0, 0, 0, 0], strides = [1, 1]>(x, w)'
    assert rules(window("Conv(x, w)"), window(written)) == []
