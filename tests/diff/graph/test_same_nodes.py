from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import onnxdiff
from onnxdiff.diff.graph import same_nodes
from onnxdiff.errors import InputError
from onnxdiff.model import load
from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import Planter, copy
from tests.diff.small_models import noise, weighted


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(same_nodes, "_WORTHWHILE", 0)


def both_reports(old, new, **options):
    quick = onnxdiff.compare(old, new, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(same_nodes, "_WORTHWHILE", float("inf"))
        return quick.to_dict(), onnxdiff.compare(old, new, **options).to_dict()


def with_other_values(model, random):
    model = copy(model)
    held = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    for tensor in (*model.graph.initializer, *held):
        if random.random() < 0.7:
            values = numpy_helper.to_array(tensor)
            values = values + np.asarray(random.choice([1e-4, 1, 1, 3])).astype(values.dtype)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
    return model


def as_exported(model, random):
    """Some weights become Constant nodes, and some get numbers or module paths for names."""
    names = {}
    for index, tensor in enumerate(model.graph.initializer):
        forms = [tensor.name, f"onnx::MatMul_{index}", f"layer{index % 5}.w{index}.bias"]
        tensor.name = names.setdefault(tensor.name, forms[random.randrange(3) * (not model.functions)])
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in model.graph.initializer[::3]]
    del model.graph.initializer[::3]
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.name = random.choice([node.name, f"/block{random.randrange(4)}/{node.name}"])
    for node in nodes:
        model.graph.node.insert(0, node)
    return model


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(sorted(FAMILIES)), st.sampled_from([4, 20]), st.booleans())
def test_it_gives_the_report_of_the_full_comparison(seed, family, width, has_tolerance):
    random = Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.diff.generated.WIDTH", 4 if family == "nested" else width)
        old = as_exported(FAMILIES[family](Builder(random, random.choice(["distinct", "tied"])), 60), random)
    new = with_other_values(old, random)
    assert same_nodes.same_nodes(load(old), load(new))
    quick, full = both_reports(old, new, **{"atol": 0.01} if has_tolerance else {})
    assert quick == full


@given(st.integers(0, 2**32), st.sampled_from(sorted(FAMILIES)))
def test_no_edit_of_a_node_takes_the_short_way(seed, family):
    random = Random(seed)
    old = FAMILIES[family](Builder(random), 30)
    planter = Planter(old, random)
    new = planter.plant(1, ["operator", "attribute", "rewire"])
    assert same_nodes.same_nodes(load(old), load(new)) is None or not planter.edits


@pytest.mark.parametrize("seed", range(6))
def test_what_lies_behind_a_constant_still_decides_how_it_is_reported(seed):
    body = (
        "u = Unsqueeze(n, axes) s = Concat<axis=0>(u, rest) r = Reshape(x, s) t = Transpose(val_1) "
        "p = MatMul(r, t) a = Add(p, b) q = Cast<to=2>(a) i = MatMulInteger(q, k) f = Cast<to=1>(i) "
        "y = Mul(f, scale)"
    )
    constants = {"n": 2, "axes": [0], "rest": [8], "k": np.ones((8, 8), np.int8), "scale": 1e-3}
    old = weighted(body, val_1=noise(8, 8), b=noise(8), **constants)
    old.graph.initializer[1].name = old.graph.node[5].input[1] = "dense.bias"
    quick, full = both_reports(old, with_other_values(old, Random(seed)), atol=0.01)
    assert quick == full


def test_a_cycle_is_still_refused():
    model = weighted("a = Add(x, b) b = Neg(a) y = Mul(b, w)", w=1.0)
    with pytest.raises(InputError, match="cycle"):
        onnxdiff.compare(model, model)
