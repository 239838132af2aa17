import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from onnxdiff.errors import InputError, RunError
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session
from onnxdiff.runtime.engines import onnxruntime_model, onnxruntime_session
from tests.runtime.single_node import floats
from tests.support import parse, posix_only, run_onnxruntime

X = floats([1, -2])
CHAIN = parse("g (float[2] x) => (float[2] y, float[2] x) { a = Neg (x)  y = Relu (a) }", 18)


def session(model, limited=False, **options):
    return open_session(load(model), RunOptions(runtime="onnxruntime", **options), limited=limited)


def test_run_and_trace():
    running = session(CHAIN)
    assert running.run({"x": X, "unrelated": X})["y"].tolist() == [0, 2]
    traced = [(name, value.tolist()) for name, value in running.trace({"x": X})]
    assert traced == [("a", [-1, 2]), ("y", [0, 2]), ("x", [1, -2])]
    assert [name for name, _ in running.trace({"x": X}, names={"a"})] == ["a"]


def test_it_runs_operators_of_its_own():
    model = parse(
        "g (float[1, 1] x) => (float[1, 1] y) { y = com.microsoft.Inverse (x) }", 18, **{"com.microsoft": 1}
    )
    assert session(model).run({"x": [[4]]})["y"].item() == 0.25


@pytest.mark.parametrize(
    "storage", ["inline", "large inline", "external", pytest.param("linked", marks=posix_only)]
)
def test_weights_reach_it_wherever_they_lie(tmp_path, monkeypatch, storage):
    model, weight = parse("g (float[1] x) => (float[N] y) { y = Add (x, w) }", 18), floats(range(1000))
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    (tmp_path / "blobs").mkdir()
    (folder := tmp_path / "model").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data="inline" not in storage, location="m.data")
    if storage == "large inline":
        monkeypatch.setattr(onnxruntime_model, "_IN_MEMORY_BYTES", 0)
    for name in ("m.onnx", "m.data") if storage == "linked" else ():
        (folder / name).symlink_to((folder / name).rename(tmp_path / "blobs" / name))
    assert np.array_equal(session(folder / "m.onnx").run({"x": [1]})["y"], weight + 1)


def test_types_that_numpy_lacks_pass_both_ways():
    text = """g (bfloat16[2] x) => (float[2] y, float8e4m3fn[2] z) {
        y = Cast <to = 1> (x)  z = Cast <to = 17> (y)
    }"""
    outputs = session(parse(text, 19)).run({"x": X.astype(ml_dtypes.bfloat16)})
    assert [value.tolist() for value in outputs.values()] == [[1, -2]] * 2
    assert outputs["z"].dtype == ml_dtypes.float8_e4m3fn


def test_two_models_get_the_same_noise():
    def noise(running):
        return [value.tolist() for value in running.run({"x": X}).values()]

    plain = parse(
        "g (float[2] x) => (float[2] a, float[2] b) { a = RandomNormalLike (x)  b = RandomNormalLike (x) }",
        18,
    )
    text = """g (float[2] x) => (float[2] p, float[2] q) { p = local.Draw (x)  q = local.Draw (x) }
        <domain: "local", opset_import: ["": 18]> Draw (x) => (y) { y = RandomNormalLike (x) }"""
    running = session(plain)
    first, second = noise(running)
    assert first != second
    assert noise(running) == noise(session(parse(text, 18, local=1))) == [first, second]
    assert noise(session(plain, seed=1)) != [first, second]


def test_limits(monkeypatch):
    huge = parse("g (int64[1] n) => (float[N] y) { y = ConstantOfShape (n) }", 18)
    with pytest.raises(RunError, match="past the limit"):
        session(huge, limited=True).run({"n": [2**31]})
    monkeypatch.setattr(onnxruntime_session, "MAX_LOOP_SECONDS", 0.1)
    text = """g (int64 n, float x) => (float y) {
        y = Loop (n, "", x) <body = b (int64 i, bool go, float s) => (bool on, float t) {
            on = Identity (go)  t = Neg (s)
        }>
    }"""
    with pytest.raises(RunError, match="loops past the limit"):
        session(parse(text, 18), limited=True).run({"n": 2**60, "x": 1})


def test_a_model_that_it_refuses_is_a_run_error(capfd):
    with pytest.raises(RunError, match=r"onnxruntime cannot run it: .*Magic"):
        session(parse("g (float[2] x) => (float[2] y) { y = custom.Magic (x) }", 18, custom=1)).run({"x": X})
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="it has CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_its_silent_fall_back_to_the_cpu_is_refused(monkeypatch):
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        session(CHAIN, device="cuda")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(InputError, match="could not start CUDA"):
        session(CHAIN, device="cuda").run({"x": X})


def test_without_it(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        monkeypatch.setitem(sys.modules, name, None)
    onnxruntime_session._registry.cache_clear()
    assert (
        onnxruntime_session.missing_kernels(load(parse("g (float x) => (float y) { y = Add (x, x) }", 6)))
        == []
    )
    with pytest.raises(InputError, match=r"pip install onnxruntime$"):
        session(CHAIN)


@pytest.mark.parametrize("opset", [6, 15, 21, 22])
@pytest.mark.parametrize(
    "node", ["Add (x, x)", "RandomNormalLike (x)", "Bernoulli (x)", "HardSwish (x)", "GlobalLpPool (x)"]
)
def test_missing_kernels_foretells_what_it_loads(node, opset):
    model = parse(f"g (float[1, 1, 2] x) => (float[] y) {{ y = {node} }}", opset)
    try:
        run_onnxruntime(model, {"x": np.zeros((1, 1, 2), np.float32)})
        expected = []
    except Exception:
        expected = [node.split()[0]]
    assert [found.op_type for found in onnxruntime_session.missing_kernels(load(model))] == expected
