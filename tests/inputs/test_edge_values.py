import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from tests.support import parse, run_onnxruntime

MODEL = parse(
    """g (float[b,s,4] x, int64[b,s] ids, int64[b,s] attention_mask, float scale) => (uint8[b,s,4] y)
    <float[3] table = {1,2,3}, int64[1] last = {-1}> {
        e = Gather(table, ids)  m = Cast<to=1>(attention_mask)  p = Mul(e, m)  u = Unsqueeze(p, last)
        h = Add(x, u)  y = QuantizeLinear(h, scale) }""",
    18,
)


def edge_cases(model, **options):
    samples = Samples([load(model)], RunOptions(**options))
    base = next(iter(samples))
    return base, [*samples.edge_values(base), *((EdgeCase.SIZES, f) for f in samples.other_sizes(base))]


@given(st.integers(0, 1000))
def test_every_kind_comes_and_is_valid(seed):
    base, cases = edge_cases(MODEL, seed=seed)
    assert {kind for kind, _ in cases} == set(EdgeCase)
    for kind, feeds in cases:
        assert run_onnxruntime(MODEL, feeds)[0].shape == feeds["x"].shape
        assert feeds["scale"] > 0
        assert kind is EdgeCase.SIZES or feeds["ids"] is base["ids"]
        assert np.isnan(feeds["x"]).any() == (kind is EdgeCase.NAN)
        assert np.isinf(feeds["x"]).any() == (kind is EdgeCase.INFINITY)
        assert kind is not EdgeCase.MASKED_ROWS or not feeds["attention_mask"][0].any()


def test_sizes_are_one_together_and_alone_and_of_both_parities():
    base, cases = edge_cases(MODEL)
    (b, s), sizes = base["ids"].shape, {feeds["ids"].shape for _, feeds in cases}
    assert sizes >= {(1, 1), (1, s), (b, 1), (b + 1, s + 1)}


def test_given_inputs_keep_their_values():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    _, cases = edge_cases(MODEL, inputs={"x": x})
    assert all(np.isin(feeds["x"], x).all() for _, feeds in cases)
    assert (1, 1, 4) in {feeds["x"].shape for _, feeds in cases}


def test_a_derived_dimension_follows():
    model = parse("g (float[a] x, float[b] z) => (float[a] x) {}", 18)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*a + 1"
    assert all(feeds["z"].size == 2 * feeds["x"].size + 1 for _, feeds in edge_cases(model)[1])
