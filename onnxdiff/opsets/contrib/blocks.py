"""Weights that are quantized in blocks and packed into bytes, the first code in the low bits."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxdiff.opsets.contrib.body import Body, Uncovered, Value, require
from onnxdiff.opsets.contrib.registry import definition
from onnxdiff.opsets.types import Shape

_FLOAT, _INT32, _UINT8, _UINT4 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8, TensorProto.UINT4

# The codes of bitsandbytes. In its FP4 the high bit is the sign.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def codes_in_a_byte(bits: int) -> NDArray[np.int64]:
    """A row for each byte."""
    if bits not in (2, 4, 8):
        raise Uncovered(f"{bits} bits are not covered")
    return np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1


def require_covered(weight_shape: Shape, *, is_reordered: bool) -> None:
    """Of a MatMulNBits. `is_reordered` is for g_idx beside packed zero points."""
    if 0 in weight_shape:
        raise Uncovered("an empty weight is not covered")
    if is_reordered:
        raise Uncovered("beside g_idx, onnxruntime's CPU kernel ignores packed zero points")


def _unpacked(op: Body, packed: Value, table: NDArray[Any]) -> Value:
    """The row of the table for each byte, along a new last axis."""
    return op.Gather(op.constant(table, np.float32), packed.to(_INT32))


def _first(x: Value, count: int, of: int, axis: int = -1) -> Value:
    return x if count == of else x.slice(0, count, axis)


def _product_shapes(op: Body, a: Value, *inputs: Value | None, N: int, **attributes: Any) -> Value:
    return op.Reshape(a, op.vector(op.Shape(a, end=-1), N))


@definition("MatMulNBits", shapes=_product_shapes, weight_prepacked=0)
def matmul_n_bits(
    op: Body,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    g_idx: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` allows a runtime to compute with less precision. Standard operators cannot say so."""
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    blocks = -(-K // block_size)
    is_packed = zero_points is None or zero_points.elem_type == _UINT8
    require_covered(b.shape or (), is_reordered=bool(g_idx and zero_points and is_packed))
    weights = None
    if op.opset >= 21 and is_packed and not g_idx:
        weights = _dequantized_by_operator(op, b, scales, zero_points, (N, blocks, block_size), bits)
    if weights:
        weights = _first(weights, K, blocks * block_size)
    else:
        codes = _unpacked(op, b, codes_in_a_byte(bits) - (0 if zero_points else 2 ** (bits - 1)))
        offsets = zero_points and _offsets(op, zero_points, N, blocks, bits)
        if g_idx:
            factors, offsets = (
                x and op.Gather(x.reshape(N, blocks), g_idx.slice(0, K, 0), axis=1)
                for x in (scales.wide, offsets)
            )
            weights = (_first(codes.reshape(N, -1), K, blocks * block_size) - offsets) * factors
        else:
            factors, offsets = (x and x.reshape(N, blocks, 1) for x in (scales.wide, offsets))
            weights = ((codes.reshape(N, blocks, block_size) - offsets) * factors).reshape(N, -1)
            weights = _first(weights, K, blocks * block_size)
    return op.MatMul(a, weights.like(a).transpose(1, 0)) + bias


def _offsets(op: Body, zero_points: Value, rows: int, blocks: int, bits: int) -> Value:
    """As floats. Each row of packed ones fills whole bytes."""
    if zero_points.elem_type != _UINT8:
        return zero_points.wide
    table = codes_in_a_byte(bits)
    listed = -(-blocks // table.shape[1]) * table.shape[1]
    return _first(_unpacked(op, zero_points, table).reshape(rows, listed), blocks, listed)


def _dequantized_by_operator(
    op: Body, b: Value, scales: Value, zero_points: Value | None, shape: tuple[int, int, int], bits: int
) -> Value | None:
    """None unless the codes can be had in a type of their own, which runtimes keep as small as they are."""
    rows, blocks, block_size = shape
    if bits == 8:
        codes = b.reshape(rows, blocks * block_size)
        offsets = (zero_points or op.constant(np.full((rows, blocks), 128, np.uint8))).reshape(rows, blocks)
    elif bits == 4 and b.weight and (zero_points is None or zero_points.weight):
        codes = op.constant(b.weight.view(_UINT4, (rows, blocks * block_size)))
        if not (zero_points and zero_points.weight):
            offsets = op.constant(np.full((rows, blocks), 8, ml_dtypes.uint4))
        elif blocks % 2:  # Each row ends in a spare code, for which the standard type has no room.
            spare = codes_in_a_byte(4)[zero_points.weight.array()].reshape(rows, blocks + 1)
            offsets = op.constant(spare[:, :blocks], ml_dtypes.uint4)
        else:
            offsets = op.constant(zero_points.weight.view(_UINT4, (rows, blocks)))
    else:
        return None
    y = op.DequantizeLinear(codes, scales.reshape(rows, blocks), offsets, axis=1, block_size=block_size)
    y.elem_type = scales.elem_type
    return y


@definition("MatMulBnb4", shapes=_product_shapes, transB=1, training_mode=0)
def matmul_bnb4(
    op: Body, a: Value, b: Value, absmax: Value, *, K: int, N: int, block_size: int, quant_type: int
) -> Value:
    """Here the first code is in the high bits, and blocks run on from one row into the next."""
    require(quant_type in (0, 1) and min(K, N, block_size) > 0, "it has no such quant_type or size")
    values = np.array(_NF4) if quant_type else np.concatenate([_FP4, -_FP4])
    codes = _unpacked(op, b, values[codes_in_a_byte(4)[:, ::-1]])
    count, stored = N * K, N * K + N * K % 2
    if spare := -count % block_size:
        codes = op.Pad(codes.reshape(-1), [0, count + spare - stored])
    weights = codes.reshape(-1, block_size) * absmax.wide.reshape(-1, 1)
    weights = weights.reshape(-1).slice(0, count, 0) if spare else weights
    return op.MatMul(a, weights.reshape(N, K).like(a).transpose(1, 0))


def _gather_shapes(
    op: Body, data: Value, indices: Value, scales: Value, *inputs: Any, gather_axis: int, **attributes: Any
) -> Value:
    """The last size depends on whether the data is packed, which only its type tells."""
    rows = op.Gather(data, indices, axis=gather_axis).like(scales)
    return op.Compress(rows, op.Shape(data).to(TensorProto.BOOL), axis=-1)


@definition("GatherBlockQuantized", shapes=_gather_shapes)
def gather_block_quantized(
    op: Body,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are picked are unpacked."""
    rank = data.rank
    require(
        -rank <= min(gather_axis, quantize_axis) and max(gather_axis, quantize_axis) < rank, "no such axis"
    )
    if data.elem_type not in (_UINT8, _UINT4, TensorProto.INT4):
        raise Uncovered("only data of 4-bit or packed integers is covered")
    require(block_size > 0, "block_size must be positive")
    picked, blocked = gather_axis % rank, quantize_axis % rank
    is_packed = data.elem_type == _UINT8
    if is_packed and (picked or blocked != rank - 1 or rank < 2):
        raise Uncovered("packed data is covered when it is gathered on the first axis, in blocks on the last")
    count = data.fixed_size(picked)
    # An index that is out of range gives zeros.
    inside = op.Min(op.Max(indices, indices.number(-count)), indices.number(count - 1))
    rows = inside
    if picked == blocked:
        rows = op.Where(inside < 0, inside + count, inside) // block_size
    later = rank - 1 - picked
    is_inside = op.Equal(inside, indices).to(_FLOAT)
    factors = op.Gather(scales, rows, axis=picked).wide
    factors *= op.Unsqueeze(is_inside, list(range(-later, 0))) if later else is_inside
    codes = _picked_codes(op, data, inside, picked, bits, indices.rank)
    offsets: Value | int = 2 ** (bits - 1) if is_packed else 0
    length = data.fixed_size(blocked) * (8 // bits if is_packed else 1)
    owners = None if picked == blocked else op.iota(length) // block_size
    place = blocked - rank if blocked > picked else blocked

    def spread(parameter: Value) -> Value:
        return op.Gather(parameter, owners, axis=place) if owners else parameter

    if zero_points:
        offsets = spread(_picked_codes(op, zero_points, rows, picked, bits, indices.rank))
    return ((codes - offsets) * spread(factors)).like(scales)


def _picked_codes(op: Body, data: Value, indices: Value, axis: int, bits: int, rank: int) -> Value:
    """Gather takes no 4-bit type, so it reads such a weight as bytes wherever its rows are whole ones.

    `rank` is that of the indices.
    """
    if data.elem_type == _UINT8:
        table, packed = codes_in_a_byte(bits), data
    elif data.weight and axis < data.rank - 1 and data.fixed_size(-1) % 2 == 0:
        dims = [data.fixed_size(place) for place in range(data.rank)]
        table, packed = codes_in_a_byte(4), op.constant(data.weight.view(_UINT8, [*dims[:-1], dims[-1] // 2]))
        table = table if data.elem_type == _UINT4 else (table ^ 8) - 8
    else:
        return op.Gather(data.to(TensorProto.INT8), indices, axis=axis).to(_FLOAT)
    rows = op.Gather(packed, indices, axis=axis)
    if table.shape[1] == 1:
        return rows.to(_FLOAT)
    width = packed.fixed_size(-1) * table.shape[1]
    return _unpacked(op, rows, table).reshape(*[0] * (rank + data.rank - 2), width)
