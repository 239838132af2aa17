"""Products with weights that are quantized in blocks. Only a few rows of one are ever dequantized."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxdiff.opsets.contrib.blocks import codes_in_a_byte, require_covered
from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_shape
from onnxdiff.runtime.kernels.common.estimates import elements, nbytes
from onnxdiff.runtime.kernels.common.numeric import narrow, widen
from onnxdiff.runtime.registry import Array, Namespace, kernel

_INT8_ACTIVATIONS = 4
_INT8_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _size(a: Array, *_: Any, N: int, **__: Any) -> float:
    return nbytes([*a.shape[:-1], N])


def _flops(a: Array, *_: Any, N: int, **__: Any) -> float:
    return elements(a) * N


@kernel("MatMulNBits", domain=CONTRIB_DOMAIN, size=_size, flops=_flops)
def matmul_n_bits(
    xp: Namespace,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array = None,
    g_idx: Array = None,
    bias: Array = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
    accuracy_level: int,
) -> Array:
    if min(K, N, block_size) < 1 or a.shape[-1:] != (K,) or b.dtype != np.uint8:
        raise ValueError(f"it multiplies rows of K={K} by a weight of uint8, in blocks of a positive size")
    is_packed = zero_points is None or zero_points.dtype == np.uint8
    require_covered(b.shape, is_reordered=is_packed and zero_points is not None and g_idx is not None)
    table, count = xp.asarray(codes_in_a_byte(bits).astype(np.float32)), -(-K // block_size)
    check_shape("the weight", b, (N, count, block_size * bits // 8))
    scales, rows = widen(scales).reshape(N, count), widen(a).reshape(-1, K)
    if zero_points is None:
        offsets, table = None, table - 2 ** (bits - 1)
    elif is_packed:
        offsets = table[zero_points].reshape(N, -1)[:, :count]
    else:
        offsets = widen(zero_points).reshape(N, count)
    if g_idx is not None and not 0 <= int(g_idx.min()) <= int(g_idx.max()) < count:
        raise ValueError("g_idx names a block that there is not")
    has_int8_kernel = bits > 2 and block_size in _INT8_BLOCK_SIZES and is_packed and g_idx is None
    if accuracy_level == _INT8_ACTIVATIONS and has_int8_kernel:
        rows = _as_int8_holds_them(xp, rows, count, block_size)

    y = xp.empty((len(rows), N), rows.dtype)
    for (part,) in blocks(xp, [N], K, at_least=min(4 * len(rows), 512)):
        weights = table.take(b[part], axis=0).reshape(-1, count, block_size)
        y[:, part] = rows @ _dequantized(weights, scales, offsets, part, g_idx, K).T
    if bias is not None:
        check_shape("the bias", bias, (N,))
        y += widen(bias)
    return narrow(y.reshape(*a.shape[:-1], N), a.dtype)


def _dequantized(codes: Array, scales: Array, offsets: Array, part: slice, g_idx: Array, K: int) -> Array:
    """The codes are those of that part of the rows, in blocks. They are overwritten."""
    owners = slice(None)
    if g_idx is not None:
        codes, owners = codes.reshape(len(codes), -1, 1)[:, :K], g_idx[:K]
    if offsets is not None:
        codes -= offsets[part, owners, None]
    codes *= scales[part, owners, None]
    return codes.reshape(len(codes), -1)[:, :K]


def _as_int8_holds_them(xp: Namespace, rows: Array, count: int, block_size: int) -> Array:
    """At that accuracy_level, onnxruntime quantizes each block of the activations too."""
    padded = xp.zeros((len(rows), count * block_size), rows.dtype)
    padded[:, : rows.shape[1]] = rows
    blocked = padded.reshape(len(rows), count, block_size)
    largest = xp.abs(blocked).max(axis=2, keepdims=True)
    blocked[...] = xp.rint(blocked * xp.where(largest > 0, 127 / largest, 0)) * (largest / 127)
    return padded[:, : rows.shape[1]]
