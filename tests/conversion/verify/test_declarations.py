"""Declarations are hints: results are judged by onnxruntime on sizes that the declarations rule out."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxdiff import ConversionError, VerificationError, compare, convert
from onnxdiff.model import load
from onnxdiff.model.inference.declarations import contradictions
from onnxdiff.opsets.types import shape_of
from tests.conversion.cases import assert_same, floats, op_types
from tests.support import parse, rules_of, run_onnxruntime

STALE = "stale-shape-dropped"


def model(text, opset):
    return parse(f"g {text}", opset, custom=1, local=1, **{"com.microsoft": 1})


def assert_converts(source, to, *samples, **options):
    """With onnxruntime's optimizations on too, since they believe declarations."""
    conversion = convert(source, to, **options)
    result = conversion.to_proto()
    onnx.checker.check_model(result, full_check=True)
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 4
    optimized = onnxruntime.InferenceSession(result.SerializeToString(), quiet)
    undeclared = onnx.ModelProto.FromString(source.SerializeToString())
    del undeclared.graph.value_info[:]
    for output in undeclared.graph.output:
        output.ClearField("type")
    for feeds in samples:
        expected = run_onnxruntime(undeclared, feeds)
        for outputs in (run_onnxruntime(result, feeds), optimized.run(None, feeds)):
            for actual, right in zip(outputs, expected, strict=True):
                assert_same(actual, right)
    return conversion


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("node", "opset", "to"), [("Softmax<axis=1>", 11, 13), ("Softmax<axis=1>", 13, 11), ("Trilu", 14, 13)]
)
@pytest.mark.parametrize("producer", ["FusedMatMul(x, w)", "Gelu(x)"])
def test_stale_sizes_behind_a_contrib_operator_are_not_baked_in(producer, node, opset, to, verify):
    source = model(
        f"""(float[B,S,2] x) => (float[B,S,2] y) <float[1,1,2] h, float[2,2] w = {{1,2,3,4}}> {{
            h = com.microsoft.{producer}  y = {node}(h) }}""",
        opset,
    )
    assert_converts(source, to, {"x": floats(3, 5, 2)}, {"x": floats(1, 1, 2)}, verify=verify)


@pytest.mark.parametrize(
    "node",
    [
        "y = ReduceMean<axes=[-2], keepdims=0>(h)",
        "y = ReduceSum<axes=[-1,-2]>(h)",
        "i = ArgMax<axis=-2, keepdims=0>(h)  y = Cast<to=1>(i)",
        "y = Concat<axis=-2>(h, h)",
        "y, rest = Split<axis=-1>(h)",
        "y = Flatten<axis=-1>(h)",
        "y = Unsqueeze<axes=[-1,-3]>(h)",
        "u = Unsqueeze<axes=[-2]>(h)  y = Squeeze<axes=[-2]>(u)",
        "y = Softmax<axis=-2>(h)",
        "y = Hardmax<axis=-1>(h)",
        "keep = Constant<value=bool[4] {1,0,1,1}>()  y = Compress<axis=-1>(h, keep)",
    ],
)
def test_an_axis_from_the_back_needs_no_rank(node):
    source = model(
        f"""(float[B,T,1,4] x) => (float[N] z) <float[B,T,4] h, int64[1] all = {{-1}}> {{
            h = Squeeze(x)  {node}  z = Reshape(y, all) }}""",
        11,
    )
    samples = ({"x": floats(2, 3, 1, 4)}, {"x": floats(1, 3, 1, 4)})
    assert "declaration-unconfirmed" not in rules_of(
        assert_converts(source, 10, *samples, verify=False).report
    )
    assert_converts(source, 10, *samples)


