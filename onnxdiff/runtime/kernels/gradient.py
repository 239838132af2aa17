"""The Gradient operator: reverse-mode differentiation through the operators of dense networks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdiff.model import Node, Scope
from onnxdiff.opsets import traits
from onnxdiff.runtime.kernels.common.numeric import widen
from onnxdiff.runtime.kernels.training import TRAINING_DOMAIN
from onnxdiff.runtime.registry import Array, Namespace, kernel


def _matmul(node: Node, slope: Array, y: Array, a: Array, b: Array) -> tuple[Array, ...]:
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    slope = slope.reshape(*stack, left.shape[-2], right.shape[-1])
    by_right = left.mT @ slope
    return slope @ right.mT, by_right[..., 0] if b.ndim == 1 else by_right


def _gemm(node: Node, slope: Array, y: Array, a: Array, b: Array, c: Array = None) -> tuple[Array, ...]:
    def turned(x: Array, flag: str) -> Array:
        return x.mT if node.attribute(flag) and x.ndim > 1 else x

    by_a, by_b = _matmul(node, slope * node.attribute("alpha"), y, turned(a, "transA"), turned(b, "transB"))
    by_a = turned(by_a, "transA") if a.ndim > 1 else by_a
    return by_a, turned(by_b, "transB"), slope * node.attribute("beta")


def _reduction(node: Node, slope: Array, y: Array, x: Array, axes: Array = None) -> tuple[Array, ...]:
    if y.ndim < x.ndim:
        listed = node.attribute("axes", []) if axes is None else axes.tolist()
        slope = np.expand_dims(slope, tuple(listed or range(x.ndim)))
    return (np.broadcast_to(slope, x.shape) * (y.size / x.size if node.op_type == "ReduceMean" else 1),)


def _transpose(node: Node, slope: Array, y: Array, x: Array) -> tuple[Array, ...]:
    return (slope.transpose(np.argsort(order)) if (order := node.attribute("perm")) else slope.T,)


# Given the node, the slope at its output, that output and its inputs: the slopes at its first inputs.
_DERIVATIVES: dict[str, Callable[..., tuple[Array, ...]]] = {
    "Add": lambda node, slope, y, a, b: (slope, slope),
    "Sub": lambda node, slope, y, a, b: (slope, -slope),
    "Mul": lambda node, slope, y, a, b: (slope * b, slope * a),
    "Div": lambda node, slope, y, a, b: (slope / b, -slope * y / b),
    "Pow": lambda node, slope, y, a, b: (slope * b * a ** (b - 1), slope * y * np.log(a)),
    "Neg": lambda node, slope, y, x: (-slope,),
    "Abs": lambda node, slope, y, x: (slope * np.sign(x),),
    "Exp": lambda node, slope, y, x: (slope * y,),
    "Log": lambda node, slope, y, x: (slope / x,),
    "Sqrt": lambda node, slope, y, x: (slope / (2 * y),),
    "Relu": lambda node, slope, y, x: (slope * (x > 0),),
    "Sigmoid": lambda node, slope, y, x: (slope * y * (1 - y),),
    "Tanh": lambda node, slope, y, x: (slope * (1 - y * y),),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "ReduceSum": _reduction,
    "ReduceMean": _reduction,
    "Transpose": _transpose,
    "Shape": lambda *_: (),
    **dict.fromkeys(traits.RESHAPING, lambda node, slope, y, x, *_: (slope.reshape(x.shape),)),
}


@kernel("Gradient", domain=TRAINING_DOMAIN, host_only=True)
def gradient(
    xp: Namespace, *inputs: Array, xs: list[str], y: str, zs: Any = (), frame: Any, scope: Scope
) -> tuple[Array, ...]:
    """The slopes of the sum of `y`, when `xs` and `zs` take the values of the inputs."""
    given = dict(zip([*xs, *zs], inputs, strict=True))
    plan, needed, instructions = frame.plan(scope), {y}, []
    for instruction in reversed(plan.instructions):
        if any(name in needed and name not in given for name in instruction.node.outputs):
            needed.update(instruction.node.reads)
            instructions.append(instruction)
    values, varying = plan.constants | given, set(xs)
    for instruction in reversed(instructions):
        read = {name: values[name] for name in instruction.node.reads if name in values}
        inner = replace(frame, values=read, observed=False)
        values.update(zip(instruction.node.outputs, inner.perform(instruction), strict=True))
        if not varying.isdisjoint(instruction.node.reads):
            varying.update(instruction.node.outputs)

    def value(name: str) -> Array:
        return widen(frame.run.device.to_host(values[name])) if name else None

    slopes = {y: np.ones_like(value(y))}
    for node in (instruction.node for instruction in instructions):
        if not any(name in slopes and name in varying for name in node.outputs):
            continue
        if node.domain or node.op_type not in _DERIVATIVES or node.attribute("broadcast"):
            raise ValueError(f"the bundled runtime cannot differentiate {node.op_type}, at {node.where}")
        output = node.outputs[0]
        found = _DERIVATIVES[node.op_type](node, slopes[output], value(output), *map(value, node.inputs))
        for name, slope in zip(node.inputs, found, strict=False):
            if name in varying:
                slopes[name] = slopes.get(name, 0) + _unbroadcast(np.asarray(slope), values[name].shape)
    return tuple(np.asarray(slopes.get(name, np.zeros(given[name].shape)), given[name].dtype) for name in xs)


def _unbroadcast(slope: Array, shape: tuple[int, ...]) -> Array:
    sizes = (1,) * (slope.ndim - len(shape)) + shape
    return slope.sum(axis=tuple(axis for axis, size in enumerate(sizes) if size == 1)).reshape(shape)
