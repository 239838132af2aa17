import sys
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
from onnx import numpy_helper

from onnxdiff import backend
from onnxdiff.errors import InputError, RunError
from onnxdiff.options import RunOptions
from onnxdiff.run import run_model
from tests.runtime import fake_cupy
from tests.runtime.single_node import floats, normal
from tests.support import parse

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


def test_a_kernel_that_fails_on_the_device_alone_is_named_with_its_cause(cupy):
    cupy.negative = mock.Mock(side_effect=TypeError("no such\nloop"))
    with pytest.warns(RuntimeWarning, match="ran on the host: CuPy failed: TypeError: no such loop"):
        assert backend.run_model(NEGATE, floats([1, 2]), "CUDA")[0].tolist() == [-1, -2]
    summary = run_model(NEGATE, RunOptions(device="cuda")).summary
    assert summary["nodes on the host"] == "1 Neg (CuPy failed: TypeError: no such loop)"


@pytest.mark.parametrize("module", [None, ModuleType("cupy")])
def test_cuda_without_cupy_says_what_to_install(monkeypatch, module):
    monkeypatch.setitem(sys.modules, "cupy", module)
    assert not backend.supports_device("CUDA")
    with pytest.raises(InputError, match=r"cuda extra.*pip install cupy-cuda12x"):
        backend.prepare(NEGATE, "CUDA")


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
    assert [node.outputs[0] for node in prepared.session.host_nodes] == ["a", "c"]


def test_a_faulty_node_fails_on_the_device_too(cupy):
    with pytest.raises(RunError, match="index 5 is out of range"):
        backend.run_model(
            parse("g (float[2] x, int64 i) => (float y) { y = Gather (x, i) }", 18), [[1, 2], 5], "CUDA"
        )


@pytest.mark.skipif(not backend.supports_device("CUDA"), reason="needs CuPy and a GPU")
def test_a_product_on_cuda_has_the_accuracy_of_float32():
    x = normal(np.random.default_rng(0), 512, 512)
    (y,) = backend.run_model(
        parse("g (float[N, N] x) => (float[N, N] y) { y = MatMul (x, x) }", 18), x, "CUDA"
    )
    np.testing.assert_allclose(y, x.astype(np.float64) @ x, atol=1e-3)


def test_a_cupy_that_cannot_compute_is_an_error_and_not_a_host_run(cupy):
    cupy.ones = mock.Mock(side_effect=RuntimeError("libnvrtc cannot be loaded"))
    with pytest.raises(InputError, match="install the CUDA Toolkit"):
        backend.prepare(NEGATE, "CUDA")
