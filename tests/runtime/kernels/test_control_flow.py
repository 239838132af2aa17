import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.runtime.single_node import assert_close, flags, floats, generators, normal
from tests.support import parse, run_onnxruntime


def assert_agrees(text, opset, **feeds):
    model, feeds = parse(text, opset), {name: np.asarray(value) for name, value in feeds.items()}
    assert_close(list(backend.run_model(model, feeds)), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("start", [True, False])
@pytest.mark.parametrize("trips", [-1, 0, 2, 9])
@pytest.mark.parametrize("control", ["n, c", 'n, ""', '"", c', '"", ""'])
def test_loop(control, trips, start):
    text = f"""g (int64 n, bool c, float[2] x) => (float[2] y, float[N, 2] all) <int64 last = {{3}}> {{
        y, all = Loop ({control}, x) <body = b (int64 i, bool go, float[2] s)
            => (bool on, float[2] t, float[2] u) {{
            on = Less (i, last)  t = Add (s, x)  u = Neg (t)
        }}>
    }}"""
    assert_agrees(text, 18, n=trips, c=start, x=floats([1, 2]))


def test_a_loop_counter_declared_as_a_vector():
    text = """g (int64 n) => (int64[N, 1] all) {
        all = Loop (n, "") <body = b (int64[1] i, bool[1] go) => (bool[1] on, int64[1] u) {
            on = Identity (go)  u = Identity (i)
        }>
    }"""
    assert_agrees(text, 18, n=3)


def test_a_scan_output_must_keep_its_shape():
    text = """g (int64 n) => (int64[N, M] all) <int64 one = {1}> {
        all = Loop (n, "") <body = b (int64 i, bool go) => (bool go, int64[M] u) { u = Range (i, n, one) }>
    }"""
    with pytest.raises(RunError, match="shape of a scan output changes"):
        backend.run_model(parse(text, 18), [3])


def test_a_branch_that_is_not_taken_may_hold_an_unknown_operator():
    text = """g (bool c, float x) => (float y) {
        y = If (c) <then_branch = t () => (float x) {},
                    else_branch = e () => (float s) { s = custom.Magic (x) }>
    }"""
    prepared = backend.prepare(parse(text, 18, custom=1))
    assert prepared.run([True, 2.0])[0] == 2
    with pytest.raises(RunError, match="else_branch > Magic"):
        prepared.run([False, 2.0])


@given(generators, st.integers(-3, 2), st.integers(-3, 2), flags, flags)
def test_scan(rng, axis_in, axis_out, backwards_in, backwards_out):
    text = f"""g (float[3, 3] s, float[3, 3, 3] x) => (float[3, 3] y, float[3, 3, 3] all) {{
        y, all = Scan (s, x) <num_scan_inputs = 1,
            scan_input_axes = [{axis_in}], scan_output_axes = [{axis_out}],
            scan_input_directions = [{backwards_in}], scan_output_directions = [{backwards_out}],
            body = b (float[3, 3] t, float[3, 3] e) => (float[3, 3] u, float[3, 3] v) {{
                u = Sub (e, t)  v = Mul (u, s)
            }}>
    }}"""
    assert_agrees(text, 18, s=normal(rng, 3, 3), x=normal(rng, 3, 3, 3))


@given(generators, flags, st.lists(st.integers(1, 4), min_size=2, max_size=2))
def test_scan_8_has_batches_and_lengths(rng, backwards, lengths):
    text = f"""g (int64[2] n, float[2, 3] s, float[2, 4, 3] x) => (float[2, 3] y, float[2, 4, 3] all) {{
        y, all = Scan (n, s, x) <num_scan_inputs = 1, directions = [{backwards}],
            body = b (float[3] t, float[3] e) => (float[3] u, float[3] v) {{ u = Sub (e, t)  v = Neg (u) }}>
    }}"""
    assert_agrees(text, 8, n=lengths, s=normal(rng, 2, 3), x=normal(rng, 2, 4, 3))


@given(generators, st.integers(-3, 3), st.integers(-4, 3), st.sampled_from(["", ", two", ", parts"]), flags)
def test_sequences(rng, insert_at, erase_at, split, new_axis):
    text = f"""g (float[2, 3] x, int64 i, int64 j) => (seq(float) rest, float[] one, int64 n, float[] joined)
    <int64 two = {{2}}, int64[3] parts = {{1, 0, 2}}> {{
        wide = Concat <axis = 1> (x, x)
        source = Identity ({"wide" if split == ", two" else "x"})
        s = SplitToSequence <axis = -1> (source{split})
        longer = SequenceInsert (s, x, i)
        rest = SequenceErase (longer, j)
        one = SequenceAt (longer, j)
        n = SequenceLength (rest)
        pair = SequenceConstruct (x, x)
        joined = ConcatFromSequence <axis = -1, new_axis = {new_axis}> (pair)
    }}"""
    assert_agrees(text, 18, x=normal(rng, 2, 3), i=insert_at, j=erase_at)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("s = SequenceConstruct (x)  y = SequenceAt (s, one)", "position 1 is out of range"),
        ("s = SequenceEmpty ()  y = ConcatFromSequence <axis = 0> (s)", "sequence is empty"),
        ("o = Optional <type = float> ()  y = OptionalGetElement (o)", "optional is empty"),
    ],
)
def test_an_absent_element_is_an_error(nodes, reason):
    with pytest.raises(RunError, match=reason):
        backend.run_model(parse(f"g (float x) => (float y) <int64 one = {{1}}> {{ {nodes} }}", 18), [1.0])


def test_an_optional_input_may_be_left_out():
    prepared = backend.prepare(parse("g (optional(float) x) => (bool y) { y = OptionalHasElement (x) }", 18))
    assert [prepared.run(feeds)[0].item() for feeds in ({}, {"x": None}, {"x": 1.0})] == [False, False, True]
