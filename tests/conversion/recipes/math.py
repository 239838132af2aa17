import numpy as np
from onnx import TensorProto, helper

from tests.conversion.recipes.registry import newer, one_of, recipe

INTEGERS = (np.int8, np.uint8, np.int32, np.int32, np.int64, np.int64, np.uint32)


@recipe()
def activation(b, x, shape):
    op_type = one_of(
        b, Relu=1, Selu=1, Shrink=9, ThresholdedRelu=10, Celu=12, HardSwish=14, Mish=18, Gelu=20, Swish=24
    )
    if op_type in ("Celu", "Swish", "ThresholdedRelu"):
        return b.add(op_type, x, alpha=b.pick(1.0, 0.5, 2.0))
    return b.add(op_type, x, **({"approximate": b.pick("none", "tanh")} if op_type == "Gelu" else {}))


@recipe(since=9)
def unary(b, x, shape):
    return b.add(one_of(b, Sign=9, Erf=9, Sinh=9, Cosh=9, Asinh=9, IsNaN=9, IsInf=10, Round=11), x)


@recipe()
def custom_operator(b, x, shape):
    return b.add("Gelu", b.cast(x, np.float32), domain="com.microsoft")


@recipe()
def broadcast(b, x, shape):
    other = b.floats(*(b.pick(1, size) for size in shape[b.number(0, len(shape)) :]))
    op_type = one_of(b, Add=1, Sub=1, Mul=1, Max=8, Min=8, Sum=8, Mean=8, GreaterOrEqual=12, Equal=11)
    return b.add(op_type, *b.pick((x, other), (other, x)))


@recipe(since=9)
def where(b, x, shape):
    other = b.pick(b.floats(), b.add("Neg", x), b.input())
    return b.add("Where", b.add("Greater", x, b.dtype(0.5)), *b.pick((x, other), (other, x)))


@recipe()
def clip(b, x, shape):
    return b.add_moved("Clip", x, 11, b.pick({"min": -0.5}, {"min": 0.0, "max": 1.0}))


@recipe(since=12)
def power(b, x, shape):
    return b.add("Pow", x, b.pick(2, np.float32(3), np.int32(1)))


@recipe(since=9)
def integer_arithmetic(b, x, shape):
    dtype, size = b.pick(*INTEGERS), b.size()
    first = b.input(b.size(), size, dtype=dtype)
    op_type = one_of(
        b,
        Less=9,
        Sign=9,
        Mod=10,
        Max=12,
        Min=12,
        Clip=12,
        LessOrEqual=12,
        Relu=14,
        BitwiseAnd=18,
        BitwiseXor=18,
        BitwiseNot=18,
    )
    if op_type in ("Sign", "Relu", "BitwiseNot"):
        return b.add(op_type, first)
    if op_type in ("Mod", "Clip"):
        return b.add(op_type, first, np.array(b.pick(3, 7, -3)).astype(dtype))
    return b.add(op_type, first, b.input(size, dtype=dtype))


@recipe(since=11)
def integer_range(b, x, shape):
    start = b.input(dtype=np.int64)
    span, delta = b.pick((7, 1), (1000, 100), (-9, -2), (2**55 + 1, 2**53))
    return b.add("Range", start, b.add("Add", start, span), delta)


@recipe(rank=1)
def softmax(b, x, shape):
    return b.add(b.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=b.axis(len(shape)))


@recipe(rank=1)
def reduction(b, x, shape):
    op_type = "Reduce" + b.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare")
    axes = {"axes": [b.axis(len(shape))]}
    return b.add_moved(op_type, x, 13 if op_type == "ReduceSum" else 18, axes, keepdims=b.pick(0, 1))


@recipe(rank=1)
def index_of_extreme(b, x, shape):
    last = newer(b, 12, select_last_index=b.pick(0, 1))
    return b.add(b.pick("ArgMax", "ArgMin"), x, axis=b.axis(len(shape)), keepdims=b.pick(0, 1), **last)


@recipe(since=11, rank=1)
def running_sum(b, x, shape):
    return b.add("CumSum", x, b.axis(len(shape)), exclusive=b.pick(0, 1), reverse=b.pick(0, 1))


