import tracemalloc
from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdiff import compare
from onnxdiff.comparator.culprits import examination
from onnxdiff.runtime import weight_cache
from tests.comparator.layered import edited, error, halved, network, quantized, samples
from tests.diff.planting import disguise
from tests.diff.small_models import noise, text, weighted
from tests.support import cli, parse

OLD, (FEEDS,) = network(), samples(1)


def culprits(old, new, **options):
    return compare(old, new, True, **options).data["culprits"]


@settings(max_examples=10)
@given(st.integers(0, 4), st.sampled_from(["w", "b"]), st.booleans())
def test_one_fault_is_the_only_culprit_whatever_the_new_names(layer, weight, is_disguised):
    new = edited(OLD, **{f"{weight}{layer}": lambda value: -value})
    (found,) = culprits(OLD, disguise(new, Random(0)) if is_disguised else new, inputs=FEEDS)
    assert found["nodes"] == [f"/layer.{layer}/{'MatMul' if weight == 'w' else 'Add'}"]
    assert (found["layer"], found["effect"]) == (f"layer.{layer}", pytest.approx(1))


def test_own_error_leaves_out_what_came_in_and_effect_is_what_undoing_removes():
    first, second = {"w0": lambda w: w * 1.5}, {"w3": lambda w: w * 1.1}
    new = edited(OLD, **first, **second)
    found = culprits(OLD, new, inputs=FEEDS)
    assert [each["nodes"] for each in found] == [["/layer.0/MatMul"], ["/layer.3/MatMul"]]
    assert [each["own_error"] for each in found] == pytest.approx([0.5, 0.1], rel=1e-4)
    left = [error(OLD, edited(OLD, **other), FEEDS) for other in (second, first)]
    shares = [1 - each / error(OLD, new, FEEDS) for each in left]
    assert [each["effect"] for each in found] == pytest.approx(shares, abs=1e-4)


def test_an_error_that_one_reader_loses_stays_with_the_node_that_made_it():
    # Mul(q) undoes the scale of Mul(p), but Add(y) takes it to the output.
    body = "a = Constant<value_float=%s>() b = Constant<value_float=%s>() "
    body += "p = Mul(x, a) q = Mul(p, b) y = Add(q, p)"
    changes = compare(text(body % (1.0, 0.5)), text(body % (2.0, 0.25)), True).data["changes"]
    assert [(each["nodes"], each["own_error"]) for each in changes] == [(["Mul(p)"], 1), (["Mul(q)"], 0.5)]


