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

paddings = st.sampled_from(["zeros", "border", "reflection"])
MODES = [
    (16, "bilinear", 2),
    (16, "bicubic", 2),
    (16, "nearest", 2),
    (20, "cubic", 2),
    (22, "linear", 3),
    (20, "nearest", 3),
]


@pytest.mark.parametrize(("opset", "mode", "rank"), MODES)
@given(generators, paddings, flags, st.data())
def test_grid_sample(opset, mode, rank, rng, padding, aligned, data):
    x = normal(rng, 2, 2, *data.draw(sizes(rank, 2, 5)))
    grid = 1.5 * normal(rng, 2, *data.draw(sizes(rank)), rank)
    assert_agrees("GridSample", opset, x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@pytest.mark.parametrize("padding", ["border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_nearest_ties(padding, aligned):
    x, steps = normal(np.random.default_rng(0), 1, 1, 4, 5), np.arange(-4, 4, 0.25, np.float32)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1)[None]
    assert_agrees("GridSample", 20, x, grid, mode="nearest", padding_mode=padding, align_corners=aligned)


def test_a_grid_that_takes_several_blocks():
    rng = np.random.default_rng(0)
    assert_agrees("GridSample", 20, normal(rng, 2, 40, 9, 9), normal(rng, 2, 70, 60, 2))


def test_outside_the_image_is_zero_whatever_the_image_holds():
    y = run("GridSample", 20, floats([[[np.nan, np.inf]]]), floats([[[-9], [1e30], [-3e38]]]))
    assert_close(y, floats([[[0, 0, 0]]]))


def test_integers_are_blended_then_truncated():
    assert run("GridSample", 20, np.int32([[[0, 7]]]), floats([[[0]]])).tolist() == [[[3]]]


def test_the_mode_names_of_another_version_are_refused():
    x, grid = np.ones((1, 1, 2, 2), np.float32), np.zeros((1, 1, 1, 2), np.float32)
    assert_refused("mode", "GridSample", 16, x, grid, mode="linear")
    assert_refused("mode", "GridSample", 20, x, grid, mode="bilinear")


@given(generators, st.integers(2, 3), flags, st.data())
def test_affine_grid(rng, rank, aligned, data):
    size = [2, 3, *data.draw(sizes(rank, 2, 5))]
    assert_agrees("AffineGrid", 20, normal(rng, 2, rank, rank + 1), size, align_corners=aligned)


def boxes(rng, count):
    corner = rng.uniform(-4, 10, (count, 2))
    return floats(np.hstack([corner, corner + rng.uniform(0.1, 12, (count, 2))]))


@given(
    generators,
    st.sampled_from([None, "half_pixel", "output_half_pixel"]),
    sizes(2),
    st.integers(0, 3),
    st.data(),
)
def test_roi_align(rng, transformation, pooled, ratio, data):
    assert_agrees(
        "RoiAlign",
        16 if transformation else 10,
        *(normal(rng, 2, 3, 8, 9), boxes(rng, 4), rng.integers(0, 2, 4)),
        coordinate_transformation_mode=transformation,
        mode=data.draw(st.sampled_from(["avg", "max"])),
        output_height=pooled[0],
        output_width=pooled[1],
        sampling_ratio=ratio,
        spatial_scale=data.draw(st.sampled_from([1.0, 0.5])),
    )


def test_roi_align_on_boxes_far_larger_than_the_image():
    x = 100 * normal(np.random.default_rng(0), 1, 2, 4, 4)
    assert_agrees("RoiAlign", 16, x, floats([[-70.3, -9, 90, 200.7]]), [0], output_height=2, output_width=3)
    assert_close(run("RoiAlign", 16, x, floats([[0, 0, 1e9, 1e9]]), [0]), np.zeros((1, 2, 1, 1), np.float32))


def test_roi_align_refuses_a_missing_image():
    assert_refused(
        "batch_indices", "RoiAlign", 16, np.ones((1, 1, 2, 2), np.float32), floats([[0, 0, 1, 1]]), [-1]
    )


@given(generators, sizes(2), st.sampled_from([1.0, 0.5]))
def test_max_roi_pool(rng, pooled, scale):
    rois = floats(np.hstack([rng.integers(0, 2, (4, 1)), np.round(boxes(rng, 4))]))
    assert_agrees("MaxRoiPool", 13, normal(rng, 2, 3, 8, 9), rois, pooled_shape=pooled, spatial_scale=scale)


@given(generators, sizes(2, 1, 2), st.integers(1, 30), st.integers(0, 9), flags, st.data())
def test_non_max_suppression(rng, dims, count, limit, centred, data):
    batch, classes = dims
    corners = floats(rng.integers(0, 6, (batch, count, 4)))
    scores = floats(rng.integers(0, 8, (batch, classes, count)) / 8)
    overlap = floats([data.draw(st.sampled_from([0, 0.25, 0.5, 1]))])
    least = floats([0.25]) if data.draw(flags) else None
    assert_agrees("NonMaxSuppression", 11, corners, scores, [limit], overlap, least, center_point_box=centred)


def test_non_max_suppression_over_many_boxes():
    rng = np.random.default_rng(0)
    assert_agrees(
        "NonMaxSuppression", 11, boxes(rng, 900)[None], normal(rng, 1, 2, 900), [150], floats([0.4])
    )
