import tracemalloc

import numpy as np
import pytest

from onnxdiff.errors import RunError
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import limits, open_session
from tests.support import parse

CONSTANTS = """<int64[4] huge = {1, 1, 100000, 100000}, int64[8] pads = {0, 0, 0, 0, 0, 0, 100000, 100000},
    float[4] scales = {1, 1, 1e5, 1e5}, int64 zero = {0}, int64 one = {1}, int64 many = {10000000000},
    float[2] pair = {0, 1}, int64[4] tall = {1, 1, 100000, 1}, int64[2] image = {100000, 100000}>"""
COLUMN = "column = ConstantOfShape (tall)  row = Transpose <perm = [0, 1, 3, 2]> (column)"


def run(nodes, opset=18, limited=True):
    model = load(parse(f"g (float[1, 1, 1, 1] x) => (float[] y) {CONSTANTS} {{ {nodes} }}", opset))
    return open_session(model, RunOptions(), limited=limited).run({"x": np.ones((1, 1, 1, 1), np.float32)})[
        "y"
    ]


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = ConstantOfShape (huge)", 18),
        ("y = Expand (x, huge)", 18),
        ("y = Tile (x, huge)", 18),
        ("y = Range (zero, many, one)", 18),
        ("y = Resize (x, , scales)", 18),
        ("y = Resize (x, , , huge)", 18),
        ("y = Resize (x, scales)", 10),
        ("y = Upsample <scales = [1.0, 1.0, 1e5, 1e5]> (x)", 7),
        ("y = Pad (x, pads)", 18),
        ("y = Pad <pads = [0, 0, 0, 0, 0, 0, 100000, 100000]> (x)", 10),
        ("y = CenterCropPad (x, huge)", 18),
        ("y = OneHot (zero, many, pair)", 18),
        ("y = RandomNormal <shape = [100000, 100000]> ()", 18),
        ("y = HannWindow (many)", 18),
        ("y = DFT (x, many)", 20),
        ("y = AffineGrid (x, huge)", 20),
        ("y = ConvTranspose <output_shape = [100000, 100000]> (x, x)", 18),
        ("y = Conv <pads = [0, 0, 100000, 100000]> (x, x)", 18),
        (f"{COLUMN}  y = Add (column, row)", 18),
        (f"{COLUMN}  y = MatMul (column, row)", 18),
        (f'{COLUMN}  y = Einsum <equation = "abic,abdj->ij"> (column, row)', 18),
    ],
)
def test_a_huge_tensor_is_refused_before_it_is_allocated(nodes, opset):
    run("y = Neg (x)")
    tracemalloc.start()
    try:
        with pytest.raises(RunError, match=r"GiB is past the limit of 1\.0 GiB"):
            run(nodes, opset)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def loop(control, body, state="float[] s"):
    return (
        f"y = Loop ({control}, x) <body = b (int64 i, bool go, {state}) => (bool on, float[] t) {{ {body} }}>"
    )


def test_a_counted_loop_past_the_limit_is_refused_at_once():
    with pytest.raises(RunError, match="past the limit of 100,000 iterations"):
        run(loop('many, ""', "on = Identity (go)  t = custom.Unreached (s)"))


def test_the_loop_limit_applies_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOOP_ITERATIONS", 10)
    twenty = loop('many, ""', "n = Constant <value_int = 19> ()  on = Less (i, n)  t = Add (s, x)")
    assert run(twenty, limited=False).item() == 21
    with pytest.raises(RunError, match="past the limit of 10 iterations"):
        run(twenty)


def test_many_tensors_that_each_fit_are_refused_together(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 1 << 19)
    names = [f"v{index}" for index in range(8)]
    with pytest.raises(RunError, match="values in use"):
        run(" ".join(f"{name} = ConstantOfShape (tall)" for name in names) + f" y = Sum ({', '.join(names)})")


def test_without_limits_an_output_too_large_for_any_memory_is_still_a_run_error():
    with pytest.raises(RunError, match="do not fit in memory"):
        run("s = Constant <value_ints = [1000000000, 1000000000]> ()  y = Expand (x, s)", limited=False)
