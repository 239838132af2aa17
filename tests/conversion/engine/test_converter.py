import numpy as np
import onnx
import pytest
from onnx import helper

from onnxdiff import ConversionError, InputError, compare, convert
from onnxdiff.conversion import registry
from onnxdiff.conversion.engine import version_steps
from onnxdiff.conversion.targets.parsing import DOMAINS
from onnxdiff.model import load
from onnxdiff.opsets.schemas import versions
from tests.conversion.sabotage import forget_adapters, replaced_adapter
from tests.model.samples import UNKNOWN_FIELD, everything, linear, save_external
from tests.support import FIXTURES, parse, rules_of, run_onnxruntime

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)


def converted(model, to, feeds=None, **options):
    result = convert(model, to, **options).to_proto()
    onnx.checker.check_model(result, full_check=True)
    feeds = feeds or {"x": X}
    for ours, theirs in zip(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    return result


def test_every_pair_of_versions_is_accounted_for():
    operators = {(s.domain, s.name) for s in onnx.defs.get_all_schemas_with_history() if s.domain in DOMAINS}
    missing = [
        (op_type, direction, version)
        for domain, op_type in sorted(operators)
        for version in versions(domain, op_type)[1:]
        for direction in ("up", "down")
        if registry.adapter_at(domain, op_type, direction, version) is None
    ]
    assert missing == []


def test_an_adapter_that_is_not_written_is_a_refusal(monkeypatch):
    monkeypatch.setattr(version_steps, "adapter_at", lambda *key: None)
    forget_adapters()
    with pytest.raises(ConversionError, match="no adapter yet that takes Unsqueeze to version 13"):
        convert(linear(), to=13)
    forget_adapters()


@pytest.mark.parametrize("to", [13, 21])
def test_what_needs_no_rewrite_stays_as_it_was(to):
    source = everything()
    before = source.SerializeToString()
    result = convert(source, to, verify=False).to_proto()
    assert source.SerializeToString() == before
    assert result.graph.SerializeToString() == source.graph.SerializeToString()
    assert result.training_info == source.training_info
    assert result.metadata_props == source.metadata_props
    assert result.SerializeToString().count(UNKNOWN_FIELD) == before.count(UNKNOWN_FIELD)
    assert [(entry.domain, entry.version) for entry in result.opset_import] == [
        ("", to),
        ("local", 1),
        ("ai.onnx.ml", 3),
    ]


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for name in ("a.onnx", "b.onnx"):
        convert(FIXTURES / "classifier.onnxtxt", 21).save(tmp_path / name)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_equal_constants_are_shared_and_dead_ones_go():
    source = parse(
        """g (float[2,3,4] x) => (float[1,1,2,3,4] y) {
            a = Unsqueeze<axes=[0]>(x)\n y = Unsqueeze<axes=[0]>(a)\n dangling = Neg(x) }""",
        11,
        6,
    )
    up = converted(source, 13)
    assert (len(up.graph.initializer), up.ir_version) == (1, 7)
    assert converted(up, 11) == source


def test_computed_constants_are_folded():
    source = parse(
        """g (float[n,3,4] x) => (float[n,3,1] y) <int64[1] one = {1}> {
            s = Shape(x)\n three = Gather(s, one)\n axes = Sub(three, one)\n y = ReduceMean(x, axes) }""",
        18,
    )
    result = converted(source, 17)
    assert [(node.op_type, list(node.attribute[0].ints)) for node in result.graph.node] == [
        ("ReduceMean", [2])
    ]
    assert not result.graph.initializer


def test_a_refusal_names_every_node_and_the_nearest_opset():
    source = parse(
        """g (string[1] s) => (bool[1] y) {
            [first] t = StringConcat(s, s)\n [second] y = RegexFullMatch<pattern="a">(t) }""",
        21,
    )
    with pytest.raises(ConversionError, match=r"(?s)nearest that works is opset 20.*first.*second") as raised:
        convert(source, 11)
    assert [finding.rule for finding in raised.value.report.findings] == ["conversion-blocked"] * 2


def test_an_overridable_initializer_is_not_baked_in():
    source = parse(
        "g (float[2,3,4] x, int64[1] axes = {1}) => (float[?,?,?] y) { y = ReduceMax(x, axes) }", 18
    )
    try:
        converted(source, 17, {"x": X, "axes": np.array([2])})
    except ConversionError as refusal:
        assert "override" in str(refusal)


CALLS = """g (float[2,3,4] x) => (float[?,?,?] y, float[?,?,?] z) {{
    y = local.F<{0}>(x)\n z = local.F<{1}>(x) }}
<domain: "local", opset_import: ["": {3}]> F<a>(v) => (o) {{ o = {2}(v) }}"""


@pytest.mark.parametrize(
    ("calls", "node", "opset", "to", "functions"),
    [
        (("a=[1]", "a=[2]"), "ReduceMax<axes: ints = @a>", 17, 18, 1),
        (("a=[1]", ""), "ReduceMax<axes: ints = @a>", 17, 18, 2),
        (("a=1", "a=1"), "Softmax<axis: int = @a>", 12, 13, 1),
        (("a=1", "a=2"), "Softmax<axis: int = @a>", 12, 13, 2),
        (("a=0", "a=2"), "Softmax<axis: int = @a>", 13, 12, 2),
    ],
)
def test_functions_are_specialised_only_when_calls_differ(calls, node, opset, to, functions):
    source = parse(CALLS.format(*calls, node, opset).replace("<>", ""), opset, local=1)
    source.functions[0].node[0].name = "inner"
    assert len(converted(source, to).functions) == functions
    inlined = converted(source, to, inline_functions=True)
    assert not inlined.functions
    assert {user.domain for user in (*inlined.graph.node, *inlined.opset_import)} == {""}


def test_a_function_that_nothing_calls_is_converted_too():
    source = parse(
        """g (float[2,3,4] x) => (float[2,3,4] y) { y = Relu(x) }
        <domain: "local", opset_import: ["": 12]> F(v) => (o) { o = Unsqueeze<axes=[0]>(v) }""",
        12,
        local=1,
    )
    function = converted(source, 13).functions[0]
    assert (function.opset_import[0].version, len(function.node[-1].input)) == (13, 2)


@pytest.mark.parametrize(
    ("opset", "ir_version", "to", "expected"),
    [(11, 6, 21, 10), (11, 10, 13, 10), (21, 10, 13, 7), (7, 3, 8, 3), (13, 8, 8, 3)],
)
def test_ir_version_follows_the_target(opset, ir_version, to, expected):
    source = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Relu(x) }", opset, ir_version)
    assert converted(source, to).ir_version == expected


