import numpy as np
import pytest

from tests.conversion.cases import build, check_conversion, const, floats, integers, op_types, refusal

X = floats(1, 2, 5, 6)
EMPTY = const(np.zeros(0, np.float32))
SCALES = {
    "whole": [1, 1, 2.0, 3],
    "up": [1, 1, 1.25, 1.75],
    "down": [1, 1, 0.7, 0.6],
    "mixed": [1, 1, 0.7, 1.6],
}
TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = [*(f'nearest_mode="{rounding}"' for rounding in ROUNDINGS), 'mode="linear"', 'mode="cubic"']


def run_time(values):
    return np.float32(values)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize(("to", "wrap"), [(11, const), (19, run_time), (9, const)])
def test_resize_10(mode, scales, to, wrap):
    dynamic = to > 9 or scales in ("whole", "up")
    check_conversion(f'y = Resize<mode="{mode}">(x, s)', 10, to, dynamic=dynamic, x=X, s=wrap(SCALES[scales]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(mode):
    nodes = f'y = Upsample<mode="{mode}", scales=[1.0, 1.0, 2.0, 1.5]>(x)'
    assert op_types(check_conversion(nodes, 7, 13, x=X).to_proto()) == ["Resize"]
    for to in (10, 17):
        result = check_conversion(
            f'y = Upsample<mode="{mode}">(x, s)', 9, to, x=X, s=run_time([1, 1, 2, 1.5])
        )
        assert op_types(result.to_proto()) == ["Resize"]
    _, expected = build(nodes, 7, {"x": X})
    check_conversion(nodes, 7, 6, expected, x=X)
    old_mode = mode.replace("linear", "bilinear")
    check_conversion(
        f'y = Upsample<mode="{old_mode}", height_scale=2.0, width_scale=1.5>(x)', 6, 11, expected, x=X
    )


def test_computed_scales_become_an_attribute():
    result = check_conversion(
        "s = Concat<axis=0>(a, b) y = Upsample(x, s)", 9, 8, x=X, a=const([1.0, 1]), b=const([2.0, 2])
    )
    assert op_types(result.to_proto()) == ["Upsample"]


def test_the_first_upsample_takes_images_only():
    assert "4-D" in refusal("y = Upsample<scales=[1.0, 2.0]>(x)", 7, 6, x=X[0, 0])


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", MODES)
def test_every_sampling_reaches_opset_10(transformation, mode):
    op = f'Resize<{mode}, coordinate_transformation_mode="{transformation}">'
    check_conversion(f'y = {op}(x, "", s)', 19, 10, dynamic=False, x=X, s=const(SCALES["mixed"]))
    check_conversion(f'y = {op}(x, "", "", n)', 19, 10, dynamic=False, x=X, n=const([1, 2, 10, 12]))


@pytest.mark.parametrize(
    "sampling", ["", '<coordinate_transformation_mode="asymmetric", nearest_mode="floor">']
)
def test_repeating_pixels_is_upsample(sampling):
    result = check_conversion(
        f"y = Resize{sampling}(x, roi, s)", 11, 9, x=X, roi=EMPTY, s=const(SCALES["whole"])
    )
    assert op_types(result.to_proto()) == ["Upsample"]


@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize("wrap", [const, run_time])
def test_the_removed_transformation(mode, wrap):
    nodes = f'y = Resize<{mode}, coordinate_transformation_mode="tf_half_pixel_for_nn">(x, roi, s)'
    result = check_conversion(nodes, 11, 13, x=X, roi=EMPTY, s=wrap(SCALES["up"])).to_proto()
    assert b"tf_half_pixel_for_nn" not in result.SerializeToString()


def test_empty_and_omitted_inputs():
    sizes = const([1, 2, 7, 7])
    [node] = check_conversion("y = Resize(x, e, e, n)", 11, 13, x=X, e=EMPTY, n=sizes).to_proto().graph.node
    assert list(node.input) == ["x", "", "", "n"]
    check_conversion('y = Resize<mode="linear">(x, "", "", n)', 13, 11, x=X, n=sizes)


@pytest.mark.parametrize(
    ("attributes", "scales"),
    [
        ('antialias=0, keep_aspect_ratio_policy="stretch"', SCALES["up"]),
        ("antialias=1", SCALES["up"]),
        ("axes=[3,2]", [2.0, 1.5]),
        ('coordinate_transformation_mode="half_pixel_symmetric"', SCALES["whole"]),
    ],
)
def test_newer_attributes_that_need_no_other_node(attributes, scales):
    result = check_conversion(
        f'y = Resize<mode="linear", {attributes}>(x, "", s)', 19, 17, x=X, s=const(scales)
    )
    assert op_types(result.to_proto()) == ["Resize"]


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="linear", antialias=1',
        'mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5',
        'mode="linear", coordinate_transformation_mode="half_pixel_symmetric"',
    ],
)
@pytest.mark.parametrize("wrap", [const, run_time])
def test_newer_filters(attributes, wrap):
    check_conversion(f'y = Resize<{attributes}>(x, "", s)', 19, 11, x=X, s=wrap(SCALES["down"]))


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize("sizes", [[10, 12], [7, 4]])
def test_aspect_ratio(policy, sizes):
    op = f'Resize<mode="linear", keep_aspect_ratio_policy="{policy}"'
    check_conversion(f'y = {op}, axes=[2,3]>(x, "", "", n)', 18, 13, x=X, n=const(sizes))
    check_conversion(f'y = {op}>(x, "", "", n)', 18, 13, dynamic=False, x=X[0, 0], n=np.array(sizes))


@pytest.mark.parametrize("to", [13, 10])
def test_cropping(to):
    attributes = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0'
    roi, sizes = const([0.3, -0.2, 1.3, 0.7]), const([4, 3])
    check_conversion(
        f'y = Resize<{attributes}, axes=[3,2]>(x, roi, "", n)', 18, to, dynamic=to > 10, x=X, roi=roi, n=sizes
    )


def test_integers_are_not_blended_by_guesswork():
    x = integers(0, 255, 1, 1, 4, 4, dtype=np.uint8)
    assert "integers" in refusal('y = Resize<mode="linear">(x, "", s)', 13, 10, x=x, s=const(SCALES["up"]))


@pytest.mark.parametrize(
    ("attributes", "to"),
    [
        ("antialias=0", 10),
        ("antialias=1", 17),
        ('coordinate_transformation_mode="align_corners"', 10),
        ('coordinate_transformation_mode="half_pixel_symmetric"', 18),
        ('axes=[2, 3], keep_aspect_ratio_policy="not_larger"', 10),
    ],
)
def test_positions_far_into_a_long_axis_stay_accurate(attributes, to):
    sizes = [9, 5111] if "axes" in attributes else [1, 1, 3, 5111]
    values = {"x": floats(1, 1, 2, 3900), "n": const(sizes)}
    check_conversion(
        f'y = Resize<mode="linear", {attributes}>(x, "", "", n)', 19, to, tolerance=5e-3, **values
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("to", [8, 7])
def test_upsample_by_scales_that_only_a_run_knows(mode, to):
    check_conversion(f'y = Upsample<mode="{mode}">(x, s)', 9, to, x=X, s=run_time(SCALES["up"]))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_symmetric_sampling_at_a_kept_aspect_ratio(policy, mode):
    sampling = f'mode="{mode}", coordinate_transformation_mode="half_pixel_symmetric"'
    node = f'y = Resize<{sampling}, axes=[2, 3], keep_aspect_ratio_policy="{policy}">(x, "", "", sizes)'
    check_conversion(node, 19, 18, x=X, sizes=const([8, 11]))
