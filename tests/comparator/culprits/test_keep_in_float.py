import numpy as np
import pytest

from onnxdiff import compare
from tests.comparator.layered import WIDTH, edited, error, halved, network, quantized, samples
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
