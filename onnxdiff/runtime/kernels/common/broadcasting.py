"""Binary operators, and how they broadcast before opset 7."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.checks import demand_broadcast
from onnxdiff.runtime.registry import Array, Function, Namespace, kernel


def register_binary(op_type: str, function: Function) -> Function:
    """Register a kernel from opset 7, and behind the `broadcast` and `axis` attributes before it."""

    @kernel(op_type, until=7)
    def with_old_broadcasting(xp: Namespace, a: Array, b: Array, **attributes: Any) -> Array:
        return function(xp, a, _lined_up(a, b, **attributes))

    return kernel(op_type, since=7)(function)


def _lined_up(a: Array, b: Array, *, broadcast: int, axis: int | None = None) -> Array:
    # onnx's own Softplus-1 adds a scalar without asking to broadcast.
    if not broadcast and b.size != 1:
        demand_one_shape((a, b))
    if axis is not None and b.size != 1:
        trailing = a.ndim - checked_axis(axis, a.ndim) - b.ndim
        if trailing < 0:
            raise ValueError(f"shape {b.shape} does not fit in {a.shape} from axis {axis}")
        b = b.reshape(b.shape + (1,) * trailing)
    demand_broadcast("B", b, a.shape)
    return b


def demand_one_shape(inputs: Sequence[Array]) -> None:
    if any(x.shape != inputs[0].shape for x in inputs):
        raise ValueError("the inputs must have the same shape")
