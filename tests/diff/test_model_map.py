"""Both models as one graph, for the HTML report."""

from random import Random

import pytest
from onnx import TensorProto, helper

from onnxdiff.diff import compare_models
from onnxdiff.diff.model_map import map_of_one
from onnxdiff.model import load
from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import Planter
from tests.diff.small_models import text
from tests.render.page.layered import layered, mapped, nested


def modules_by_node(report):
    model_map, paths = report.data["map"], []
    for parent, name in model_map["modules"]:
        paths.append((*paths[parent], name) if name else ())
    return {(old or new)[0]: paths[module] for _, module, old, new in model_map["nodes"]}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kinds", [["nudge"], ["operator", "insert", "remove", "rewire"]])
def test_the_map_has_every_node_once_and_changes_nothing_else(family, kinds):
    random = Random(0)
    old = FAMILIES[family](Builder(random), 80)
    new = Planter(old, random).plant(3, kinds)
    document = mapped(old, new).to_dict()
    model_map = document["data"].pop("map")
    assert document == compare_models(load(old), load(new)).to_dict()
    for side, model in enumerate((old, new)):
        rows = [node[2] if node[2 + side] is True else node[2 + side] for node in model_map["nodes"]]
        operators = [model_map["forms"][row[1]] for row in rows if row]
        nodes = [node for body in (model.graph, *model.functions) for node in walk(body)]
        assert sorted(form["operator"] for form in operators if form["kind"] == "node") == sorted(nodes)


def walk(body):
    for node in body.node:
        yield from [node.op_type] * (node.op_type != "Constant")
        for attribute in node.attribute:
            yield from walk(attribute.g)


def test_modules_come_from_names_and_a_node_without_one_lies_with_its_neighbours():
    model = layered()
    model.graph.node[2].name = "nameless"
    found = modules_by_node(mapped(model, model))
    assert found["/encoder/layer.11/act/LeakyRelu"] == ("encoder", "layer.11", "act")
    assert found["encoder.layer.3.dense.weight"] == ("encoder", "layer.3", "dense")
    assert found["nameless"] == ("encoder",)


def test_a_numbered_weight_and_its_reader_lie_in_the_layer_of_the_bias():
    model = layered()
    product, weight = model.graph.node[3], model.graph.initializer[1]
    product.name, product.input[1], weight.name = "node_7", "val_7", "val_7"
    add = model.graph.node[4]
    add.CopyFrom(helper.make_node("Add", [*add.input, "encoder.layer.1.dense.bias"], add.output, "node_8"))
    model.graph.initializer.append(helper.make_tensor(add.input[1], TensorProto.FLOAT, [4], [1, 2, 3, 4]))
    found = modules_by_node(mapped(model, model))
    assert found["node_7"] == found["val_7"] == ("encoder", "layer.1", "dense")


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/head/head.1/MatMul", "head.1"),
        ("/net/head/head.0/head.0.2/fc/MatMul", "net.head.0.2.fc"),
        ("/head/head/MatMul", "head.head"),
        ("/subhead/head.1/MatMul", "subhead.head.1"),
    ],
)
def test_a_node_and_its_numbered_weight_lie_in_the_module_that_pytorch_names(name, module):
    models = layered(), layered(edited=True)
    for model in models:
        product, weight = model.graph.node[6], model.graph.initializer[2]
        product.name, product.input[1], weight.name = name, "val_7", "val_7"
    report = mapped(*models)
    assert ".".join(modules_by_node(report)[name]) == module
    assert [weight["module"] for weight in report.data["map"]["weights"]] == [module]


def test_an_edit_marks_every_body_and_node_that_it_lies_in():
    nodes = mapped(nested("Neg"), nested("Sin")).data["map"]["nodes"]
    changed = [old[0] for status, _, old, _ in nodes if status != "same"]
    assert changed == ["F > edited", "F", "choice > then_branch > call", "choice > then_branch", "choice"]


def test_one_model_alone_has_the_map_of_an_equal_pair():
    assert map_of_one(load(layered())) == mapped(layered(), layered()).data["map"]


def test_without_module_names_it_has_runs_of_the_graph():
    model = text(
        " ".join(f"[n{at}] v{at} = Abs({f'v{at - 1}' if at > 1 else 'x'})" for at in range(1, 205))
        + " y = Neg(v204)"
    )
    found = modules_by_node(mapped(model, model))
    assert found["n100"] == ("nodes 1-100", "nodes 91-100")
    assert found["n201"] == ("nodes 201-205",)


def test_a_node_whose_semantics_changed_is_marked():
    signature = "(float[2, 3, 4] x) => (float[2, 3, 4] y)"
    report = mapped(*(text("[s] y = Softmax<axis=1>(x)", opset, signature) for opset in (11, 13)))
    [(*_, [index])] = (
        link for link in report.data["map"]["links"] if "semantics" in link[0] or "meaning" in link[0]
    )
    status, _, old, new = report.data["map"]["nodes"][index]
    assert status != "same"
    assert (old or new)[0] == "s"
