"""The size in bytes of a result before it is computed, for operators whose result can dwarf their inputs.

Each function takes the node's inputs and attributes. A rough figure will do: it only has to tell a
gigabyte from a terabyte. Any other operator is measured after it has run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnxdiff.runtime.registry import Array, Function

FORECASTS: dict[str, Callable[..., float]] = {}

_BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual "
    "Max Mean Min Mod Mul Or Pow StringConcat Sub Sum Where Xor"
)


def _forecast(op_types: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FORECASTS.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def _numbers(values: Any) -> list[Any]:
    """A list that is an attribute in one version and an input, on either device, in another."""
    return [] if values is None else values if isinstance(values, list) else values.ravel().tolist()


def _bytes(shape: Sequence[float], like: Array = None) -> float:
    return math.prod(float(max(size, 0)) for size in shape) * (4 if like is None else like.dtype.itemsize)


def _broadcast(*shapes: Sequence[int]) -> list[int]:
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [max(sizes) if all(sizes) else 0 for sizes in columns]


@_forecast(_BROADCASTING)
def _elementwise(*inputs: Array, broadcast: int = 0, **_: Any) -> float:
    bound = inputs[-1].dtype.itemsize
    for x in inputs:
        bound *= x.nbytes // x.dtype.itemsize
    if broadcast or bound < 1 << 20:
        return 0
    return _bytes(_broadcast(*(x.shape for x in inputs)), inputs[-1])


@_forecast("MatMul MatMulInteger")
def _product(a: Array, b: Array, *_: Array) -> float:
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return _bytes([*_broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns])


@_forecast("QLinearMatMul")
def _quantized_product(*inputs: Array) -> float:
    return _product(inputs[0], inputs[3])


@_forecast("Gemm")
def _general_product(a: Array, b: Array, *_: Array, transA: int, transB: int, **__: Any) -> float:
    return a.nbytes / a.shape[-2 if transA else -1] * b.shape[0 if transB else 1]


@_forecast("Einsum")
def _contraction(*inputs: Array, equation: str) -> float:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for term, x in zip(terms.split(","), inputs, strict=True):
        front, _, back = term.partition("...")
        sizes.update(zip(front, x.shape, strict=False))
        sizes.update(zip(reversed(back), reversed(x.shape), strict=False))
    kept = [size for label, size in sizes.items() if (label in result if arrow else terms.count(label) == 1)]
    return _bytes(kept, inputs[0])


@_forecast("Concat")
def _joined(*inputs: Array, **_: Any) -> float:
    return sum(x.nbytes for x in inputs)


@_forecast("ConcatFromSequence")
def _joined_sequence(sequence: list[Array], **_: Any) -> float:
    return _joined(*sequence)


@_forecast("Gather")
def _gathered(data: Array, indices: Array, *, axis: int) -> float:
    return data.nbytes / data.shape[axis] * math.prod(indices.shape)


@_forecast("GatherND")
def _gathered_tuples(data: Array, indices: Array, *, batch_dims: int = 0) -> float:
    return _bytes(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :], data)


@_forecast("ConstantOfShape")
def _filled(shape: Array, *, value: Array = None) -> float:
    return _bytes(_numbers(shape), value)


@_forecast("ConstantFill")
def _filled_by_attributes(x: Array = None, *, input_as_shape: int = 0, **attributes: Any) -> float:
    shape = _numbers(x) if input_as_shape else attributes.get("shape", []) if x is None else x.shape
    return _bytes([*shape, *attributes.get("extra_shape", [])])


@_forecast("RandomNormal RandomUniform")
def _drawn(*, shape: list[int], **_: Any) -> float:
    return _bytes(shape)


@_forecast("Multinomial")
def _sampled(x: Array, *, sample_size: int, **_: Any) -> float:
    return _bytes([x.shape[0], sample_size])


@_forecast("Tile")
def _tiled(x: Array, repeats: Array, *_: Array) -> float:
    return _bytes([*x.shape, *_numbers(repeats)], x)


@_forecast("Range")
def _ranged(start: Array, limit: Array, delta: Array, **_: Any) -> float:
    return _bytes([(limit.item() - start.item()) / delta.item()], start)


@_forecast("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, **_: Any) -> float:
    return _bytes([*indices.shape, depth.item()], values)


def _with_sizes(x: Array, sizes: Any, axes: Any) -> float:
    shape = list(x.shape)
    for axis, size in zip(_numbers(axes) or range(len(shape)), _numbers(sizes), strict=True):
        shape[axis] = size
    return _bytes(shape, x)


@_forecast("Resize Upsample")
def _resized(x: Array, *rest: Array, axes: Any = None, **attributes: Any) -> float:
    if len(rest) == 3 and _numbers(rest[2]):
        return _with_sizes(x, rest[2], axes)
    old_scales = [attributes.get("height_scale", 1), attributes.get("width_scale", 1)]
    scales = _numbers(rest[:2][-1]) if rest else attributes.get("scales", old_scales)
    return _bytes([*x.shape, *scales], x)


@_forecast("CenterCropPad")
def _centered(x: Array, shape: Array, *, axes: Any = None) -> float:
    return _with_sizes(x, shape, axes)


@_forecast("Pad")
def _padded(x: Array, pads: Any = None, value: Any = None, axes: Any = None, **attributes: Any) -> float:
    pads, axes = _numbers(pads) or attributes["paddings"], _numbers(axes) or list(range(len(x.shape)))
    return _with_sizes(x, [x.shape[axis] + sum(pads[at :: len(axes)]) for at, axis in enumerate(axes)], axes)


@_forecast("AveragePool Conv ConvInteger DeformConv LpPool MaxPool QLinearConv")
def _windowed(x: Array, *_: Array, pads: Sequence[int] = (), **__: Any) -> float:
    spatial = x.shape[2:]
    return _bytes([*x.shape[:2], *(size + sum(pads[at :: len(spatial)]) for at, size in enumerate(spatial))])


@_forecast("ConvTranspose")
def _spread(x: Array, w: Array, *_: Array, group: int, **attributes: Any) -> float:
    spatial = attributes.get("output_shape") or [*x.shape[2:], *attributes.get("strides", ())]
    return _bytes([x.shape[0], w.shape[1] * group, *spatial], x)


@_forecast("MaxUnpool")
def _unpooled(x: Array, indices: Array, shape: Array = None, *, strides: Any = (), **_: Any) -> float:
    return _bytes(_numbers(shape) or [*x.shape, *strides], x)


@_forecast("Col2Im")
def _folded(x: Array, image: Array, block: Array, **_: Any) -> float:
    return _bytes([*x.shape[:2], *_numbers(image)], x) / math.prod(_numbers(block))


@_forecast("AffineGrid")
def _grid(theta: Array, size: Array, **_: Any) -> float:
    batch, _channels, *spatial = _numbers(size)
    return _bytes([batch, *spatial, len(spatial)], theta)


@_forecast("RoiAlign")
def _aligned(x: Array, rois: Array, *_: Array, output_height: int, output_width: int, **__: Any) -> float:
    return _bytes([rois.shape[0], x.shape[1], output_height, output_width], x)


@_forecast("BlackmanWindow HammingWindow HannWindow")
def _window(size: Array, **_: Any) -> float:
    return _bytes(_numbers(size))


@_forecast("DFT")
def _transformed(x: Array, length: Array = None, axis: Any = -2, **_: Any) -> float:
    along = axis if isinstance(axis, int) else -2 if axis is None else axis.item()
    return x.nbytes / x.shape[along] * length.item()


@_forecast("STFT")
def _framed(x: Array, step: Array, window: Array = None, length: Array = None, **_: Any) -> float:
    width = length.item() if window is None else window.shape[0]
    return _bytes([x.shape[0], (x.shape[1] - width) / step.item() + 1, width], x)


@_forecast("MelWeightMatrix")
def _mel(bins: Array, length: Array, *_: Array, **__: Any) -> float:
    return _bytes([bins.item(), length.item() / 2 + 1])
