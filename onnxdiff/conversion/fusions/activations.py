"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from onnxdiff.conversion.fusions.pattern import Pattern, Value
from onnxdiff.conversion.fusions.registry import Check, Found, Replacement, fusion


def _activation(op_type: str, opset: int, **attributes: Any) -> Check:
    def check(found: Found) -> Replacement:
        return lambda edit: getattr(edit.at(opset), op_type)(found.operand(edit, "x"), **attributes)

    return check


@fusion("Gelu", since=20, after=["Erf"], check=_activation("Gelu", 20))
def erf_gelu(op: Pattern, x: Value) -> Value:
    return x * 0.5 * (1 + op.Erf(x / math.sqrt(2)))


@fusion("Gelu", since=20, after=["Tanh"], check=_activation("Gelu", 20, approximate="tanh"))
def tanh_gelu(op: Pattern, x: Value) -> Value:
    return x * 0.5 * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
