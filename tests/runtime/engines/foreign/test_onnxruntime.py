import copy
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Model, load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session, runtime_named
from onnxdiff.runtime.engines.foreign import handover
from onnxdiff.runtime.engines.foreign import session as foreign_session
from onnxdiff.runtime.engines.foreign.worker.adapters import UsageError
from onnxdiff.runtime.engines.foreign.worker.adapters import onnxruntime as adapter
from tests.runtime.releases import cached_releases
from tests.runtime.single_node import floats
from tests.support import parse, posix_only

X, WEIGHT = floats([1, -2]), floats(range(1000))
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


def weighted(folder, *, external):
    model = parse("g (float[1] x) => (float[N] y) { a = Add (x, w)  y = Abs (a) }", 18, 8)
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="m.data")
    return folder / "m.onnx"


@pytest.mark.parametrize("runtime", ["onnxruntime", "onnx", *cached_releases("onnxruntime")])
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("storage", ["inline", "external", pytest.param("linked", marks=posix_only)])
def test_weights_reach_it_wherever_they_lie(tmp_path, monkeypatch, storage, is_large, runtime):
    path = weighted(tmp_path / "model", external=storage != "inline")
    (tmp_path / "blobs").mkdir()
    if is_large:
        monkeypatch.setattr(handover, "_IN_MEMORY_BYTES", 0)
    for name in ("m.onnx", "m.data") if storage == "linked" else ():
        path.with_name(name).symlink_to(path.with_name(name).rename(tmp_path / "blobs" / name))
    running = runtime_named(runtime)(load(path), RunOptions())
    assert np.array_equal(running.run({"x": [1]})["y"], WEIGHT + 1)
    assert np.array_equal(dict(running.trace({"x": [1]}))["a"], WEIGHT + 1)


@pytest.mark.parametrize("external", [False, True])
def test_a_large_model_goes_by_its_own_file_until_it_is_edited(tmp_path, monkeypatch, external):
    monkeypatch.setattr(handover, "_IN_MEMORY_BYTES", 0)
    source = load(path := weighted(tmp_path / "model", external=external))
    assert handover.hand_over(source, {}, None, tmp_path / "first", in_place=True) == (path, None)
    edited = Model(copy.deepcopy(source.proto), source.weights, source.path)
    edited.proto.graph.node[1].op_type = "Neg"
    handed = handover.hand_over(edited, {}, None, tmp_path / "second", in_place=True)
    assert (handed.path.stat().st_size < WEIGHT.nbytes) == external
    assert np.array_equal(session(edited).run({"x": [1]})["y"], -WEIGHT - 1)


@posix_only
def test_a_file_that_is_cut_under_it_is_not_blamed_on_the_runtime(tmp_path):
    running = session(path := weighted(tmp_path / "a", external=True))
    running.load()
    path.with_name("m.data").write_bytes(b"")
    with pytest.raises(InputError, match=r"m\.data: the file changed"), running.model:
        running.run({"x": [1]})


def test_a_file_is_opened_as_it_is(tmp_path):
    running = runtime_named("onnxruntime").open_file(
        path := weighted(tmp_path / "a", external=True), RunOptions()
    )
    assert np.array_equal(running.run({"x": [1]})["y"], WEIGHT + 1)
    running = runtime_named("onnxruntime").open_file(path, RunOptions())
    path.rename(path.with_name("moved.onnx"))
    with pytest.raises(RunError, match="cannot load it"):
        running.load()


def test_only_the_optimized_one_optimizes():
    # It has no kernel for Dropout-6, which its optimizer removes unless the result is an output.
    model = load(
        parse("g (float[2] x) => (float[2] y) { a = Relu (x)  b = Dropout (a)  y = Relu (b) }", 6, 3)
    )
    with pytest.raises(RunError, match="Dropout"):
        runtime_named("onnxruntime")(model, RunOptions()).load()
    optimized = runtime_named("onnxruntime").as_deployed(model, RunOptions())
    assert dict(optimized.trace({"x": X}))["y"].tolist() == [1, 0]


def test_types_that_numpy_lacks_pass_both_ways():
    text = """g (bfloat16[2] x) => (float[2] y, float8e4m3fn[2] z) {
        y = Cast <to = 1> (x)  z = Cast <to = 17> (y)
    }"""
    outputs = session(parse(text, 19)).run({"x": X.astype(ml_dtypes.bfloat16)})
    assert [value.tolist() for value in outputs.values()] == [[1, -2]] * 2
    assert outputs["z"].dtype == ml_dtypes.float8_e4m3fn


def test_two_models_get_the_same_random_numbers():
    def random_numbers(running):
        return [value.tolist() for value in running.run({"x": X}).values()]

    plain = parse(
        "g (float[2] x) => (float[2] a, float[2] b) { a = RandomNormalLike (x)  b = RandomNormalLike (x) }",
        18,
    )
    text = """g (float[2] x) => (float[2] p, float[2] q) { p = local.Draw (x)  q = local.Draw (x) }
        <domain: "local", opset_import: ["": 18]> Draw (x) => (y) { y = RandomNormalLike (x) }"""
    running = session(plain)
    first, second = random_numbers(running)
    assert first != second
    assert random_numbers(running) == random_numbers(session(parse(text, 18, local=1))) == [first, second]
    assert random_numbers(session(plain, seed=1)) != [first, second]


def test_limits(monkeypatch):
    huge = parse("g (int64[1] n) => (float[N] y) { y = ConstantOfShape (n) }", 18)
    with pytest.raises(RunError, match="past the limit"):
        session(huge, limited=True).run({"n": [2**31]})
    monkeypatch.setattr(foreign_session, "MAX_LOOP_SECONDS", 0.1)
    text = """g (int64 n, float x) => (float y) {
        y = Loop (n, "", x) <body = b (int64 i, bool go, float s) => (bool on, float t) {
            on = Identity (go)  t = Neg (s)
        }>
    }"""
    with pytest.raises(RunError, match="loops past the limit"):
        session(parse(text, 18), limited=True).run({"n": 2**60, "x": 1})


def test_a_model_that_it_refuses_is_a_run_error(capfd):
    with pytest.raises(RunError, match=r"onnxruntime cannot load it: .*Magic"):
        session(parse("g (float[2] x) => (float[2] y) { y = custom.Magic (x) }", 18, custom=1)).run({"x": X})
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="it has CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_its_silent_fall_back_to_the_cpu_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        session(CHAIN, device="cuda").run({"x": X})
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    onnx.save(CHAIN, path := tmp_path / "model.onnx")
    with pytest.raises(UsageError, match="could not start CUDA"):
        adapter.Session(str(path), ["x"], ["y"], optimize=False, data_folder=None, arena_bytes=0, cuda=0)


def test_without_it(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ModuleNotFoundError(name='onnxruntime')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(InputError, match=r"pip install onnxruntime$"):
        session(CHAIN)
