"""DequantizePacked: the block formats of GGUF files.

Each format is a record layout and a function from an array of records to their float32 values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import helper

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.numeric import numpy_type
from onnxdiff.runtime.registry import Array, Namespace, kernel

Decoder = Callable[[Array], Array]

_BLOCKS_PER_PASS = 2048
_HALF = "(1,)<f2"
_NONLINEAR_LEVELS = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8
)
_DOUBLED_FLOAT4 = (2 * np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(float)).astype(
    np.int8
)


class _Format(NamedTuple):
    elements: int
    record: np.dtype[Any]
    decode: Decoder


_FORMATS: dict[str, _Format] = {}


def _format(name: str, elements: int, **fields: int | str) -> Callable[[Decoder], Decoder]:
    """Register a decoder. Each field is a NumPy type, or a number of bytes."""
    record = np.dtype(
        [(key, f"({kind},)u1" if isinstance(kind, int) else kind) for key, kind in fields.items()]
    )

    def register(decode: Decoder) -> Decoder:
        _FORMATS[f"gguf:{name}"] = _Format(elements, record, decode)
        return decode

    return register


def _codes(field: Array, bits: int, run: int) -> Array:
    """Each run of bytes gives the lowest code of every byte, then the next code of every byte, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    codes = field.reshape(len(field), -1, 1, run) >> shifts & (2**bits - 1)
    return codes.reshape(len(field), -1).view(np.int8)


def _scaled(codes: Array, scales: Array) -> Array:
    """The codes of each block in as many equal groups as it has scales, each group times its scale."""
    return codes.reshape(*scales.shape, -1) * scales.astype(np.float32)[..., None]


def _two_level(block: Array, codes: Array, scales: Array, minimums: Array = None) -> Array:
    """Groups have integer scales and minimums, which the block's own two factors multiply."""
    values = _scaled(codes, block["scale"].astype(np.float32) * scales)
    return values if minimums is None else values - _scaled(minimums, block["minimum"]).transpose(0, 2, 1)


@_format("q4_0", 32, scale=_HALF, low=16)
@_format("q4_1", 32, scale=_HALF, offset=_HALF, low=16)
@_format("q5_0", 32, scale=_HALF, high=4, low=16)
@_format("q5_1", 32, scale=_HALF, offset=_HALF, high=4, low=16)
def _four_or_five_bits(block: Array) -> Array:
    codes, middle = _codes(block["low"], 4, 16), 8
    if "high" in block.dtype.names:
        codes, middle = codes | _codes(block["high"], 1, 1) << 4, 16
    if "offset" in block.dtype.names:
        return _scaled(codes, block["scale"]) + block["offset"][..., None]
    return _scaled(codes - middle, block["scale"])


@_format("q8_0", 32, scale=_HALF, codes="32i1")
@_format("q8_1", 32, scale=_HALF, total=_HALF, codes="32i1")
@_format("q8_k", 256, scale="(1,)<f4", codes="256i1", totals=32)
def _eight_bits(block: Array) -> Array:
    return _scaled(block["codes"], block["scale"])


@_format("q1_0", 128, scale=_HALF, codes=16)
def _signs(block: Array) -> Array:
    return _scaled(2 * _codes(block["codes"], 1, 1) - 1, block["scale"])


@_format("q2_0", 64, scale=_HALF, codes=16)
def _two_bits(block: Array) -> Array:
    return _scaled(_codes(block["codes"], 2, 1) - 1, block["scale"])


@_format("tq2_0", 256, codes=64, scale=_HALF)
def _ternary_in_two_bits(block: Array) -> Array:
    return _scaled(_codes(block["codes"], 2, 32) - 1, block["scale"])


@_format("tq1_0", 256, first=32, second=16, third=4, scale=_HALF)
def _ternary_in_fractions(block: Array) -> Array:
    # A byte is a fraction of 256: multiplying by three, with overflow, brings the next digit to the top.
    runs = (("first", 5), ("second", 5), ("third", 4))
    fractions = np.hstack(
        [block[run] * np.uint8(3**place) for run, digits in runs for place in range(digits)]
    )
    return _scaled((fractions.astype(np.int16) * 3 >> 8) - 1, block["scale"])


@_format("q2_k", 256, groups=16, codes=64, scale=_HALF, minimum=_HALF)
def _grouped_two_bits(block: Array) -> Array:
    return _two_level(block, _codes(block["codes"], 2, 32), block["groups"] & 15, block["groups"] >> 4)


