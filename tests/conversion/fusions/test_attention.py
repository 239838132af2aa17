import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import onnxdiff
from tests.conversion.fusions.patterns import SIZES, Graph, assert_same_outputs, fused, random_feeds

LOWEST = float(np.finfo(np.float32).min)
ONE = {"Attention": 1}


def operands(g, heads=2):
    return g.input("b", 2, "s", 4), g.input("b", heads, "t", 4), g.input("b", heads, "t", 4)


def scores_of(g, q, k):
    return g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))


def attend(g, q, k, v, mask=None, is_guarded=False):
    scores = g.Div(scores_of(g, q, k), 2.0)
    weights = g.Softmax(g.Add(scores, mask) if mask else scores, axis=3)
    return g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights) if is_guarded else weights, v)


def hidden(random, value, fills):
    """A mask with random keys hidden, and all those of its first row."""
    is_hidden = random.random(value.shape) < 0.4
    is_hidden.reshape(-1, value.shape[-1])[0] = True
    if value.dtype == bool:
        return is_hidden == random.choice([False, True])
    return np.where(is_hidden, random.choice(fills, value.shape), value).astype(value.dtype)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([13, 18]), st.sampled_from([23, 24, 25]))
def test_it_computes_the_same_for_every_broadcast_and_every_hidden_row(data, opset, to):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    sizes, g = {"b": 2, "h": 3, "s": 4, "t": 5}, Graph(opset)
    own = {}

    def dims(*names):
        """Each is the common size, 1, or a size of its own that turns out to be either."""
        chosen = [pick(name, name, name, 1, f"{name}{len(g.inputs)}") for name in names]
        own.update({dim: sizes[dim[0]] for dim in chosen if dim not in (1, *names)})
        return chosen

    rank = pick(4, 4, 3, 2)
    q, k = (
        g.input(*dims("b", "h", "s")[4 - rank :], 4) if i else g.input(*dims("b", "h")[4 - rank :], "t", 4)
        for i in (1, 0)
    )
    v, masks = g.input(*dims("b", "h")[4 - rank :], "t", pick(4, 6)), []
    q, k = (g.Mul(x, 0.7) if pick(False, True) else x for x in (q, k))
    scores = g.MatMul(q, g.Transpose(k, perm=[*range(rank - 2), rank - 1, rank - 2]))
    if pick(False, False, True):
        scores = g.Mul(g.Tanh(g.Div(scores, 5.0)), 3.0)
    for kind in pick("", "a", "a", "h", "s", "sa", "ah"):
        shape = dims("b", "h", "s", "t")[pick(0, 0, 1, 2, 3) :]
        masks.append(mask := g.input(*shape, dtype=np.float32 if kind == "a" else bool))
        # One condition for all keys may leave only NaN to verify on.
        choices = [pick(-np.inf, LOWEST) if shape[-1] != 1 else LOWEST, scores][:: 1 if kind == "h" else -1]
        scores = g.Add(*[scores, mask][:: pick(1, -1)]) if kind == "a" else g.Where(mask, *choices)
    weights = g.Softmax(scores, axis=-1)
    weights = g.Where(g.IsNaN(weights), 0.0, weights) if pick(False, True) else weights
    source = g.model(g.MatMul(weights, v))

    random, samples = np.random.default_rng(0), []
    for fills in ([LOWEST], [-np.inf], [LOWEST, -np.inf]):
        feeds = random_feeds(source, sizes | {dim: random.choice([1, size]) for dim, size in own.items()})
        samples.append(feeds | {name: hidden(random, feeds[name], fills) for name in masks})
    assert fused(source, to, samples).counts == ONE


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("fill", [-np.inf, -65504])
def test_a_hidden_row_in_float16(fill, is_guarded):
    g = Graph(14, np.float16)
    source = g.model(attend(g, *operands(g), g.input("b", 1, 1, "t", name="mask"), is_guarded))
    feeds = random_feeds(source, SIZES)
    feeds["mask"][0], feeds["mask"][1] = fill, 0
    result = fused(source, feeds=[feeds])
    assert (result.counts, "Cast" in result.op_types) == (ONE, False)


@pytest.mark.parametrize(
    ("dtype", "fill", "counts"), [("f4", -1e9, ONE), ("f2", -1e4, ONE), ("f4", -9.0, {})]
)
def test_a_score_that_is_put_in_must_hide_its_key(dtype, fill, counts):
    g = Graph(14, np.dtype(dtype))
    (q, k, v), mask = operands(g), g.input("b", 1, 1, "t", dtype=bool, name="mask")
    scores = scores_of(g, q, k)
    source = g.model(g.MatMul(g.Softmax(g.Where(g.Expand(mask, g.Shape(scores)), fill, scores)), v))
    feeds = random_feeds(source, SIZES)
    feeds["mask"][0] = True
    assert fused(source, feeds=[feeds]).counts == counts


def test_a_guarded_choice_of_minus_infinity_becomes_a_boolean_mask():
    g = Graph(14)
    mask = g.Where(g.input("s", "t", dtype=bool, name="mask"), 0.0, -np.inf)
    result = fused(g.model(attend(g, *operands(g), mask, is_guarded=True)))
    assert (result.op_types, result.node("Attention").input[3]) == (["Attention"], "mask")


def in_heads(g, x):
    return g.Transpose(g.Reshape(x, g.sizes(g.size(x, 0), g.size(x, 1), -1, 4)), perm=[0, 2, 1, 3])


def joined(g, y):
    y = g.Transpose(y, perm=[0, 2, 1, 3])
    return g.Reshape(y, g.sizes(g.size(y, 0), -1, 8))


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_the_heads_are_cut_and_joined_by_the_operator(opset):
    g = Graph(opset, constant_nodes=True)
    y = attend(g, *(in_heads(g, g.input("b", length, 8)) for length in "stt"))
    result = fused(g.model(joined(g, y)))
    assert result.op_types == ["Attention"]
    assert result.attributes("Attention") == {"q_num_heads": 2, "kv_num_heads": 2, "scale": 0.5}


def test_generated_values_get_the_sizes_that_the_graph_implies():
    g = Graph(14)
    x = g.input("b", "s", 8)
    shape = g.sizes(g.size(x, 0), g.size(x, 1), 2, 4)
    for _ in range(2):
        q, k, v = (
            g.Transpose(g.Reshape(g.MatMul(x, g.weight(8, 8)), shape), perm=[0, 2, 1, 3]) for _ in "qkv"
        )
        x = joined(g, attend(g, q, k, v))
    conversion = onnxdiff.convert(g.model(x), 23, fuse=True, runtime="onnxruntime")
    assert [node.op_type for node in conversion.to_proto().graph.node] == (["MatMul"] * 3 + ["Attention"]) * 2


def test_keys_that_go_to_a_cache_are_still_cut_outside():
    g = Graph(14)
    q, k, v = (in_heads(g, g.input("b", length, 8)) for length in "stt")
    result = fused(g.model(joined(g, attend(g, q, k, v)), k))
    assert (result.counts, result.node("Attention").input[1]) == (ONE, k)


def test_layers_share_the_nodes_that_prepare_their_mask():
    g = Graph(14)
    (q, k, v), mask = operands(g), g.input("s", "t")
    result = fused(g.model(attend(g, attend(g, q, k, v, mask), k, v, mask)))
    assert result.op_types == ["ReduceMax", "Mul", "Sub", "Attention", "Attention"]


@pytest.mark.parametrize(("axis", "is_grouped"), [(2, True), (1, False)])
def test_heads_that_are_repeated_in_runs_become_groups(axis, is_grouped):
    g = Graph(14)
    q, shared = g.input("b", 4, "s", 4), operands(g)[1:]
    batch, length = g.size(shared[0], 0), g.size(shared[0], 2)
    copies = (g.Expand(g.Unsqueeze(x, [axis]), g.sizes(batch, 2, 2, length, 4)) for x in shared)
    result = fused(g.model(attend(g, q, *(g.Reshape(x, g.sizes(batch, 4, length, 4)) for x in copies))))
    assert (result.counts, result.op_types == ["Attention"]) == (ONE, is_grouped)


