import numpy as np
import pytest

from onnxdiff.conversion.deployment.agreement import Agreement
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from tests.support import parse

MODEL = """g (float[n, 6] x) => (float[n, 6] plain, float[n, 6] quantized, float[n, 6] half) {
    s = Constant<value_float = 0.1>()
    plain = Relu(x)
    h = Cast<to = 10>(x)
    e = Exp(h)
    half = Cast<to = 1>(e)
    q = QuantizeLinear(x, s)
    quantized = DequantizeLinear(q, s)
}"""
VALUES = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)


def agrees(name, expected, actual, feeds=None, model=MODEL, again=None, **options):
    """On other values the runtime gives `again`, or else the same."""
    runs = (lambda _: {name: expected}), (lambda _: {name: actual if again is None else again})
    agreement = Agreement(load(parse(model, 18)), RunOptions(**options))
    return agreement.of(name, expected, actual, feeds or {"x": VALUES[0]}, runs).agrees


@pytest.mark.parametrize(
    ("name", "error", "expected"),
    [("plain", 1e-4, True), ("plain", 1e-2, False), ("quantized", 2e-2, True), ("quantized", 8e-2, False)],
)
def test_only_an_output_behind_a_quantizer_gets_its_tolerance(name, error, expected):
    assert agrees(name, VALUES, VALUES * np.float32(1 + error)) == expected


def test_the_users_tolerance_goes_first():
    assert not agrees("quantized", VALUES, VALUES * np.float32(1.02), rtol=1e-3)


def test_scores_do_not_hide_beside_coordinates():
    boxes = np.tile(np.float32([300, 200, 500, 400, 0.98, 1]), (8, 1))
    assert not agrees("quantized", boxes, np.where(boxes == np.float32(0.98), np.float32(3), boxes))


@pytest.mark.parametrize(("position", "value", "expected"), [(0, 9, True), (0, np.nan, False), (1, 9, False)])
def test_a_padded_position_may_hold_any_finite_value(position, value, expected):
    actual = VALUES.copy()
    actual[0, position] = value
    mask = np.array([[0, 1, 1, 1, 1], [1] * 5])
    assert agrees("plain", VALUES, actual, {"attention_mask": mask}) == expected


@pytest.mark.parametrize(
    ("name", "actual", "expected"),
    [
        ("best", [1], True),
        ("best", [2], False),
        ("best", [7], False),
        ("top", [[1, 0, 2]], True),
        ("top", [[0, 0, 2]], False),
        ("top", [[0, 1, 3]], False),
    ],
)
def test_another_index_passes_only_if_its_score_is_as_good(name, actual, expected):
    source = """g (float[1, 12] x) => (int64[1] best, int64[1, 3] top) <int64[1] k = {3}> {
        best = ArgMax<axis = 1, keepdims = 0>(x)
        values, top = TopK(x, k)
    }"""
    feeds = {"x": np.float32([[0.5, 0.49999, 1e-4, 1e-5, 1e-6, 1e-6, 1e-6, 1e-6, 1e-6, 1e-6, 1e-6, 1e-6]])}
    right = np.array({"best": [0], "top": [[0, 1, 2]]}[name])
    assert agrees(name, right, np.array(actual), feeds, source) == expected


@pytest.mark.parametrize(("error", "expected"), [(2e-5, True), (2e-3, False), (np.nan, False)])
def test_a_quiet_sample_of_a_sound_is_judged_by_the_loud_ones(error, expected):
    sound = np.random.default_rng(0).normal(size=(1, 20_000)).astype(np.float32) / 4
    sound[:, 3000:] /= 1000
    actual = sound.copy()
    actual[0, 5000] += error
    assert agrees("plain", sound, actual) == expected


def test_one_score_is_not_judged_by_the_coordinates():
    boxes = np.tile(np.float32([3000, 2000, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.5]), (1000, 1))
    actual = boxes.copy()
    actual[7, -1] += 0.01
    assert not agrees("plain", boxes, actual)


@pytest.mark.parametrize("name", ["plain", "half"])
@pytest.mark.parametrize(("factor", "expected"), [(0.7, False), (1.001, True)])
def test_low_scores_fail_beside_coordinates(name, factor, expected):
    boxes = np.tile(np.float32([600, 500, 640, 620, 0.5]), (8, 1))
    assert agrees(name, boxes, boxes * np.float32([1, 1, 1, 1, factor])) == expected


def test_a_small_element_may_be_far_off_by_chance():
    row = np.float32([[3, 2, -4, 1e-3, 5]])
    off = row + np.float32([0, 0, 0, 1e-3, 0])
    assert agrees("plain", row, off, again=row)
    assert not agrees("plain", row, off)


@pytest.mark.parametrize("name", ["plain", "half"])
def test_an_output_below_the_noise_floor_has_a_sign(name):
    tiny = VALUES * np.float32(1e-7)
    assert agrees(name, tiny, tiny * np.float32(1.0001))
    assert not agrees(name, tiny, -tiny)


def test_an_approximate_sigmoid_is_no_fault():
    scores = np.float32([[1e-3, 2e-8, 3e-7, 1e-7]] * 4)
    assert agrees("plain", scores, np.round(scores * 2**24) / 2**24)
