"""Matrix products with transposes, activations or 8-bit quantization fused into them."""

from __future__ import annotations

from onnx import TensorProto

from onnxdiff.opsets.contrib.activations import activate, parameter_names
from onnxdiff.opsets.contrib.body import Body, Value, require
from onnxdiff.opsets.contrib.registry import definition

_FLOAT = TensorProto.FLOAT


@definition("FusedGemm")
def fused_gemm(
    op: Body,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return activate(op, y, activation, [given.get(name) for name in parameter_names(activation)])


@definition("GemmFastGelu")
def gemm_fast_gelu(op: Body, x: Value, w: Value, bias: Value | None) -> Value:
    return op.Gelu(op.MatMul(x, w) + bias, approximate="tanh")


def _transposed(x: Value, matrix: int, batch: int) -> Value:
    if not (matrix or batch) or x.rank == 1:
        return x
    require(x.rank > 2 or not batch, "transBatch needs a rank of 3 or more")
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if batch else list(range(x.rank))
    return x.transpose(*order[:-2], *(order[:-3:-1] if matrix else order[-2:]))


def _product_shapes(
    op: Body, a: Value, b: Value, *, transA: int, transB: int, alpha: float, **batches: int
) -> Value:
    """Sizes can be reordered without knowing how many there are."""

    def reordered(x: Value, matrix: int, batch: int) -> Value:
        if not (matrix or batch):
            return x
        outer = op.Shape(x, start=1, end=-1) if batch else op.Shape(x, end=-2)
        sizes = [x.size(0 if batch else -2), x.size(-1)]
        return op.Reshape(x, op.vector(outer, *sizes[:: -1 if matrix else 1]))

    return op.MatMul(
        reordered(a, transA, batches.get("transBatchA", 0)),
        reordered(b, transB, batches.get("transBatchB", 0)),
    )


@definition("FusedMatMul", "TransposeMatMul", shapes=_product_shapes)
def fused_matmul(
    op: Body,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    # A half type may only hold the product once it is scaled.
    left, right = (a, b) if alpha == 1 else (a.wide, b.wide)
    if left is not a:
        left.shape, right.shape = a.shape, b.shape
    y = op.MatMul(_transposed(left, transA, transBatchA), _transposed(right, transB, transBatchB))
    return (y * alpha).like(a)


@definition("MatMulIntegerToFloat")
def matmul_integer_to_float(
    op: Body,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None,
    b_zero_point: Value | None,
    bias: Value | None,
) -> Value:
    y = op.MatMulInteger(a, b, a_zero_point, b_zero_point).to(_FLOAT) * (a_scale.wide * b_scale.wide)
    return (y + (bias and bias.wide)).like(a_scale)


@definition("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    op: Body, a: Value, b: Value, b_scale: Value, b_zero_point: Value | None, bias: Value | None
) -> Value:
    codes, scale, zero_point = op.DynamicQuantizeLinear(a, outputs=3)
    return matmul_integer_to_float(op, codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@definition("QGemm")
def quantized_gemm(
    op: Body,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None,
    y_scale: Value | None,
    y_zero_point: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = op.Gemm(
        op.DequantizeLinear(a, a_scale, a_zero_point),
        op.DequantizeLinear(b, b_scale, b_zero_point, axis=0 if transB else 1),
        c and c.to(_FLOAT) * (a_scale * b_scale),
        alpha=alpha,
        beta=alpha,
        transA=transA,
        transB=transB,
    )
    require(bool(y_scale) == bool(y_zero_point), "y_scale and y_zero_point go together")
    return op.QuantizeLinear(y, y_scale, y_zero_point) if y_scale else y
