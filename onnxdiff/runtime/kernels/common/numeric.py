"""Arithmetic that kernels of several families share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.registry import Array, Namespace, NeedsHost

HALF_TYPES = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})

NO_SUCH_TYPE = "CuPy has no such element type"

# Elements per pass of a many-step formula, so that its temporaries stay in the CPU's cache.
_BLOCK = 32768

# Coefficients of x, x^3, ... in a minimax fit to atanh(erf(x)), weighted for the relative error of erf
# (1e-7). The last is positive, so the polynomial keeps growing where erf is 1 and needs no clamp.
_ATANH_OF_ERF = (
    1.128379274,
    0.1027690559,
    -1.918309258e-4,
    -6.197845696e-4,
    8.763729935e-5,
    -5.668471817e-6,
    1.418520443e-7,
)
_GELU_EXPONENTS = {
    "none": [-2 * term * 0.5 ** (power + 0.5) for power, term in enumerate(_ATANH_OF_ERF)],
    "tanh": [-2 * term * math.sqrt(2 / math.pi) for term in (1, 0.044715)],
}


def numpy_type(element_type: int) -> np.dtype[Any]:
    """The array type for a member of TensorProto.DataType."""
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise ValueError(f"{element_type} is not a tensor element type") from None


def require_host(xp: Namespace, reason: str) -> None:
    if xp is not np:
        raise NeedsHost(reason)


def is_portable(dtype: np.dtype[Any]) -> bool:
    """Whether every device has the type: CuPy has neither strings nor the narrow types."""
    return dtype.kind in "biu" or (dtype.itemsize > 1 and dtype.kind != "O")


def zero_of(dtype: np.dtype[Any]) -> str | int:
    return "" if dtype.kind == "O" else 0


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def widen(x: Array) -> Array:
    """A half-precision array as float32; any other array, or None, as it is."""
    return x.astype(np.float32) if x is not None and x.dtype in HALF_TYPES else x


def narrow(result: Array, dtype: Any) -> Array:
    """The result in the operator's own type, without a copy when it already is."""
    return result if result.dtype == dtype else result.astype(dtype)


def select(xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
    """`where` in the type of its operands: CuPy's own widens bfloat16."""
    return narrow(xp.where(condition, a, b), a.dtype)


def in_float32(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make a one-output kernel compute half types in float32 and return the type of its first input."""

    @functools.wraps(function)
    def widened(xp: Namespace, x: Array, *others: Array, **attributes: Any) -> Array:
        return narrow(function(xp, widen(x), *map(widen, others), **attributes), x.dtype)

    return widened


def blockwise(xp: Namespace, formula: Callable[[Array], Array], x: Array) -> Array:
    """Apply an elementwise formula that keeps the type. It is given 1-D arrays, so it can work in place."""
    flat = x.reshape(-1)
    if xp is not np or flat.size <= _BLOCK:
        return formula(flat).reshape(x.shape)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = formula(flat[start : start + _BLOCK])
    return result.reshape(x.shape)


def truncated_quotient(a: Array, b: Array) -> Array:
    """Integer division toward zero. CuPy's `fmod` is no help: it takes integers through float64."""
    quotient = a // b
    return quotient + ((quotient * b != a) & ((a < 0) != (b < 0)))


def sigmoid(xp: Namespace, x: Array) -> Array:
    """The logistic function of float32 or float64 values."""
    return 1 / (1 + xp.exp(-x))


def erf(xp: Namespace, x: Array) -> Array:
    """The error function: within two units in the last place for float32, the C library's for float64."""
    if x.dtype == np.float64:
        return _from_c_library(xp, math.erf, x)
    return blockwise(xp, lambda block: xp.tanh(_odd_polynomial(block, _ATANH_OF_ERF)), x)


def gelu(xp: Namespace, x: Array, approximate: str) -> Array:
    """Gelu of float32 or float64 values. Written as a logistic, it avoids the cancellation in 1 + tanh."""
    check_choice("approximate", approximate, _GELU_EXPONENTS)
    if approximate == "none" and x.dtype == np.float64:
        return x * 0.5 * _from_c_library(xp, math.erfc, x * -math.sqrt(0.5))
    exponent = _GELU_EXPONENTS[approximate]
    return blockwise(xp, lambda block: block / (1 + xp.exp(_odd_polynomial(block, exponent))), x)


def _odd_polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    square = x * x
    total = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= square
    total += coefficients[0]
    total *= x
    return total


def _from_c_library(xp: Namespace, function: Callable[[float], float], x: Array) -> Array:
    def each(block: Array) -> Array:
        return np.fromiter(map(function, block.tolist()), np.float64, block.size)

    require_host(xp, "erf of float64 comes from the C library")
    return blockwise(np, each, x)
