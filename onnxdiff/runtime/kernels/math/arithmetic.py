"""Elementwise mathematics."""

from __future__ import annotations

import functools

import numpy as np

from onnxdiff.runtime.kernels.common.broadcasting import demand_one_shape, register_binary
from onnxdiff.runtime.kernels.common.numeric import (
    erf,
    in_float32,
    is_integer,
    limits,
    narrow,
    truncated_quotient,
    widen,
)
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

_UNARY_FUNCTIONS = {
    "Abs": "abs",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_VARIADIC_FUNCTIONS = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}


@kernel(*_UNARY_FUNCTIONS)
def unary(xp: Namespace, x: Array, *, call: Call) -> Array:
    return narrow(getattr(xp, _UNARY_FUNCTIONS[call.op_type])(widen(x)), x.dtype)


@kernel("Sign")
@in_float32
def sign(xp: Namespace, x: Array) -> Array:
    # CuPy does not promise NaN for NaN.
    return xp.where(xp.isnan(x), x, xp.sign(x))


@kernel("Erf")
@in_float32
def error_function(xp: Namespace, x: Array) -> Array:
    return erf(xp, x.astype(np.float64) if is_integer(x) else x)


def _divide(xp: Namespace, a: Array, b: Array) -> Array:
    if not is_integer(a):
        return a / b
    _demand_no_zero(a, b)
    return truncated_quotient(a, b)


def _demand_no_zero(dividend: Array, divisor: Array) -> None:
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
    return xp.power(base.astype(np.float64), exponent.astype(np.float64))


register_binary("Add", lambda xp, a, b: a + b)
register_binary("Sub", lambda xp, a, b: a - b)
register_binary("Mul", lambda xp, a, b: a * b)
register_binary("Div", _divide)
register_binary("Pow", _power)


@kernel("Mod")
@in_float32
def modulo(xp: Namespace, a: Array, b: Array, *, fmod: int) -> Array:
    if is_integer(a):
        _demand_no_zero(a, b)
        return a - b * (truncated_quotient(a, b) if fmod else a // b)
    remainder = xp.fmod(a, b)
    if fmod:
        return remainder
    # CuPy's own remainder is a - floor(a / b) * b, which is inexact and wrong for an infinite b.
    remainder = xp.where((remainder != 0) & ((remainder < 0) != (b < 0)), remainder + b, remainder)
    return xp.copysign(remainder, b)


@kernel(*_VARIADIC_FUNCTIONS)
@in_float32
def variadic(xp: Namespace, *inputs: Array, call: Call) -> Array:
    if call.version < 8:
        demand_one_shape(inputs)
    result = functools.reduce(getattr(xp, _VARIADIC_FUNCTIONS[call.op_type]), inputs)
    return result / len(inputs) if call.op_type == "Mean" else result


@kernel("Clip", until=11)
def clip_to_attributes(
    xp: Namespace, x: Array, *, min: float | None = None, max: float | None = None
) -> Array:
    return _clip(xp, x, min, max)


@kernel("Clip", since=11, host_inputs=(1, 2))
def clip_to_inputs(xp: Namespace, x: Array, low: Array = None, high: Array = None) -> Array:
    return _clip(xp, x, *(None if bound is None else bound.item() for bound in (low, high)))


def _clip(xp: Namespace, x: Array, low: float | None, high: float | None) -> Array:
    lowest, highest = limits(x.dtype)
    clipped = xp.clip(widen(x), lowest if low is None else low, highest if high is None else high)
    return narrow(clipped, x.dtype)
