"""Reading a quantized weight as the numbers that it stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.opsets import traits


@dataclass(frozen=True, slots=True)
class Linear:
    """(value - zero point) * scale, for the whole tensor, for each channel or for each block."""

    shape: tuple[int, ...]
    values: Callable[[int, int], NDArray[Any]]
    scale: NDArray[Any]
    zero_point: NDArray[Any]
    axis: int
    block: int

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = self.values(start, stop).astype(np.float32)
        if self.scale.size == 1:
            return (values - self.zero_point.item()) * self.scale.item()
        inner, size = math.prod(self.shape[self.axis + 1 :]), self.shape[self.axis]
        rows, within = np.divmod(np.arange(start, start + values.size), inner)
        outer, channel = np.divmod(rows, size)
        at = channel
        if self.block:
            at = (outer * -(-size // self.block) + channel // self.block) * inner + within
        zero_point = self.zero_point[at] if self.zero_point.size > 1 else self.zero_point
        return (values - zero_point) * self.scale[at]


@dataclass(frozen=True, slots=True)
class PackedBlocks:
    """The matrix of onnxruntime's MatMulNBits: each column in blocks of a few bits a value."""

    values: Constant
    scale: Constant
    zero_point: Constant | None
    shape: tuple[int, int]
    bits: int

    def array(self) -> NDArray[Any]:
        rows, columns = self.shape
        scale = self.scale.array().astype(np.float32).reshape(columns, -1, 1)
        zero: Any = 1 << (self.bits - 1)
        if self.zero_point:
            zero = self.zero_point.array()
            zero = self._unpacked(zero) if zero.dtype == np.uint8 else zero.reshape(columns, -1)
            zero = zero[:, : scale.shape[1], None].astype(np.float32)
        values = self._unpacked(self.values.array()).reshape(columns, scale.shape[1], -1).astype(np.float32)
        values -= zero
        values *= scale
        return values.reshape(columns, -1)[:, :rows].T

    def _unpacked(self, packed: NDArray[Any]) -> NDArray[Any]:
        shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
        return ((packed[..., None] >> shifts) & ((1 << self.bits) - 1)).reshape(self.shape[1], -1)


def quantization_of(constant: Constant) -> Linear | PackedBlocks | None:
    """How the nodes that read the constant turn it into real numbers, if they do."""
    if not constant.is_readable:
        return None
    for user, slot in constant.uses:
        is_direct = True
        while user.operator in traits.MOVES_FIRST_INPUT and slot == 0 and len(user.uses) == 1:
            (user, slot), is_direct = user.uses[0], False
        if (user.operator, slot) == ("MatMulNBits", 1) and is_direct:
            return _packed_blocks(constant, user)
        places = traits.QUANTIZED_INPUTS.get((user.operator, slot))
        found = _linear(constant, user, places, _number(user, "block_size", 0)) if places else None
        if found and (is_direct or found.scale.size == 1):
            return found
    return None


def layer_quantization(constant: Constant) -> Linear | None:
    """For the bias of a quantized layer, the weights of a quantized LSTM, and embedding tables."""
    for user, slot in constant.uses[:1] if constant.is_readable else ():
        if (user.operator, slot) in traits.QUANTIZED_BIASES:
            return _bias(constant, user)
        if (user.operator, slot) == ("GatherBlockQuantized", 0) and constant.bits == _number(user, "bits", 4):
            return _linear(
                constant, user, (2, 3, _number(user, "quantize_axis", 1)), _number(user, "block_size", 128)
            )
        if user.operator == "QEmbedLayerNormalization" and 2 <= slot <= 6:
            return _linear(constant, user, (slot + 6, slot + 11, -1), 0)
        if user.operator == "DynamicQuantizeLSTM" and slot in (1, 2) and len(constant.shape) == 3:
            return _gates(constant, _constant_at(user, 6 + 2 * slot), _constant_at(user, 7 + 2 * slot))
    return None


def is_parameter(constant: Constant) -> bool:
    """Whether it is a scale or a zero point."""
    return any((user.operator, slot) in traits.QUANTIZATION_PARAMETERS for user, slot in constant.uses[:1])


def parameters_of(vertices: Iterable[Vertex]) -> set[Constant | None]:
    """The scales and zero points of these nodes, also those that are applied after an integer product."""
    found = set()
    for vertex in vertices:
        operator = vertex.operator
        found |= {
            _constant_at(vertex, slot)
            for slot in range(len(vertex.sources))
            if (operator, slot) in traits.QUANTIZATION_PARAMETERS
        }
        if (operator, None) in traits.QUANTIZATION_PARAMETERS:
            found.add(_scale_after(vertex))
    return found


