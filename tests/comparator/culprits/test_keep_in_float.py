import numpy as np
import onnx
import pytest

from onnxdiff import compare
from tests.comparator.layered import WIDTH, edited, error, halved, network, quantized, samples
from tests.diff.small_models import weighted
from tests.support import parse


def test_the_nodes_to_exclude_leave_the_error_that_is_foretold(tmp_path):
    # One large weight leaves the others of its layer few of the 256 levels.
    old, feeds = (
        edited(network(), w3=lambda w: w + 60 * (np.arange(WIDTH**2) == 0).reshape(w.shape)),
        samples(6),
    )
    report = compare(old, quantized(old, feeds, tmp_path), True, inputs=feeds)
    keep = report.data["keep_in_float"]
    assert keep["nodes"][0] == "/layer.3/MatMul"
    assert 'nodes_to_exclude=["/layer.3/MatMul"' in report.summary["keep in float"]
    again = quantized(old, feeds, tmp_path, keep["nodes"])
    assert keep["remaining_error"] == pytest.approx(np.mean([error(old, again, f) for f in feeds]), rel=0.1)
    assert keep["remaining_error"] < keep["error"] / 5


def test_the_node_block_list_ends_an_overflow():
    old, (feeds,) = edited(network(), w2=lambda w: w * 5e4), samples(1)
    for node in old.graph.node:
        node.op_type = "Softsign" if node.name == "/layer.2/Tanh" else node.op_type
    report = compare(old, halved(old), True, inputs=feeds)
    assert report.data["not_finite_from"] == report.data["culprits"][0]["where"] == "/layer.2/MatMul"
    assert report.data["near_float16_limit"][0]["max_abs"] > 65504
    assert "node_block_list=" in report.summary["keep in float"]
    again = halved(old, node_block_list=report.data["keep_in_float"]["nodes"])
    assert compare(old, again, True, inputs=feeds).data["outputs"][0]["max_error"] < 0.01


def test_the_infinity_of_a_mask_is_not_where_nan_arises():
    model = """g (float[2, 4] x, float[2, 4] mask) => (float[2, 4] y) <float low = {%s}, float k = {%s}> {
        off = Less(mask, k1)\n m = Where(off, low, x)\n p = Softmax(m)\n d = Sub(p, k)\n y = Sqrt(d) }"""
    model = model.replace("off =", "k1 = Constant<value_float=0.5>()\n off =")
    feeds = {"x": np.ones((2, 4)), "mask": np.float32([[1, 1, 1, 0]] * 2)}
    report = compare(parse(model % (-1e9, 0.0), 17), parse(model % ("-inf", 0.1), 17), True, inputs=feeds)
    assert report.data["not_finite_from"] == "Sqrt(y)"
    assert [each["where"] for each in report.data["culprits"]] == ["Sub(d)"]


def test_the_dynamic_quantizer_leaves_out_a_gemm_by_the_name_that_is_given(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    random, feeds = np.random.default_rng(0), samples(1)[0]
    weights = {name: random.normal(size=(WIDTH, WIDTH)) for name in "uv"} | {"b": np.ones(WIDTH)}
    old = weighted("g = Gemm(x, u, b) t = Tanh(g) y = Gemm(t, v, b)", shape=f"3, {WIDTH}", **weights)
    onnx.save(old, tmp_path / "float.onnx")

    def dynamic(exclude):
        quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx", nodes_to_exclude=exclude)
        return onnx.load(tmp_path / "int8.onnx")

    keep = compare(old, dynamic([]), True, inputs=feeds).data["keep_in_float"]
    assert keep["remaining_error"] == pytest.approx(error(old, dynamic(keep["nodes"]), feeds), abs=1e-5)


@pytest.mark.parametrize("lowering", ["quantized", "in half precision"])
def test_a_wrong_weight_is_not_put_down_to_precision(tmp_path, lowering):
    old, feeds = network(), samples(1)
    wrong = edited(old, w2=lambda w: w * 1.5)
    new = quantized(wrong, feeds, tmp_path) if lowering == "quantized" else halved(wrong)
    report = compare(old, new, True, inputs=feeds)
    assert report.data["culprits"][0]["change"] == f"MatMul changed and {lowering}"
    assert report.data["keep_in_float"] is None
    assert [f.subject for f in report.findings if "more than rounding" in f.message] == ["w2"]


def test_nor_is_another_operator():
    old, wrong = network(), network()
    next(node for node in wrong.graph.node if node.name == "/layer.2/Tanh").op_type = "Sigmoid"
    data = compare(old, halved(wrong), True).data
    assert (data["culprits"][0]["change"], data["keep_in_float"]) == (
        "Tanh changed and in half precision",
        None,
    )
