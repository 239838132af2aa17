import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    flags,
    floats,
    generators,
    normal,
    run,
    sizes,
)

TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
modes = st.sampled_from(["nearest", "linear", "cubic"])
roundings = st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
factors = st.sampled_from([0.3, 0.5, 0.6, 0.7, 1, 1.5, 1.7, 2, 3])


@given(generators, st.sampled_from([11, 13, 18, 19]), sizes(2, 1, 12), sizes(2, 1, 20), modes, st.data())
def test_resize_to_sizes(rng, opset, image, target, mode, data):
    transformations = TRANSFORMATIONS + ["tf_half_pixel_for_nn"] * (opset == 11 and mode == "nearest")
    assert_agrees(
        "Resize",
        opset,
        *(normal(rng, 2, 2, *image), *[floats([]) if opset == 11 else None] * 2, [2, 2, *target]),
        mode=mode,
        coordinate_transformation_mode=data.draw(st.sampled_from(transformations)),
        nearest_mode=data.draw(roundings),
        exclude_outside=data.draw(flags) if mode == "cubic" else None,
        cubic_coeff_a=data.draw(st.sampled_from([-0.5, -0.75])),
    )


@given(generators, sizes(2, 4, 12), factors, factors, modes, roundings, st.data())
def test_resize_by_scales(rng, image, down, across, mode, rounding, data):
    transformation = data.draw(st.sampled_from([*TRANSFORMATIONS, "half_pixel_symmetric"]))
    assert_agrees(
        "Resize",
        19,
        *(normal(rng, 1, 2, *image), None, floats([across, down])),
        axes=[3, 2],
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=rounding,
    )


@given(generators, sizes(2, 4, 12), sizes(2, 2, 16), st.sampled_from(["linear", "cubic"]), flags)
def test_antialias(rng, image, target, mode, exclude_outside):
    inputs = normal(rng, 1, 2, *image), None, None, [1, 2, *target]
    assert_agrees("Resize", 18, *inputs, mode=mode, antialias=1, exclude_outside=exclude_outside)


@given(generators, sizes(2, 4, 9), sizes(2, 3, 16), modes, st.sampled_from(["not_larger", "not_smaller"]))
def test_keeping_the_aspect_ratio(rng, image, target, mode, policy):
    inputs = normal(rng, 1, 2, *image), None, None, target
    assert_agrees("Resize", 18, *inputs, axes=[2, 3], mode=mode, keep_aspect_ratio_policy=policy)


@given(generators, sizes(2, 6, 9), sizes(2, 1, 5), modes)
def test_crop_and_resize(rng, image, target, mode):
    roi = floats([0, 0, *rng.uniform(-0.3, 0.5, 2), 1, 1, *rng.uniform(0.5, 1.3, 2)])
    inputs = normal(rng, 1, 2, *image), roi, None, [1, 2, *target]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    assert_agrees("Resize", 13, *inputs, mode=mode, **options)


@given(generators, sizes(2, 4, 10), factors, factors, st.sampled_from(["nearest", "linear"]))
def test_the_versions_without_a_transformation(rng, image, down, across, mode):
    x, scales = normal(rng, 1, 2, *image), floats([1, 1, down, across])
    assert_agrees("Resize", 10, x, scales, mode=mode)
    assert_agrees("Upsample", 9, x, np.maximum(scales, 1), mode=mode)
    assert_agrees("Upsample", 7, x, scales=np.maximum(scales, 1).tolist(), mode=mode)


def test_the_first_upsample():
    y = run("Upsample", 1, floats([[[[0, 2]]]]), height_scale=2.0, width_scale=2.0, mode="bilinear")
    assert_close(y, floats([[[[0, 1, 2, 2]] * 2]]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers_are_truncated(dtype):
    assert_agrees(
        "Resize", 13, np.array([[[[0, 7], [250, 31]]]], dtype), None, floats([1, 1, 2, 2]), mode="linear"
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_flat_integer_image_stays_flat(mode):
    assert (run("Resize", 13, np.full((3, 3), 255, np.uint8), None, None, [7, 11], mode=mode) == 255).all()


def test_strings_and_empty_inputs():
    assert run("Resize", 13, np.array(["a", "b"], object), None, floats([2])).tolist() == ["a", "a", "b", "b"]
    assert run("Resize", 13, np.zeros((0, 3), np.float32), None, floats([1, 2]), mode="linear").shape == (
        0,
        6,
    )


def test_invalid_resizes_are_refused():
    x = floats([1, 2])
    assert_refused("exactly one", "Resize", 13, x, None, floats([2]), [4])
    assert_refused("positive", "Resize", 13, x, None, floats([0]))
    assert_refused("1 or more", "Upsample", 9, x, floats([0.5]))
    later = "half_pixel_symmetric"
    assert_refused(later, "Resize", 18, x, None, floats([2]), coordinate_transformation_mode=later)


def test_a_resize_that_keeps_the_shape_still_resamples():
    # onnxruntime copies the input here; the formula of the spec does not.
    options = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    assert_close(run("Resize", 13, floats([0, 10, 20]), None, floats([1.25]), **options), floats([0, 8, 16]))


def test_linear_mode_does_not_read_nearest_mode():
    assert_agrees("Resize", 13, floats([[1, 3]]), None, floats([1, 2]), mode="linear", nearest_mode="")
