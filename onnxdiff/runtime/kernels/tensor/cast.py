"""Conversions between element types."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from onnxdiff.opsets.types import bits_per_element, is_integer_type, limits
from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.estimates import OBJECT_BYTES, elements
from onnxdiff.runtime.kernels.common.numeric import (
    NO_SUCH_TYPE,
    is_portable,
    narrow,
    numpy_type,
    require_host,
    widen,
)
from onnxdiff.runtime.registry import Array, Namespace, kernel

DType = np.dtype[Any]

_POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_POWER_OF_TWO_BIAS, _POWER_OF_TWO_NAN = 127, 255
# The least fraction, in [0.5, 1) as frexp gives it, that each mode rounds to the power of two above.
_ROUNDS_UP_FROM = {"up": math.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


def _cast_size(x: Array, *, to: int, **_: Any) -> float:
    return elements(x) * (OBJECT_BYTES if to == TensorProto.STRING else numpy_type(to).itemsize)


@kernel("Cast", size=_cast_size)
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
    bits = bits_per_element(to)
    if not bits or bits != bits_per_element(helper.np_dtype_to_tensor_dtype(x.dtype)):
        raise ValueError(f"{x.dtype} and {dtype} are not numeric types of the same width")
    if not is_portable(dtype):
        require_host(xp, NO_SUCH_TYPE)
    if bits < 8:
        # The unused bits of each byte are not part of the value.
        return np.asarray(x.view(np.uint8) & (2**bits - 1)).view(dtype)
    return x.view(dtype)


def convert(xp: Namespace, x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """What Cast makes of a tensor."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "O":
        x = _parsed(x, dtype)
    elif not is_portable(x.dtype):
        x = x.astype(np.int8 if is_integer_type(x.dtype) else np.float32)
    if is_portable(dtype):
        return narrow(x, dtype)

    require_host(xp, NO_SUCH_TYPE)
    x = widen(x)
    if dtype.kind == "O":
        return np.array(list(map(_formatted, x.ravel().tolist())), object).reshape(x.shape)
    if is_integer_type(dtype):
        return _to_narrow_integer(x, dtype)
    if dtype == _POWER_OF_TWO:
        return _to_power_of_two(x, saturate, round_mode)
    if x.dtype.kind != "f":
        x = x.astype(np.float64)
    # Infinity saturates in every version: the older text says NaN for the FNUZ types, but no runtime does.
    return np.asarray(x.clip(*limits(dtype)) if saturate else x).astype(dtype)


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


def _formatted(number: float) -> str:
    """The spec gives no format; this is onnxruntime's."""
    if isinstance(number, int):
        return f"{number:d}"
    text = f"{number:.8g}"
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _to_narrow_integer(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "f":
        # The spec leaves rounding and overflow open. onnxruntime rounds halves away from zero, and wraps.
        # From its version 0.7, ml_dtypes wraps only integers.
        rounded = np.trunc(x.astype(np.float64) + np.copysign(0.5, x))
        x = np.asarray(np.nan_to_num(np.fmod(rounded, 128)))
    return x.astype(np.int8).astype(dtype)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    check_choice("round_mode", round_mode, _ROUNDS_UP_FROM)
    magnitude = np.abs(x.astype(np.float64))
    clamped = magnitude.clip(2.0**-_POWER_OF_TWO_BIAS, 2.0**_POWER_OF_TWO_BIAS)
    fraction, exponent = np.frexp(clamped)
    codes = exponent - 1 + (fraction >= _ROUNDS_UP_FROM[round_mode]) + _POWER_OF_TWO_BIAS
    invalid = np.isnan(magnitude) if saturate else clamped != magnitude
    return np.where(invalid, _POWER_OF_TWO_NAN, codes).astype(np.uint8).view(_POWER_OF_TWO)
