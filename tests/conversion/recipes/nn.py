import numpy as np

from tests.conversion.recipes.registry import newer, one_of, recipe

EMPTY = np.zeros(0, np.float32)


def image(b, channels=2):
    return b.input(b.size(1, 2), channels, b.size(2, 9), b.size(2, 9))


def pair(b, low, high):
    return [b.number(low, high), b.number(low, high)]


@recipe(since=17, rank=1)
def layer_normalization(b, x, shape):
    axis = b.axis(len(shape))
    op_type = one_of(b, LayerNormalization=17, RMSNormalization=23)
    return b.add(op_type, x, b.floats(*shape[axis:]), axis=axis, epsilon=0.1)


@recipe(since=21)
def group_normalization(b, x, shape):
    return b.add("GroupNormalization", image(b, 4), b.floats(4), b.floats(4), num_groups=2, epsilon=0.1)


@recipe()
def batch_normalization(b, x, shape):
    return b.add("BatchNormalization", image(b), *abs(b.floats(4, 2)))


@recipe()
def pooling(b, x, shape):
    op_type, dilates_since = b.pick(("MaxPool", 10), ("AveragePool", 19), ("LpPool", 18))
    kernel = pair(b, 1, 3)
    padding = b.pick(
        *[{"pads": [b.number(0, taps - 1) for taps in kernel * 2]}] * 3, {"auto_pad": "SAME_UPPER"}
    )
    options = newer(b, 18 if op_type == "LpPool" else 10, ceil_mode=b.pick(0, 1))
    options |= newer(b, dilates_since, dilations=b.pick(None, pair(b, 1, 2)))
    options |= {"count_include_pad": b.pick(0, 1)} if op_type == "AveragePool" else {}
    # By the spec an axis that is shorter than the window has no result.
    spans = np.multiply(np.subtract(kernel, 1), options.get("dilations") or 1) + 1
    least = spans - np.reshape(padding["pads"], (2, 2)).sum(0) if "pads" in padding else (1, 1)
    x = b.input(b.size(1, 2), 2, *(b.size(1, 9, max(int(size), 1)) for size in least))
    return b.add(op_type, x, kernel_shape=kernel, strides=pair(b, 1, 3), **padding, **options)


@recipe()
def convolution(b, x, shape):
    padding = b.pick({"pads": pair(b, 0, 1) * 2}, {"auto_pad": b.pick("SAME_UPPER", "SAME_LOWER")})
    weights = b.floats(2, 2, *pair(b, 2, 3))
    return b.add(b.pick("Conv", "ConvTranspose"), image(b), weights, strides=pair(b, 1, 2), **padding)


@recipe()
def upsample(b, x, shape):
    scales = np.float32([1, 1, *(b.pick(1, 2, 1.5, 1.1, *[0.6] * (b.opset >= 10)) for _ in range(2))])
    mode = b.pick("nearest", "linear")
    if b.opset < 9:
        return b.add("Upsample", image(b), scales=scales.tolist(), mode=mode)
    return b.add(
        "Upsample" if b.opset == 9 else "Resize", image(b), *[EMPTY] * (b.opset > 10), scales, mode=mode
    )


@recipe(since=11)
def resize(b, x, shape):
    mode = b.pick("nearest", "nearest", "linear", "cubic")
    transformation = one_of(
        b,
        half_pixel=11,
        pytorch_half_pixel=11,
        asymmetric=11,
        align_corners=11,
        tf_crop_and_resize=11,
        half_pixel_symmetric=19,
    )
    if b.opset < 13 and mode == "nearest":
        transformation = b.pick(transformation, "tf_half_pixel_for_nn")
    options = {"mode": mode, "coordinate_transformation_mode": transformation}
    if mode == "nearest":
        options["nearest_mode"] = b.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    else:
        options |= newer(b, 18, antialias=b.pick(0, 0, 1))
    roi = np.float32([0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2]) if "crop" in transformation else EMPTY
    x = b.input(1, 2, b.size(2, 12), b.size(2, 12))
    if b.pick(0, 1):
        return b.add("Resize", x, roi, EMPTY if b.opset < 13 else "", [1, 2, *pair(b, 1, 12)], **options)
    scales = np.float32([1, 1, *(b.pick(1, 2, 3, 0.5, 0.7, 1.1, 1.75) for _ in range(2))])
    return b.add("Resize", x, roi, scales, **options)


