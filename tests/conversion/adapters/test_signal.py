import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, refusal


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("size", [const(9), np.int32(9)])
def test_windows(op, periodic, size):
    check_conversion(f"w = {op}<periodic={periodic}>(n) y = Mul(x, w)", 17, 11, n=size, x=floats(9))


def test_the_hamming_coefficients_stay():
    cosine = np.cos(np.arange(8, dtype=np.float32) * np.float32(np.pi / 4))
    check_conversion("y = HammingWindow(n)", 17, 29, 25 / 46 - 21 / 46 * cosine, n=np.int64(8))
    check_conversion("y = HammingWindow(n)", 29, 17, 0.54 - 0.46 * cosine, n=np.int64(8))
    old = f"<alpha={25 / 46}, beta={21 / 46}>"
    check_conversion(f"y = HammingWindow{old}(n)", 29, 17, 25 / 46 - 21 / 46 * cosine, n=np.int64(8))


def test_the_mel_matrix():
    nodes = "w = MelWeightMatrix(bands, points, rate, low, high) y = MatMul(x, w)"
    values = {
        "points": const(32),
        "rate": const(8000),
        "low": const(0.0),
        "high": const(4000.0),
        "x": floats(2, 17),
    }
    check_conversion(nodes, 17, 13, bands=const(4), **values)
    assert "`num_mel_bins` must be constant" in refusal(nodes, 17, 13, bands=np.int64(4), **values)


@pytest.mark.parametrize(("opset", "to"), [(17, 20), (20, 17)])
def test_the_default_axis_stays(opset, to):
    check_conversion("y = DFT(x)", opset, to, tolerance=1e-4, x=floats(2, 4, 5, 1))


@pytest.mark.parametrize("axis", [const(-3), np.int64(0), np.int64(-2)])
@pytest.mark.parametrize("to", [17, 13])
def test_the_axis_input(axis, to):
    check_conversion('y = DFT(x, "", axis)', 20, to, tolerance=1e-4, x=floats(2, 4, 5, 2), axis=axis)


@pytest.mark.parametrize(
    ("attributes", "parts", "transform"),
    [
        ("", 1, np.fft.fft),
        ("", 2, np.fft.fft),
        ("<onesided=1>", 1, np.fft.rfft),
        ("<inverse=1>", 2, np.fft.ifft),
        ("<inverse=1, onesided=1>", 2, np.fft.irfft),
    ],
)
@pytest.mark.parametrize("length", [None, 4, 13])
def test_the_transform_as_a_product(attributes, parts, transform, length):
    x = floats(2, 6, 3, parts)
    y = transform(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], length, axis=1)
    expected = (np.stack([y.real, y.imag], -1) if y.dtype.kind == "c" else y[..., None]).astype(np.float32)
    values = {"x": x, "n": np.int64(length)} if length else {"x": x}
    check_conversion(f"y = DFT{attributes}({', '.join(values)})", 17, 11, expected, tolerance=1e-4, **values)


@pytest.mark.parametrize("inputs", ["x, hop, w", 'x, hop, "", n'])
def test_short_time_transform(inputs):
    values = {"x": floats(2, 40, 1), "hop": const(5), "w": floats(16), "n": const(16)}
    check_conversion(
        f"y = STFT({inputs})", 17, 13, tolerance=1e-4, **{k: v for k, v in values.items() if k in inputs}
    )
