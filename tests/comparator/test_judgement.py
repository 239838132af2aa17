"""Models that one tame sample and one tolerance for a whole tensor would take for equal."""

import numpy as np
import pytest
from onnx import numpy_helper

from onnxdiff import compare
from tests.diff.small_models import text, weighted
from tests.support import parse, rules_of


def judged(old, new, **options):
    return compare(old, new, True, only="behavior", **options)


def of(template, *fillings, opset=17, **opsets):
    return [parse(template % each, opset, **opsets) for each in fillings]


def test_scores_are_not_judged_by_the_size_of_the_boxes_beside_them():
    model = """g (float[8, 5] x) => (float16[8, 5] y)
        <float[5] k = {900, 900, 900, 900, 0}, float[5] b = {0, 0, 0, 0, %s}>
        { s = Mul(x, k)\n t = Add(s, b)\n y = Cast<to=10>(t) }"""
    assert judged(*of(model, 0.98, 0.02)).outcome == 1


def test_tiny_outputs_of_the_opposite_sign_differ():
    assert (
        judged(*of("g (float[8] x) => (float[8] y) <float k = {%s}> { y = Mul(x, k) }", 1e-7, -1e-7)).outcome
        == 1
    )


@pytest.mark.parametrize("length", [2, 6])
def test_a_model_that_ignores_its_mask_differs_at_a_batch_of_one(length):
    model = f"g (float[1, {length}] x, int64[1, {length}] attention_mask) => (float[1, {length}] y) {{ %s }}"
    assert (
        judged(*of(model, "m = Cast<to=1>(attention_mask)\n y = Mul(x, m)", "y = Identity(x)")).outcome == 1
    )


@pytest.mark.parametrize("before", ["Identity(x)", "Mul(x, small)"])
def test_relu_is_not_relu6(before):
    model = "g (float[4] x) => (float[4] y) <float small = {1e-3}, float low = {0}, float six = {6}> "
    model += f"{{ t = {before}\n y = %s }}"
    assert judged(*of(model, "Relu(t)", "Clip(t, low, six)")).outcome == 1


def test_relu_is_not_relu6_in_a_loop():
    model = """g (float[4] x) => (float[4] y)
        <int64 n = {2}, float e = {1e-3}, float low = {0}, float six = {6}> {
        a = Mul(x, e)
        y = Loop(n, , a) <body = b (int64 i, bool c, float[4] v) => (bool c, float[4] w) { w = %s }> }"""
    assert rules_of(judged(*of(model, "Relu(v)", "Clip(v, low, six)"))) == {"change-differs"}


def test_a_clip_that_no_value_can_reach_passes():
    model = "g (float[4] x) => (float[4] y) <float low = {0}, float six = {6}> { s = Sigmoid(x)\n y = %s }"
    assert judged(*of(model, "Relu(s)", "Clip(s, low, six)")).outcome == 0


def test_integers_get_large_too():
    model = "g (int64[8] x) => (int64[8] y) <int64 low = {0}, int64 high = {100}> { y = %s }"
    assert judged(*of(model, "Max(x, low)", "Clip(x, low, high)")).outcome == 1


@pytest.mark.parametrize("bounds", [(1e5, 2e5), (-3e4, -2e4)])
def test_a_threshold_far_from_all_values_is_tried_on_either_side(bounds):
    model = """g (float[4] x) => (float[4] y) <float bound = {%s}> {
        s = ReduceSum<keepdims=0>(x)\n c = Greater(s, bound)\n n = Neg(x)\n y = Where(c, x, n) }"""
    assert rules_of(judged(*of(model, *bounds))) == {"change-differs"}


def test_an_integer_power_gets_negative_bases():
    model = "g (float[16] x) => (float[16] y) <float two = {2}> { %s }"
    assert judged(*of(model, "y = Pow(x, two)", "r = Relu(x)\n y = Mul(r, x)")).outcome == 1


BRANCHES = """g (float[4] x, %s flag) => (float[4] y)
    <float k = {%s}, int64 three = {3}> { h = Mul(x, k)\n c = %s
    y = If(c) <then_branch = t () => (float[4] a) { a = %s },
               else_branch = e () => (float[4] b) { b = %s }> }"""


@pytest.mark.parametrize("flag", [("bool", "Identity(flag)"), ("int64", "Equal(flag, three)")])
@pytest.mark.parametrize("branches", [("Neg(h)", "Neg(x)"), ("Neg(x)", "Neg(h)")])
def test_both_sides_of_a_flag_are_taken(flag, branches):
    report = judged(*of(BRANCHES, *((flag[0], k, flag[1], *branches) for k in (2.0, 3.0))))
    assert (report.outcome, report.data["culprits"][0]["where"]) == (1, "Mul(h)")


