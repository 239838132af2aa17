"""Arithmetic that kernels of several families share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from onnxdiff.runtime.registry import Array, Namespace

HALF_TYPES = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})

# Elements per pass of a many-step formula, so that its temporaries stay in the CPU's cache.
_BLOCK = 32768


def widen(x: Array) -> Array:
    """A half-precision array as float32; any other array, or None, as it is."""
    return x.astype(np.float32) if x is not None and x.dtype in HALF_TYPES else x


def narrow(result: Array, dtype: Any) -> Array:
    """The result in the operator's own type, without a copy when it already is."""
    return result if result.dtype == dtype else result.astype(dtype)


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


def sigmoid(xp: Namespace, x: Array) -> Array:
    """The logistic function of float32 or float64 values."""
    return 1 / (1 + xp.exp(-x))


def erf(xp: Namespace, x: Array) -> Array:
    """The error function of float32 or float64 values."""
    return np.frompyfunc(math.erf, 1, 1)(x.reshape(-1)).astype(x.dtype).reshape(x.shape)
