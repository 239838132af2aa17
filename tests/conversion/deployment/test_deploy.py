import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxdiff
from onnxdiff.conversion.deployment.location import first_failing
from onnxdiff.conversion.deployment.samples import Reference
from onnxdiff.conversion.deployment.trials import Failure
from onnxdiff.conversion.deployment.workarounds import BY_OPERATOR, workaround
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from tests.conversion.deployment.picky_backend import PICKY
from tests.runtime import faulty_backend as faults
from tests.runtime.faulty_backend import FAULTY
from tests.support import cli, parse, refusal, rules_of, run_onnxruntime

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(body, opset=18, ir_version=8, declared="", **others):
    graph = f"g (float[n, 2] x) => (float[n, 2] y) {declared} {{ {body.replace(';', ' ')} }}"
    return parse(graph, opset, ir_version, **others)


def converted(source, runtime=PICKY, **options):
    with onnxdiff.convert(source, target=runtime, **options) as conversion:
        result = conversion.to_proto()
    np.testing.assert_allclose(
        run_onnxruntime(result, {"x": X}), run_onnxruntime(source, {"x": X}), 1e-4, 1e-5
    )
    return result, conversion.report


def operators(result):
    return [node.op_type for node in result.graph.node]


def remedies(report):
    return [cause["remedy"] for cause in report.data["runtimes"][0]["causes"]]


def test_a_node_that_the_error_names_is_the_cause_however_far_back_it_lies():
    between = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(40))
    result, report = converted(model(f"[first_node] v0 = Celu(x) {between} y = Cos(v40)"))
    assert "Celu" not in operators(result)
    assert {each.where for each in report.findings if each.rule == "runtime-worked-around"} == {"first_node"}


def test_a_model_that_works_is_left_alone_and_copied_on_request():
    onnx.save(model("y = Relu(x)"), "m.onnx")
    runtime = f"onnxruntime@{sys.executable}"
    code, out, _ = cli("convert", "m.onnx", "--for", runtime)
    assert (code, "as it is" in out, [path.name for path in Path().iterdir()]) == (0, True, ["m.onnx"])
    assert cli("convert", "m.onnx", "--for", runtime, "-o", "copy.onnx").code == 0
    assert Path("copy.onnx").read_bytes() == Path("m.onnx").read_bytes()


def test_the_result_is_named_for_its_runtime_and_is_no_source_of_the_next_batch():
    onnx.save(model("y = Relu(x)", 21, 10), "m.onnx")
    for verdict in ("1 converted", "1 skipped"):
        assert verdict in cli("convert", ".", "--for", PICKY).out
    assert sorted(path.name for path in Path().iterdir()) == ["m.for-backend.onnx", "m.onnx"]


@pytest.mark.parametrize(
    ("source", "opset", "ir_version"),
    [
        (model("y = Relu(x)", 18, 10), 18, 8),
        (model("y = Relu(x)", 22, 10), 19, 9),
        (model("y = Reshape(x, s)", 22, 10, "<int64[2] s = {-1, 2}>"), 18, 8),
        (model("y = Relu(x)", **{"ai.onnx.ml": 5}), 18, 8),
    ],
)
def test_versions_go_no_lower_than_they_must(source, opset, ir_version):
    result, _ = converted(source)
    assert ([entry.version for entry in result.opset_import], result.ir_version) == ([opset], ir_version)


def test_only_the_node_at_fault_changes():
    result, report = converted(model(f"a = Softplus(x); y = {faults.LACKS}(a)"), FAULTY)
    assert "Softplus" in operators(result)
    assert faults.LACKS not in operators(result)
    assert "no kernel for Erf" in report.findings[0].message


def test_a_form_that_fails_in_turn_gets_another():
    result, report = converted(model("n = IsNaN(x); y = Where(n, x, x)"))
    assert {"IsNaN", "Not"}.isdisjoint(operators(result))
    assert len(remedies(report)) == 2


def test_a_faulty_fusion_is_ended_by_another_form_of_an_earlier_node():
    result, _ = converted(model("a = HardSwish(x); y = Abs(a)"))
    assert not {"HardSwish", "Abs"} <= set(operators(result))