@pytest.mark.parametrize("name", ["?", "", "unk__7", "None", "N/A", "-1", "dynamic"])
def test_placeholders_are_never_equal(name):
    source = model("(float[A,3] a, float[A,3] b) => (float[A,3] y) { y = Max(a, b) }", 13)
    for value in (*source.graph.input, *source.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = name
    assert_converts(source, 7, {"a": floats(2, 3), "b": floats(1, 3)}, {"a": floats(1, 3), "b": floats(2, 3)})


def test_a_name_on_the_inputs_and_what_follows_from_one_placeholder_are_equal():
    source = model("(float[N,?] a, float[N,1] b) => (float[N,?] y) { r = Relu(a)  y = Max(a, r) }", 13)
    assert op_types(convert(source, 7).to_proto()) == ["Relu", "Max"]


NORMALIZED = """(float[B,T,4] x) => (float[N] z) <float[{}] h, float[4] s = {{1,2,3,4}},
    int64[1] all = {{-1}}> {{ {}  y = LayerNormalization<axis=1>(h, s)  z = Reshape(y, all) }}"""
ALWAYS_RANK_3 = "d = Shape(x)  some = Cast<to=9>(d)  kept = Compress(d, some)  h = Reshape(x, kept)"


@pytest.mark.parametrize("runtime", ["bundled", "onnxruntime"])
def test_a_rank_that_only_a_declaration_gives_is_confirmed_by_running(runtime):
    source = model(NORMALIZED.format("B,T,4", ALWAYS_RANK_3), 17)
    report = assert_converts(
        source, 13, {"x": floats(1, 1, 4)}, {"x": floats(3, 2, 4)}, runtime=runtime
    ).report
    assert report.data["verification"]["confirmed_declarations"] == 1
    unverified = convert(source, 13, verify=False).report
    assert "unconfirmed" in unverified.verdict
    assert any("h has rank 3" in finding.message for finding in unverified.findings)


def test_a_rank_that_a_run_refutes_is_corrected():
    source = model(NORMALIZED.format("T,4", ALWAYS_RANK_3), 17)
    assert STALE in rules_of(assert_converts(source, 13, {"x": floats(3, 2, 4)}).report)


@pytest.mark.parametrize("options", [{}, {"dims": {"B": 2, "T": 3}}, {"inputs": {"x": floats(2, 3, 4)}}])
def test_a_rank_that_changes_at_size_one_is_not_used(options):
    with pytest.raises(ConversionError, match="needs a rank") as raised:
        convert(model(NORMALIZED.format("B,T,4", "h = Squeeze(x)"), 17), 13, **options)
    assert raised.value.exit_code == 1


def test_a_rank_that_nothing_can_confirm_is_undecided():
    with pytest.raises(VerificationError, match="right only if h has rank 3"):
        convert(model(NORMALIZED.format("B,T,4", "h = custom.Op(x)"), 17), 13)


def test_a_custom_operator_further_on_does_not_stop_a_confirmation():
    text = NORMALIZED.format("B,T,4", ALWAYS_RANK_3).replace("Reshape(y, all)", "custom.Op(y)")
    assert convert(model(text, 17), 13).report.data["verification"]["confirmed_declarations"] == 1


def test_a_value_folded_from_a_declared_size_is_an_assumption_too():
    text = """(float[B,S] x, float[N] v) => (float[K] y) <float[1,2] h, int64[1] last = {1}> {
        h = com.microsoft.MatMulNBits(x)  d = Shape(h)  k = Gather(d, last)  y, i = TopK(v, k) }"""
    findings = convert(model(text, 11), 9, verify=False).report.findings
    assert [f.message for f in findings if f.rule == "declaration-unconfirmed"] == [
        "The rewrite of TopK is right only if k is [2], as the model declares."
    ]


LOOP = """(float[2,3] x, int64 n) => (float[N] z) <int64[1] all = {{-1}}> {{
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w) {{
        d = Identity(c)  s = Softmax<axis=1>(v)  w = {} }}>
    z = Reshape(y, all) }}"""


def test_a_loop_keeps_a_declared_rank_only_if_its_body_does():
    keeps, grows = (model(LOOP.format(node), 11) for node in ("Relu(s)", "Unsqueeze<axes=[0]>(s)"))
    assert [len(load(keeps).graph.shape("y")), load(grows).graph.shape("y")] == [2, None]
    result = convert(grows, 13).to_proto()
    x = floats(2, 3)
    once = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    twice = np.exp(once) / np.exp(once).sum()
    assert_same(run_onnxruntime(result, {"x": x, "n": np.array(2)})[0], twice.reshape(-1))


@pytest.mark.parametrize(
    ("output", "corrected"),
    [
        ("float[1,6]", ("B", 6)),
        ("float[B,5]", ("B", None)),
        ("float[B,2,3]", ("B", None)),
        ("double[B,6]", ("B", 6)),
    ],
)
@pytest.mark.parametrize("verify", [True, False])
def test_a_stale_output_is_corrected(output, corrected, verify):
    source = model(f"(float[B,6] x) => ({output} y) {{ y = Softmax(x) }}", 11)
    conversion = assert_converts(source, 13, {"x": floats(3, 6)}, verify=verify)
    declared = conversion.to_proto().graph.output[0].type
    assert (declared.tensor_type.elem_type, shape_of(declared)) == (onnx.TensorProto.FLOAT, corrected)
    assert [finding.subject for finding in conversion.report.findings if finding.rule == STALE] == ["y"]


def test_a_size_that_only_a_run_contradicts_is_opened():
    text = """(float[1,1,H] x) => (float[1,1,1,50] y) <float[1,1,50] p> {
        p = MaxPool<kernel_shape=[2]>(x)  y = Unsqueeze<axes=[0]>(p) }"""
    graph = assert_converts(model(text, 11), 13, {"x": floats(1, 1, 4)}).to_proto().graph
    assert [shape_of(value.type) for value in (*graph.value_info, *graph.output)] == [
        (1, 1, None),
        (1, 1, 1, None),
    ]


def test_declarations_that_contradict_each_other_are_no_reason_to_refuse():
    text = """(float[B,4] x) => (float[B,4] y) <float[B,4] h, float[B,2,2] r> {
        h = Squeeze(x)  r = Softmax<axis=-1>(h)  y = Relu(r) }"""
    conversion = convert(model(text, 11), 13)
    onnx.checker.check_model(conversion.to_proto(), full_check=True)
    assert STALE in rules_of(conversion.report)


def test_contradictions_are_found_in_subgraphs_and_functions():
    source = model(
        """(float[B,4] x, int64 n) => (float[B,4] y) <float[B,4] f> { f = local.F(x)
            y = Loop(n, "", f) <body = b (int64 i, bool c, float[1,4] v) => (bool d, float[B,4] w)
                <int32[B,4] r> { d = Identity(c)  r = Relu(v)  w = Neg(r) }> }
        <domain: "local", opset_import: ["": 14]>
        F(p) => (q) <float[1,4] inner> { inner = Relu(p)  q = Neg(inner) }""",
        14,
    )
    assert {found.declared.name for found in contradictions(load(source).graph)} == {"v", "r", "inner"}
    result = convert(source, 15).to_proto()
    assert not contradictions(load(result).graph)
    assert [value.name for value in result.graph.value_info] == ["f"]


@pytest.mark.parametrize("producer", ["custom.Op(x)", "com.microsoft.Gelu(x)", "Squeeze(x)"])
@pytest.mark.parametrize("declared", ["1,6,1", "B,6"])
def test_a_declaration_hides_no_semantic_change(producer, declared):
    text = f"""(float[B,6,K] x) => (float[B,6,K] y) <float[{declared}] h> {{
        h = {producer}  y = Softmax<axis=1>(h) }}"""
    assert "meaning-changed" in rules_of(compare(model(text, 12), model(text, 13)))


def test_ranks_of_a_traced_size_are_no_reason_to_refuse_in_a_branch_that_no_run_takes():
    text = """(float[B,T,4] x, bool c) => (float[5,4] h, float[5,4] y) <float[5,4] r> {
        h = Squeeze(x)  r = Relu(h)
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Softmax<axis=1>(r) },
                   else_branch = b () => (float[?,?] q) { q = Neg(r) }> }"""
    onnx.checker.check_model(convert(model(text, 11), 13).to_proto(), full_check=True)
