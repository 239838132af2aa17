"""The size in bytes of a result before it is computed, for operators whose result can dwarf their inputs.

Each function takes the node's inputs and attributes. A rough figure will do: it only has to tell a
gigabyte from a terabyte. Any other operator is measured after it has run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnxdiff.runtime.kernels.common.numeric import numpy_type
from onnxdiff.runtime.kernels.common.windows import Sweep, sweeps, transposed_sweeps
from onnxdiff.runtime.registry import Array, Call, Function
from onnxdiff.runtime.weight_cache import Stored

FORECASTS: dict[str, Callable[..., float]] = {}

_BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual "
    "Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
)
_GEOMETRY = frozenset({"auto_pad", "ceil_mode", "dilations", "pads", "strides"})
# What Python takes for a small object: a string, a view in a sequence, an entry of a map.
_OBJECT_BYTES = 64


def register(table: dict[str, Any], op_types: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(op_types.split(), function))
        return function

    return enter


_forecast = partial(register, FORECASTS)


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


@_forecast("StringConcat")
def _joined_strings(a: Array, b: Array) -> float:
    count = math.prod(_broadcast(a.shape, b.shape))
    return count * sum(
        (_OBJECT_BYTES, *(sum(map(len, x.flat)) / x.size for x in (a, b) if type(x) is not Stored))
    )


@_forecast("Cast")
def _converted(x: Array, *, to: int, **_: Any) -> float:
    dtype = numpy_type(to)
    return math.prod(x.shape) * (_OBJECT_BYTES if dtype.kind == "O" else dtype.itemsize)


@_forecast("NonZero")
def _located(x: Array) -> float:
    return int(x.astype(bool).sum()) * x.ndim * 8


@_forecast("SplitToSequence")
def _parts(x: Array, split: Array = None, *, axis: int, **_: Any) -> float:
    return x.shape[axis] / (1 if split is None else split.item()) * 4 * _OBJECT_BYTES


def product_shape(a: Array, b: Array) -> list[int]:
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return [*_broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns]


@_forecast("MatMul MatMulInteger")
def _product(a: Array, b: Array, *_: Array) -> float:
    return _bytes(product_shape(a, b))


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
    stacks = []
    for term, x in zip(terms.split(","), inputs, strict=True):
        front, _, back = term.partition("...")
        sizes.update(zip(front, x.shape, strict=False))
        sizes.update(zip(reversed(back), reversed(x.shape), strict=False))
        stacks.append(x.shape[len(front) : len(x.shape) - len(back)])
    kept = [size for label, size in sizes.items() if (label in result if arrow else terms.count(label) == 1)]
    return _bytes([*_broadcast(*stacks), *kept], inputs[0])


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


@_forecast("Bernoulli RandomNormalLike RandomUniformLike")
def _drawn_like(x: Array, **_: Any) -> float:
    return _bytes(x.shape)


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
    # The plan of an axis lists the taps of each pixel, which outweighs an image with one long axis.
    if len(rest) == 3 and (sizes := _numbers(rest[2])):
        return max(_with_sizes(x, sizes, axes), max(*sizes, *x.shape) * _OBJECT_BYTES)
    old_scales = [attributes.get("height_scale", 1), attributes.get("width_scale", 1)]
    scales = _numbers(rest[:2][-1]) if rest else attributes.get("scales", old_scales)
    return max(_bytes([*x.shape, *scales], x), max(x.shape) * _OBJECT_BYTES)


@_forecast("CenterCropPad")
def _centered(x: Array, shape: Array, *, axes: Any = None) -> float:
    return _with_sizes(x, shape, axes)


@_forecast("Pad")
def _padded(x: Array, pads: Any = None, value: Any = None, axes: Any = None, **attributes: Any) -> float:
    pads, axes = _numbers(pads) or attributes["paddings"], _numbers(axes) or list(range(len(x.shape)))
    return _with_sizes(x, [x.shape[axis] + sum(pads[at :: len(axes)]) for at, axis in enumerate(axes)], axes)


def window_sweeps(x: Array, taps: Sequence[int], attributes: dict[str, Any]) -> list[Sweep]:
    geometry = {name: attributes[name] for name in attributes.keys() & _GEOMETRY}
    return sweeps(x.shape[2:], taps, may_overhang=True, **geometry)


def convolved(x: Array, *rest: Array, **attributes: Any) -> tuple[Array, Array, list[Sweep]]:
    """The image, the filters and the windows. Only QLinearConv has more than five inputs."""
    w = rest[2 if len(rest) > 4 else 0]
    return x, w, window_sweeps(x, w.shape[2:], attributes)


def _padded_image(leading: Sequence[int], axes: Sequence[Sweep]) -> float:
    return _bytes([*leading, *(max(axis.reach, axis.before + axis.size) for axis in axes)])


@_forecast("AveragePool LpPool MaxPool")
def _pooled(x: Array, *, kernel_shape: Sequence[int], **attributes: Any) -> float:
    return _padded_image(x.shape[:2], window_sweeps(x, kernel_shape, attributes))


@_forecast("Conv ConvInteger DeformConv QLinearConv")
def _filtered(*inputs: Array, **attributes: Any) -> float:
    x, w, axes = convolved(*inputs, **attributes)
    result = [x.shape[0], w.shape[0], *(axis.count for axis in axes)]
    return max(_padded_image(x.shape[:2], axes), _bytes(result))


@_forecast("ConvTranspose")
def _spread(x: Array, w: Array, *_: Array, group: int, kernel_shape: Any = None, **geometry: Any) -> float:
    axes = transposed_sweeps(x.shape[2:], w.shape[2:], **geometry)
    return _padded_image([x.shape[0], w.shape[1] * group], axes)


@_forecast("Attention")
def _attended(q: Array, k: Array, v: Array, *_: Array, call: Call, **attributes: Any) -> float:
    heads = attributes["q_num_heads"] if len(q.shape) == 3 else 1
    scores = heads * k.shape[-2] if any(call.outputs[3:]) else 0
    return _bytes([*q.shape[:-1], max(scores, v.shape[-1])])


@_forecast("GRU LSTM RNN")
def _projected(x: Array, w: Array, *_: Array, **__: Any) -> float:
    return _bytes([*x.shape[:2], w.shape[1]])


@_forecast("GridSample")
def _resampled(x: Array, grid: Array, **_: Any) -> float:
    return _bytes([*x.shape[:2], *grid.shape[1:-1]], x)


@_forecast("MaxUnpool")
def _unpooled(x: Array, indices: Array, shape: Array = None, **geometry: Any) -> float:
    if shape is not None:
        return _bytes(_numbers(shape), x)
    return _padded_image(x.shape[:2], transposed_sweeps(x.shape[2:], **geometry))


@_forecast("CausalConvWithState")
def _history(x: Array, w: Array, *_: Array, dilation: int = 1, **__: Any) -> float:
    return _bytes([*x.shape[:2], (w.shape[2] - 1) * dilation])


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


@_forecast("OneHotEncoder")
def _encoded(x: Array, *, cats_int64s: Any = (), cats_strings: Any = (), **_: Any) -> float:
    return _bytes([*x.shape, len(cats_int64s or cats_strings)])


@_forecast("FeatureVectorizer")
def _vectorized(x: Array, *_: Array, inputdimensions: Sequence[int]) -> float:
    return _bytes([*x.shape[:-1][:1], sum(inputdimensions)])


@_forecast("TreeEnsemble TreeEnsembleRegressor")
def _scored(x: Array, *, n_targets: int, **_: Any) -> float:
    return _bytes([*x.shape[:-1], n_targets])


@_forecast("TfIdfVectorizer")
def _counted(x: Array, *, ngram_indexes: Sequence[int], **_: Any) -> float:
    return _bytes([*x.shape[:-1], max(ngram_indexes)])


@_forecast("ZipMap")
def _zipped(x: Array, **_: Any) -> float:
    return math.prod(x.shape) * _OBJECT_BYTES