def test_an_overridable_weight_keeps_ir_version_above_3():
    source = parse("g (float[2,3,4] x, float[1] w = {2}) => (float[2,3,4] y) { y = Mul(x, w) }", 13)
    assert converted(source, 8, {"x": X, "w": np.float32([5])}).ir_version == 4


def unsorted(model):
    model.graph.node.reverse()


def same_named(model):
    for node in model.graph.node:
        node.name = "twin"


def domain_spelled_out(model):
    for holder in (model.opset_import[0], *model.graph.node):
        holder.domain = "ai.onnx"


def unused_imports(model):
    model.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 2), helper.make_opsetid("com.microsoft", 1)])


def stale_value_info(model):
    model.graph.value_info.append(helper.make_tensor_value_info("p", onnx.TensorProto.FLOAT, [5]))


def ir_3(model):
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [16, 32]))


HABITS = [unsorted, same_named, domain_spelled_out, unused_imports, stale_value_info, ir_3]


@pytest.mark.parametrize("habit", HABITS)
def test_ordinary_untidy_models_compare(habit):
    old, new = linear(seed=1), linear(seed=2)
    habit(old)
    habit(new)
    assert not compare(old, old, run=True).findings
    assert rules_of(compare(old, new)) == {"weight-changed"}


@pytest.mark.parametrize("habit", HABITS)
def test_ordinary_untidy_models_convert(habit):
    source, feeds = linear(), {"x": X.reshape(-1)[None, :16]}
    habit(source)
    conversion = convert(source, 21)
    result = conversion.to_proto()
    onnx.checker.check_model(result, full_check=True)
    for node in result.graph.node:
        node.name = ""  # onnxruntime does not load nodes of one name.
    np.testing.assert_allclose(
        run_onnxruntime(result, feeds)[0], run_onnxruntime(linear(), feeds)[0], atol=1e-5
    )
    assert ("stale-shape-dropped" in rules_of(conversion.report)) == (habit is stale_value_info)


def test_a_fault_of_the_source_is_a_warning_and_hides_no_new_one():
    source = linear()
    source.graph.output[0].type.tensor_type.ClearField("shape")
    assert "source-invalid" in rules_of(convert(source, 21).report)

    def careless(node, edit):
        edit.attribute_to_input(node, "axes", dtype=np.int8)

    with replaced_adapter(("", "Unsqueeze", "up", 13), careless), pytest.raises(ConversionError) as raised:
        convert(source, 21, verify=False)
    assert "result-invalid" in rules_of(raised.value.report)