def test_the_search_holds_neither_of_two_large_models_whole(tmp_path, monkeypatch):
    layers, paths = range(32), (tmp_path / "old.onnx", tmp_path / "new.onnx")
    body = "v0 = Neg(x) " + " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in layers) + " y = Neg(v32)"
    weights = {f"w{i}": noise(512, 512, seed=i) / 23 for i in layers}
    for path, changed in zip(paths, ({}, {"w7": noise(512, 512) / 23}), strict=True):
        onnx.save(weighted(body, shape="2, 512", **weights | changed), path)
    size = paths[0].stat().st_size
    monkeypatch.setattr(examination, "KEPT_WEIGHT_BYTES", size // 2)
    monkeypatch.setattr(weight_cache, "_HANDED_OVER_BYTES", size // 8)
    tracemalloc.start()
    found = culprits(*paths)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[0]["nodes"] == ["v8"]
    assert peak < size


def test_a_large_error_with_little_effect_ranks_below_a_small_one_with_much():
    body = "a = Constant<value_float=%s>() b = Constant<value_float=%s>() k = Constant<value_float=1e-3>() "
    body += "p = Mul(x, a) q = Mul(p, k) r = Div(x, b) y = Add(q, r)"
    found = culprits(text(body % (1.0, 1.0)), text(body % (1.4, 0.9)))
    assert [each["where"] for each in found] == ["Div(r)", "Mul(p)"]


@pytest.mark.parametrize("harm", ["weight", "bias"])
def test_a_fault_stands_out_from_the_rounding_of_other_tools(tmp_path, harm):
    name, node = {"weight": ("w2", "/layer.2/MatMul"), "bias": ("b3", "/layer.3/Add")}[harm]
    new = edited(OLD, **{name: lambda value: -value})
    for made in (halved(new), quantized(new, [FEEDS], tmp_path)):
        assert culprits(OLD, made, inputs=FEEDS)[0]["nodes"] == [node]


def test_shape_arithmetic_is_blamed_only_if_it_changes_a_result():
    model = """g (float[2, 3] x) => (float[3, 2] y) <int64[2] s = {%s}, float k = {%s}> {
        t = Identity(s)\n r = Reshape(x, t)\n y = Mul(r, k) }"""
    old = parse(model % ("3, 2", 2.0), 17)
    assert [each["where"] for each in culprits(old, parse(model % ("-1, 2", 3.0), 17))] == ["Mul(y)"]
    assert [each["where"] for each in culprits(old, parse(model % ("6, 1", 2.0), 17))] == ["Reshape(r)"]


def test_a_change_that_reaches_no_differing_output_is_no_culprit():
    body = "k = Constant<value_float=%s>() a = Mul(x, k) s = Sign(a) t = %s(x) y = Add(s, t)"
    found = culprits(text(body % (1.0, "Sin")), text(body % (9.0, "Cos")))
    assert [each["where"] for each in found] == ["Sin(t)"]


def test_the_budget_holds_however_many_changes_there_are():
    old = network(20)
    new = edited(old, **{f"w{layer}": lambda w: w * 1.01 for layer in range(20)})
    data = compare(old, new, True, inputs=FEEDS).data
    assert len(data["changes"]) == 20
    assert data["search"]["runs"] == data["search"]["budget"] == 12
    assert any(each["effect"] is None for each in data["changes"])


def test_the_report_opens_with_the_culprits(tmp_path):
    onnx.save(OLD, tmp_path / "a.onnx")
    onnx.save(edited(OLD, b1=np.negative), tmp_path / "b.onnx")
    title, _, first = cli("compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "--run").out.splitlines()[3:6]
    assert (title, first.split()[0]) == ("Culprits", "100%")
    assert first.endswith("/layer.1/Add: Add changed")


def test_the_worst_sample_alone_rules_no_change_out():
    # Each Mul scales its own column. The last has the most effect, but none on the worst sample.
    count = 14
    nodes = "".join(f"g{i} = Gather(x, i{i})\n m{i} = Mul(g{i}, k{i})\n" for i in range(count))
    nodes += f"y = Sum({', '.join(f'm{i}' for i in range(count))})"

    def model(factors):
        stored = ", ".join(f"int64 i{i} = {{{i}}}, float k{i} = {{{k}}}" for i, k in enumerate(factors))
        return parse(f"g (float[{count}] x) => (float y) <{stored}> {{ {nodes} }}", 17)

    worst, usual = [1] * (count - 1) + [1e-6], [1] * (count - 1) + [15]
    inputs = [{"x": np.float32(x)} for x in [worst] + [usual] * 5]
    found = culprits(model([1.0] * count), model([1.2] * (count - 1) + [1.1]), inputs=inputs)
    assert found[0]["where"] == f"Mul(m{count - 1})"


@pytest.mark.parametrize("shape", [(2, 8, 8), (2, 8, 5)])
def test_transpositions_that_an_optimizer_removed_are_not_blamed(shape):
    def model(first, axis, last, shift):
        body = f"""t = {first}(x)\n m = ReduceMean<axes=[{axis}]>(t)\n d = Sub(t, m)\n s = Tanh(d)\n
            a = Add(s, shift)\n u = {last}(a)\n y = Sin(u)"""
        return parse(
            f"g (float{[*shape]} x) => (float{[*shape]} y) <float shift = {{{shift}}}> {{ {body} }}", 17
        )

    swap = "Transpose<perm=[0, 2, 1]>"
    (found,) = culprits(model(swap, 2, swap, 0.0), model("Identity", 1, "Identity", 1.0))
    assert ("Add(a)" in found["nodes"], found["effect"]) == (True, pytest.approx(1, abs=1e-3))


def test_a_wrong_transposition_is_blamed():
    def model(perm):
        body = f"a = Tanh(x) t = Transpose<perm={perm}>(a) r = Relu(t) m = MatMul(r, x) y = Sin(m)"
        return text(body, signature="(float[2, 8, 8] x) => (float[2, 8, 8] y)")

    assert culprits(model([0, 2, 1]), model([0, 1, 2]))[0]["where"] == "Transpose(t)"


def test_a_loop_is_one_culprit_and_the_place_in_its_body_is_given():
    model = """g (float[4] x) => (float[4] y) <int64 n = {3}> { y = Loop(n, , x) <body =
        b (int64 i, bool c, float[4] v) => (bool c, float[4] w) { s = %s(v)\n w = Neg(s) }> }"""
    report = compare(parse(model % "Sin", 17), parse(model % "Cos", 17), True)
    assert report.data["culprits"][0]["where"] == "Loop(y)"
    assert report.summary["in its body"].endswith("Loop(y) > body > Sin(s)")


def test_models_of_nothing_but_constants():
    old, new = (text(f"y = Constant<value_float={k}>()", signature="() => (float y)") for k in (1.0, 2.0))
    assert [(each["own_error"], each["effect"]) for each in culprits(old, new)] == [(1, 1)]


def test_each_output_is_blamed_on_a_change_that_reaches_it():
    signature = "(float[2, 3] x) => (float[2, 3] y, float[2, 3] z)"
    old, new = (
        text(f"y = {a}(x) z = {b}(x)", signature=signature) for a, b in [("Sin", "Abs"), ("Cos", "Exp")]
    )
    blamed = {
        f.subject: f.details["culprit"] for f in compare(old, new, True).findings if "culprit" in f.details
    }
    assert blamed == {"y": "Sin(y)", "z": "Abs(z)"}


def test_a_fault_with_no_effect_is_not_listed_beside_one_with_all():
    body = "k = Constant<value_float=1e-9>() p = %s(x) q = Mul(p, k) r = %s(x) y = Add(q, r)"
    assert [each["where"] for each in culprits(text(body % ("Sin", "Abs")), text(body % ("Cos", "Exp")))] == [
        "Abs(r)"
    ]


def test_a_fault_with_no_effect_stays_if_the_best_leaves_much_unexplained():
    # Of the two changes under Max, each hides the undoing of the other.
    body = "z = Sub(x, x) p = %s(z) q = %s(z) m = Max(p, q) k = Constant<value_float=%s>() r = Add(z, k) "
    body += "y = Add(m, r)"
    found = culprits(text(body % ("Sin", "Abs", 1.0)), text(body % ("Cos", "Exp", 3.0)))
    assert {each["where"] for each in found} == {"Add(r)", "Sin(p)", "Abs(q)"}


def test_no_culprit_is_named_if_undoing_the_only_suspect_does_nothing():
    body = "a = Constant<value_float=%s>() b = Constant<value_float=%s>() p = Mul(x, a) q = Mul(x, b) "
    body += "y = Max(p, q)"
    feeds = {"x": np.ones((2, 3), np.float32)}
    report = compare(
        text(body % (1.0, 1.0)), text(body % (1.00001, 1.00001)), True, inputs=feeds, rtol=1e-7, atol=0
    )
    assert (report.outcome, report.data["culprits"]) == (1, [])
    assert report.summary["search"].endswith("no single one explains the difference")


def test_a_matmul_with_a_numbered_weight_takes_its_layer_from_the_bias():
    def model(weight):
        made = weighted("m = MatMul(x, w) y = Add(m, b)", w=weight, b=np.ones(8))
        made.graph.initializer[1].name = made.graph.node[1].input[1] = "encoder.fc1.bias"
        return made

    assert culprits(model(np.eye(8)), model(2 * np.eye(8)))[0]["where"] == "m in encoder.fc1"


def test_a_mask_that_all_layers_share_does_not_stand_for_one_of_them():
    start = "s = Sin(x) c = Less(s, x) "
    old = text(start + "n = Not(c) a = Where(n, x, s) t = Exp(a) y = Where(n, t, x)")
    new = text(start + "a = Where(c, s, x) t = Exp(a) y = Where(c, t, x)")
    assert culprits(old, new)[0]["where"] == "Where(y)"


def test_a_quantizer_between_two_nodes_is_told_from_the_one_before(tmp_path):
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(16, 16)) for name in "uv"}
    old = weighted("m = MatMul(x, u) y = MatMul(m, v)", shape="3, 16", **weights)
    changes = compare(old, quantized(old, [FEEDS], tmp_path), True, inputs=FEEDS).data["changes"]
    assert [each["change"] for each in changes if len(each["nodes"]) == 2] in (
        ["MatMul's output quantized"],
        ["MatMul's input quantized"],
    )


def test_effects_are_measured_on_the_scores_and_not_on_their_labels():
    def model(first, second, axis=1):
        stored = f"<float a = {{{first}}}, float[2] b = {{0, {second}}}>"
        body = f"m = Mul(x, a)\n y = Add(m, b)\n label = ArgMax<axis={axis}, keepdims=0>(y)"
        return parse(f"g (float[2, 2] x) => (float[2, 2] y, int64[2] label) {stored} {{ {body} }}", 17)

    feeds = {"x": np.float32([[1.001, 1], [0, 2]])}
    assert culprits(model(1, 0), model(1.1, 0.01), inputs=feeds)[0]["where"] == "Mul(m)"
    feeds = {"x": np.float32([[1, 2], [0, 1]])}
    assert culprits(model(1, 0), model(1.1, 0, axis=0), inputs=feeds)[0]["where"] == "ArgMax(label)"


@pytest.mark.parametrize(("start", "where"), [("t = MatMul(x, u)", "t"), ("t = Tanh(x)", "t_QuantizeLinear")])
def test_a_quantizer_that_two_nodes_read_is_named_after_neither(tmp_path, start, where):
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(16, 16)) for name in "uvw"}
    old = weighted(start + " a = MatMul(t, v) b = MatMul(t, w) y = Add(a, b)", shape="3, 16", **weights)
    changes = compare(old, quantized(old, [FEEDS], tmp_path), True, inputs=FEEDS).data["changes"]
    assert [each["where"] for each in changes if {"a", "b"} <= set(each["nodes"])] == [where]


def test_a_table_is_blamed_though_its_rows_are_dequantized_in_two_places():
    start = "i = Cast<to=7>(x) j = Abs(i) "
    end = " s = Shape(g) z = ConstantOfShape(s) u = Transpose<perm=[1, 0, 2]>(t) y = Add(u, z)"
    table = np.random.default_rng(0).integers(-100, 100, (2000, 4)).astype(np.int8)
    old = weighted(start + "g = Gather(w, j) t = Transpose<perm=[1, 0, 2]>(g)" + end, w=table * 0.01)
    body = "q = Gather(w, j) g = DequantizeLinear(q, k) "
    body += "p = Transpose<perm=[1, 0, 2]>(q) t = DequantizeLinear(p, k)"
    first = culprits(old, weighted(start + body + end, w=table, k=0.015))[0]
    assert (first["where"], first["effect"]) == ("g", pytest.approx(1))
