import numpy as np
import pytest

import onnxdiff
from tests.conversion.cases import build, check_conversion, const, floats, integers, op_types, refusal

X = floats(2, 3, 4)
BIG = np.iinfo(np.int64).max


@pytest.mark.parametrize("known", [const, np.asarray])
@pytest.mark.parametrize(
    ("given", "wanted"), [((0, 3, 4), [3, 4, 0]), ((2, 0), [0, 5, 0]), ((2, 3), [3, 2]), ((0, 3), [3, -1])]
)
def test_a_literal_zero_does_not_copy_a_dimension(given, wanted, known):
    check_conversion("y = Reshape<allowzero=1>(x, shape)", 14, 13, x=floats(*given), shape=known(wanted))


@pytest.mark.parametrize("rest", [[2, 6], [-1, 2]])
def test_allowzero_is_just_dropped_where_zeros_cannot_differ(rest):
    nodes = "n = Shape<end=1>(x) shape = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x, shape)"
    result = check_conversion(nodes, 18, 13, x=X, rest=const(rest)).to_proto()
    assert op_types(result) == ["Shape", "Slice", "Concat", "Reshape"]


@pytest.mark.parametrize("bounds", ["start=1", "end=-1", "start=-9, end=9", "start=2, end=1", "start=0"])
@pytest.mark.parametrize("to", [13, 9])
def test_part_of_a_shape(bounds, to):
    check_conversion(f"y = Shape<{bounds}>(x)", 15, to, x=X)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("y = Reshape<shape=[0, -1], consumed_inputs=[0]>(x)", X.reshape(2, 12)),
        ("y = Concat(x, x)", np.concatenate([X, X], 1)),
        (
            "y = Pad<paddings=[0, 1, 0, 0, 0, 2], value=1.0>(x)",
            np.pad(X, [(0, 0), (1, 0), (0, 2)], constant_values=1),
        ),
        ("y = Tile(x, two, one)", np.tile(X, (1, 2, 1))),
        ("a, b = Split<axis=1>(x, sizes)", np.split(X, [1], 1)),
    ],
)
def test_opset_1_goes_up(node, expected):
    check_conversion(node, 1, 13, expected, x=X, one=const(1.0), two=const(2.0), sizes=const([1.0, 2.0]))


@pytest.mark.parametrize(
    ("node", "sizes", "expected"),
    [
        ("y = Reshape(x, sizes)", [0, -1], X.reshape(2, 12)),
        ("y = Pad(x, sizes)", [0, -1, 0, 0, 0, 2], np.pad(X[:, 1:], [(0, 0), (0, 0), (0, 2)])),
        ("y = Tile(x, sizes)", [2, 1, 3], np.tile(X, (2, 1, 3))),
        ("a, b = Split(x, sizes)", [1, 1], np.split(X, 2)),
    ],
)
def test_down_to_opset_1(node, sizes, expected):
    check_conversion(node, 13, 1, expected, x=X, sizes=const(sizes))


@pytest.mark.parametrize("shape", [[2, 1, 4], [1], [0, 3, 1]])
def test_expand_is_tiled(shape):
    check_conversion("y = Expand(x, shape)", 13, 7, x=floats(3, 1), shape=const(shape))


def test_channels_in_column_row_depth_order():
    deep = floats(1, 8, 2, 3)
    wide = deep.reshape(1, 2, 2, 2, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 4, 6)
    check_conversion('y = DepthToSpace<blocksize=2, mode="CRD">(x)', 13, 10, x=deep)
    check_conversion('y = SpaceToDepth<blocksize=2, mode="CRD">(x)', 28, 13, deep, x=wide)


@pytest.mark.parametrize("known", [const, np.asarray])
@pytest.mark.parametrize(
    ("starts", "ends", "axes", "steps"),
    [([1, -3], [BIG, -1], [-2, 2], [1, 1]), ([-1], [-BIG], [1], [-2]), ([9, 3], [-9, 1], [2, 0], [-1, 2])],
)
def test_slices(starts, ends, axes, steps, known):
    bounds = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    check_conversion(
        "y = Slice(x, starts, ends, axes, steps)", 13, 9, x=X, **{k: known(v) for k, v in bounds.items()}
    )


def test_slices_without_axes():
    check_conversion("y = Slice<starts=[1, 0], ends=[2, -1]>(x)", 9, 13, x=X)
    check_conversion(
        "y = Slice(x, starts, ends)", 13, 9, x=X, starts=np.int32([1, 0]), ends=np.int32([2, -1])
    )


@pytest.mark.parametrize("node", ["a, b = Split<axis=2>(x)", 'a, b = Split<axis=2>(x, "")'])
def test_an_even_split_gets_its_count(node):
    check_conversion(node, 13, 18, x=X)


@pytest.mark.parametrize("length", [6, 7])
@pytest.mark.parametrize("to", [17, 11, 9])
def test_a_split_by_count(length, to):
    result = check_conversion("a, b, c = Split<axis=-1, num_outputs=3>(x)", 18, to, x=floats(2, length))
    assert op_types(result.to_proto()) == ["Split"]