def test_a_proto_without_its_external_data_converts_but_cannot_be_verified(tmp_path):
    proto = onnx.load(save_external(linear(), tmp_path / "m.onnx"), load_external_data=False)
    assert convert(proto, 21, verify=False).to_proto().graph.initializer[0] == proto.graph.initializer[0]
    with pytest.raises(InputError, match="pass the model's path"):
        convert(proto, 21)


def test_a_result_that_onnxruntime_cannot_load_is_a_warning():
    source = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 7)
    assert rules_of(convert(source, 8).report) == {"opset-converted"}
    assert "onnxruntime-lacks-kernel" in rules_of(convert(source, 5).report)


@pytest.mark.parametrize("to", [0, 999, "new", "ai.onnx.mll=1", "own=0", "own=latest", "13,14", 13.5])
def test_a_bad_target_is_named(to):
    with pytest.raises(InputError, match="--to"):
        convert(linear(), to)


def test_a_subgraph_of_ir_3_stops_listing_its_initializers_as_inputs():
    model = parse(
        """g (float[2,3,4] x) => (float[2,3,4] y) { n = Constant<value = float {2}>()\n turns = Cast<to=7>(n)
        y = Loop(turns, "", x) <body = b (
            int64 i, bool c, float[2,3,4] v, float[4] k) => (bool d, float[2,3,4] s) {
            d = Identity(c)\n s = Add(v, k) }> }""",
        8,
        3,
    )
    model.graph.node[2].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(X[0, 0], "k"))
    assert len(converted(model, 21).graph.node[-1].attribute[0].g.input) == 3


def test_inlining_keeps_a_subgraph_input_apart_from_the_value_that_it_hides():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) { y = local.F(x, x) }
        <domain: "local", opset_import: ["": 13]> F(a, b) => (z) { n = Constant<value = int64 {3}>()
        z = Loop(n, "", a) <body = l (int64 n, bool c, float[2,3,4] a) => (bool d, float[2,3,4] s) {
            d = Identity(c)\n s = Add(a, b) }> }"""
    result = convert(parse(text, 13, local=1), 18, verify=False, inline_functions=True).to_proto()
    np.testing.assert_allclose(run_onnxruntime(result, {"x": X})[0], 4 * X, rtol=1e-6)


def test_a_function_keeps_the_semantics_of_its_own_opset_and_says_so():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 12]> F(v) => (s) { s = Softmax(v) }"""
    conversion = convert(parse(text, 13, local=1), 18)
    assert "meaning-chosen" in rules_of(conversion.report)
    [y] = run_onnxruntime(conversion.to_proto(), {"x": X})
    np.testing.assert_allclose(y.sum((1, 2)), 1, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_softmax_goes_down_without_a_known_rank(axis):
    text = f"""g (float[2,3,4] x, int64[n] s) => (float[a,b,c] y) {{
        r = Reshape(x, s)\n y = Softmax<axis={axis}>(r) }}"""
    feeds = {"x": X, "s": np.array([4, 3, 2])}
    converted(parse(text, 13), 11, feeds, inputs=feeds)


def test_types_are_known_behind_the_preprocessing_of_ai_onnx_ml():
    text = """g (double[n,2] x) => (float[n,2] y) {
        i = ai.onnx.ml.Imputer<imputed_value_floats=[0.0]>(x)
        s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(i)\n y = ai.onnx.ml.Normalizer(s) }"""
    graph = load(parse(text, 13, **{"ai.onnx.ml": 1})).graph
    assert [graph.elem_type(name) for name in "is"] == [onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT]
    assert graph.shape("s") == ("n", 2)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Gelu(x)\n x = Gelu(y)", "'x' is defined twice"),
        ("y = Gelu(x)\n y = Relu(x)", "'y' is defined twice"),
        ("c = Cast<to=9>(x)\n y = If(c) <then_branch = t () => (float[1] r) { r = Relu(x) }>", "else_branch"),
    ],
)
def test_a_malformed_model_is_refused_by_its_cause(nodes, cause):
    with pytest.raises(InputError, match=cause):
        convert(parse(f"g (float[1] x) => (float[1] y) {{ {nodes} }}", 20), 9)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x, float[2] x) => (float[2] y) { y = Relu(x) }",
        "g (float[2] a) => (float[1] y, float[1] z) { x, x = Split(a)  y = Relu(x)  z = Abs(x) }",
        """g (float[2] a) => (float[2] y) { y = Scan<num_scan_inputs = 2,
            body = b (float x, float x) => (float r) { r = Relu(x) }>(a, a) }""",
    ],
)
def test_an_input_or_an_output_that_is_listed_twice_is_malformed(text):
    with pytest.raises(InputError, match="'x' is defined twice"):
        convert(parse(text, 11), 13)
