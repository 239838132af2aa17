"""Random operators. The random numbers, and what `seed` does to them, come from the executor."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_rank
from onnxdiff.runtime.kernels.common.estimates import nbytes
from onnxdiff.runtime.kernels.common.numeric import narrow, numpy_type, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


def _uniform(call: Call, shape: Any, dtype: Any, *, low: float, high: float) -> Array:
    values = np.asarray(low + (high - low) * call.uniform(shape)).astype(dtype)
    # Rounding to a shorter type must not reach the open end of the interval.
    start, end = np.array(low, dtype), np.array(high, dtype)
    return np.where(values == end, np.nextafter(end, start), values)


def _normal(call: Call, shape: Any, dtype: Any, *, mean: float, scale: float) -> Array:
    return np.asarray(mean + scale * call.normal(shape)).astype(dtype)


@kernel("RandomUniform", "RandomNormal", size=lambda shape, **_: nbytes(shape))
def random(
    xp: Namespace, *, shape: list[int], dtype: int, seed: float = 0, call: Call, **spread: float
) -> Array:
    draw = _uniform if call.op_type == "RandomUniform" else _normal
    return xp.asarray(draw(call, shape, numpy_type(dtype), **spread))


@kernel("RandomUniformLike", "RandomNormalLike", size=lambda x, **_: nbytes(x.shape))
def random_like(
    xp: Namespace, x: Array, *, dtype: int = 0, seed: float = 0, call: Call, **spread: float
) -> Array:
    draw = _uniform if call.op_type == "RandomUniformLike" else _normal
    return xp.asarray(draw(call, x.shape, numpy_type(dtype) if dtype else x.dtype, **spread))


@kernel("Bernoulli", size=lambda p, **_: nbytes(p.shape))
def bernoulli(xp: Namespace, p: Array, *, dtype: int = 0, seed: float = 0, call: Call) -> Array:
    """One where RandomUniformLike is below p. The schema's body has it the wrong way round: 1 - p."""
    draws = xp.asarray(_uniform(call, p.shape, p.dtype, low=0, high=1))
    return (draws < p).astype(numpy_type(dtype) if dtype else p.dtype)


@kernel("Multinomial", host_only=True, size=lambda x, sample_size, **_: nbytes([x.shape[0], sample_size]))
def multinomial(
    xp: Namespace, logits: Array, *, dtype: int, sample_size: int, seed: float = 0, call: Call
) -> Array:
    check_rank("the input", logits, 2)
    logits = logits.astype(np.float64)
    bounds = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
    if np.isnan(bounds).any():
        raise ValueError("a row of log-probabilities has NaN or no finite maximum")
    draws = call.uniform((len(logits), sample_size)) * bounds[:, -1:]
    samples = [row.searchsorted(draw, side="right") for row, draw in zip(bounds, draws, strict=True)]
    return np.array(samples, numpy_type(dtype)).reshape(draws.shape)


@kernel("Dropout", until=12)
def dropout_by_attributes(xp: Namespace, x: Array, *, ratio: float, is_test: int = 1, call: Call) -> Any:
    """Versions 7 and 10 never train. The mask is then unspecified, and zero in onnxruntime."""
    mask_type = x.dtype if call.version < 10 else np.dtype(bool)
    if is_test:
        return x, xp.broadcast_to(xp.zeros((), mask_type), x.shape)
    dropped, mask = _drop(xp, x, ratio, call)
    return dropped, mask.astype(mask_type)


@kernel("Dropout", since=12, host_inputs=(1, 2))
def dropout(
    xp: Namespace, x: Array, ratio: Array = None, training: Array = None, *, seed: int = 0, call: Call
) -> Any:
    if training is None or not training.item():
        return x, xp.broadcast_to(xp.ones((), bool), x.shape)
    return _drop(xp, x, 0.5 if ratio is None else ratio.item(), call)


def _drop(xp: Namespace, x: Array, ratio: float, call: Call) -> tuple[Array, Array]:
    if not 0 <= ratio < 1:
        raise ValueError(f"ratio {ratio} is not in [0, 1)")
    # A ratio of zero draws nothing, so that others get the same random numbers as after an Identity.
    mask = xp.asarray(call.uniform(x.shape) >= ratio) if ratio else xp.ones(x.shape, bool)
    values = x.astype(np.float32) if x.itemsize == 1 else widen(x)
    return narrow(values * mask * (1 / (1 - ratio)), x.dtype), mask
