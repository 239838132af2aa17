import sys
import tomllib
from types import ModuleType
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxdiff import backend
from onnxdiff.errors import DeviceError, InputError, RunError
from onnxdiff.runtime.engines.bundled import cupy_setup
from tests.runtime import fake_cupy
from tests.runtime.single_node import build, floats, normal, run
from tests.support import ROOT, cli, parse

NEGATE = parse("g (float[2] x) => (float[2] y) { y = Neg (x) }", 18)


@pytest.fixture
def cupy(monkeypatch):
    return fake_cupy.install(monkeypatch, count=2)


def test_the_fake_catches_numpy_on_its_arrays(cupy):
    x = cupy.asarray([1.0])
    for misuse in (np.exp, np.asarray, np.sum, lambda x: x + np.ones(1), lambda x: cupy.exp(np.ones(1))):
        with pytest.raises(TypeError):
            misuse(x)


def test_the_fake_wraps_an_index_that_is_out_of_range(cupy):
    x, index = cupy.asarray([[1, 2, 3]]), cupy.asarray([4])
    assert x[:, index].tolist() == x[..., index].tolist() == x.take(index, axis=1).tolist() == [[2]]


def test_the_fake_has_the_faults_of_cupy(cupy):
    half, twice = cupy.ones(2, ml_dtypes.bfloat16), cupy.asarray([0, 0])
    assert cupy.where(twice > 0, half, half).dtype == np.float32
    with pytest.raises(AssertionError, match="duplicate indices"):
        half[twice] = half
    peak = cupy.zeros(1)
    cupy.maximum.at(peak, twice, cupy.asarray([0.1, np.nan]))
    assert peak.item() == float(np.float32(0.1))
    for ufunc, target in ((cupy.multiply, peak), (cupy.add, half)):
        with pytest.raises(TypeError, match="the device has no"):
            ufunc.at(target, twice, 1)
    assert cupy.fmod(cupy.asarray([2**60 + 1]), 2).item() == 0
    assert not np.signbit(cupy.asarray(np.array(-0.0)).item())


@pytest.mark.parametrize(
    "error",
    [
        ImportError('Failure finding "libcufft.so.12"\n'),
        TypeError("no such\nloop"),
        fake_cupy.CompileException("cannot open cuda_fp16.h"),
        fake_cupy.CUDARuntimeError("cudaErrorIllegalAddress"),
    ],
)
def test_a_cupy_failure_names_the_node_the_cause_and_what_to_install(cupy, error):
    cupy.negative = mock.Mock(side_effect=error)
    with pytest.raises(DeviceError) as raised:
        backend.run_model(NEGATE, floats([1, 2]), "CUDA:1")
    cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
    assert f"Neg(y) (Neg-13 on float32[2]): CuPy failed on cuda:1: {cause}." in str(raised.value)
    assert '"cupy-cuda13x[ctk]"' in str(raised.value)


def test_a_cupy_failure_is_neither_a_pass_nor_a_difference(cupy, tmp_path):
    """A new model that cannot run is otherwise a difference."""
    cupy.tanh = mock.Mock(side_effect=ImportError("no library"))
    old, new, out = (tmp_path / name for name in ("old.onnx", "new.onnx", "out.onnx"))
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Mish (x) }", 18), new)
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu (x) }", 18), old)
    commands = ["run", new], ["compare", old, new, "--run"], ["downgrade", new, "--to", 17, "-o", out]
    for command in commands:
        code, stdout, stderr = cli(*command, "--device", "cuda")
        assert (code, "CuPy failed on cuda:0" in stdout + stderr) == (3, True), command
    assert not out.exists()


@pytest.mark.parametrize("failing", ["asarray", "negative", "asnumpy"])
def test_a_full_gpu_is_an_error_wherever_it_shows(cupy, failing):
    setattr(cupy, failing, mock.Mock(side_effect=fake_cupy.OutOfMemoryError("Out of memory")))
    with pytest.raises(DeviceError, match=r"Out of memory\. Give smaller inputs"):
        backend.run_model(NEGATE, floats([1, 2]), "CUDA")


def test_a_malformed_node_is_blamed_itself_even_where_cupy_fails_too(cupy):
    cupy.concatenate = mock.Mock(side_effect=ImportError("no library"))
    model = parse("g (float[2] a, float[2, 2] b) => (float[N] y) { y = Concat <axis = 0> (a, b) }", 18)
    with pytest.raises(RunError, match="same number of dimensions"):
        backend.run_model(model, [[1, 2], [[1, 2], [3, 4]]], "CUDA")


def with_driver(monkeypatch, version):
    def driver_version(pointer):
        pointer.contents.value = version

    library = mock.Mock(cuDriverGetVersion=driver_version)
    monkeypatch.setattr(
        cupy_setup.ctypes, "CDLL", mock.Mock(side_effect=[library if version else OSError] * 9)
    )


@pytest.mark.parametrize("module", [None, ModuleType("cupy")])
@pytest.mark.parametrize(
    ("driver", "advice"),
    [
        (0, "install an NVIDIA driver, then .*cuda13x"),
        (11080, "update the NVIDIA driver, which has only CUDA 11, then .*cuda13x"),
        (12090, "cupy-cuda12x.*cuda12 extra"),
        (13000, "cupy-cuda13x.*cuda13 extra"),
        (14010, "cupy-cuda13x"),
    ],
)
def test_without_cupy_the_build_that_fits_the_driver_is_advised(monkeypatch, module, driver, advice):
    monkeypatch.setitem(sys.modules, "cupy", module)
    with_driver(monkeypatch, driver)
    assert not backend.supports_device("CUDA")
    with pytest.raises(InputError, match=advice):
        backend.prepare(NEGATE, "CUDA")


