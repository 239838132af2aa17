"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import along, checked_axis
from onnxdiff.runtime.kernels.common.checks import check_shape
from onnxdiff.runtime.kernels.common.estimates import nbytes, numbers
from onnxdiff.runtime.kernels.common.numeric import in_float32, numpy_type
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# Weights of cos(0), cos(a), cos(2a), where the angle a makes one turn over the window.
_WINDOW_TERMS = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (25 / 46, -21 / 46),
    "HannWindow": (0.5, -0.5),
}


def _samples(x: Array) -> Array:
    """The real or complex values whose parts the last axis holds."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must hold a real value, or a real and an imaginary part")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _spectrum(xp: Namespace, samples: Array, length: int, axis: int, onesided: int) -> Array:
    if onesided and samples.dtype.kind == "c":
        raise ValueError("a one-sided transform needs a real signal")
    spectrum = _parts(xp, (xp.fft.rfft if onesided else xp.fft.fft)(samples, length, axis))
    return _with_nan(xp, spectrum, samples[along(axis % samples.ndim, slice(length))], length, axis)


def _with_nan(xp: Namespace, parts: Array, samples: Array, length: int, axis: int) -> Array:
    """As in onnxruntime, NaN spreads to every part. So does infinity, unless the length is a power of two."""
    is_void = ~xp.isfinite(samples) if length.bit_count() > 1 else xp.isnan(samples)
    return xp.where(is_void.any(axis=axis, keepdims=True)[..., None], np.nan, parts)


def _parts(xp: Namespace, values: Array) -> Array:
    return xp.stack((values.real, values.imag), axis=-1)


def _dft_size(x: Array, length: Array = None, axis: Any = -2, **_: Any) -> float:
    chosen = axis if isinstance(axis, int) else -2 if axis is None else axis.item()
    return x.nbytes / x.shape[chosen] * length.item()


@kernel("DFT", host_inputs=(1, 2), size=_dft_size)
@in_float32
def fourier_transform(
    xp: Namespace, x: Array, length: Array = None, axis: Any = None, *, inverse: int, onesided: int
) -> Array:
    """`axis` is an attribute, whose default is 1, before opset 20."""
    samples = _samples(x)
    axis = checked_axis(-2 if axis is None else np.asarray(axis).item(), x.ndim)
    if axis == samples.ndim:
        raise ValueError("the last axis holds the parts of each value, and cannot be transformed")
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = natural if length is None else length.item()
    if not inverse:
        return _spectrum(xp, samples, size, axis, onesided)
    if onesided:
        signal, read = xp.fft.irfft(samples, size, axis)[..., None], size // 2 + 1
    else:
        signal, read = _parts(xp, xp.fft.ifft(samples, size, axis)), size
    return _with_nan(xp, signal, samples[along(axis, slice(read))], size, axis)


def _stft_size(x: Array, step: Array, window: Array = None, length: Array = None, **_: Any) -> float:
    width = length.item() if window is None else window.shape[0]
    return nbytes([x.shape[0], (x.shape[1] - width) / step.item() + 1, width], x)


@kernel("STFT", host_inputs=(1, 3), size=_stft_size)
@in_float32
def short_time_transform(
    xp: Namespace, signal: Array, step: Array, window: Array = None, length: Array = None, *, onesided: int
) -> Array:
    # Exporters leave out the axis of parts for a real signal, and onnxruntime accepts that.
    samples = signal if signal.ndim == 2 else _samples(signal)
    size = (samples.shape[-1] if window is None else window.size) if length is None else length.item()
    if samples.ndim != 2 or step.item() < 1 or not 0 < size <= samples.shape[-1]:
        raise ValueError(
            "the signal must be a batch, the step positive, and a frame no longer than the signal"
        )
    frames = xp.lib.stride_tricks.sliding_window_view(samples, size, axis=1)[:, :: step.item()]
    if window is not None:
        check_shape("window", window, (size,))
        frames = frames * window
    return _spectrum(xp, frames, size, -1, onesided)


@kernel(*_WINDOW_TERMS, host_only=True, size=lambda size, **_: nbytes(numbers(size)))
def cosine_window(
    xp: Namespace, size: Array, *, periodic: int, output_datatype: int, call: Call, **weights: float
) -> Array:
    """HammingWindow has attributes for its weights from opset 29."""
    length = size.item()
    if length < 0:
        raise ValueError(f"size {length} is negative")
    terms = (weights["alpha"], -weights["beta"]) if weights else _WINDOW_TERMS[call.op_type]
    angles = 2 * np.pi * np.arange(length) / (length if periodic else length - 1)
    window = np.sum([weight * np.cos(turns * angles) for turns, weight in enumerate(terms)], axis=0)
    dtype = numpy_type(output_datatype)
    # The peak is 1, which must not truncate to 0 for lack of a last bit.
    return (window.astype(np.float32) if dtype.kind in "iu" else window).astype(dtype)


def _mel_size(bands: Array, dft_length: Array, *_: Array, **__: Any) -> float:
    return nbytes([bands.item(), dft_length.item() / 2 + 1])


@kernel("MelWeightMatrix", host_only=True, size=_mel_size)
def mel_weight_matrix(xp: Namespace, *inputs: Array, output_datatype: int) -> Array:
    """The spec does not place the triangles; this is where onnxruntime has them."""
    bands, dft_length, sample_rate, *edges = (scalar.item() for scalar in inputs)
    if bands < 0 or dft_length < 1 or sample_rate < 1:
        raise ValueError("num_mel_bins, dft_length and sample_rate must be positive")
    bins = np.arange(dft_length // 2 + 1)[:, None]
    if not all(0 <= (dft_length + 1) * edge / sample_rate < len(bins) for edge in edges):
        raise ValueError("the edge frequencies must be from zero to half the sample rate")
    lowest, highest = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** (np.linspace(lowest, highest, bands + 2, endpoint=False) / 2595) - 1)
    corners = np.floor((dft_length + 1) * hertz / sample_rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, slopes.clip(0)).astype(numpy_type(output_datatype))