@pytest.mark.parametrize("has_slopes", [False, True])
def test_batch_and_heads_in_one_axis(has_slopes):
    g = Graph(14)
    x, mask = g.input("b", "s", 8), g.input("b", 1, "s", "s")
    batch, length = g.size(x, 0), g.size(x, 1)
    flat = g.sizes(g.Mul(batch, 2), length, -1)
    q, k, v = (g.Reshape(in_heads(g, g.MatMul(x, g.weight(8, 8))), flat) for _ in range(3))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.01)
    if has_slopes:
        scores = g.Add(scores, g.Reshape(g.input("b", 2, "s"), g.sizes(g.Mul(batch, 2), 1, length)))
    scores = g.Add(g.Reshape(scores, g.sizes(batch, 2, length, length)), mask)
    y = g.MatMul(g.Softmax(g.Reshape(scores, flat)), v)
    for output in (y, joined(g, g.Reshape(y, g.sizes(batch, 2, length, 4)))):
        assert fused(g.model(output)).counts == ONE


@pytest.mark.parametrize(
    ("first", "second", "shape"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid", ("b", 2, "s", 4)),
        ("aecd,abcd->acbe", "acbe,aecd->abcd", ("b", "s", 2, 4)),
        ("...id,...jd->...ij", "...ij,...jd->...id", ("b", "s", 4)),
    ],
)
def test_einsum(first, second, shape):
    g = Graph(14)
    weights = g.Softmax(g.Einsum(g.input(*shape), g.Mul(g.input(*shape), 0.3), equation=first))
    assert fused(g.model(g.Einsum(weights, g.input(*shape), equation=second))).counts == ONE


@pytest.mark.parametrize("batch", ["b", 1])
@pytest.mark.parametrize("mask", [None, ("t", "s"), ("t", 1), ("s",), (2, "t", "s")])
def test_an_einsum_as_tf2onnx_writes_it_out(batch, mask):
    """Its scores have a row for each key."""
    g = Graph(13)
    q, k, v = (g.input(batch, length, 2, 4) for length in "stt")
    b, s, t = g.size(q, 0), g.size(q, 1), g.size(k, 1)

    def matrices(x, perm, *sizes):
        x = g.Transpose(g.Unsqueeze(x, [2]), perm=perm)
        return g.Reshape(x, g.sizes(g.ReduceProd(g.Gather(g.Shape(x), [0, 1])), *sizes))

    def product(left, right, *sizes):
        return g.Squeeze(g.Reshape(g.MatMul(left, right), g.sizes(g.Max(b, b), 2, *sizes, 1)), [4])

    q, k, v = (matrices(x, [0, 3, 1, 2, 4], -1, 4) for x in (q, k, v))
    scores = product(k, g.Transpose(q, perm=[0, 2, 1]), t, s)
    weights = g.Softmax(g.Add(scores, g.input(*mask)) if mask else scores, axis=2)
    source = g.model(product(matrices(weights, [0, 1, 4, 2, 3], -1, t), v, s, 4))
    assert fused(source).counts == ONE


@pytest.mark.parametrize(("opset", "axis", "counts"), [(13, 2, ONE), (13, 3, {}), (11, 2, {})])
def test_transposed_scores_need_a_softmax_over_their_rows(opset, axis, counts):
    g = Graph(opset)
    q, k, v = (g.input("b", 2, "s", 4) for _ in range(3))
    weights = g.Softmax(g.Add(scores_of(g, k, q), g.input("s", "s")), axis=axis)
    assert fused(g.model(g.MatMul(g.Transpose(weights, perm=[0, 1, 3, 2]), v))).counts == counts


@pytest.mark.parametrize("axis", [-1, -2])
def test_the_maximum_of_each_row_may_be_taken_off_first(axis):
    g = Graph(14)
    q, k, v = operands(g)
    shifted = g.Sub(scores := scores_of(g, q, k), g.ReduceMax(scores, axes=[axis]))
    assert fused(g.model(g.MatMul(g.Softmax(shifted), v))).counts == (ONE if axis == -1 else {})


def test_a_stored_causal_mask_is_passed_as_it_is():
    g = Graph(14)
    mask = g.constant(np.triu(np.full((5, 5), -np.inf, np.float32), 1))
    result = fused(g.model(attend(g, *(g.input("b", 2, 5, 4) for _ in range(3)), mask)))
    assert (result.op_types, result.node("Attention").input[3]) == (["Attention"], mask)


def test_a_scale_that_is_computed_from_the_width():
    g = Graph(14)
    q, k, v = operands(g)
    root = g.Sqrt(g.Div(1.0, g.Sqrt(g.cast(g.size(q, -1), np.float32))))
    result = fused(g.model(g.MatMul(g.Softmax(scores_of(g, g.Mul(q, root), g.Mul(k, root))), v)))
    assert result.op_types == ["Attention"]
    assert result.attributes("Attention")["scale"] == pytest.approx(0.5)


@pytest.mark.parametrize(("opset", "axis"), [(13, 2), (11, 2)])
def test_a_softmax_over_other_axes_stays(opset, axis):
    g = Graph(opset)
    q, k, v = operands(g)
    result = fused(g.model(g.MatMul(g.Softmax(scores_of(g, q, k), axis=axis), v)))
    assert (result.counts, "over the keys alone" in result.reasons) == ({}, True)


def test_weights_that_are_an_output_keep_the_pattern():
    g = Graph()
    q, k, v = operands(g)
    result = fused(g.model(weights := g.Softmax(scores_of(g, q, k)), g.MatMul(weights, v)))
    assert (result.counts, "used elsewhere" in result.reasons) == ({}, True)


def test_a_declared_size_shows_no_equality():
    g = Graph(14)
    q, k, v = operands(g)
    source = g.model(attend(g, q, k, v, mask := g.Neg(g.input("n", "t"))))
    source.graph.value_info.append(helper.make_tensor_value_info(mask, 1, ["s", "t"]))
    result = onnxdiff.convert(source, 23, verify=False, fuse=True).to_proto()
    for model in (source, result):
        model.graph.ClearField("value_info")  # onnxruntime plans its buffers by it.
    for sizes in ({"n": 1}, {"s": 1}):
        assert_same_outputs(source, result, random_feeds(source, SIZES | sizes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("mask", [None, bool, float])
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 2.0, "scale": 0.3}])
def test_it_comes_back_after_a_downgrade(attributes, mask, dtype):
    g = Graph(23, dtype)
    inputs = [g.input("b", 4, "s", 4), *operands(g)[1:]]
    inputs += [g.input("s", "t", dtype=bool if mask is bool else dtype)] if mask else []
    source = onnxdiff.convert(g.model(g.Attention(*inputs, **attributes)), 13).to_proto()
    assert fused(source).counts == ONE


@pytest.mark.parametrize("turns", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_onnxruntimes_fused_product(turns):
    g = Graph()
    q, k, v = operands(g)
    q, k = (
        g.Transpose(x, perm=[0, 1, 3, 2]) if is_turned else x
        for x, is_turned in ((q, turns[0]), (k, not turns[1]))
    )
    attributes = {"alpha": 0.3, "transA": turns[0], "transB": turns[1]}
    g.nodes.append(helper.make_node("FusedMatMul", [q, k], ["scores"], domain="com.microsoft", **attributes))
    y = g.MatMul(g.Softmax("scores", axis=-1), v)
    outputs = [helper.make_tensor_value_info(y, 1, [None] * 4)]
    imports = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(g.nodes, "g", g.inputs, outputs)
    result = fused(helper.make_model(graph, ir_version=10, opset_imports=imports))
    assert result.counts == ONE
    assert "FusedMatMul" not in result.op_types


def test_the_rounding_of_large_float16_scores_is_no_fault():
    g = Graph(dtype=np.float16)
    q, k, v = (g.input(2, 4, 32, 16) for _ in range(3))
    source = g.model(attend(g, q, k, v))
    report = onnxdiff.convert(source, 23, fuse=True, inputs=random_feeds(source, SIZES, 1)).report
    assert report.data["fused"] == ONE
    assert any(finding.rule == "rounding-amplified" for finding in report.findings)


def test_a_float16_attention_stays_if_later_nodes_magnify_its_rounding():
    g = Graph(dtype=np.float16)
    source = g.model(g.Sin(g.Mul(attend(g, *(g.input(2, 4, 32, 16) for _ in range(3))), 100.0)))
    report = onnxdiff.convert(source, 23, fuse=True, inputs=random_feeds(source, SIZES, 1)).report
    assert (report.data["fused"], report.data["verification"]["largest_difference"]) == ({}, 0)
