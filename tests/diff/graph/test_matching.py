from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import onnxdiff
from onnxdiff.diff.graph import structure
from onnxdiff.diff.graph.matching import anchors, cost, hints, pairs, search
from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import KINDS, Planter, copy, disguise, retrain
from tests.diff.small_models import found, rules, text

seeds = st.integers(0, 2**32)
families = st.sampled_from(sorted(FAMILIES))
namings = st.sampled_from(["fresh", "shuffled", "none", "same"])
sharing = st.sampled_from(["distinct", "equal", "tied"])


@given(seeds, families, namings, st.integers(0, 5))
def test_k_planted_edits_give_k_findings(seed, family, names, count):
    random = Random(seed)
    model = FAMILIES[family](Builder(random), 60)
    planter = Planter(model, random)
    findings = found(model, disguise(planter.plant(count), random, names))
    assert len(findings) == len(planter.edits)
    assert sum(f.area == "weights" for f in findings) == [kind for kind, _ in planter.edits].count("nudge")


@given(seeds, families, namings, sharing)
def test_names_and_order_are_cosmetic(seed, family, names, weights):
    random = Random(seed)
    model = FAMILIES[family](Builder(random, weights), 60)
    assert found(model, disguise(model, random, names)) == []


@settings(max_examples=25)
@given(seeds, families, st.integers(0, 3), st.booleans())
def test_edits_are_found_when_every_weight_differs_too(seed, family, count, adjacent):
    random = Random(seed)
    model = FAMILIES[family](Builder(random), 40)
    planter = Planter(model, random)
    edited = retrain(
        planter.plant(count, [k for k in KINDS if k not in ("nudge", "rewire")], adjacent=adjacent)
    )
    assert len(found(model, disguise(edited, random), only="graph")) == len(planter.edits)


@given(seeds, families, sharing)
def test_an_edit_is_reported_whatever_the_matcher_pairs(seed, family, weights):
    random = Random(seed)
    model = FAMILIES[family](Builder(random, weights), 20)
    edited = Planter(model, random).plant(1, ["operator", "attribute", "insert", "nudge"])
    match = structure.match_vertices

    def match_badly(old, new, **settings):
        match(old, new, **settings)
        hints.Hints(old, new)
        for one in random.sample(old.vertices, 3):
            others = [other for other in new.vertices if other.kind == one.kind]
            pairs.pair(one, random.choice([None, *others]))
        anchors.pair_interface(old, new)
        pairs.keep_within_scopes(old, new)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(structure, "match_vertices", match_badly)
        assert onnxdiff.compare(model, edited).outcome == 1


def test_edits_in_place_need_no_search(monkeypatch):
    old = stack(range(12))
    new = copy(old)
    edited = [node for node in new.graph.node if node.op_type == "Softmax"]
    for node in edited:
        node.op_type = "LogSoftmax"
    monkeypatch.delattr(search, "Search")
    assert rules(old, new) == ["operator-changed"] * len(edited) != []


def stack(layers, seed=0):
    """Layer n has the same weights in every stack."""
    builder, x = Builder(Random(seed)), "x"
    for layer in layers:
        builder.random = Random(layer)
        x = builder.attention(x)
    return builder.model([x])


def fine_tuned(model):
    model = copy(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.001), tensor.name)
        )
    return model


def test_a_removed_layer_is_one_finding_at_that_layer():
    old = stack(range(6))
    (finding,) = found(old, disguise(stack([0, 1, 2, 4, 5]), Random(0)))
    assert finding.rule == "node-removed"
    assert set(finding.details["old_nodes"]) == {node.name for node in old.graph.node[3 * 19 : 4 * 19]}


def test_an_added_layer_is_one_finding_when_every_weight_differs():
    assert rules(stack(range(4)), disguise(retrain(stack(range(5))), Random(0)), only="graph") == [
        "node-added"
    ]


def test_a_layer_removed_from_a_fine_tuned_model_leaves_the_others_paired(monkeypatch):
    monkeypatch.setattr("tests.diff.generated.WIDTH", 8)
    findings = found(stack(range(6)), disguise(fine_tuned(stack([0, 1, 3, 4, 5])), Random(0)))
    errors = [f.details["relative_error"] for f in findings if f.area == "weights"]
    assert len(findings) == len(errors) + 1
    assert errors == pytest.approx([0.001] * 60, rel=0.01)


def test_edits_in_a_long_chain_of_identical_nodes():
    def chain(operators):
        builder, x = Builder(Random(0)), "x"
        for operator in operators:
            x = builder.op(operator, x)
        return builder.model([x])

    edited = ["Relu"] * 300 + ["Tanh"] + ["Relu"] * 300 + ["Neg"] + ["Relu"] * 399
    assert sorted(rules(chain(["Relu"] * 1000), disguise(chain(edited), Random(0)))) == [
        "node-added",
        "operator-changed",
    ]


def test_twin_branches_are_told_apart_by_their_weights():
    weights = "q = Constant<value_floats=[1.0, 2.0]>() k = Constant<value_floats=[3.0, 4.0]>()"
    old, new = (text(f"{weights} a = Mul(x, q) b = Mul(x, k) y = Sub({order})") for order in ("a, b", "b, a"))
    assert rules(old, disguise(new, Random(0))) == ["inputs-swapped"]


def test_equal_copies_of_a_weight_do_not_join_distant_edits():
    weights = " ".join(f"{name} = Constant<value_floats={[1.0] * 9}>()" for name in "vw")
    old = text(f"{weights} a = Add(x, v) b = Exp(a) c = Abs(b) y = Mul(c, w)")
    new = text(f"{weights} b = Exp(x) c = Abs(b) d = Tanh(w) y = Mul(c, d)")
    assert sorted(rules(old, new, only="graph")) == ["node-added", "node-removed"]


def test_adjacent_edits_are_separate_findings():
    old = text("a = Relu(x) b = Exp(a) c = Abs(b) y = Neg(c)")
    new = text("a = Tanh(x) b = Log(a) c = Abs(b) d = Sin(c) e = Cos(d) y = Neg(e)")
    assert sorted(rules(old, new)) == ["node-added"] * 2 + ["operator-changed"] * 2


def test_the_work_on_a_very_wide_node_grows_with_its_width(monkeypatch):
    def fan(op_type, width):
        names = [f"v{index}" for index in range(width)]
        return text(" ".join(f"{name} = {op_type}(x)" for name in names) + f" y = Sum({', '.join(names)})")

    edges, judge = [], cost.wiring
    monkeypatch.setattr(cost, "wiring", lambda old, new: edges.append(len(old.sources)) or judge(old, new))
    assert rules(fan("Relu", 1500), fan("Neg", 1500)) == ["operator-changed"] * 1500
    assert sum(edges) < 1500**2 / 2
