"""The Gelu family, and the activations that are fused into other operators."""

from __future__ import annotations

from collections.abc import Sequence

from onnxdiff.opsets.contrib.body import Body, Uncovered, Value, require
from onnxdiff.opsets.contrib.registry import definition, like_first_input

# The attributes that an activation's parameters stand for, in order.
_PARAMETERS = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}


def parameter_names(activation: str) -> Sequence[str]:
    if activation and activation not in _PARAMETERS:
        raise Uncovered(f"the activation {activation} is not covered")
    return _PARAMETERS.get(activation, ())


def activate(op: Body, x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    names = parameter_names(activation)
    given = [value for value in parameters if value is not None]
    require(len(given) == len(names), f"its activation takes {len(names)} parameters, not {len(given)}")
    match activation:
        case "":
            return x
        case "Clip":
            return op.Clip(x, *map(x.number, given))
        case "ScaledTanh" | "ParametricSoftplus":
            return op.add("Tanh" if activation == "ScaledTanh" else "Softplus", x * given[1]) * given[0]
    return getattr(op, activation)(x, **dict(zip(names, given, strict=True)))


@definition("Gelu")
def gelu(op: Body, x: Value) -> Value:
    return op.Gelu(x)


@definition("BiasGelu", shapes=like_first_input)
def bias_gelu(op: Body, a: Value, b: Value) -> Value:
    return op.Gelu(a + b)


@definition("FastGelu", shapes=like_first_input)
def fast_gelu(op: Body, x: Value, bias: Value | None) -> Value:
    return op.Gelu(x + bias, approximate="tanh")


@definition("QuickGelu", shapes=like_first_input)
def quick_gelu(op: Body, x: Value, *, alpha: float = 1.702) -> Value:
    return (x.wide * op.Sigmoid(x.wide * alpha)).like(x)


@definition("BiasSplitGelu")
def bias_split_gelu(op: Body, x: Value, bias: Value) -> Value:
    left, right = op.Split(x + bias, axis=-1, num_outputs=2, outputs=2)
    return left * op.Gelu(right)


@definition("BiasAdd", shapes=like_first_input)
def bias_add(op: Body, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip
