import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff import InputError, RunError
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session
from tests.support import FIXTURES, parse, run_onnxruntime

CLASSIFIER = load(FIXTURES / "classifier.onnxtxt")


def make_feeds(models, options):
    return next(iter(Samples(models, options)))


def feeds_of(text, **options):
    return make_feeds([load(parse(text, 18, local=1))], RunOptions(**options))


def test_open_dimensions_are_above_one_and_differ():
    feeds = feeds_of("g (float[a, b, 4] x, float[a, c, d] z) => () {}")
    (a, b, four), (same_a, c, d) = feeds["x"].shape, feeds["z"].shape
    assert (four, same_a) == (4, a)
    assert len({a, b, c, d}) == 4
    assert min(a, b, c, d) > 1


def test_dimensions_follow_options_formulas_and_given_arrays():
    proto = parse("g (float[a, b] x, float[c] z) => () {}", 18)
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*a + b"
    models = [load(proto)]
    assert make_feeds(models, RunOptions(dims={"a": 5, "b": 3}))["z"].shape == (13,)
    assert make_feeds(models, RunOptions(inputs={"x": np.zeros((1, 4))}))["z"].shape == (6,)
    with pytest.raises(InputError, match="their named ones are"):
        make_feeds(models, RunOptions(dims={"batch": 2}))


@given(st.integers(0, 1000))
def test_indices_stay_within_the_table_however_they_reach_it(seed):
    model = parse(
        """g (int32[200] ids) => (float[1, 200] y) <float[3] table = {1, 2, 3}, int64[1] zero = {0}> {
            wide = Cast<to=7>(ids)\n rows = Unsqueeze(wide, zero)\n y = local.Look(rows, table) }
        <domain: "local", opset_import: ["": 18]> Look(i, t) => (o) { o = Gather(t, i) }""",
        18,
        local=1,
    )
    feeds = make_feeds([load(model)], RunOptions(seed=seed))
    assert set(feeds["ids"]) == {0, 1, 2}
    assert run_onnxruntime(model, feeds)[0].shape == (1, 200)


def test_the_seed_decides_the_values():
    first, again, other = (make_feeds([CLASSIFIER], RunOptions(seed=seed))["ids"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_names_and_consumers_shape_the_values():
    feeds = feeds_of(
        "g (int64[b, s] attention_mask, int64[b] input_lengths, float[50] x) => (float[50] y) { y = Log(x) }"
    )
    assert set(feeds["attention_mask"].ravel()) == {0, 1}
    assert feeds["input_lengths"].max() == feeds["attention_mask"].shape[1]
    assert feeds["x"].min() > 0


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, z)",
        "y = MatMul(x, z)",
        "y = SpaceToDepth<blocksize=32>(x)",
    ],
)
def test_other_sizes_are_tried_until_the_model_runs(body):
    proto = parse(f"g (float[a, 3, b, c] x, float[d, 3, e, f] z) => (float[?, ?, ?, ?] y) {{ {body} }}", 18)
    model = load(proto)
    session = open_session(model, RunOptions())
    feeds, outputs = Samples([model], RunOptions()).first_that_runs(lambda feeds: (feeds, session.run(feeds)))
    np.testing.assert_allclose(outputs["y"], run_onnxruntime(proto, feeds)[0], atol=1e-5)


def test_inputs_past_the_limit_are_refused():
    with pytest.raises(RunError, match="limit"):
        feeds_of("g (float[100000, 100000] x) => () {}")


def test_an_npz_in_numpys_default_types_is_taken(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([0.5]), i=np.array([7]), s=np.array(["é"]))
    feeds = feeds_of("g (float[1] x, int32[1] i, string[1] s) => () {}", inputs=tmp_path / "in.npz")
    assert [(value.dtype, value.item()) for value in feeds.values()] == [
        ("f4", 0.5),
        ("i4", 7),
        (object, "é"),
    ]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"idz": np.zeros((1, 1))}, "not an input of the model, whose inputs are: ids"),
        ({"ids": np.zeros(3)}, "has shape"),
        ({"ids": np.full((1, 1), 0.5)}, "do not fit"),
        ({"ids": np.array([[onnx]], object).astype(str).astype(object)}, "never loaded"),
        (None, "not a whole .npz"),
    ],
)
def test_a_faulty_npz_is_named(tmp_path, arrays, cause):
    path = tmp_path / "in.npz"
    np.savez(path, **arrays) if arrays else path.write_text("1,2,3")
    with pytest.raises(InputError, match=cause) as raised:
        make_feeds([CLASSIFIER], RunOptions(inputs=path))
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    ("past", "new", "whole"),
    [
        ("past_seq", "seq", "total_seq"),
        ("past_sequence_length", "sequence_length", "past_sequence_length + 1"),
    ],
)
def test_a_mask_spans_the_cache_and_the_new_tokens(past, new, whole):
    model = parse(f"g (float[1,{past}] k, float[1,{new}] x, float[1,n] m) => (float[1,n] m) {{}}", 13)
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = whole
    feeds = make_feeds([load(model)], RunOptions())
    assert feeds["m"].size == feeds["k"].size + feeds["x"].size


def test_the_parts_of_a_split_add_up():
    text = "g (float[2,n] x, int64[3] parts) => (float[2,?] a) { a, b, c = Split<axis=-1>(x, parts) }"
    feeds = make_feeds([load(parse(text, 13))], RunOptions())
    assert feeds["parts"].sum() == feeds["x"].shape[1]


@pytest.mark.parametrize("name", ["?", "None", "unk__1"])
def test_dimensions_with_a_placeholder_for_a_name_are_not_tied(name):
    model = parse("g (float[n, 3] a, float[3, n] b) => (float[?, ?] y) { y = MatMul(a, b) }", 13)
    for value, axis in zip(model.graph.input, (0, 1), strict=True):
        value.type.tensor_type.shape.dim[axis].dim_param = name
    feeds = next(iter(Samples([load(model)], RunOptions({"a": np.ones((40, 3))}))))
    assert feeds["b"].shape[1] != 40
    assert next(iter(Samples([load(model)], RunOptions(dims={name: 9}))))["b"].shape == (3, 9)


def test_an_npy_file_serves_a_model_that_lists_its_weights_as_inputs(tmp_path):
    model = parse("g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul(x, w) }", 8, 3)
    np.save(tmp_path / "x.npy", [5.0])
    assert next(iter(Samples([load(model)], RunOptions(tmp_path / "x.npy")))) == {"x": 5}


def test_ids_stay_within_the_tables_of_a_fused_embedding():
    graph = """g (int32[2, 3] ids) => (float[2, 3, 1] y)
        <float[4, 1] words = {1, 2, 3, 4}, float[3, 1] places = {1, 2, 3}, float[1] one = {1}> {
        y, count = com.microsoft.EmbedLayerNormalization(ids, , words, places, , one, one)
    }"""
    for feeds in Samples([load(parse(graph, 14, **{"com.microsoft": 1}))], RunOptions()):
        assert set(feeds["ids"].flat) <= {0, 1, 2, 3}
