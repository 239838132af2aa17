import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, op_types

X, GRID = floats(2, 3, 4, 5), floats(2, 3, 6, 2)
BOXES = np.float32([[0, 0, 8, 6], [1.3, 2.1, 9.5, 7.7], [3, 3, 3.5, 9], [4, 4, 4, 4], [-4, -3, 4, 30]])


@pytest.mark.parametrize(
    ("old", "new"), [("bilinear", "linear"), ("bicubic", "cubic"), ("nearest", "nearest")]
)
def test_the_modes_are_renamed(old, new):
    check_conversion(f'y = GridSample<mode="{old}">(x, grid)', 16, 20, tolerance=1e-4, x=X, grid=GRID)
    result = check_conversion(
        f'y = GridSample<mode="{new}">(x, grid)', 20, 16, tolerance=1e-4, x=X, grid=GRID
    )
    assert op_types(result.to_proto()) == ["GridSample"]


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample_is_decomposed(mode, padding, align):
    nodes = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, grid)'
    check_conversion(nodes, 20, 11, tolerance=1e-4, x=X, grid=GRID)


def test_a_volume_is_sampled():
    check_conversion(
        "y = GridSample(x, grid)", 20, 17, x=floats(2, 2, 3, 4, 5), grid=floats(2, 2, 3, 2, 3) / 3
    )


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 3, 2, 4]])
@pytest.mark.parametrize("wrap", [const, np.asarray])
def test_affine_grid(align, size, wrap):
    theta = floats(2, len(size) - 2, len(size) - 1)
    check_conversion(
        f"y = AffineGrid<align_corners={align}>(theta, size)", 20, 13, theta=theta, size=wrap(size)
    )


def test_deformable_convolution():
    attributes = "group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,0,1]"
    values = {"x": floats(2, 4, 5, 6), "w": floats(6, 2, 2, 3), "at": floats(2, 24, 3, 3), "b": floats(6)}
    check_conversion(
        f"y = DeformConv<{attributes}>(x, w, at, b, mask)",
        19,
        11,
        tolerance=1e-4,
        mask=floats(2, 12, 3, 3),
        **values,
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize(
    ("opset", "to", "alignment"),
    [(10, 16, ""), (16, 11, ""), (16, 10, ', coordinate_transformation_mode="output_half_pixel"')],
)
def test_roi_align(mode, ratio, opset, to, alignment):
    attributes = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3, spatial_scale=0.75'
    values = {"x": floats(2, 3, 8, 9), "boxes": BOXES, "images": np.array([0, 1, 1, 0, 1])}
    check_conversion(
        f"y = RoiAlign<{attributes}{alignment}>(x, boxes, images)", opset, to, tolerance=1e-4, **values
    )


def test_bins_of_whole_pixels_keep_their_number_of_samples():
    corners = abs(floats(100, 2)) * 4
    boxes = np.hstack([corners, corners + np.float32([14, 21])])
    values = {"x": floats(1, 1, 50, 50), "boxes": boxes, "images": np.zeros(100, np.int64)}
    check_conversion(
        "y = RoiAlign<output_height=7, output_width=7>(x, boxes, images)", 16, 13, tolerance=1e-4, **values
    )
