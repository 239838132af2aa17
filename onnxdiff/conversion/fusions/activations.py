"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from onnxdiff.conversion.fusions.found import Found
from onnxdiff.conversion.fusions.pattern import Number, Pattern, Value, either
from onnxdiff.conversion.fusions.registry import Check, Replacement, fusion
from onnxdiff.inputs.edge_cases import EdgeCase


def _activation(op_type: str, **attributes: Any) -> Check:
    """The numbers of the pattern become attributes too."""

    def check(found: Found) -> Replacement:
        if found.in_order("Log"):
            found.undefined_on |= EdgeCase.LARGE  # There, 1 + Exp has lost all that Softplus keeps.
        numbers = {name: number.value for name, number in found.numbers.items() if number.value != 1}
        return lambda edit: getattr(edit.at(edit.target_opset), op_type)(
            found.operand(edit, "x"), **attributes, **numbers
        )

    return check


@fusion("Gelu", since=20, around=["Erf"], check=_activation("Gelu"))
def erf_gelu(op: Pattern, x: Value) -> Value:
    by_erfc = x * 0.5 * (1 - op.Erf(-x / math.sqrt(2)))
    return either(x * 0.5 * (1 + op.Erf(x / math.sqrt(2))), by_erfc)


@fusion("Gelu", since=20, around=["Tanh"], check=_activation("Gelu", approximate="tanh"))
def tanh_gelu(op: Pattern, x: Value) -> Value:
    return x * 0.5 * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@fusion("HardSwish", since=14, around=["Clip", "HardSigmoid", "Max", "Min"], check=_activation("HardSwish"))
def hard_swish(op: Pattern, x: Value) -> Value:
    def clipped(y: Value, top: float) -> Value:
        by_steps = op.Min(either(op.Relu(y), op.Max(y, 0)), top), op.Max(op.Min(y, top), 0)
        return either(op.Clip(y, min=0, max=top), op.Clip(op.Relu(y), min=0, max=top), *by_steps)

    gate = either(op.HardSigmoid(x, alpha=1 / 6, beta=0.5), clipped(x / 6 + 0.5, 1))
    return either(x * gate, x * clipped(x + 3, 6) / 6)


@fusion("Mish", since=18, around=["Tanh"], check=_activation("Mish"))
def mish(op: Pattern, x: Value) -> Value:
    return x * op.Tanh(either(op.Softplus(x), op.Log(1 + op.Exp(x))))


@fusion("Swish", since=24, around=["Sigmoid", "Exp"], check=_activation("Swish"))
def swish(op: Pattern, x: Value, alpha: Number) -> Value:
    return either(x * op.Sigmoid(alpha * x), x / (1 + op.Exp(-alpha * x)))