def test_split_sizes_known_only_at_run_time():
    check_conversion("a, b, c = Split<axis=-1>(x, sizes)", 13, 11, x=X, sizes=[1, 0, 3])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_fill_value_gets_the_type_of_the_data(dtype):
    check_conversion("y = Pad<pads=[0, 1, 0, 1, 0, 2], value=0.1>(x)", 10, 11, x=X.astype(dtype))


@pytest.mark.parametrize("known", [const, np.asarray])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [[2, 1, 1, 0], [-1, 0, 1, -1]])
def test_padding_on_listed_axes(pads, mode, known):
    cropped = X[:, : 3 + min(pads[3], 0), max(-pads[0], 0) :]
    widths = np.maximum([(0, 0), pads[1::2], pads[::2]], 0)
    expected = np.pad(cropped, widths, mode, **{"constant_values": 7} if mode == "constant" else {})
    node = f'y = Pad<mode="{mode}">(x, pads, fill, axes)'
    check_conversion(
        node, 19, 10, expected, x=X, pads=known(pads), fill=known(np.float32(7)), axes=known([-1, 1])
    )


@pytest.mark.parametrize("fill", [np.float64(0.1), np.int64(2**60 + 1), np.int32(-7), np.True_, "gap"])
def test_fill_values_that_a_float_attribute_cannot_hold(fill):
    x = integers(0, 2, 3).astype(np.asarray(fill).dtype)
    check_conversion(
        "y = Pad(x, pads, fill)", 13, 10, np.r_[[fill], x], x=x, pads=const([1, 0]), fill=const(fill)
    )


@pytest.mark.parametrize("to", [13, 9, 7])
@pytest.mark.parametrize("upper", [0, 1])
def test_a_triangle_keeps_infinity_and_makes_no_nan(upper, to):
    x = np.full((2, 3, 4), -np.inf, np.float32)
    check_conversion(f"y = Trilu<upper={upper}>(x, k)", 14, to, x=x, k=np.int64(1))


@pytest.mark.parametrize("x", [floats(3, 3) > 0, integers(1, 9, 20, 20), integers(1, 9, 0, 2)])
def test_triangles_of_other_types_and_sizes(x):
    check_conversion("y = Trilu(x)", 14, 11, x=x)


@pytest.mark.parametrize(("node", "x"), [("EyeLike<k=1, dtype=7>", floats(3, 4)), ("EyeLike", floats(2, 2))])
def test_a_diagonal(node, x):
    check_conversion(f"y = {node}(x)", 9, 8, x=x)


@pytest.mark.parametrize("a", [np.float32([np.nan, np.inf, 1]), np.array([BIG, -BIG, 1]), ["a", "b", "c"]])
def test_where_leaves_out_what_it_does_not_pick(a):
    check_conversion("y = Where(c, a, b)", 9, 8, c=[[True], [False]], a=a, b=np.asarray(a)[2])


@pytest.mark.parametrize("to", [10, 8])
def test_one_hot_indices_count_from_the_end(to):
    indices = [[0, -1], [-3, -4], [3, 2]]
    check_conversion(
        "y = OneHot<axis=-2>(i, depth, values)", 11, to, i=indices, depth=const(3), values=const([2.0, 5.0])
    )


@pytest.mark.parametrize(("indices", "is_noted"), [([1, -1], True), (const([1, 2]), False)])
def test_only_indices_that_may_be_negative_get_a_note(indices, is_noted):
    result = check_conversion(
        "y = OneHot(i, depth, values)", 9, 11, i=indices, depth=const(3), values=[2.0, 5.0]
    )
    assert (
        any("onnxruntime was followed" in finding.message for finding in result.report.findings) == is_noted
    )


@pytest.mark.parametrize(("axes", "lengths"), [("", [2, 1, 0]), ("<time_axis=1, batch_axis=0>", [3, 2])])
def test_reversed_sequences(axes, lengths):
    check_conversion(f"y = ReverseSequence{axes}(x, lengths)", 10, 9, x=X, lengths=lengths)


def test_a_centered_crop():
    check_conversion("y = CenterCropPad<axes=[1, -1]>(x, shape)", 18, 11, x=X, shape=const([6, 1]))


def test_a_shape_known_only_at_run_time_cannot_become_an_attribute():
    assert "`shape` must be constant" in refusal("y = Reshape(x, shape)", 13, 4, x=X, shape=[6, 4])


@pytest.mark.parametrize("like", [(2, 3), (0, 3), (2, 0), (0, 0)])
def test_sizes_that_cannot_be_negative_need_no_casts(like):
    nodes = "n = Shape(like) shape = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x, shape)"
    values = {"x": floats(like[0] * like[1], 4), "like": floats(*like), "rest": const([4])}
    check_conversion(nodes, 18, 13, **values)
    result = onnxdiff.convert(build(nodes, 18, values, dynamic=True)[0], to=13, verify=False).to_proto()
    assert op_types(result) == ["Shape", "Concat", "Reshape", "Slice", "Reshape"]


@pytest.mark.parametrize("axis", [0, 1, -1, 3])
def test_wide_integers_are_flattened_below_9(axis):
    check_conversion(f"y = Flatten<axis={axis}>(x)", 13, 7, x=np.arange(24).reshape(2, 3, 4) + 2**60)