def test_a_form_that_is_wrong_on_other_values_is_ruled_out(monkeypatch):
    real = BY_OPERATOR["IsNaN"]
    monkeypatch.setitem(BY_OPERATOR, "IsNaN", [])

    @workaround("IsNaN", does="is always false")
    def never(node, edit):
        edit.replace(node, edit.op.Greater(node.inputs[0], np.float32(np.inf)))

    BY_OPERATOR["IsNaN"] += real
    _, report = converted(model("n = IsNaN(x); y = Where(n, x, x)"))
    assert "IsNaN is always false" not in remedies(report)


@pytest.mark.parametrize("op_type", ["Softsign", "Elu"])
def test_a_fault_of_the_second_run_or_of_another_size_is_seen(op_type):
    assert op_type not in operators(converted(model(f"y = {op_type}(x)"), inputs={"x": X})[0])


def test_declarations_that_it_chokes_on_are_dropped():
    source = model("a = Exp(x); y = Neg(a)", declared="<float[n, 2] a>")
    result, _ = converted(source, without="Sub,Mul,Pow")
    assert (operators(result), list(result.graph.value_info)) == (["Exp", "Neg"], [])


def test_the_interface_never_changes_unasked():
    source = model("s = Shape(x); y = Reshape(x, s)")
    with pytest.raises(onnxdiff.ConversionError, match="Add --static"):
        converted(source)
    assert operators(converted(source, static=True, dims={"n": 3})[0]) == ["Reshape"]


def test_a_refusal_says_what_fixed_shapes_would_not_mend():
    source = model("s = Shape(x); r = Reshape(x, s); y = Selu(r)")
    with pytest.raises(onnxdiff.ConversionError) as refused:
        converted(source, without="Exp,Elu")
    first, second = refused.value.report.findings
    assert (first.subject, second.subject) == ("Shape(float)", "Selu(float)")
    assert "with --static" in second.message


@pytest.mark.parametrize(
    "body",
    [
        'y = Pad<mode = "reflect">(x, pads)',
        'p = Neg(minus); y = Pad<mode = "reflect">(x, p, , axes)',
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
        "y = AveragePool<kernel_shape = [2, 2], dilations = [1, 2], strides = [3, 3]>(x)",
        "r = Resize(x, , halves); y = Concat<axis = 1>(r, r)",
    ],
)
def test_no_generated_image_is_too_small_for_the_models_windows(body):
    graph = f"""g (float[n, 1, h, w] x) => (float[n, c, a, b] y, float[n, 1, h, w] z)
        <int64[8] pads = {{0, 0, 1, 1, 0, 0, 1, 1}}, int64[4] minus = {{-1, 0, 0, -1}},
        int64[2] axes = {{2, -1}}, float[4] halves = {{1, 1, 0.5, 0.5}}>
        {{ z = Relu(x) {body.replace(";", " ")} }}"""

    def shapes(size):
        options = RunOptions(inputs={"x": np.ones((2, 1, size, size), np.float32)})
        return [each.feeds["x"].shape for each in Reference(load(parse(graph, 19)), options).generated]

    assert all(min(shape[2:]) > 1 for shape in shapes(8))
    assert any(shape[0] == 1 for shape in shapes(8))
    assert any(shape[2:] != (8, 8) for shape in shapes(8))
    assert any(shape[0] == 1 for shape in shapes(1))


def test_an_output_that_no_node_reads_is_tried_too():
    graph = "g (float[4] x) => (float[2] y, float[2] b) { a, b = Split(x) c = Relu(a) y = Neg(c) }"
    failure = Failure(None, "wrong", None)
    found = first_failing(load(parse(graph, 13)), lambda part: "b" in part.graph.outputs and failure, set())
    assert found.node.op_type == "Split"


def test_a_node_is_not_blamed_for_a_rank_that_inference_lacks():
    source = model(
        "a = Squeeze(x); b = Neg(a); c = Selu(b); y = Reshape(c, s)", 18, 8, "<int64[2] s = {-1, 2}>"
    )
    assert remedies(converted(source)[1]) == ["Selu is decomposed"]


def test_what_the_user_asked_for_stays():
    source = model("y = Reshape(x, s)", 13, 7, "<int64[2] s = {-1, 2}>")
    with pytest.raises(onnxdiff.ConversionError, match="opset 21"):
        converted(source, to=21)
    assert converted(source, to=17, ir_version=9)[0].ir_version == 9


