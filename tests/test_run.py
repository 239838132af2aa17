import json

import numpy as np
import onnx
import pytest

from tests.runtime import fake_cupy
from tests.support import cli, parse

LOG = "g (float[N, 2] x) => (float[N, 2] y) { y = Log (x) }"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(text, opset=19, **opsets):
        onnx.save(parse(text, opset, **opsets), "model.onnx")
        return "model.onnx"

    return save


@pytest.mark.parametrize("runtime", ["bundled", "onnxruntime"])
def test_given_inputs_give_a_table_and_a_file(saved, runtime):
    np.savez("in.npz", x=np.array([[1, np.e], [0, -1]], np.float32))
    code, out, err = cli("run", saved(LOG), "--inputs", "in.npz", "-o", "out.npz", "--runtime", runtime)
    assert (code, err) == (0, "")
    assert "y float32 [2, 2] 0 to 1, 1 NaN, 1 infinite" in " ".join(out.split())
    with np.load("out.npz") as archive:
        np.testing.assert_allclose(archive["y"], [[0, 1], [-np.inf, np.nan]], atol=1e-6)


def test_generated_inputs_follow_dim_and_seed(saved):
    def data(seed):
        return json.loads(cli("run", saved(LOG), "--dim", "N=5", "--seed", seed, "--format", "json").out)[
            "data"
        ]

    assert data(1)["outputs"][0]["shape"] == [5, 2]
    assert data(1) == data(1) != data(2)


def test_every_kind_of_output_is_saved_without_pickles(saved):
    text = """g () => (string[1, 2] file, bfloat16[1, 2] half, seq(map(int64, float)) maps, seq(float) parts)
    <float[1, 2] x = {1.5, 2}> {
        file = Cast <to = 8> (x)  half = Cast <to = 16> (x)  parts = SplitToSequence (x)
        maps = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (x)
    }"""
    assert cli("run", saved(text, **{"ai.onnx.ml": 1}), "-o", "out.npz").code == 0
    with np.load("out.npz", allow_pickle=False) as archive:
        assert {name: archive[name].tolist() for name in archive} == {
            "file": [["1.5", "2"]],
            "half": [[1.5, 2]],
            "maps[0].keys": [7, 8],
            "maps[0].values": [1.5, 2],
            "parts[0]": [[1.5, 2]],
        }


@pytest.mark.parametrize(
    ("target", "cause"), [("model.onnx", ".npz"), ("in.npz", "holds the inputs"), ("none/out.npz", "folder")]
)
def test_a_bad_destination_is_refused(saved, target, cause):
    np.savez("in.npz", x=np.ones((1, 2), np.float32))
    code, out, err = cli("run", saved(LOG), "--inputs", "in.npz", "-o", target)
    assert (code, out) == (2, "")
    assert cause in err


def test_a_failing_node_is_exit_3_and_writes_nothing(saved, tmp_path):
    model = saved("g (float[2] x, float[3] z) => (float[2] y) { [sum] y = Add (x, z) }")
    code, _, err = cli("run", model, "-o", "out.npz")
    assert code == 3
    assert "sum (Add-14 on float32[2], float32[3])" in err
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_nodes_that_fell_back_to_the_host_are_counted(saved, monkeypatch):
    fake_cupy.install(monkeypatch)
    model = saved("g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer (x) }", **{"ai.onnx.ml": 1})
    report = json.loads(cli("run", model, "--device", "cuda", "--format", "json").out)
    assert report["data"]["host_nodes"] == 1
    assert report["summary"]["nodes on the host"] == "1 Binarizer (the operator runs only on the host)"
