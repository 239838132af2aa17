"""Each fault on a model that has it, and on that model with the remedy, on every release that is at hand."""

import platform

import numpy as np
import pytest

from onnxdiff.inputs.samples import Samples
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import RuntimeFailure, open_session, runtime_named
from onnxdiff.runtime.kernel_tables import FAULTS, model_obstacles, release_of
from tests.runtime.releases import cached_releases
from tests.support import parse

WIDENED_LAYER_NORM = """g (float16[2, 4] x) => (float16[2, 4] y)
<float two = {2}, float epsilon = {0.001}, float[4] scale = {1, 2, 3, 4}, float[4] bias = {1, 1, 1, 1}> {
    p = Cast <to = 1> (x)  m = ReduceMean <axes = [-1]> (p)  d = Sub (p, m)
    s = Pow (d, two)  v = ReduceMean <axes = [-1]> (s)  a = Add (v, epsilon)  r = Sqrt (a)  n = Div (d, r)
    k = Mul (n, scale)  z = Add (k, bias)  y = Cast <to = 10> (z)
}"""
LAYER_NORM = """g (float16[2, 4] x) => (float16[2, 4] y) <float16[4] scale = {16384, 16384, 16384, 16384}> {
    n = LayerNormalization (x, scale)  y = Abs (n)
}"""
SQUARES = "g (float[3, 3] x) => (float[3, 3] y) {{ {} }}"
QDQ = """g (float[2, 3] x) => (float[] y) <float s = {{0.05}}, int8 z = {{0}}, int64[1] flat = {{6}}> {{
    q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s{})  m = {}  y = Neg (m)
}}"""
REQUANTIZED = "y = Neg (m)", "u = QuantizeLinear (m, s, z)  v = DequantizeLinear (u, s, z)  y = Neg (v)"
EARLY_CAST = (
    "k = Mul (n, scale)  z = Add (k, bias)  y = Cast <to = 10> (z)",
    "h = Cast <to = 10> (n)  g = Cast <to = 10> (scale)  k = Mul (h, g)  y = Add (k, g)",
)
RNN = "g (float[2, 2, 1] x, float[1, 1, 1] w) => (y) { y = RNN <hidden_size = 1, layout = 1> (x, w, w) }"
DFT = "g (float[1, 5, 2] x) => (y) { y = DFT <inverse = 1, onesided = 1> (x) }"
ROTARY = """g (float[1, 2, 3, 8] x, float[1, 3, 2] c) => (y) {
    y = RotaryEmbedding <rotary_embedding_dim = 4> (x, c, c)
}"""
SPLIT = """g (float[2] x) => (float[] y) <float huge = {1e9}> {
    m = ReduceMax <keepdims = 0> (x)  never = Greater (m, huge)
    y = If (never) <then_branch = a () => (float[] p) { p, q = Split <split = [3, -1]> (x) },
                    else_branch = b () => (float[] r) { r = Neg (x) }>
}"""
IDENTITY = "Transpose <perm = [0, 1]>", "Identity"

CASES = [
    ("float16-layer-norm-fusion", WIDENED_LAYER_NORM, 13, EARLY_CAST),
    ("float16-layer-norm-fusion", WIDENED_LAYER_NORM, 17, EARLY_CAST),
    ("float16-layer-norm-second-run", LAYER_NORM, 17, ("Abs", "Identity")),
    (
        "identity-transpose-gemm-fusion",
        SQUARES.format(f"t = {IDENTITY[0]} (x)  y = Gemm (t, x)"),
        13,
        IDENTITY,
    ),
    (
        "identity-transpose-gemm-fusion",
        SQUARES.format(f"w = Abs (x)  g = Gemm (x, w)  t = {IDENTITY[0]} (g)  y = Abs (t)"),
        13,
        IDENTITY,
    ),
    (
        "identity-transpose-gemm-fusion",
        SQUARES.format(f"t = {IDENTITY[0]} (x)  m = MatMul (t, x)  y = Add (m, x)"),
        13,
        ("Add", "Sub"),
    ),
    ("int8-qdq-propagation", QDQ.format(", z", "Transpose (d)"), 21, REQUANTIZED),
    ("int8-qdq-propagation", QDQ.format(", z", "Reshape (d, flat)"), 21, REQUANTIZED),
    ("signed-qdq-propagation", QDQ.format("", "Transpose (d)"), 13, REQUANTIZED),
    ("signed-qdq-propagation", QDQ.format("", "Reshape (d, flat)"), 21, REQUANTIZED),
    ("signed-qdq-propagation", QDQ.format("", "Transpose (d)"), 21, REQUANTIZED),
    ("batchwise-recurrence", RNN, 14, ("layout = 1", "layout = 0")),
    ("negative-split-attribute", SPLIT, 11, ("3, -1", "1, 1")),
    ("inverse-real-dft", DFT, 17, ("onesided = 1", "onesided = 0")),
    ("partial-rotary-embedding", ROTARY, 23, ("dim = 4", "dim = 4, num_heads = 2")),
]


def outcome(runtime, model):
    feeds = Samples([model], RunOptions()).first_that_runs(dict)
    expected = open_session(model, RunOptions()).run(feeds)["y"]
    try:
        (session := runtime(model, RunOptions())).load()
    except RuntimeFailure:
        return "does not load"
    runs = [session.run(feeds)["y"] for _ in range(2)]
    is_right = all(y.shape == expected.shape and np.allclose(y, expected, 0.02, 0.02) for y in runs)
    return "right" if is_right else "wrong"


def faults_of(text, opset, among=None):
    obstacles = model_obstacles(load(parse(text, opset, 8)), among).values()
    return {obstacle.fault for found in obstacles for obstacle in found if obstacle.fault}


def test_each_fault_is_found_in_its_cases_and_not_after_the_remedy():
    found = [faults_of(text, opset) for _, text, opset, _ in CASES]
    assert [{fault.name for fault in faults} for faults in found] == [{name} for name, *_ in CASES]
    assert set().union(*found) == set(FAULTS)
    assert not any(faults_of(text.replace(*remedy), opset) for _, text, opset, remedy in CASES)


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="they are known on x86-64")
@pytest.mark.parametrize("name", ["onnxruntime", *cached_releases("onnxruntime")])
@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_just_the_listed_releases_have_it(name, case):
    plain, (_, text, opset, remedy) = runtime_named(name), case
    if not (release := release_of(plain.version)) or opset > release.opsets[""]:
        pytest.skip("this release has no table, or not that opset")
    deployed = unoptimized = "right"
    for fault in faults_of(text, opset, [release]):
        deployed = "does not load" if fault.stops_loading else "wrong"
        unoptimized = "right" if fault.needs_optimizer else deployed
    model = load(parse(text, opset, 8))
    assert (outcome(plain.as_deployed, model), outcome(plain, model)) == (deployed, unoptimized)
    assert outcome(plain.as_deployed, load(parse(text.replace(*remedy), opset, 8))) == "right"
