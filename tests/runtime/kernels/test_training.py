import numpy as np
import pytest

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.support import parse


def differentiated(nodes):
    text = f"""g (double[2, 3] a, double[3] b) => (double[] y, double[2, 3] da, double[3] db)
    <int64[1] last = {{-1}}, int64[2] column = {{3, 1}}> {{
        {nodes}
        da, db = ai.onnx.preview.training.Gradient <xs = ["a", "b"], y = "y"> (a, b)
    }}"""
    return backend.prepare(parse(text, 18, **{"ai.onnx.preview.training": 1}))


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Add (a, b)  d = Sub (s, b)  p = Mul (s, d)  y = Div (p, b)",
        "p = Pow (a, b)  e = Exp (p)  l = Log (a)  n = Abs (l)  r = Sqrt (n)  m = Neg (r)  y = Mul (e, m)",
        "m = MatMul (a, b)  r = Relu (m)  y = Tanh (r)",
        "t = Transpose <perm = [1, 0]> (a)  m = MatMul (b, t)  y = Sigmoid (m)",
        "g = Gemm <transA = 1, alpha = 0.5, beta = 2.0> (a, a, b)  y = Mul (g, g)",
        "c = Reshape (b, column)  g = Gemm <transA = 1, transB = 1> (c, a)  y = Exp (g)",
        "m = ReduceMean <keepdims = 0> (a, last)  s = ReduceSum (b)  p = Mul (m, s)  y = Mul (p, m)",
        "y = Flatten (a)",
    ],
)
def test_gradients_equal_finite_differences(nodes):
    prepared, rng = differentiated(nodes), np.random.default_rng(0)
    inputs = [rng.random((2, 3)) / 2 + 0.2, rng.random(3) + 0.5]
    y, *slopes = prepared.run(inputs)
    for x, slope in zip(inputs, slopes, strict=True):
        assert slope.shape == x.shape
        for index in np.ndindex(x.shape):
            x[index] += 1e-7
            assert (prepared.run(inputs)[0] - y).sum() / 1e-7 == pytest.approx(
                slope[index], rel=1e-4, abs=1e-6
            )
            x[index] -= 1e-7


def test_an_operator_without_a_derivative_is_named():
    with pytest.raises(RunError, match="cannot differentiate Sin"):
        differentiated("y = Sin (a)").run([np.ones((2, 3)), np.ones(3)])