def test_a_change_that_only_a_branch_reads_which_the_given_flag_skips_is_no_pass():
    models = of(BRANCHES, *(("bool", k, "Identity(flag)", "Neg(h)", "Neg(x)") for k in (2.0, 3.0)))
    report = judged(*models, inputs={"flag": np.array(False)})
    assert (report.outcome, rules_of(report)) == (3, {"change-not-run"})


def test_an_output_of_zeros_does_not_vouch_for_inner_values():
    body = "k = Constant<value_float=1e6>() t = %s(x) s = Sub(t, k) y = Relu(s)"
    assert judged(text(body % "Sin"), text(body % "Cos")).outcome == 3
    assert judged(text(body % "Sin"), text(body % "Sin")).outcome == 0


MERGED_DECODER = """g (float[b, 2, n, 4] x, float[b, 2, past, 4] past_key, float[b, 2, m, 4] encoder_states,
        bool[1] use_cache_branch) => (float[b, 2, ?, 4] present_key, float[?, 2, ?, 4] present_encoder_key) {
    present_key, present_encoder_key = If(use_cache_branch) <
        then_branch = t () => (float[b, 2, ?, 4] a, float[0, 2, 1, 4] none) {
            a = Concat<axis=2>(past_key, x)\n none = Constant<value = float[0, 2, 1, 4] {}>() },
        else_branch = e () => (float[b, 2, n, 4] c, float[b, 2, m, 4] d) {
            c = Identity(x)\n d = %s(encoder_states) }> }"""


@pytest.mark.parametrize("inputs", [None, {"use_cache_branch": np.array([True])}])
def test_a_merged_decoder_passes_against_itself(inputs):
    assert judged(*of(MERGED_DECODER, "Tanh", "Tanh"), inputs=inputs).outcome == 0


def test_a_merged_decoder_differs_in_the_branch_without_a_cache():
    assert judged(*of(MERGED_DECODER, "Tanh", "Sin")).outcome == 1


@pytest.mark.parametrize(
    "joining", ["s = Shape(h)\n y = Reshape(m, s)", "w = Cast<to=1>(h)\n y = Concat<axis=0>(m, w)"]
)
def test_a_half_precision_value_lends_its_tolerance_to_no_other(joining):
    model = "g (float16[32] x, float[32] z) => (float[n] y) <float16 a = {%s}, float b = {%s}> "
    model += f"{{ h = Mul(x, a)\n m = Mul(z, b)\n {joining} }}"
    one, next_after_one = 15360, 15361
    assert judged(*of(model, (one, 1.0), (next_after_one, 1.005))).outcome == 1
    assert judged(*of(model, (one, 1.0), (next_after_one, 1.0))).outcome == 0


def test_amplified_rounding_excuses_only_the_outputs_behind_it():
    model = """g (float[4000] x) => (float[4000] y, float[4000] z) <float a = {%s}, float b = {%s}> {
        t = Mul(x, a)\n y = Floor(t)\n z = Mul(x, b) }"""
    old, rounded, wrong = of(model, (1e4, 1.0), (10000.002, 1.0), (10000.002, 1.01))
    report = judged(old, rounded)
    assert (report.outcome, report.data["outputs"][0]["rounding_amplified_at"]) == (0, "Floor(y)")
    assert [f.subject for f in judged(old, wrong).findings if f.rule == "output-differs"] == ["z"]


def test_signed_and_unsigned_integers_are_compared_exactly():
    model = "g (float x) => (%s y) { y = Constant<value = %s {%d}>() }"
    old, same, other = of(
        model, *((t, t, 2**60 + d) for t, d in [("int64", 0), ("uint64", 0), ("uint64", 1)])
    )
    assert (judged(old, same).outcome, judged(old, other).outcome) == (0, 1)


