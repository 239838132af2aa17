import numpy as np
import pytest

import onnxdiff
from tests.conversion.fusions.patterns import END, Graph, fused

HEADS_FIRST, HEADS_LAST = ("b", 2, "s", 8), ("b", "s", 2, 8)


def cut(g, x, start, end, step=1):
    return g.Slice(x, [start], [end], [-1], [step])


def stacked(g, first, second):
    pairs = g.Concat(g.Unsqueeze(first, [-1]), g.Unsqueeze(second, [-1]), axis=-1)
    return g.Reshape(pairs, g.sizes(g.Slice(g.Shape(pairs), [0], [-2]), -1))


def rotate_half(g, x, angles, doubled=None):
    doubled = doubled or g.Concat(angles, angles, axis=-1)
    half = g.Div(g.size(x, -1), 2)
    turned = g.Concat(g.Neg(g.Slice(x, half, [END], [-1])), g.Slice(x, [0], half, [-1]), axis=-1)
    return g.Add(g.Mul(x, g.Cos(doubled)), g.Mul(turned, g.Sin(doubled)))


def rotate_pairs(g, x, angles):
    doubled = stacked(g, angles, angles)
    turned = stacked(g, g.Neg(cut(g, x, 1, END, 2)), cut(g, x, 0, END, 2))
    return g.Add(g.Mul(g.Sin(doubled), turned), g.Mul(g.Cos(doubled), x))


def turn(g, first, second, angles):
    cos, sin = g.Cos(angles), g.Sin(angles)
    return g.Sub(g.Mul(first, cos), g.Mul(second, sin)), g.Add(g.Mul(first, sin), g.Mul(second, cos))


def by_halves(g, x, angles):
    return g.Concat(*turn(g, *g.Split(x, axis=-1, outputs=2), angles), axis=-1)


def by_pairs(g, x, angles):
    pairs = g.Reshape(x, g.sizes(g.Slice(g.Shape(x), [0], [-1]), -1, 2))
    return stacked(g, *turn(g, g.Gather(pairs, 0, axis=-1), g.Gather(pairs, 1, axis=-1), angles))


@pytest.mark.parametrize("write", [rotate_half, rotate_pairs, by_halves, by_pairs])
@pytest.mark.parametrize(
    ("shape", "table"),
    [
        (HEADS_FIRST, ("b", 1, "s")),
        (HEADS_FIRST, ("s",)),
        (HEADS_FIRST, (1, 1, 1)),
        (HEADS_LAST, (1, "s", 1)),
        ((1, 2, "s", 8), ("b", 1, "s")),
        (("b", "s", 8), ("s",)),
    ],
)
def test_each_spelling_in_each_layout(write, shape, table):
    g = Graph(14)
    result = fused(g.model(write(g, g.input(*shape), g.input(*table, 4))))
    assert result.counts == {"RotaryEmbedding": 1}


@pytest.mark.parametrize("write", [rotate_half, rotate_pairs, by_halves])
def test_the_part_of_a_head_that_is_not_turned_goes_through_the_operator(write):
    g = Graph(14, np.float16)
    x = g.input(*HEADS_FIRST)
    result = fused(g.model(g.Concat(write(g, cut(g, x, 0, 4), g.input("s", 2)), cut(g, x, 4, END), axis=3)))
    assert result.attributes("RotaryEmbedding")["rotary_embedding_dim"] == 4
    assert result.op_types[-1] == "RotaryEmbedding"


@pytest.mark.parametrize("is_doubled", [False, True])
def test_a_stored_table_is_read_for_equal_halves(is_doubled):
    g = Graph(14)
    table = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32)
    table[:, 4:] = table[:, :4] + (not is_doubled) * 1e-3
    doubled = g.Unsqueeze(g.Gather(table, g.input("b", "s", dtype=np.int64)), [1])
    result = fused(g.model(rotate_half(g, g.input(*HEADS_FIRST), None, doubled)))
    assert (bool(result.counts), "different angles" in result.reasons) == (is_doubled, not is_doubled)


def test_tables_that_a_caller_gives_may_have_any_halves():
    g = Graph(14)
    result = fused(g.model(rotate_half(g, g.input(*HEADS_FIRST), None, g.input("s", 8))))
    assert (result.counts, "different angles" in result.reasons) == ({}, True)


def test_angles_for_each_head_stay():
    g = Graph(14)
    result = fused(g.model(rotate_half(g, g.input(*HEADS_FIRST), g.input(2, "s", 4))))
    assert (result.counts, "between heads" in result.reasons) == ({}, True)


def test_halves_that_are_joined_as_pairs_stay():
    g = Graph(14)
    halves = g.Split(g.input(*HEADS_FIRST), axis=-1, outputs=2)
    assert fused(g.model(stacked(g, *turn(g, *halves, g.input("s", 4))))).counts == {}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("attributes", [{}, {"rotary_embedding_dim": 4}])
@pytest.mark.parametrize("shape", [HEADS_FIRST, ("b", "s", 16)])
def test_it_comes_back_after_a_downgrade(shape, attributes, interleaved):
    g, pairs = Graph(23), 2 if attributes else 4
    inputs = g.input(*shape), g.weight(2, pairs), g.weight(2, pairs), g.input("b", "s", dtype=np.int64)
    y = g.RotaryEmbedding(*inputs, num_heads=2, interleaved=interleaved, **attributes)
    assert fused(onnxdiff.convert(g.model(y), 13).to_proto()).counts == {"RotaryEmbedding": 1}