@pytest.mark.parametrize(
    ("op_type", "words"),
    [
        (faults.SEGFAULTS, "crashes on it"),
        (faults.IS_WRONG, "gives wrong results"),
        (faults.FAILS, "out of order"),
    ],
)
def test_a_refusal_names_the_node_its_types_and_the_error(op_type, words):
    onnx.save(model(f"a = Sigmoid(x); [culprit] b = {op_type}(a); y = Neg(b)", 13), "m.onnx")
    arguments = (
        "--for",
        FAULTY,
        "--to",
        "13",
        "--without",
        "Div,Sub,Add,Mul",
        "-o",
        "out.onnx",
        "--format",
        "json",
    )
    code, out, _ = cli("convert", "m.onnx", *arguments)
    first = json.loads(out)["findings"][0]
    assert (code, first["where"], first["subject"], Path("out.onnx").exists()) == (
        1,
        "culprit",
        f"{op_type}(float)",
        False,
    )
    assert words in first["message"]


def test_a_hang_is_a_finding(monkeypatch):
    monkeypatch.setenv("ONNXDIFF_TIMEOUT", "1")
    monkeypatch.setattr("onnxdiff.conversion.deployment.trials._MOST_HANGS", 2)
    report = onnxdiff.inspect(model(f"y = {faults.HANGS}(x)"), FAULTY)
    assert report.outcome is onnxdiff.Outcome.FAILED
    assert "hangs on it" in report.findings[0].message


def test_every_given_sample_counts():
    onnx.save(model("y = Sqrt(x)"), "m.onnx")
    np.savez("good.npz", x=np.abs(X))
    np.savez("nan.npz", x=-1 - np.abs(X))
    assert cli("convert", "m.onnx", "--for", PICKY, "--inputs", "good.npz").code == 0
    assert cli("convert", "m.onnx", "--for", PICKY, "--inputs", "good.npz", "--inputs", "nan.npz").code == 3


def test_without_a_reference_nothing_passes():
    with pytest.raises(onnxdiff.VerificationError, match="Could not verify"):
        onnxdiff.convert(model("y = mine.Secret(x)", mine=1), target=PICKY)


def test_random_numbers_are_no_difference():
    source = model("r = RandomNormalLike(x); u = RandomUniformLike(x); y = Sum(x, r, u)")
    assert onnxdiff.inspect(source, "onnxruntime").outcome is onnxdiff.Outcome.PASSED


def test_inspect_tries_each_runtime_and_writes_nothing():
    onnx.save(model("y = Relu(x)", 21, 10), "m.onnx")
    code, out, _ = cli("inspect", "m.onnx", "--for", PICKY, "--for", "onnxruntime", "--format", "json")
    assert (code, [each["works"] for each in json.loads(out)["data"]["runtimes"]]) == (1, [False, True])
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
    assert "runtime-fails" not in rules_of(onnxdiff.inspect("m.onnx", "onnxruntime"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("convert", "--for", PICKY, "--no-verify"), "--no-verify"),
        (("convert", "--for", PICKY, "-o", "out.onnxtxt"), "as text"),
        (("convert", "--for", "onxruntime"), "did you mean"),
        (("convert", "--to", "17", "--no-verify", "--inputs", "x.npz"), "--no-verify"),
        (("inspect", "--dim", "n=2"), "--for"),
    ],
)
def test_bad_usage(arguments, words):
    onnx.save(model("y = Relu(x)"), "m.onnx")
    assert words in refusal(arguments[0], "m.onnx", *arguments[1:])


def test_a_known_fault_of_onnxruntimes_optimizer_is_worked_around():
    declared = "<float s = {0.05}, int8 z = {0}, int64[2] same = {-1, 2}>"
    body = "q = QuantizeLinear(x, s, z); d = DequantizeLinear(q, s, z); y = Reshape(d, same)"
    result, _ = converted(model(body, 21, 10, declared), "onnxruntime", to=21)
    assert onnxruntime.InferenceSession(result.SerializeToString()).run(None, {"x": X})[0].shape == X.shape