@pytest.mark.parametrize(("shape", "axis", "near"), [("b, n", 1, 20), ("b, n", 1, 100), ("n, b", 0, 20)])
def test_a_change_that_only_far_positions_read_is_no_pass(shape, axis, near):
    model = f"""g (float[{shape}] x) => (float[{shape}] y)
        <float k = {{%s}}, float near = {{{near}}}, int64 axis = {{{axis}}}, float one = {{1}}> {{
        s = Shape(x)\n ones = Expand(one, s)\n place = CumSum(ones, axis)\n is_near = Less(place, near)
        far = Mul(x, k)\n y = Where(is_near, x, far) }}"""
    report = judged(*of(model, 2.0, 3.0))
    assert (report.outcome, report.data["culprits"][0]["where"]) == (1, "Mul(far)")
    assert judged(*of(model, 2.0, 3.0), dims={"n": 7}).outcome == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("g = Gather(t, i)\n y = Cast<to=1>(g)", "y = Gather(t, i)"),
        ("g = Gather(t, i)\n y = Sub(g, x)", "n = Neg(t)\n g = Gather(n, i)\n s = Add(g, x)\n y = Neg(s)"),
        (
            "j = Transpose(i)\n g = Gather(t, j)\n y = Neg(g)",
            "n = Neg(t)\n h = Gather(n, i)\n y = Transpose<perm=[1, 0, 2]>(h)",
        ),
    ],
)
def test_an_edited_row_of_a_table_shows_though_its_lookup_was_rewritten(old, new):
    def model(body, table):
        made = parse(f"g (int64[2, 2] i, float[4] x) => (float[2, 2, 4] y) {{ {body} }}", 17)
        made.graph.initializer.append(numpy_helper.from_array(table, "t"))
        return made

    table = np.random.default_rng(0).standard_normal((5000, 4), np.float32)
    other = table + np.float32(np.arange(5000) == 4321)[:, None]
    assert judged(model(old, table), model(new, table)).outcome == 0
    assert rules_of(judged(model(old, table), model(new, other))) == {"change-differs"}


def test_positions_are_counted_further_than_a_short_sample_has_them():
    model = """g (float[b, n] x) => (float[b, n] y) <int64 k = {%s}, int64 zero = {0}, int64 one = {1}> {
        s = Shape(x)\n n = Gather(s, one)\n place = Range(zero, n, one)\n bucket = Div(place, k)
        shift = Cast<to=1>(bucket)\n y = Add(x, shift) }"""
    assert judged(*of(model, 30, 40)).outcome == 1
    assert judged(*of(model, 30, 40), thresholds={"max-error": 0.01}).outcome == 1


def test_a_score_that_takes_the_lowest_float16_to_infinity_is_still_masked():
    model = """g (float16[64, 3] x) => (float16[64, 3] y) <float16[3] mask = {0, 0, %d}> {
        s = Add(x, mask)\n y = Softmax(s) }"""
    bits = (int(np.float16(low).view(np.uint16)) for low in (-65000, -65504))
    assert judged(*of(model, *bits)).outcome == 0


def test_outputs_within_a_threshold_are_not_said_to_agree():
    models = of("g (float[8] x) => (float[8] y) <float k = {%s}> { y = Mul(x, k) }", 1.0, 1.1)
    report = judged(*models, thresholds={"max-error": 0.2})
    assert report.outcome == 0
    assert report.summary["behavior"].startswith("the outputs meet the thresholds, and differ")


def test_samples_that_show_nothing_or_lack_an_input_are_counted():
    models = of("g (float[2] x, float[2] z) => (float[2] y) { y = Add(%s) }", "x, z", "z, x")
    whole = {"x": np.float32([1, 2]), "z": np.float32([3, 4])}
    report = judged(*models, inputs=[whole, whole | {"x": np.float32([np.nan] * 2)}, {"x": whole["x"]}])
    assert report.summary["inputs"].split("; ")[1:] == [
        "on 1 the outputs of both models are empty, NaN or infinite",
        "z generated for 1",
    ]


def test_the_tolerance_of_an_output_that_no_threshold_bounds_is_given():
    model = "g (float[4, 3] x) => (float[4, 3] logits, float[4, 3] boxes) { logits = Neg(x)\n boxes = %s(x) }"
    report = judged(*of(model, "Sin", "Tanh"), thresholds={"min-top1": 0.9})
    assert report.summary["tolerance"].startswith("min-top1 0.9, and for 'boxes' rtol 0.0001")


def test_an_edited_row_is_named_at_its_table_and_not_at_the_layer_behind_it():
    table, weight = np.random.default_rng(0).normal(size=(5000, 128)), np.eye(128)[::-1]
    start = "i = Cast<to=7>(x) j = Abs(i) "
    old = weighted(start + "g = Gather(t, j) a = Add(g, g) m = MatMul(a, w) y = Neg(m)", t=table, w=weight)
    table[4321] += 1
    body = start + 'h = Gather(t, j) b = Mul(h, two) c = Neg(b) y = Einsum<equation="abc,cd->abd">(c, w)'
    report = judged(old, weighted(body, t=table, w=weight, two=2.0))
    assert [(f.rule, f.where) for f in report.findings] == [("change-differs", "g")]
