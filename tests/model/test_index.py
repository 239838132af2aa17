import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from onnxdiff import InputError
from onnxdiff.model import load
from onnxdiff.model.edit.assembly import assemble
from onnxdiff.model.edit.node_edit import NodeEdit
from onnxdiff.model.edit.overlay import Names, Overlay
from onnxdiff.opsets.types import shape_of
from tests.model.samples import everything, nested_functions
from tests.support import parse

CHAIN = (
    "g (float[2] v0) => (float[2] v6) {"
    + "".join(f"v{i + 1} = Add(v{i}, v{i // 2})\n" for i in range(6))
    + "}"
)


@given(st.permutations(range(6)))
def test_nodes_come_in_an_order_that_runs(order):
    model = parse(CHAIN, 13)
    nodes = [model.graph.node[index] for index in order]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    assert [node.outputs[0] for node in load(model).graph.nodes] == [f"v{i}" for i in range(1, 7)]


def test_defaults_are_those_of_the_nodes_own_version():
    text = "g (float[2, 3] x) => (float[2, 3] y) { y = Softmax(x) }"
    assert [load(parse(text, opset)).graph.nodes[0].attribute("axis") for opset in (12, 13)] == [1, -1]


def test_types_reach_into_subgraphs_and_calls():
    graph = load(everything()).graph
    call, branching = graph.nodes[1], graph.nodes[2]
    branch = branching.subgraphs["then_branch"]
    assert branching.reads == ("c", "q", "q", "typed")
    assert (branch.elem_type("s"), branch.shape("s"), branch.shape("q")) == (1, ("n", 32), ("n", 32))
    assert call.body.shape("z") == ("n", 32)
    assert call.body.nodes[1].attribute("axis") == 1
    assert call.body.nodes[1].where == "Shift(q) > Shift > Softmax(z)"


def test_stale_declarations_do_not_override_inference():
    graph = load(
        parse(
            """g (float[n, 4] x) => (float[1, 4] y) <double[1] a, int64[5, 6] b> {
                a = Relu(x)\n b = custom.Op(a)\n y = Neg(a) }""",
            13,
            custom=1,
        )
    ).graph
    assert (graph.elem_type("a"), graph.shape("a"), graph.shape("y")) == (
        TensorProto.FLOAT,
        ("n", 4),
        ("n", 4),
    )
    assert (graph.elem_type("b"), graph.shape("b")) == (TensorProto.INT64, None)
    assert shape_of(graph.declared_type("b")) == (5, 6)


@pytest.mark.parametrize(("ir_version", "is_constant"), [(3, True), (4, False)])
def test_an_initializer_that_is_an_input_is_constant_only_in_ir_3(ir_version, is_constant):
    text = "g (float[6] x, int64[2] s = {2, 3}) => (float[?, ?] y) { y = Reshape(x, s) }"
    graph = load(parse(text, 8, ir_version)).graph
    assert (graph.constant("s") is not None) == is_constant
    assert (graph.shape("y") == (2, 3)) == is_constant


@pytest.mark.parametrize(
    ("count", "calls", "cause"), [(2, 0, "calls itself"), (30, 4, "expand past"), (60, 1, "nest past")]
)
def test_functions_without_bound_are_refused(count, calls, cause):
    with pytest.raises(InputError, match=cause):
        list(load(nested_functions(count, calls)).graph.executed())


def edit_of(model, position):
    graph = load(model).graph
    overlay = Overlay(graph, Names(graph))
    return graph, overlay, NodeEdit(graph.nodes[position], overlay, 17, "s")


def test_an_edit_keeps_outputs_and_identity_and_takes_no_name_in_use():
    model = everything()
    model.graph.node[2].attribute[0].g.node[0].name = "s_Neg"
    model.graph.node[3].name = "sum"
    graph, overlay, edit = edit_of(model, 3)
    negated = edit.op.Neg(edit.op.Mul("r", edit.constant(2, np.float32)))
    edit.replace(edit.node, edit.op.Div(negated, edit.constant(2, np.float32)))
    result = assemble(overlay, [*graph.nodes[:3], *edit.finish(), graph.nodes[4]])
    heir = result.node[5]
    assert negated == "s_Neg_1"
    assert overlay.shape(negated) == ("n", 32)
    assert (heir.name, heir.output, heir.doc_string) == ("sum", ["y"], model.graph.node[3].doc_string)
    assert heir.metadata_props == model.graph.node[3].metadata_props
    assert [tensor.name for tensor in result.initializer] == ["w", "typed", "packed", "constant"]
    assert not result.sparse_initializer
    assert graph.model.proto.graph.node[3].op_type == "Add"


def test_an_edit_cannot_break_the_graph():
    _, _, edit = edit_of(everything(), 0)
    with pytest.raises(ValueError, match="already defined"):
        edit.add_proto(onnx.helper.make_node("Relu", ["p"], ["x"]), 17)
    with pytest.raises(ValueError, match="without a producer"):
        edit.replace(edit.node)
