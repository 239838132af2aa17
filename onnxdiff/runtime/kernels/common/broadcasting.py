"""Operators that broadcast their inputs, and how they do so before opset 7."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.checks import check_broadcast, check_one_shape
from onnxdiff.runtime.kernels.common.estimates import broadcast_shape, nbytes
from onnxdiff.runtime.registry import Array, Function, Namespace, kernel


def _broadcast_size(*inputs: Array, **_: Any) -> float:
    # Most nodes are cleared by a bound that is quicker to work out than the shape.
    bound = inputs[-1].dtype.itemsize
    for x in inputs:
        bound *= x.nbytes // x.dtype.itemsize
    return 0 if bound < 1 << 20 else nbytes(broadcast_shape(*(x.shape for x in inputs)), inputs[-1])


broadcasting_kernel = partial(kernel, size=_broadcast_size)


def register_binary(op_type: str, function: Function) -> Function:
    """Register a kernel from opset 7, and behind the `broadcast` and `axis` attributes before it."""

    @kernel(op_type, until=7)
    def with_old_broadcasting(xp: Namespace, a: Array, b: Array, **attributes: Any) -> Array:
        return function(xp, a, _lined_up(a, b, **attributes))

    return broadcasting_kernel(op_type, since=7)(function)


def _lined_up(a: Array, b: Array, *, broadcast: int, axis: int | None = None) -> Array:
    # onnx's own Softplus-1 adds a scalar without asking to broadcast.
    if not broadcast and b.size != 1:
        check_one_shape((a, b))
    if axis is not None and b.size != 1:
        trailing = a.ndim - checked_axis(axis, a.ndim) - b.ndim
        if trailing < 0:
            raise ValueError(f"shape {b.shape} does not fit in {a.shape} from axis {axis}")
        b = b.reshape(b.shape + (1,) * trailing)
    check_broadcast("B", b, a.shape)
    return b
