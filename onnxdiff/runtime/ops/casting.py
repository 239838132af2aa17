"""Conversions between element types."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxdiff.runtime.ops.numeric import HALF_TYPES, namespace_for, narrow, numpy_type, on_host
from onnxdiff.runtime.registry import Array, Namespace, kernel

DType = np.dtype[Any]

_NARROW_INTEGERS = frozenset(
    map(np.dtype, (ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4))
)
_POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_POWER_OF_TWO_BIAS, _POWER_OF_TWO_NAN = 127, 255
# The least fraction, in [0.5, 1) as frexp gives it, that each mode rounds to the power of two above.
_ROUNDS_UP_FROM = {"up": math.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


@kernel("Cast")
def cast(xp: Namespace, x: Array, *, to: int | str, **rounding: Any) -> Array:
    """Version 1 gives the type by name."""
    dtype = numpy_type(TensorProto.DataType.Value(to.upper()) if isinstance(to, str) else to)
    return convert(xp, x, dtype, **rounding)


@kernel("CastLike")
def cast_like(xp: Namespace, x: Array, target: Array, **rounding: Any) -> Array:
    return convert(xp, x, target.dtype, **rounding)


@kernel("BitCast")
def bit_cast(xp: Namespace, x: Array, *, to: int) -> Array:
    dtype = numpy_type(to)
    if "O" in (x.dtype.kind, dtype.kind) or _bits(x.dtype) != _bits(dtype):
        raise ValueError(f"{x.dtype} and {dtype} are not numeric types of the same width")
    if _bits(dtype) < 8:
        # The unused bits of each byte are not part of the value.
        return np.asarray(x.view(np.uint8) & (2 ** _bits(dtype) - 1)).view(dtype)
    return (x if namespace_for(xp, dtype) is xp else on_host(xp, x)).view(dtype)


def _bits(dtype: DType) -> int:
    if dtype.itemsize > 1 or dtype.kind in "biu":
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if is_integer_type(dtype) else ml_dtypes.finfo)(dtype).bits


def is_integer_type(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in _NARROW_INTEGERS


def convert(xp: Namespace, x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """What Cast makes of a tensor. Strings and narrow types come back as host arrays."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "O":
        x = _parsed(x, dtype)
    elif x.itemsize == 1 and x.dtype.kind not in "biu":
        x = x.astype(np.int8 if x.dtype in _NARROW_INTEGERS else np.float32)
    if dtype.kind in "biu" or (dtype.itemsize > 1 and dtype.kind != "O"):
        return narrow(x, dtype)

    x = on_host(xp, x)
    if x.dtype in HALF_TYPES:
        x = x.astype(np.float32)
    if dtype.kind == "O":
        return np.array(list(map(_written, x.ravel().tolist())), object).reshape(x.shape)
    if dtype in _NARROW_INTEGERS:
        return x.astype(np.int64).astype(dtype)
    if dtype == _POWER_OF_TWO:
        return _to_power_of_two(x, saturate, round_mode)
    if x.dtype.kind != "f":
        x = x.astype(np.float64)
    # Infinity saturates in every version: the older text says NaN for the FNUZ types, but no runtime does.
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.asarray(x.clip(-largest, largest) if saturate else x).astype(dtype)


def _parsed(strings: Array, dtype: DType) -> Array:
    texts = strings.ravel().tolist()
    if not is_integer_type(dtype):
        return np.array([float(text) for text in texts], np.float64).reshape(strings.shape)
    wrapped = np.array([_whole_number(text) % 2**64 for text in texts], np.uint64)
    return wrapped.reshape(strings.shape)


def _whole_number(text: str) -> int:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text!r} is not an integer")
    return int(Decimal(text))


def _written(number: float) -> str:
    """The spec gives no format; this is onnxruntime's."""
    if isinstance(number, int):
        return f"{number:d}"
    text = f"{number:.8g}"
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    if round_mode not in _ROUNDS_UP_FROM:
        raise ValueError(f"round_mode is {round_mode!r}, not 'up', 'down' or 'nearest'")
    magnitude = np.abs(x.astype(np.float64))
    clamped = magnitude.clip(2.0**-_POWER_OF_TWO_BIAS, 2.0**_POWER_OF_TWO_BIAS)
    fraction, exponent = np.frexp(clamped)
    codes = exponent - 1 + (fraction >= _ROUNDS_UP_FROM[round_mode]) + _POWER_OF_TWO_BIAS
    invalid = np.isnan(magnitude) if saturate else clamped != magnitude
    return np.where(invalid, _POWER_OF_TWO_NAN, codes).astype(np.uint8).view(_POWER_OF_TWO)
