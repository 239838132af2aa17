import math

import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types

A, B = floats(2, 3), floats(3, 4)


def test_gemm_is_given_a_bias():
    check_conversion("y = Gemm<transB=1>(a, b)", 11, 10, a=A, b=const(B.T))


@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (2, 1), (1, 1), (2, 4)])
def test_gemm_broadcasts_the_old_way(shape):
    c = floats(*shape)
    check_conversion(
        "y = Gemm<beta=0.5>(a, b, c)", 9, 6, A @ B + c / 2, dynamic=shape != (2, 1), a=A, b=B, c=const(c)
    )


def test_gemm_drops_broadcast():
    check_conversion("y = Gemm<broadcast=1>(a, b, c)", 6, 13, A @ B + B[0], a=A, b=B, c=B[0])


@pytest.mark.parametrize("shape", [(3,), (3, 2), (5, 3, 2)])
def test_gemm_of_any_rank(shape):
    a, c = floats(*shape), floats(4)
    expected = 2 * (a.swapaxes(-1, -2) if a.ndim > 1 else a) @ B + c / 2
    check_conversion(
        "y = Gemm<transA=1, transB=1, alpha=2.0, beta=0.5>(a, b, c)", 29, 13, expected, a=a, b=B.T, c=c
    )


def test_gemm_ignores_nan_under_a_beta_of_zero():
    result = check_conversion("y = Gemm<beta=0.0>(a, b, c)", 29, 13, A @ B, a=A, b=B, c=np.float32([np.nan]))
    assert list(result.to_proto().graph.node[0].input) == ["a", "b"]


def test_grouped_matmul():
    w, groups, bias = floats(3, 4, 3), integers(0, 3, 2, 2), floats(3, 4)
    expected = np.einsum("mk,msnk->msn", A, w[groups]) + bias[groups]
    check_conversion("y = GroupedMatMul<transB=1>(x, w, g, b)", 29, 11, expected, x=A, w=w, g=groups, b=bias)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ij->", [(2, 3)]),
        ("ba", [(2, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("iji", [(3, 2, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j", [(2,), (3,)]),
        ("ij,j->i", [(2, 3), (3,)]),
        (",ij->ij", [(), (2, 3)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abcd,cdef->afbe", [(2, 3, 4, 5), (4, 5, 6, 7)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (2, 5, 4, 2)]),
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 5)]),
        ("bi,bi,bi->b", [(2, 3), (2, 3), (2, 3)]),
        ("ijx,jk->k", [(2, 3, 5), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    values = {f"x{index}": floats(*shape, seed=index) for index, shape in enumerate(shapes)}
    expected = np.asarray(np.einsum(equation.replace(" ", ""), *values.values()))
    nodes = f'y = Einsum<equation="{equation}">({", ".join(values)})'
    check_conversion(nodes, 12, 11, expected, tolerance=1e-4, **values)


def test_einsum_of_attention_is_a_transpose_and_a_product():
    result = check_conversion(
        'y = Einsum<equation="bqd,bkd->bqk">(q, k)', 12, 9, q=floats(2, 3, 4), k=floats(2, 5, 4)
    )
    assert op_types(result.to_proto()) == ["Transpose", "MatMul"]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("to", [17, 9])
def test_gelu(approximate, dtype, to):
    x = np.append(floats(20), [300, -300, np.inf, np.nan]).astype(dtype)
    check_conversion(f'y = Gelu<approximate="{approximate}">(x)', 20, to, x=x)


def test_gated_activations():
    gate, value = floats(6), floats(6, seed=1)
    check_conversion(
        "y = SwiGLU<alpha=2.0>(a, b)", 28, 13, gate / (1 + np.exp(-2 * gate)) * value, a=gate, b=value
    )
    erf = np.float32([math.erf(x / math.sqrt(2)) for x in gate])
    for to in (21, 13):
        check_conversion("y = GeGLU(a, b)", 29, to, gate / 2 * (1 + erf) * value, a=gate, b=value)