def test_the_ir_version_stays_where_the_opset_does():
    with onnxdiff.convert(model("y = Relu(x)", 23, 10), static=True, dims={"n": 1}) as conversion:
        assert conversion.to_proto().ir_version == 10


def test_a_misstamped_import_is_restamped():
    source = model("y = com.microsoft.Gelu(x)", 15, **{"com.microsoft": 15})
    with onnxdiff.convert(source, target="onnxruntime") as conversion:
        result = conversion.to_proto()
    assert (operators(result), [entry.version for entry in result.opset_import]) == (["Gelu"], [15, 1])


def test_a_branch_that_no_sample_takes_is_tried_too():
    source = model(
        """m = ReduceMax<keepdims = 0>(x); c = Greater(m, far); y = If(c) <
            then_branch = a () => (float[n, 2] p) { p = Softplus(x) },
            else_branch = b () => (float[n, 2] q) { q = Abs(x) }>""",
        declared="<float far = {1e9}>",
    )
    _, report = converted(source)
    assert remedies(report) == ["Softplus is decomposed"]
    assert "the other branch of If(y)" in report.data["runtimes"][0]["causes"][0]["cause"]


def test_an_output_that_is_wrong_only_beside_another_gets_another_form():
    source = parse("g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Mish(x) z = Abs(x) }", 18, 8)
    assert remedies(converted(source)[1]) == ["Mish is decomposed"]


def test_a_node_is_not_blamed_for_the_cast_that_shows_its_result():
    result, report = converted(model("a = Abs(x); c = Less(x, a); w = Where(c, x, a); y = Selu(w)", 17))
    assert (remedies(report), result.opset_import[0].version) == (["Selu is decomposed"], 17)
    assert report.summary["opset"] == "ai.onnx 17, IR 8"


def test_an_unused_input_stays_an_input():
    source = parse("g (float[n, 2] x, float[1] unused) => (float[n, 2] y) { y = Abs(x) }", 18, 8)
    with onnxdiff.convert(source, target=PICKY) as conversion:
        result = conversion.to_proto()
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    assert operators(result) == ["Identity", "Abs"]


@pytest.mark.parametrize(
    "body",
    [
        "i = Multinomial<sample_size = 2>(x); y = Cast<to = 1>(i)",
        "y = Dropout(x, ratio, trains)",
        "r = RandomUniformLike<low = -1.0>(x); y = Add(x, r)",
    ],
)
def test_other_random_numbers_are_no_fault(body):
    source = model(body, declared="<float ratio = {0.5}, bool trains = {1}>")
    with onnxdiff.convert(source, target=f"onnxruntime@{sys.executable}") as conversion:
        assert conversion.report.data["unchanged"]


def test_a_fixed_shape_is_not_tried_as_an_output_of_its_own():
    source = load(parse("g (float[3, 2] x) => (float[3, 2] y) { s = Shape(x) y = Reshape(x, s) }", 18, 8))
    tried = []
    first_failing(source, lambda part: tried.append(part.graph.outputs), set())
    assert list(map(list, tried)) == [["y"]]


def test_a_constant_node_that_the_runtime_names_is_the_one_blamed():
    source = parse(
        "g (float[3, 2] x) => (float[3, 2] y) { [count] n = Size(x) f = Cast<to = 1>(n) y = Div(x, f) }",
        18,
        8,
    )
    assert converted(source)[1].data["runtimes"][0]["causes"][0]["where"] == "count"


def test_an_output_that_is_a_fixed_size_is_folded():
    source = parse("g (float[3, 2] x) => (float[3, 2] y, int64 n) { y = Abs(x) n = Size(x) }", 18, 8)
    with onnxdiff.convert(source, target=PICKY) as conversion:
        result = conversion.to_proto()
    assert (operators(result), run_onnxruntime(result, {"x": X})[1]) == (["Abs", "Identity"], 6)


def test_low_scores_beside_large_boxes_fail_as_they_do_in_compare():
    source = model("s = HardSigmoid(x); y = Add(s, far)", declared="<float[2] far = {900, 0}>")
    assert onnxdiff.compare(source, runtime="bundled", new_runtime=PICKY).outcome is onnxdiff.Outcome.FAILED
    assert remedies(converted(source)[1]) == ["HardSigmoid is decomposed"]