@recipe(since=16)
def grid_sample(b, x, shape):
    batch, rank = b.size(1, 2), b.pick(2, 2, 3)
    mode = b.pick("nearest", "linear", "cubic")
    options = {"padding_mode": b.pick("zeros", "border", "reflection"), "align_corners": b.pick(0, 1)}
    x, grid = b.input(batch, 2, *(b.size() for _ in range(rank))), b.input(batch, *[2] * rank, rank)
    return b.add(
        "GridSample", x, grid, mode=f"bi{mode}" if b.opset < 20 and mode != "nearest" else mode, **options
    )


@recipe(since=20)
def affine_grid(b, x, shape):
    return b.add("AffineGrid", b.input(2, 2, 3), [2, 1, *pair(b, 2, 4)], align_corners=b.pick(0, 1))


@recipe(since=10)
def roi_align(b, x, shape):
    corners = np.sort(b.rng.uniform(0, 6, (3, 2, 2)), axis=1).reshape(3, 4).astype(b.dtype)
    options = {"mode": b.pick("avg", "max"), "sampling_ratio": b.pick(0, 2), "output_height": 2}
    return b.add("RoiAlign", image(b), corners, [0, 0, 0], **options)


@recipe(since=18)
def col2im(b, x, shape):
    return b.add("Col2Im", b.input(b.size(), 8, 6), [3, 4], [2, 2])


@recipe(since=19)
def deformable_convolution(b, x, shape):
    batch = b.size(1, 2)
    return b.add("DeformConv", b.input(batch, 2, 3, 3), b.floats(2, 2, 2, 2), b.input(batch, 8, 2, 2))


@recipe()
def recurrence(b, x, shape):
    op_type, gates = b.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    weights = b.floats(1, 2 * gates, 3), b.floats(1, 2 * gates, 2)
    return b.add(op_type, b.input(b.size(), b.size(), 3), *weights, hidden_size=2)


def additive_mask(rng, shape, dtype, kind):
    is_hidden = (rng.random(shape) < 0.3) | ((rng.random((*shape[:-1], 1)) < 0.4) & (kind == "masked"))
    return np.where(is_hidden, rng.choice([-np.inf, np.finfo(dtype).min]), 0).astype(dtype)


@recipe(since=23)
@recipe(since=23)
def attention(b, x, shape):
    batch, queries = b.size(1, 2), b.size()
    keys, heads, options = b.pick(queries, b.size()), b.pick(1, 2), {"is_causal": b.pick(0, 1)}
    options |= b.pick({}, {"scale": 0.3}, {"softcap": 2.0})
    if b.pick(0, 1):
        options |= {"q_num_heads": 2, "kv_num_heads": heads}
        inputs = [
            b.input(batch, queries, 8),
            b.input(batch, keys, 4 * heads),
            b.input(batch, keys, 4 * heads),
        ]
    else:
        inputs = [
            b.input(batch, 2, queries, 4),
            b.input(batch, heads, keys, 4),
            b.input(batch, heads, keys, 4),
        ]
    match one_of(b, plain=23, boolean=23, additive=23, cache=23, lengths=24):
        case "boolean":
            inputs.append(b.input(batch, 1, queries, keys, dtype=bool))
        case "additive":
            inputs.append(b.input(queries, keys, make=additive_mask))
        case "cache":
            past = b.size()
            cache = (b.input(batch, heads, past, 4) for _ in range(2))
            return b.add("Attention", *inputs, "", *cache, outputs=3, **options)
        case "lengths":
            inputs += [
                "",
                "",
                "",
                b.input(batch, dtype=np.int64, make=lambda rng, shape, *_: rng.integers(1, 4, shape)),
            ]
    return b.add("Attention", *inputs, **options)


@recipe(since=23)
def rotary_embedding(b, x, shape):
    batch, length, turned = b.size(), b.size(), b.pick(0, 2)
    positions = b.input(batch, length, dtype=np.int64, make=lambda rng, shape, *_: rng.integers(0, 16, shape))
    options = {"interleaved": b.pick(0, 1), "rotary_embedding_dim": turned}
    tables = b.floats(2, 16, (turned or 4) // 2)
    return b.add("RotaryEmbedding", b.input(batch, 2, length, 4), *tables, positions, **options)