@recipe(rank=1)
def top_values(b, x, shape):
    axis = b.axis(len(shape))
    k = b.number(1, shape[axis])
    if b.opset < 10:
        return b.add("TopK", x, k=k, axis=axis, outputs=2)
    return b.add("TopK", x, [k], axis=axis, outputs=2, **newer(b, 11, largest=b.pick(0, 1)))


@recipe(rank=2)
def product(b, x, shape):
    if len(shape) == 2 and b.opset >= 11:
        return b.add("Gemm", x, b.floats(3, shape[1]), transB=1)
    return b.add("MatMul", x, b.floats(shape[-1], 3))


@recipe(since=12)
def einsum(b, x, shape):
    equation = b.pick("bij,bjk->bik", "bij,bij->b", "ij,kj", "ij,j->j", "i,j->ij", "ii->i", "ij,jk,kl->li")
    terms = equation.partition("->")[0].split(",")
    sizes = {label: b.size() for label in "bijkl"}

    def size(label):
        """Its own dimension, which may be 1 where the others are not."""
        own = b.size()
        b.sizes[own] = b.sizes[sizes[label]]
        return b.pick(sizes[label], own) if len(terms) > 1 else sizes[label]

    return b.add("Einsum", *(b.input(*map(size, term)) for term in terms), equation=equation)


@recipe(since=10, rank=1)
def quantization(b, x, shape):
    dtype = b.pick(np.int8, np.uint8, *[np.int16] * (b.opset >= 21))
    axis, sizes, attributes = b.axis(len(shape)), (), {}
    if b.opset >= 13 and b.pick(0, 1):
        sizes, attributes = (shape[axis],), {"axis": axis}
    if b.opset >= 21 and b.pick(0, 1):
        sizes, attributes = list(shape), {"axis": axis, "block_size": 2}
        sizes[axis] = -(-shape[axis] // 2)
    scale = np.asarray(b.rng.choice([0.02, 0.5, 1], sizes), b.dtype)
    zero = np.asarray(b.rng.integers(0, b.pick(1, 9), sizes), dtype)
    whole = b.add("QuantizeLinear", x, scale, zero, **attributes)
    return [b.add("DequantizeLinear", whole, scale, zero, **attributes), whole]


@recipe(since=11)
def dynamic_quantization(b, x, shape):
    return b.add("DynamicQuantizeLinear", x, outputs=3)


@recipe(since=10)
def integer_product(b, x, shape):
    weights = b.rng.integers(0, 255, (4, 3), np.uint8)
    return b.add("MatMulInteger", b.input(b.size(), 4, dtype=np.uint8), weights, np.uint8(3), np.uint8(128))


@recipe(since=17)
def fourier_transform(b, x, shape):
    signal = b.input(b.size(), b.size(4, 9), parts := b.pick(1, 2))
    onesided = b.pick(0, int(parts == 1))
    if b.pick(0, 1):
        return b.add("STFT", signal, b.pick(1, 2), b.floats(4), onesided=onesided)
    return b.add("DFT", signal, *b.pick([], [4], [7]), onesided=onesided, inverse=b.pick(0, 1 - onesided))


@recipe(since=17)
def window(b, x, shape):
    return b.add(
        b.pick("HannWindow", "HammingWindow", "BlackmanWindow"), b.number(2, 9), periodic=b.pick(0, 1)
    )


@recipe(since=12)
def loss(b, x, shape):
    batch = b.size()
    labels = b.input(batch, dtype=np.int64, make=lambda rng, shape, *_: rng.integers(0, 4, shape))
    op_type = b.pick("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    attributes = {"reduction": b.pick("none", "sum", "mean"), "ignore_index": b.pick(None, 1)}
    return b.add(op_type, b.input(batch, 4), labels, *b.pick([], [abs(b.floats(4))]), **attributes)


@recipe(rank=1)
def branches(b, x, shape):
    """Both read `x` from outside, and keep its shape."""
    outer, bodies = b.nodes, {}
    for label in ("then_branch", "else_branch"):
        b.nodes = []
        y = b.pick(activation, clip, softmax)(b, x, shape)
        output = helper.make_tensor_value_info(b.cast(y, np.float32), TensorProto.FLOAT, [None] * len(shape))
        bodies[label] = helper.make_graph(b.nodes, label, [], [output])
    b.nodes = outer
    return b.add("If", b.flag, **bodies)
