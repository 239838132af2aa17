"""Elementwise mathematics."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnxdiff.opsets.types import limits
from onnxdiff.runtime.kernels.common.broadcasting import broadcasting_kernel, register_binary
from onnxdiff.runtime.kernels.common.checks import check_one_shape
from onnxdiff.runtime.kernels.common.numeric import (
    erf,
    in_float32,
    is_integer,
    narrow,
    require_host,
    truncated_quotient,
    widen,
)
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

_TRIGONOMETRIC = ("cos", "cosh", "sin", "sinh", "tan", "tanh")
_SAME_NAME = ("abs", "ceil", "exp", "expm1", "floor", "log", "log1p", "reciprocal", "sqrt", *_TRIGONOMETRIC)
_UNARY_FUNCTIONS = {
    "Neg": "negative",
    "Round": "rint",
    **{name.capitalize(): name for name in _SAME_NAME},
    **{f"A{name}": f"arc{name}" for name in _TRIGONOMETRIC},
}
_VARIADIC_FUNCTIONS = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}


@kernel(*_UNARY_FUNCTIONS)
def unary(xp: Namespace, x: Array, *, call: Call) -> Array:
    return narrow(getattr(xp, _UNARY_FUNCTIONS[call.op_type])(widen(x)), x.dtype)


@kernel("Sign")
def sign(xp: Namespace, x: Array) -> Array:
    """As in onnxruntime, NaN has the sign 0 in half types. CuPy does not promise NaN for the others."""
    wide = widen(x)
    return narrow(xp.where(xp.isnan(wide), wide if wide.dtype == x.dtype else 0, xp.sign(wide)), x.dtype)


@kernel("Erf")
@in_float32
def error_function(xp: Namespace, x: Array) -> Array:
    return erf(xp, x.astype(np.float64) if is_integer(x) else x)


def _divide(xp: Namespace, a: Array, b: Array) -> Array:
    if not is_integer(a):
        return a / b
    _check_no_zero(a, b)
    return truncated_quotient(a, b)


def _check_no_zero(dividend: Array, divisor: Array) -> None:
    if dividend.size and not divisor.all():
        raise ValueError("integer division by zero")


@in_float32
def _power(xp: Namespace, base: Array, exponent: Array) -> Array:
    if exponent.size == 1 and exponent.ndim <= base.ndim and (degree := exponent.item()) in (2, 3):
        return base * base if degree == 2 else base * base * base
    if is_integer(base) and is_integer(exponent):
        # A negative power truncates to zero unless the base is 1 or -1, where only its parity counts.
        negative = exponent < 0
        powers = xp.power(base.astype(np.int64), xp.where(negative, exponent % 2, exponent).astype(np.int64))
        return xp.where(negative & (xp.abs(base) != 1), 0, powers)
    if base.dtype == exponent.dtype:
        return xp.power(base, exponent)
    if is_integer(base):
        require_host(xp, "CUDA's pow can fall just short of a whole number")
    return xp.power(base.astype(np.float64), exponent.astype(np.float64))


register_binary("Add", lambda xp, a, b: a + b)
register_binary("Sub", lambda xp, a, b: a - b)
register_binary("Mul", lambda xp, a, b: a * b)
register_binary("Div", _divide)
register_binary("Pow", _power)


@broadcasting_kernel("Mod")
@in_float32
def modulo(xp: Namespace, a: Array, b: Array, *, fmod: int) -> Array:
    if is_integer(a):
        _check_no_zero(a, b)
        return a - b * (truncated_quotient(a, b) if fmod else a // b)
    remainder = xp.fmod(a, b)
    if fmod:
        return remainder
    # CuPy's own remainder is a - floor(a / b) * b, which is inexact and wrong for an infinite b.
    remainder = xp.where((remainder != 0) & ((remainder < 0) != (b < 0)), remainder + b, remainder)
    return xp.copysign(remainder, b)


@broadcasting_kernel(*_VARIADIC_FUNCTIONS)
@in_float32
def variadic(xp: Namespace, *inputs: Array, call: Call) -> Array:
    if call.version < 8:
        check_one_shape(inputs)
    result = functools.reduce(getattr(xp, _VARIADIC_FUNCTIONS[call.op_type]), inputs)
    return result / len(inputs) if call.op_type == "Mean" else result


@kernel("Clip", host_inputs=(1, 2))
def clip(xp: Namespace, x: Array, min: Any = None, max: Any = None) -> Array:
    """The bounds are attributes before opset 11."""
    lowest, highest = limits(x.dtype)
    low = lowest if min is None else np.asarray(min).item()
    high = highest if max is None else np.asarray(max).item()
    return narrow(xp.clip(widen(x), low, high), x.dtype)