def is_transposed(constant: Constant) -> bool:
    """Whether it is a matrix that is transposed before use."""
    if len(constant.shape) != 2 or not constant.uses:
        return False
    user, slot = constant.uses[0]
    if user.operator == "DequantizeLinear" and user.uses:
        user, slot = user.uses[0]
    if user.operator == "Transpose":
        return "perm" not in user.attributes.non_default
    return slot == (3 if user.operator == "QGemm" else 1) and bool(_number(user, "transB", 0))


def _linear(
    constant: Constant, user: Vertex, places: tuple[int | None, int, int | None], block: int
) -> Linear | None:
    scale_slot, zero_slot, axis = places
    scale = _scale_after(user) if scale_slot is None else _constant_at(user, scale_slot)
    zero_point = _constant_at(user, zero_slot)
    if scale is None or (zero_point is None and any(user.sources[zero_slot : zero_slot + 1])):
        return None
    shape = constant.shape
    axis = _number(user, "axis", 1) if axis is None else 0 if _number(user, "transB", 0) else axis
    if scale.count != 1:
        if not -len(shape) <= axis < len(shape) or block < 0 or not constant.count:
            return None
        axis %= len(shape)
        expected = constant.count // shape[axis] * -(-shape[axis] // block) if block else shape[axis]
        if scale.count != expected:
            return None
    if zero_point and zero_point.count not in (1, scale.count):
        return None
    zero = zero_point.read(0, zero_point.count) if zero_point else np.zeros(1)
    scales = scale.read(0, scale.count).astype(np.float32)
    return Linear(shape, constant.read, scales, zero.astype(np.float32), axis, block)


def _gates(constant: Constant, scale: Constant | None, zero_point: Constant | None) -> Linear | None:
    """It has a scale for each direction, or one for each column of each."""
    directions, rows, columns = constant.shape
    if not (
        scale
        and zero_point
        and rows
        and zero_point.count == scale.count in (directions, directions * columns)
    ):
        return None
    scales, zeros = (each.read(0, each.count).astype(np.float32) for each in (scale, zero_point))
    axis, block = (0, 0) if scale.count == directions else (1, rows)
    return Linear(constant.shape, constant.read, scales, zeros, axis, block)


def _bias(constant: Constant, user: Vertex) -> Linear | None:
    of_input, of_weight = _constant_at(user, 1), _constant_at(user, 4)
    if not (of_input and of_weight and of_input.count == 1 and constant.shape):
        return None
    if of_weight.count not in (1, constant.shape[-1]):
        return None
    scales = np.float32(of_input.array().item()) * of_weight.read(0, of_weight.count).astype(np.float32)
    return Linear(constant.shape, constant.read, scales, np.zeros(1, np.float32), len(constant.shape) - 1, 0)


def _scale_after(product: Vertex) -> Constant | None:
    """An integer product is cast, then multiplied by the weight's scale or by a product that includes it."""
    for _ in range(3):
        if not product.uses:
            return None
        product, slot = product.uses[0]
        if product.operator == "Mul" and len(product.sources) == 2:
            factor = product.sources[1 - slot]
            if not isinstance(factor, Vertex):
                return _constant_at(product, 1 - slot)
            found = [c for index in (0, 1) if factor.operator == "Mul" and (c := _constant_at(factor, index))]
            return found[0] if len(found) == 1 else None
    return None


def _packed_blocks(constant: Constant, user: Vertex) -> PackedBlocks | None:
    rows, columns, bits, block = (_number(user, name, 4) for name in ("K", "N", "bits", "block_size"))
    scale, zero_point = _constant_at(user, 2), _constant_at(user, 3)
    if not scale or bits not in (2, 4, 8) or min(rows, columns, block) < 1 or any(user.sources[4:5]):
        return None
    blocks = -(-rows // block)
    zero_counts = (columns * -(-blocks * bits // 8), columns * blocks)
    is_whole = constant.count * 8 == columns * blocks * block * bits and scale.count == columns * blocks
    if not is_whole or not constant.is_integral or (zero_point and zero_point.count not in zero_counts):
        return None
    return PackedBlocks(constant, scale, zero_point, (rows, columns), bits)


def _constant_at(vertex: Vertex, slot: int) -> Constant | None:
    source = vertex.sources[slot] if slot < len(vertex.sources) else None
    return source if isinstance(source, Constant) and source.is_readable and source.is_numeric else None


def _number(vertex: Vertex, name: str, default: int) -> int:
    attribute = vertex.attributes.written.get(name)
    return attribute.proto.i if attribute else default
