"""Edits of a bound, an epsilon, a tie rule or a limit, which random inputs do not show."""

import pytest

from tests.comparator.test_judgement import judged, of
from tests.support import rules_of

FLOATS = "g (float[2, 8] x, float[2, 8] z) => (float[2, 8] y) "
INTEGERS = "g (int64[2, 8] ids, float[2, 8] x, float[2, 8] z) => (float[2, 8] y) "
PIXELS = """g (uint8[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)
    <float[1, 1, 1, 1] w = {0.001}, float low = {0}, float high = {%s}> { f = Cast<to=1>(x)\n %s }"""
SOUND = """g (int16[16] x) => (float[16] y) <float k = {32768}, float low = {-0.5}, float high = {0.5}> {
    f = Cast<to=1>(x)\n t = Div(f, k)\n y = %s }"""
SCORES = FLOATS + "<float b = {%s}> { s = Sigmoid(x)\n c = %s(s, b)\n y = Where(c, x, z) }"
IDS = INTEGERS + "<int64 b = {%s}> { c = %s(ids, b)\n y = Where(c, x, z) }"
CHOICE = FLOATS + "<float b = {0.5}> { c = %s\n y = Where(c, x, z) }"
LAYER_NORM = FLOATS + "<float[1] w = {1}> { y = LayerNormalization<epsilon=%s>(x, w) }"
L2_NORM = FLOATS + "<float e = {%s}> { n = ReduceL2<axes=[-1]>(x)\n d = %s\n y = Div(x, d) }"
ROUNDING = FLOATS + "<float half = {0.5}> { %s }"
ARG_MAX = "g (float[2, 8] x) => (int64[2, 1] y) { y = ArgMax<axis=1, select_last_index=%s>(x) }"
TOP_K = """g (float[n] x) => (float[?] y) <int64[1] k = {%s}> {
    s = Shape(x)\n m = Min(s, k)\n y, i = TopK(x, m) }"""
HALVING = """g (float[8] x) => (float[8] y) <int64 n = {%s}, bool go = {1}, float h = {0.5}> {
    y = Loop(n, go, x) <body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {
        w = Mul(v, h)\n m = ReduceMax<keepdims=0>(w)\n d = Greater(m, h) }> }"""
NMS = """g (float[1, {0}, 4] boxes, float[1, 1, {0}] scores) => (int64[?, 3] y)
    <int64[1] most = {{%s}}, float[1] overlap = {{%s}}, float[1] least = {{%s}}> {{
    y = NonMaxSuppression(boxes, scores, most, overlap, least) }}"""
SLICE = """g (float[2, %s] x) => (float[2, ?] y) <int64[1] s = {%s}, int64[1] e = {%s}, int64[1] a = {1}> {
    y = Slice(x, s, e, a) }"""
END = 2**63 - 1

DIFFERENT = {
    "score threshold": (SCORES, (0.5, "Greater"), (0.50001, "Greater")),
    "strictness": (SCORES, (0.5, "Greater"), (0.5, "GreaterOrEqual")),
    "strictness between values": (CHOICE, "Greater(x, z)", "GreaterOrEqual(x, z)"),
    "strictness on integers": (IDS, (5000, "Greater"), (5000, "GreaterOrEqual")),
    "padding id": (IDS, (50256, "Equal"), (50257, "Equal")),
    "epsilon attribute": (LAYER_NORM, "1e-5", "1e-6"),
    "added epsilon": (L2_NORM, ("1e-8", "Add(n, e)"), ("1e-12", "Add(n, e)")),
    "removed epsilon": (L2_NORM, ("1e-8", "Add(n, e)"), ("1e-8", "Identity(n)")),
    "epsilon as a bound": (L2_NORM, ("1e-8", "Clip(n, e)"), ("1e-12", "Clip(n, e)")),
    "last index": (ARG_MAX, 0, 1),
    "halves rounded up": (ROUNDING, "y = Round(x)", "a = Add(x, half)\n y = Floor(a)"),
    "most elements": (TOP_K, 100, 300),
    "least score": (NMS.format(20), (100, 0.5, 0.1), (100, 0.5, 0.1001)),
    "white pixels": (PIXELS, (254, "y = Identity(f)"), (254, "y = Clip(f, low, high)")),
    "Relu6 behind pixels": (
        PIXELS,
        *((6, f"t = Conv(f, w)\n y = {y}") for y in ("Relu(t)", "Clip(t, low, high)")),
    ),
    "loud sound": (SOUND, "Identity(t)", "Clip(t, low, high)"),
}
UNMET = {
    "Loop trip count 100 -> 50": (HALVING, 100, 50),
    "NonMaxSuppression max_output_boxes_per_class 100 -> 200": (
        NMS.format("n"),
        (100, 0.5, 0.1),
        (200, 0.5, 0.1),
    ),
    "NonMaxSuppression iou_threshold 0.5 -> 0.501": (NMS.format(20), (100, 0.5, 0.1), (100, 0.501, 0.1)),
    "Slice end unlimited -> 512": (SLICE, ("n", 0, END), ("n", 0, 512)),
    "Slice start -4096 -> -2048": (SLICE, ("n", -4096, END), ("n", -2048, END)),
}
EQUAL = {
    "the next integer": (IDS, (4, "Greater"), (5, "GreaterOrEqual")),
    "swapped operands": (CHOICE, "Greater(x, b)", "Less(b, x)"),
    "swapped values": (CHOICE, "Greater(x, z)", "Less(z, x)"),
    "more boxes than there are": (NMS.format(20), (100, 0.5, 0.1), (200, 0.5, 0.1)),
    "the size for the end": (SLICE, (8, 0, END), (8, 0, 8)),
    "two ways to say the end": (SLICE, ("n", 0, END), ("n", 0, 2**31 - 1)),
    "a clip to the range of pixels": (PIXELS, (255, "y = Clip(f, low, high)"), (255, "y = Identity(f)")),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_an_edit_that_some_value_shows_differs(name):
    assert judged(*of(*DIFFERENT[name])).outcome == 1


@pytest.mark.parametrize("words", UNMET)
def test_an_edited_limit_that_no_input_met_is_no_pass(words):
    report = judged(*of(*UNMET[words]))
    assert (report.outcome, rules_of(report)) == (3, {"change-not-run"})
    assert report.findings[0].message.startswith(words)


@pytest.mark.parametrize("name", EQUAL)
def test_another_spelling_of_a_bound_passes(name):
    assert judged(*of(*EQUAL[name])).outcome == 0
