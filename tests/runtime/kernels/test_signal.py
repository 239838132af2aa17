import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, run
from tests.runtime.tensor_cases import floats, pick, shapes, tensors


@given(shapes(2, 3, min_side=2, max_side=6), st.data())
def test_dft_matches_onnxruntime(shape, data):
    inverse, onesided, parts = pick(data, (0, 0, 1), (0, 0, 2), (0, 1, 1), (1, 0, 2))
    x = data.draw(tensors((*shape, parts), ["float64"]))
    axis, length = pick(data, None, 1, -2), pick(data, None, np.int64(4), np.int64(7))
    flags = {"inverse": inverse, "onesided": onesided}
    assert_agrees("DFT", 17, x, length, axis=axis, **flags)
    assert_agrees("DFT", 20, x, length, axis and np.int64(axis), **flags)


@pytest.mark.parametrize("length", [6, 7])
def test_one_sided_inverse_restores_the_signal(length):
    x = np.arange(length, dtype=np.float32).reshape(1, length, 1)
    spectrum = run("DFT", 20, x, onesided=1)
    assert_same(
        run("DFT", 20, spectrum, np.int64(7) if length == 7 else None, inverse=1, onesided=1), x, 1e-6
    )


@given(st.integers(1, 5), st.integers(2, 8), st.data())
def test_stft_matches_onnxruntime(step, length, data):
    signal = data.draw(tensors((2, 17, 1), ["float64"]))
    window = data.draw(st.none() | tensors((length,), ["float64"]))
    assert_agrees("STFT", 17, signal, np.int64(step), window, np.int64(length), onesided=pick(data, 0, 1))


@given(
    st.sampled_from(["BlackmanWindow", "HammingWindow", "HannWindow"]), st.integers(2, 40), st.integers(0, 1)
)
def test_windows_match_onnxruntime(op_type, size, periodic):
    assert_agrees(op_type, 17, np.int32(size), periodic=periodic)


def test_hamming_weights_moved_at_opset_29():
    assert_same(run("HammingWindow", 17, np.int64(2)), floats(4 / 46, 1), 1e-7)
    assert_same(run("HammingWindow", 29, np.int64(2)), floats(0.08, 1), 1e-7)


@given(st.integers(1, 40), st.sampled_from([16, 400, 512]), st.sampled_from([0, 20, 300]))
def test_mel_weights_match_onnxruntime(bands, dft_length, lowest):
    assert_agrees("MelWeightMatrix", 17, *np.int64([bands, dft_length, 16000]), *floats(lowest, 7600))


def test_invalid_input_is_refused():
    signal = np.ones((1, 4, 2), np.float32)
    assert_refused("real signal", "DFT", 17, signal, onesided=1)
    assert_refused("cannot be transformed", "DFT", 17, signal, axis=2)
    assert_refused("no longer than the signal", "STFT", 17, signal, np.int64(1), None, np.int64(5))