@pytest.mark.parametrize(
    ("driver", "advice"), [(12040, "uninstall cupy-cuda13x, then .*cupy-cuda12x"), (0, "finds none")]
)
def test_a_cupy_that_is_too_new_for_the_driver_is_told_from_no_gpu(cupy, monkeypatch, driver, advice):
    cupy.cuda.runtime.getDeviceCount = mock.Mock(side_effect=fake_cupy.CUDARuntimeError("insufficient"))
    with_driver(monkeypatch, driver)
    with pytest.raises(InputError, match=advice):
        backend.prepare(NEGATE, "CUDA")


def test_each_advised_build_is_an_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for version in cupy_setup.CUDA_VERSIONS:
        assert extras[f"cuda{version}"][0].startswith(f"cupy-cuda{version}x[ctk]")


def test_devices_are_chosen_by_number(cupy):
    assert all(map(backend.supports_device, ("CPU", "CUDA", "CUDA:1")))
    assert not any(map(backend.supports_device, ("CUDA:2", "TPU")))
    assert backend.run_model(NEGATE, floats([1, 2]), "CUDA:1")[0].tolist() == [-1, -2]
    assert cupy.devices == [1]
    with pytest.raises(InputError, match="no device cuda:2"):
        backend.prepare(NEGATE, "CUDA:2")


def test_tf32_is_turned_off_when_the_environment_turns_it_on(cupy, monkeypatch):
    chosen = []
    cupy._core = type("Core", (), {"set_compute_type": lambda *arguments: chosen.append(arguments)})
    monkeypatch.setenv("CUPY_TF32", "1")
    backend.prepare(NEGATE, "CUDA")
    assert chosen == [(np.float32, 1)]


def test_shapes_stay_on_the_host_and_weights_on_the_device(cupy):
    model = parse(
        """g (float[2, 16] x) => (float[1, 32] y) <int64[2] scale = {2, 1}, int64[2] stretch = {1, 2}> {
            s = Shape (x)  h = Div (s, scale)  t = Mul (h, stretch)  r = Reshape (x, t)  y = MatMul (r, w)
        }""",
        18,
    )
    model.graph.initializer.append(numpy_helper.from_array(np.eye(32, dtype=np.float32), "w"))
    prepared, x = backend.prepare(model, "CUDA"), normal(np.random.default_rng(0), 2, 16)
    for _ in range(2):
        assert np.array_equal(prepared.run(x)[0], x.reshape(1, 32))
    assert cupy.uploads == [(2, 16), (32, 32), (2, 16)]
    assert not prepared.session.host_nodes


def test_what_the_device_cannot_do_runs_on_the_host_and_is_counted(cupy):
    text = """g (float[1, 2] x) => (float[1, 2] y) {
        a = ai.onnx.ml.Binarizer (x)  n = Add (a, x)  b = Cast <to = 17> (n)
        c = Cast <to = 1> (b)  y = Add (c, x)
    }"""
    prepared = backend.prepare(parse(text, 19, **{"ai.onnx.ml": 1}), "CUDA")
    assert prepared.run(floats([[-1, 2]]))[0].tolist() == [[-2, 5]]
    assert [node.outputs[0] for node in prepared.session.host_nodes] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("Erf", [np.float64([0.5])], [0.5204998778130465]),
        ("Pow", [np.int32([3, 9]), floats([1, 0.5])], [3, 3]),
    ],
)
def test_a_kernel_that_needs_the_host_for_some_types_is_counted(cupy, op_type, inputs, expected):
    model, feeds = build(op_type, 18, inputs, 1, {})
    prepared = backend.prepare(model, "CUDA")
    assert prepared.run(feeds)[0].tolist() == pytest.approx(expected, rel=1e-15)
    assert len(prepared.session.host_nodes) == 1


def test_a_value_that_is_observed_and_traced_is_downloaded_once(cupy):
    model = parse("g (float[2] x) => (float[4] y) { a = Neg (x)  y = Concat <axis = 0> (a, a) }", 18)
    session, seen = backend.prepare(model, "CUDA").session, []
    traced = session.trace({"x": floats([1, 2])}, lambda node, read, outputs: seen.extend(read.values()))
    assert [value.tolist() for _, value in traced] == [[-1, -2], [-1, -2, -1, -2]]
    assert [value.tolist() for value in seen] == [[1, 2], [-1, -2]]
    assert cupy.downloads == [(2,), (2,), (4,)]
    assert not session._device._downloaded


def test_a_scalar_keeps_the_sign_of_its_zero():
    assert run("Div", 18, floats([1]), np.float32(-0.0)).tolist() == [-np.inf]


def test_a_faulty_node_fails_on_the_device_too(cupy):
    with pytest.raises(RunError, match="index 5 is out of range"):
        backend.run_model(
            parse("g (float[2] x, int64 i) => (float y) { y = Gather (x, i) }", 18), [[1, 2], 5], "CUDA"
        )


@fake_cupy.needs_gpu
def test_a_product_on_cuda_has_the_accuracy_of_float32():
    x = normal(np.random.default_rng(0), 512, 512)
    (y,) = backend.run_model(
        parse("g (float[N, N] x) => (float[N, N] y) { y = MatMul (x, x) }", 18), x, "CUDA"
    )
    np.testing.assert_allclose(y, x.astype(np.float64) @ x, atol=1e-3)