@_format("q3_k", 256, high=32, low=64, scales_low=8, scales_high=4, scale=_HALF)
def _grouped_three_bits(block: Array) -> Array:
    codes = _codes(block["low"], 2, 32) | _codes(block["high"], 1, 32) << 2
    scales = _codes(block["scales_low"], 4, 8) | _codes(block["scales_high"], 2, 4) << 4
    return _two_level(block, codes - 4, scales - 32)


@_format("q4_k", 256, scale=_HALF, minimum=_HALF, scales=4, minimums=4, rest=4, low=128)
@_format("q5_k", 256, scale=_HALF, minimum=_HALF, scales=4, minimums=4, rest=4, high=32, low=128)
def _grouped_four_or_five_bits(block: Array) -> Array:
    codes = _codes(block["low"], 4, 32)
    if "high" in block.dtype.names:
        codes |= _codes(block["high"], 1, 32) << 4
    # Eight 6-bit numbers: four fill the low bits of a byte each, and four are split over what is left.
    scales, minimums = (
        np.hstack((block[name] & 63, block[name] >> 6 << 4 | block["rest"] >> shift & 15))
        for name, shift in (("scales", 0), ("minimums", 4))
    )
    return _two_level(block, codes, scales, minimums)


@_format("q6_k", 256, low=128, high=64, scales="16i1", scale=_HALF)
def _grouped_six_bits(block: Array) -> Array:
    codes = _codes(block["low"], 4, 64) | _codes(block["high"], 2, 32) << 4
    return _two_level(block, codes - 32, block["scales"])


@_format("iq4_nl", 32, scale=_HALF, codes=16)
def _nonlinear(block: Array) -> Array:
    return _scaled(_NONLINEAR_LEVELS[_codes(block["codes"], 4, 16)], block["scale"])


@_format("iq4_xs", 256, scale=_HALF, scales_high=2, scales_low=4, codes=128)
def _grouped_nonlinear(block: Array) -> Array:
    scales = _codes(block["scales_low"], 4, 1) | _codes(block["scales_high"], 2, 1) << 4
    return _two_level(block, _NONLINEAR_LEVELS[_codes(block["codes"], 4, 16)], scales - 32)


@_format("mxfp4", 32, exponent=1, codes=16)
def _float4_by_power_of_two(block: Array) -> Array:
    return _scaled(_DOUBLED_FLOAT4[_codes(block["codes"], 4, 16)], 2.0 ** (block["exponent"] - 128.0))


@_format("nvfp4", 64, scales=4, codes=32)
def _float4_by_float8(block: Array) -> Array:
    # The scales are float8e4m3 without a sign. Its NaN means zero, or 480 when the unused bit is set.
    scales = (block["scales"] & 127).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    scales = np.select((block["scales"] == 127, block["scales"] == 255), (0, 480), scales)
    return _scaled(_DOUBLED_FLOAT4[_codes(block["codes"], 4, 8)], scales / 2)


def _codebook_format(name: str, size: int) -> None:
    """Leave a format to onnx.reference, which holds its large codebook."""

    @_format(name, 256, payload=size)
    def decode(block: Array) -> Array:
        from onnx.reference import ReferenceEvaluator

        node = helper.make_node(
            "DequantizePacked", ["x"], ["y"], format=f"gguf:{name}", shape=[len(block), 256]
        )
        return ReferenceEvaluator(node).run(None, {"x": block["payload"].ravel()})[0]  # type: ignore[index]


_codebook_format("iq1_s", 50)
_codebook_format("iq1_m", 56)
_codebook_format("iq2_xxs", 66)
_codebook_format("iq2_xs", 74)
_codebook_format("iq2_s", 82)
_codebook_format("iq3_xxs", 98)
_codebook_format("iq3_s", 110)


@kernel("DequantizePacked", host_only=True)
def dequantize_packed(xp: Namespace, x: Array, *, format: str, shape: list[int], output_dtype: int) -> Array:
    check_choice("format", format, _FORMATS)
    elements, record, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"shape {shape} must end in a multiple of {elements}")
    count = math.prod(shape) // elements
    if x.shape != (count * record.itemsize,):
        raise ValueError(f"shape {shape} in {format} takes {count * record.itemsize} bytes on one axis")
    blocks = np.ascontiguousarray(x).view(record)
    result = np.empty((count, elements), numpy_type(output_dtype))
    for start in range(0, count, _BLOCKS_PER_PASS):
        part = slice(start, start + _BLOCKS_PER_PASS)
        result[part] = decode(blocks[part]).reshape(-1, elements)
    return result.reshape(shape)
