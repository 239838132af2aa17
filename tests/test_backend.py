import numpy as np
import onnx
import pytest
from onnx import helper

from onnxdiff import backend
from onnxdiff.errors import InputError, RunError
from tests.runtime.single_node import floats
from tests.support import parse

MODEL = parse(
    """g (float[1] w, float[1] x) => (float[1] sum, float[1] "x/negated") <float[1] w = {10}> {
        sum = Add (x, w)  "x/negated" = Neg (x)
    }""",
    18,
)
ONE = floats([1])


@pytest.mark.parametrize(
    ("inputs", "total"),
    [(ONE, 11), ([ONE], 11), ({"x": ONE}, 11), ((ONE * 2, ONE), 3), ({"x": ONE, "w": ONE}, 2)],
)
def test_inputs_by_position_or_name_and_outputs_by_either(inputs, total):
    outputs = backend.prepare(MODEL).run(inputs)
    assert len(outputs) == 2
    assert outputs[0] == outputs["sum"] == outputs.sum == total
    assert outputs[1] == outputs["x/negated"] == -1


@pytest.mark.parametrize(
    ("inputs", "message"), [({"z": ONE}, "no input 'z'"), ([ONE] * 3, "3 values were given")]
)
def test_surplus_inputs_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        backend.run_model(MODEL, inputs)


def test_a_path_and_the_other_engine(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    assert backend.run_model(tmp_path / "model.onnx", ONE)[0] == 11
    assert backend.run_model(str(tmp_path / "model.onnx"), ONE, runtime="onnxruntime")[0] == 11


def test_run_node_follows_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"], axis=1), np.zeros((1, 2, 2), np.float32)
    assert (backend.run_node(node, [x])["y"] == 0.5).all()
    assert (backend.run_node(node, [x], opset_version=11)["y"] == 0.25).all()


def test_run_node_with_omitted_and_repeated_inputs():
    clip, top = helper.make_node("Clip", ["x", "", "top"], ["y"]), np.float32(0)
    for inputs in ([ONE, top], [ONE, None, top], {"x": ONE, "top": top}):
        assert backend.run_node(clip, inputs)[0] == 0
    for inputs in ([ONE], [ONE, ONE]):
        assert backend.run_node(helper.make_node("Add", ["x", "x"], ["y"]), inputs)[0] == 2
    assert (
        backend.run_node(helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml"), [ONE * 5])[0] == 1
    )


def test_is_compatible_looks_inside_functions():
    text = """g (float x) => (float y) { y = local.F (x) }
        <domain: "local", opset_import: ["custom": 1]> F (x) => (y) { y = custom.Magic (x) }"""
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(parse(text, 18, local=1))
    assert not backend.is_compatible(MODEL, "TPU")


def test_each_run_of_a_prepared_model_draws_new_noise():
    model = parse("g () => (float[4] y) { y = RandomNormal <shape = [4]> () }", 18)
    first, second = (
        [prepared.run([])[0].tolist() for _ in range(2)] for prepared in map(backend.prepare, [model] * 2)
    )
    assert first == second
    assert first[0] != first[1]


def test_a_missing_batch_axis_is_the_callers_mistake():
    prepared = backend.prepare(parse("g (float[1, 2] x) => (float[1, 2] y) { y = Relu (x) }", 14))
    with pytest.raises(RunError, match=r"expected shape \[1, 2\], not \[2\]"):
        prepared.run([np.float32([1, 10])])
