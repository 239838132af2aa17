"""Softmax and its relatives, and the losses built on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_below, check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.numeric import in_float32, narrow, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# NumPy pays for every row that it reduces, so rows shorter than this are turned into columns first.
_SHORT_ROW = 64


@kernel("Softmax", since=13)
@in_float32
def softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    if not x.size:
        return x
    stacked = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    y = xp.empty(stacked.shape, x.dtype)
    for (rows,) in blocks(xp, y.shape[:1], y[0].size):
        block = stacked[rows].swapaxes(0, 1)
        if y[0].size < _SHORT_ROW:
            block = xp.ascontiguousarray(block)
        terms = block - _peaks(xp, block)
        xp.exp(terms, out=terms)
        xp.divide(terms, terms.sum(axis=0), out=y[rows].swapaxes(0, 1))
    return y.reshape(x.shape)


def _peaks(xp: Namespace, x: Array) -> Array:
    """The largest along the first axis. Where that is contiguous, NumPy finds its place much sooner."""
    if xp is np and x.strides[0] == x.itemsize and x.shape[2] == 1:
        rows = x[..., 0].T
        return rows[np.arange(len(rows)), rows.argmax(axis=1), None]
    return x.max(axis=0)


@kernel("LogSoftmax", since=13)
@in_float32
def log_softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    if not x.size:
        return x
    y = x - x.max(axis=axis, keepdims=True)
    # The peak's own 1 is kept out of the sum, where it would round away the loss of a confident prediction.
    peaks, terms = y == 0, xp.exp(y)
    terms -= peaks
    ties = (peaks.sum(axis=axis, keepdims=True) - 1).astype(y.dtype)
    y -= xp.log1p(terms.sum(axis=axis, keepdims=True) + ties)
    return y


@kernel("Hardmax", since=13)
@in_float32
def hardmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    y = xp.zeros(x.shape, x.dtype)
    if x.size:
        xp.put_along_axis(y, x.argmax(axis=axis, keepdims=True), 1, axis)
    return y


_ALONG_ONE_AXIS = {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}


@kernel(*_ALONG_ONE_AXIS, until=13)
def over_trailing_axes(xp: Namespace, x: Array, *, axis: int, call: Call) -> Array:
    # Version 1 sets no range, and its matrix is well defined with no trailing axes at all.
    if not (call.version == 1 and axis == x.ndim):
        axis = checked_axis(axis, x.ndim)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return _ALONG_ONE_AXIS[call.op_type](xp, rows, axis=1).reshape(x.shape)


@kernel("NegativeLogLikelihoodLoss", since=12)
@in_float32
def negative_log_likelihood(
    xp: Namespace,
    x: Array,
    target: Array,
    weight: Array = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Array:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    check_rank("the input", x, 2, or_more=True)
    check_shape("the target", target, (x.shape[0], *x.shape[2:]))
    check_shape("the weight", weight, x.shape[1:2])
    target = target.astype(xp.int64)
    counted = xp.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    classes = xp.where(counted, target, 0)
    check_below("the target", classes, x.shape[1])
    weights = counted.astype(x.dtype) if weight is None else xp.where(counted, weight[classes], 0)
    loss = xp.where(counted, -xp.take_along_axis(x, classes[:, None], 1)[:, 0] * weights, 0)
    if reduction == "none":
        return loss
    return loss.sum() if reduction == "sum" else loss.sum() / weights.sum()


@kernel("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(xp: Namespace, scores: Array, *rest: Array, **options: Any) -> tuple[Array, Array]:
    log_prob = log_softmax(xp, widen(scores), axis=1)
    loss = negative_log_likelihood(xp, log_prob, *rest, **options)
    return narrow(loss, scores.dtype), narrow(log_prob, scores.dtype)
