"""Matrix products and determinants."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_below, check_broadcast, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import (
    PER_NODE,
    WITHOUT_BLAS,
    broadcast_shape,
    elements,
    nbytes,
)
from onnxdiff.runtime.kernels.common.numeric import HALF_TYPES, in_float32, is_integer, narrow, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# By default no intermediate may outgrow the operands, which can leave one loop over every index.
_EINSUM_ORDER = ("greedy", 1 << 28)
# Per block of a weight, at least: BLAS repacks the other matrix for each.
_COLUMNS = 1024


def check_multipliable(a: Array, b: Array) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")


def _product_shape(a: Array, b: Array) -> list[int]:
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return [*broadcast_shape(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns]


def _slowness(x: Array) -> int:
    return WITHOUT_BLAS if is_integer(x) and x.dtype.itemsize > 1 else 1


def matmul_size(a: Array, b: Array, *_: Array) -> float:
    return nbytes(_product_shape(a, b))


def matmul_flops(a: Array, b: Array, *_: Array) -> float:
    return math.prod(_product_shape(a, b)) * a.shape[-1] * _slowness(a)


@kernel("MatMul", size=matmul_size, flops=matmul_flops)
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    check_multipliable(a, b)
    if a.dtype in HALF_TYPES:
        return matmul(xp, widen(a), b).astype(a.dtype)
    if a.ndim > 2 and b.ndim == 2:
        # One tall product reads the weight once, where a stack would read it once per matrix.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return product(xp, rows, b).reshape(*a.shape[:-1], b.shape[1])
    return product(xp, _with_unit_stride(xp, a), _with_unit_stride(xp, b))


def product(xp: Namespace, a: Array, b: Array) -> Array:
    """`a @ b`, where `b` may still be of a half type."""
    if b.dtype in HALF_TYPES:
        if not a.ndim == b.ndim == 2:
            return xp.matmul(a, widen(b))
        # Widened whole, the table of a vocabulary would take gigabytes.
        y = xp.empty((len(a), b.shape[1]), a.dtype)
        for (columns,) in blocks(xp, b.shape[1:], len(b), _COLUMNS):
            y[:, columns] = product(xp, a, widen(b[:, columns]))
        return y
    # For two or three rows, BLAS takes longer to repack `b` than to read it once for each.
    if xp is np and a.ndim == b.ndim == 2 and len(a) in (2, 3):
        return np.matmul(a[:, None], b)[:, 0]
    return xp.matmul(a, b)


def _with_unit_stride(xp: Namespace, x: Array) -> Array:
    """NumPy before 2.3 leaves BLAS for a plain loop when neither rows nor columns are contiguous."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else xp.ascontiguousarray(x)


def _gemm_size(a: Array, b: Array, *_: Array, transA: int, transB: int, **__: Any) -> float:
    return a.nbytes / a.shape[-2 if transA else -1] * b.shape[0 if transB else 1]


def _gemm_flops(a: Array, b: Array, *_: Array, transB: int, **__: Any) -> float:
    return elements(a) * b.shape[0 if transB else 1] * _slowness(a)


@kernel("Gemm", size=_gemm_size, flops=_gemm_flops)
def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
    call: Call,
) -> Array:
    check_rank("A", a, 2 if call.version < 29 else 1, or_more=call.version >= 29)
    check_rank("B", b, 2)
    y = matmul(xp, widen(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a), b.T if transB else b)
    if alpha != 1:
        y = y * _factor(alpha, y)
    if c is not None and beta != 0:
        (check_broadcast if broadcast else check_shape)("C", c, y.shape)
        addend = widen(c) if beta == 1 else widen(c) * _factor(beta, c)
        y = xp.add(y, addend, out=y if y.dtype == addend.dtype else None)
    return narrow(y, a.dtype)


def _factor(value: float, operand: Array) -> float | Array:
    """A whole factor keeps integers out of floating point, which would round those above 2**53."""
    if is_integer(operand) and float(value).is_integer():
        return np.int64(value).astype(operand.dtype)
    return value


@kernel("GroupedMatMul", since=29, host_inputs=(2,))
@in_float32
def grouped_matmul(
    xp: Namespace, x: Array, weights: Array, group_indices: Array, bias: Array = None, *, transB: int
) -> Array:
    check_rank("input", x, 2)
    check_rank("weights", weights, 3)
    check_rank("group_indices", group_indices, 2)
    weights = weights.swapaxes(1, 2) if transB else weights
    check_shape("input", x, (len(group_indices), weights.shape[1]))
    check_shape("bias", bias, weights.shape[::2])
    check_below("group_indices", group_indices, len(weights))
    y = xp.empty((*group_indices.shape, weights.shape[2]), x.dtype)
    for group in np.unique(group_indices).tolist():
        rows, selections = (xp.asarray(index) for index in np.nonzero(group_indices == group))
        part = product(xp, x[rows], weights[group])
        y[rows, selections] = part if bias is None else part + bias[group]
    return y


def _einsum_size(*inputs: Array, equation: str) -> float:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    stacks = []
    for term, x in zip(terms.split(","), inputs, strict=True):
        front, _, back = term.partition("...")
        sizes.update(zip(front, x.shape, strict=False))
        sizes.update(zip(reversed(back), reversed(x.shape), strict=False))
        stacks.append(x.shape[len(front) : len(x.shape) - len(back)])
    kept = [size for label, size in sizes.items() if (label in result if arrow else terms.count(label) == 1)]
    return nbytes([*broadcast_shape(*stacks), *kept], inputs[0])


def _einsum_flops(*inputs: Array, equation: str) -> float:
    if (bound := math.prod(map(elements, inputs))) < PER_NODE:
        return bound
    blanks = (np.broadcast_to(0.0, x.shape) for x in inputs)
    if "..." not in equation.partition("->")[2]:
        equation = equation.replace("->", "->...")
    _, account = np.einsum_path(equation, *blanks, optimize=_EINSUM_ORDER)
    return float(re.findall(r"Optimized FLOP count: *(\S+)", account)[0]) / 2 * _slowness(inputs[0])


@kernel("Einsum", since=12, size=_einsum_size, flops=_einsum_flops)
@in_float32
def einsum(xp: Namespace, *operands: Array, equation: str) -> Array:
    order = _EINSUM_ORDER if len(operands) > 1 else False
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if arrow and "..." in terms and "..." not in output:
        # NumPy will not sum over an ellipsis.
        kept = xp.einsum(f"{terms}->...{output}", *operands, optimize=order)
        return kept.sum(axis=tuple(range(kept.ndim - len(output))))
    return xp.einsum(terms + arrow + output, *operands, optimize=order)


@kernel("Det", since=11, flops=lambda x: elements(x) * x.shape[-1] / 3)
@in_float32
def determinant(xp: Namespace, x: Array) -> Array:
    check_rank("X", x, 2, or_more=True)
    check_shape("X", x, (*x.shape[:-1], x.shape[-2]))
    return xp.linalg.det(x)
