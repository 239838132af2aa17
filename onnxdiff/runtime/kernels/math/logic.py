"""Comparisons, Boolean logic and bitwise operators."""

from __future__ import annotations

import numpy as np

from onnxdiff.runtime.kernels.common.broadcasting import broadcasting_kernel, register_binary
from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.numeric import select
from onnxdiff.runtime.registry import Array, Namespace, kernel

register_binary("And", lambda xp, a, b: a & b)
register_binary("Or", lambda xp, a, b: a | b)
register_binary("Xor", lambda xp, a, b: a ^ b)
register_binary("Equal", lambda xp, a, b: xp.equal(a, b))
register_binary("Greater", lambda xp, a, b: a > b)
register_binary("Less", lambda xp, a, b: a < b)
broadcasting_kernel("GreaterOrEqual")(lambda xp, a, b: a >= b)
broadcasting_kernel("LessOrEqual")(lambda xp, a, b: a <= b)
broadcasting_kernel("BitwiseAnd")(lambda xp, a, b: a & b)
broadcasting_kernel("BitwiseOr")(lambda xp, a, b: a | b)
broadcasting_kernel("BitwiseXor")(lambda xp, a, b: a ^ b)
kernel("Not", "BitwiseNot")(lambda xp, x: ~x)
kernel("IsNaN")(lambda xp, x: xp.isnan(x))
broadcasting_kernel("Where")(select)


@kernel("IsInf")
def is_infinite(xp: Namespace, x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    return xp.isinf(x) & xp.where(xp.signbit(x), bool(detect_negative), bool(detect_positive))


@broadcasting_kernel("BitShift")
def bit_shift(xp: Namespace, x: Array, amount: Array, *, direction: str) -> Array:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    width = np.iinfo(x.dtype).bits
    # CUDA leaves a shift by the whole width or more undefined.
    within = (amount >= 0) & (amount < width)
    amount = xp.where(within, amount, width - 1)
    if direction == "LEFT":
        return xp.where(within, x << amount, 0)
    return xp.where(within | (x < 0), x >> amount, 0)
