"""Small codes packed into bytes or 32-bit words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.numeric import numpy_type
from onnxdiff.runtime.registry import Array, Namespace, kernel


class _Code(NamedTuple):
    """Each `group_size` digits in base `radix` are stored as one number of `width` bits."""

    radix: int
    group_size: int
    width: int

    def groups(self, count: int) -> int:
        return -(-count // self.group_size)

    def words(self, count: int, word_bytes: int) -> int:
        return -(-self.groups(count) * self.width // (8 * word_bytes))

    @property
    def number_type(self) -> np.dtype[np.unsignedinteger]:
        return np.min_scalar_type(self.radix**self.group_size - 1).newbyteorder("<")

    @property
    def place_values(self) -> Array:
        return np.array([self.radix**place for place in range(self.group_size)], self.number_type)


def _code(bits: int | None = None, radix: int | None = None, group_size: int | None = None) -> _Code:
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return _Code(2**bits, 1, bits)
    if bits is None and radix and group_size and 2 <= radix <= 256 and 0 < group_size < 63:
        width = (radix**group_size - 1).bit_length()
        if radix**group_size < 2**63:
            return _Code(radix, group_size, width)
    raise ValueError("give bits from 1 to 8, or a radix from 2 to 256 and a group_size that fits in 63 bits")


def _extended(rows: Array, length: int) -> Array:
    extended = np.zeros((*rows.shape[:-1], length), np.uint8)
    extended[..., : rows.shape[-1]] = rows
    return extended


@kernel("Pack", host_only=True)
def pack(xp: Namespace, x: Array, *, axis: int, output_type: int, **encoding: int) -> Array:
    code, word_type = _code(**encoding), numpy_type(output_type)
    if x.size and int(x.max()) >= code.radix:
        raise ValueError(f"code {x.max()} is not below {code.radix}")
    rows = np.moveaxis(x, checked_axis(axis, x.ndim), -1)
    *outer, count = rows.shape
    groups = code.groups(count)
    digits = _extended(rows, groups * code.group_size).reshape(*outer, groups, code.group_size)
    numbers = (digits * code.place_values).sum(axis=-1, dtype=code.number_type, keepdims=True)
    bits = np.unpackbits(numbers.view(np.uint8), axis=-1, count=code.width, bitorder="little")
    stream = np.packbits(bits.reshape(*outer, groups * code.width), axis=-1, bitorder="little")
    words = _extended(stream, code.words(count, word_type.itemsize) * word_type.itemsize).view(word_type)
    return np.moveaxis(words, -1, axis)


@kernel("Unpack", host_only=True)
def unpack(xp: Namespace, x: Array, count: Array, *, axis: int, **encoding: int) -> Array:
    code, length = _code(**encoding), count.item()
    rows = np.ascontiguousarray(np.moveaxis(x, checked_axis(axis, x.ndim), -1))
    *outer, words = rows.shape
    if length < 0 or words != code.words(length, x.itemsize):
        raise ValueError(f"{words} words do not hold exactly {length} codes")
    groups = code.groups(length)
    stream = np.unpackbits(rows.view(np.uint8), axis=-1, count=groups * code.width, bitorder="little")
    octets = np.packbits(stream.reshape(*outer, groups, code.width), axis=-1, bitorder="little")
    numbers = _extended(octets, code.number_type.itemsize).view(code.number_type)
    if numbers.size and int(numbers.max()) >= code.radix**code.group_size:
        raise ValueError(f"{numbers.max()} is not {code.group_size} digits in base {code.radix}")
    digits = (numbers // code.place_values % np.uint16(code.radix)).astype(np.uint8)
    return np.moveaxis(digits.reshape(*outer, groups * code.group_size)[..., :length], -1, axis)
