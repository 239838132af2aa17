"""The arithmetic that a node will take, for operators that can compute for hours on tensors that fit.

Each function takes the node's inputs and attributes, and gives a rough number of multiply-adds.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxdiff.runtime.forecast import convolved, product_shape, register, window_sweeps
from onnxdiff.runtime.kernels.math.matmul import LARGEST_INTERMEDIATE
from onnxdiff.runtime.registry import Array

EFFORTS: dict[str, Callable[..., float]] = {}

PER_NODE = 1 << 18
"""The multiply-adds that fit in the time that it takes to start a kernel."""
PER_BYTE = 4
"""Those that fit in the time that it takes to write a byte."""
# How much slower than BLAS a plain loop over the elements is.
_WITHOUT_BLAS = 32

_effort = partial(register, EFFORTS)


def _size(x: Array) -> int:
    return math.prod(x.shape)


def _slowness(x: Array) -> int:
    return _WITHOUT_BLAS if x.dtype.kind in "iu" and x.dtype.itemsize > 1 else 1


@_effort("MatMul MatMulInteger")
def _product(a: Array, b: Array, *_: Array) -> float:
    return math.prod(product_shape(a, b)) * a.shape[-1] * _slowness(a)


@_effort("QLinearMatMul")
def _quantized_product(*inputs: Array) -> float:
    return _product(inputs[0], inputs[3])


@_effort("Gemm")
def _general_product(a: Array, b: Array, *_: Array, transB: int, **__: Any) -> float:
    return _size(a) * b.shape[0 if transB else 1] * _slowness(a)


@_effort("Einsum")
def _contraction(*inputs: Array, equation: str) -> float:
    if (bound := math.prod(map(_size, inputs))) < PER_NODE:
        return bound
    blanks = (np.broadcast_to(0.0, x.shape) for x in inputs)
    terms, arrow, result = equation.partition("->")
    kept = "..." if arrow and "..." not in result else ""
    _, account = np.einsum_path(
        terms + arrow + kept + result, *blanks, optimize=("greedy", LARGEST_INTERMEDIATE)
    )
    return float(re.findall(r"Optimized FLOP count: *(\S+)", account)[0]) / 2 * _slowness(inputs[0])


@_effort("Det")
def _determinant(x: Array) -> float:
    return _size(x) * x.shape[-1] / 3


@_effort("Conv ConvInteger DeformConv QLinearConv")
def _convolution(*inputs: Array, **attributes: Any) -> float:
    x, w, axes = convolved(*inputs, **attributes)
    # Copying the windows costs as much as several filters do.
    filters = w.shape[0] + _WITHOUT_BLAS * attributes["group"]
    return x.shape[0] * math.prod(axis.count for axis in axes) * math.prod(w.shape[1:]) * filters


@_effort("ConvTranspose")
def _transposed_convolution(x: Array, w: Array, *_: Array, **__: Any) -> float:
    return _size(x) * math.prod(w.shape[1:]) + math.prod(w.shape[2:]) * PER_NODE


@_effort("AveragePool LpPool MaxPool")
def _pooling(x: Array, *, kernel_shape: Sequence[int], call: Any = None, **attributes: Any) -> float:
    axes = window_sweeps(x, kernel_shape, attributes)
    windows = math.prod(x.shape[:2]) * math.prod(axis.count for axis in axes) * _WITHOUT_BLAS
    finds_indices = call and any(call.outputs[1:])
    return (windows + PER_NODE) * math.prod(kernel_shape) if finds_indices else windows * sum(kernel_shape)


@_effort("LRN")
def _local_response(x: Array, *, size: int, **_: Any) -> float:
    return _size(x) * min(size, x.shape[1]) * _WITHOUT_BLAS


@_effort("Attention")
def _attention(q: Array, k: Array, *_: Array, **__: Any) -> float:
    return (2 * _size(q) + _WITHOUT_BLAS * math.prod(q.shape[:-1])) * k.shape[-2]


@_effort("GRU LSTM RNN")
def _recurrence(x: Array, w: Array, r: Array, *_: Array, layout: int = 0, **__: Any) -> float:
    return math.prod(x.shape[:2]) * (_size(w) + _size(r)) + x.shape[layout] * PER_NODE


@_effort("LinearAttention")
def _linear_attention(query: Array, key: Array, value: Array, *_: Array, **attributes: Any) -> float:
    key_width = query.shape[2] / attributes["q_num_heads"]
    return _size(value) * key_width * _WITHOUT_BLAS + query.shape[1] * PER_NODE


@_effort("RoiAlign")
def _aligned(x: Array, rois: Array, *_: Array, sampling_ratio: int, **attributes: Any) -> float:
    bins = attributes["output_height"] * attributes["output_width"]
    return rois.shape[0] * (bins * 4 * sampling_ratio**2 * x.shape[1] * _WITHOUT_BLAS + PER_NODE)


@_effort("MaxRoiPool")
def _pooled_boxes(x: Array, rois: Array, *, pooled_shape: Sequence[int], **_: Any) -> float:
    return rois.shape[0] * math.prod(pooled_shape) * PER_NODE


@_effort("NonMaxSuppression")
def _suppression(boxes: Array, scores: Array, limit: Array, *rest: Array, **_: Any) -> float:
    # A score threshold usually leaves few candidates, and how few is not known yet.
    kept = min(limit.item(), scores.shape[2]) if len(rest) < 2 or rest[1] is None else 0
    return math.prod(scores.shape[:2]) * (kept * kept * _WITHOUT_BLAS + PER_NODE)
