import shlex

import numpy as np
import onnx
import pytest

from onnxdiff import compare
from tests.comparator.fusing_backend import FUSING
from tests.comparator.layered import edited, network, samples
from tests.diff.small_models import text
from tests.runtime.releases import cached_releases
from tests.support import cli, parse, refusal, run_onnxruntime

BOTH = ["bundled", FUSING]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def exit_of_its_command(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return cli(*shlex.split((folder / "README.txt").read_text().splitlines()[0])[1:]).code


def test_runtimes_that_agree_pass():
    report = compare(network(), runtime=["bundled", "onnxruntime-optimized"])
    assert (report.outcome, report.data["culprits"]) == (0, [])


def test_a_fusion_that_shown_values_would_stop_is_found_and_saved(tmp_path, monkeypatch):
    model = network(8)
    for node in model.graph.node:
        node.op_type = "Sin" if node.op_type == "Tanh" and node.name != "/layer.5/Tanh" else node.op_type
    report = compare(model, runtime=BOTH, save_repro=tmp_path)
    (found,) = report.data["culprits"]
    assert (sorted(found["nodes"]), found["effect"]) == (["/layer.5/Add", "/layer.5/Tanh"], pytest.approx(1))
    assert operators(tmp_path / "model.onnx") == ["Add", "Tanh"]
    with np.load(tmp_path / "inputs.npz") as inputs, np.load(tmp_path / "expected.npz") as expected:
        actual = run_onnxruntime(tmp_path / "model.onnx", dict(inputs))
        np.testing.assert_allclose(actual, list(expected.values()), atol=1e-6)
    assert exit_of_its_command(tmp_path, monkeypatch) == 1


def test_every_layer_with_that_fusion_is_ranked():
    # Tanh and Softsign are alike near 0, and the last layer's values are furthest from there.
    small = {f"{kind}{layer}": lambda value: value / 8 for kind in "wb" for layer in range(5)}
    data = compare(edited(network(6), **small), runtime=BOTH, inputs=samples(1)).data
    assert data["culprits"][0]["layer"] == "layer.5"
    assert len({each["layer"] for each in data["changes"] if each["change"] == "Add + Tanh"}) == 6


@pytest.mark.parametrize("runtimes", [BOTH, BOTH[::-1]])
def test_the_nodes_that_one_runtime_fails_on_are_saved(tmp_path, monkeypatch, runtimes):
    model = text("a = Exp(x) b = Neg(a) c = Cos(b) d = Abs(c) y = Add(d, x)")
    assert compare(model, runtime=runtimes, save_repro=tmp_path).outcome == 3
    assert operators(tmp_path / "model.onnx") == ["Neg", "Cos"]
    assert exit_of_its_command(tmp_path, monkeypatch) == 3


def test_the_reproducer_of_a_change_is_two_models(tmp_path, monkeypatch):
    compare(network(), edited(network(), w3=np.negative), True, save_repro=tmp_path)
    assert operators(tmp_path / "old.onnx") == operators(tmp_path / "new.onnx") == ["MatMul"]
    assert exit_of_its_command(tmp_path, monkeypatch) == 1


def test_a_reproducer_overwrites_nothing(tmp_path):
    onnx.save(network(), path := tmp_path / "model.onnx")
    assert "not empty" in refusal("compare", path, path, "--run", "--save-repro", tmp_path)


@pytest.mark.skipif("onnxruntime==1.18.1" not in cached_releases("onnxruntime"), reason="not in the cache")
def test_onnxruntime_1_18_miscomputes_a_gemm_after_a_transpose_that_does_nothing():
    body = "a = Tanh(x)\n t = Transpose<perm=[0, 1]>(a)\n g = Gemm(t, w)\n y = Sigmoid(g)"
    model = parse(f"g (float[4, 4] x, float[4, 4] w) => (float[4, 4] y) {{ {body} }}", 17, 8)
    report = compare(model, runtime=["onnxruntime==1.18.1", "onnxruntime-optimized==1.18.1"])
    assert report.data["culprits"][0]["nodes"] == ["Gemm(g)", "Transpose(t)"]


def test_the_node_between_quantizers_stands_for_their_fusion():
    model = parse(
        """g (uint8[64] x) => (uint8[64] y) <float scale = {0.01}, float k = {0.5}> {
        d = DequantizeLinear(x, scale)\n a = Add(d, k)\n y = QuantizeLinear(a, scale) }""",
        17,
    )
    assert compare(model, runtime=BOTH).data["culprits"][0]["where"] == "Add(a)"
