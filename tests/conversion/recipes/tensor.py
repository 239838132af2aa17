import numpy as np

from tests.conversion.recipes.registry import newer, one_of, recipe

LAST = 2**63 - 1


@recipe()
def dropout(b, x, shape):
    return b.add_moved("Dropout", x, 12, {"ratio": 0.25})


@recipe()
def unsqueeze(b, x, shape):
    axes = {"axes": [b.axis(len(shape) + 1)]}
    y = b.add_moved("Unsqueeze", x, 13, axes)
    return b.add_moved("Squeeze", y, 13, b.pick(axes, axes, {})) if len(shape) > 3 or b.pick(0, 1) else y


@recipe(rank=1)
def flatten(b, x, shape):
    return b.add("Flatten", x, axis=b.axis(len(shape)))


@recipe(since=15, rank=2)
def reshape_by_its_own_sizes(b, x, shape):
    sizes = b.add("Concat", b.add("Shape", x, start=-1), b.add("Shape", x, end=-1), axis=0)
    return b.add("Reshape", x, sizes, allowzero=1)


@recipe(since=8)
def expand(b, x, shape):
    return b.add("Expand", x, [2, *(b.pick(1, size) for size in shape)])


@recipe(rank=1)
def split(b, x, shape):
    axis = b.axis(len(shape))
    if b.pick(0, 1):
        count = b.pick(2, 2, 3)
        return b.add("Split", x, axis=axis, outputs=count, **newer(b, 18, num_outputs=count))
    return b.add_moved("Split", x, 13, {"split": [1, shape[axis] - 1]}, axis=axis, outputs=2)


@recipe(rank=1)
def slice_(b, x, shape):
    stride = b.pick(1, 1, 2, -1, -2) if b.opset >= 10 else 1
    start, end = (b.pick(b.number(-6, 6), b.number(-2, 2), LAST, -LAST, 2**31 - 1) for _ in range(2))
    bounds = {"starts": [start], "ends": [end], "axes": [b.axis(len(shape))]}
    return b.add_moved("Slice", x, 10, bounds | ({"steps": [stride]} if stride != 1 else {}))


@recipe(rank=1)
def pad(b, x, shape):
    mode = one_of(b, constant=1, edge=1, reflect=1, wrap=19)
    axes = {"axes": [b.axis(len(shape))]} if b.opset >= 18 and b.pick(0, 1) else {}
    pads = [b.pick(0, 0, 1, 2, -1 if mode == "constant" else 1) for _ in range(2 if axes else 2 * len(shape))]
    return b.add_moved("Pad", x, 11, {"pads": pads, "value": 0.5, **axes}, mode=mode)


@recipe(since=18, rank=1)
def center_crop_pad(b, x, shape):
    return b.add("CenterCropPad", x, [b.number(1, 6)], axes=[b.axis(len(shape))])


@recipe(rank=1)
def gather(b, x, shape):
    axis = b.axis(len(shape))
    if b.opset >= 11 and b.pick(0, 1):
        return b.add("GatherElements", x, b.indices(shape[axis], shape), axis=axis)
    return b.add("Gather", x, b.indices(shape[axis], 3), axis=axis)


@recipe(since=11, rank=1)
def gather_rows(b, x, shape):
    batch = b.pick(0, int(b.opset >= 12 and len(shape) > 1))
    columns = [
        b.indices(size, (*shape[:batch], 2)) for size in shape[batch : b.number(batch + 1, len(shape))]
    ]
    return b.add("GatherND", x, np.stack(columns, -1), **newer(b, 12, batch_dims=batch))


@recipe(since=11, rank=1)
def scatter(b, x, shape):
    reduction = one_of(b, none=11, add=16, mul=16, max=18, min=18)
    count, attributes = 1 if reduction == "none" else 3, newer(b, 16, reduction=reduction)
    if b.pick(0, 1):
        return b.add(
            "ScatterND", x, b.indices(shape[0], (count, 1)), b.floats(count, *shape[1:]), **attributes
        )
    sizes = (count, *shape[1:])
    return b.add("ScatterElements", x, b.indices(shape[0], sizes), b.floats(*sizes), **attributes)


@recipe(since=24)
def cache_update(b, x, shape):
    batch = b.size()
    starts = b.input(batch, dtype=np.int64, make=lambda rng, shape, *_: rng.integers(0, 2, shape))
    cache, update = b.input(batch, 2, b.size(4, 6), 3), b.input(batch, 2, b.size(1, 3), 3)
    return b.add("TensorScatter", cache, update, starts, mode=b.pick("linear", "circular"))


@recipe(since=14, rank=2)
def triangle(b, x, shape):
    return b.add("Trilu", x, b.pick(-1, 0, 1), upper=b.pick(0, 1))


@recipe(since=9)
def one_hot(b, x, shape):
    indices = b.input(b.size(), b.size(), dtype=np.int64)
    return b.add("OneHot", indices, b.number(1, 6), b.floats(2), axis=b.pick(-1, 0, 1))


@recipe(since=10)
def reverse_sequence(b, x, shape):
    """On its own input: onnxruntime aborts if an axis is shorter than a length."""
    time_axis = b.pick(0, 1)
    sizes = [b.size(least=3), 2][:: 1 - 2 * time_axis]
    lengths = b.rng.integers(1, 4, 2)
    return b.add(
        "ReverseSequence", b.input(*sizes, 2), lengths, time_axis=time_axis, batch_axis=1 - time_axis
    )


@recipe()
def depth_to_space(b, x, shape):
    image = b.input(b.size(), 8, b.size(), b.size())
    return b.add("DepthToSpace", image, blocksize=2, **newer(b, 11, mode=b.pick("DCR", "CRD")))
