import tracemalloc

import numpy as np
import pytest

from onnxdiff.errors import RunError
from onnxdiff.model import load
from onnxdiff.opsets import traits
from onnxdiff.options import RunOptions
from onnxdiff.runtime import dispatch, limits, open_session
from tests.support import parse

CONSTANTS = """<int64[4] huge = {1, 1, 100000, 100000}, int64[8] pads = {0, 0, 0, 0, 0, 0, 100000, 100000},
    float[4] scales = {1, 1, 1e5, 1e5}, int64 zero = {0}, int64 one = {1}, int64 many = {10000000000},
    float[2] pair = {0, 1}, int64[4] tall = {1, 1, 100000, 1}, int64[2] image = {100000, 100000}>"""
COLUMN = "column = ConstantOfShape (tall)  row = Transpose <perm = [0, 1, 3, 2]> (column)"


def run(nodes, opset=18, limited=True):
    text = f"g (float[1, 1, 1, 1] x) => (float[] y) {CONSTANTS} {{ {nodes} }}"
    session = open_session(load(parse(text, opset, **{"ai.onnx.ml": 3})), RunOptions(), limited=limited)
    return session.run({"x": np.ones((1, 1, 1, 1), np.float32)})["y"]


def views(**shapes):
    """Nodes that make tensors of these shapes, which take no memory."""
    return "scalar = Squeeze (x) " + " ".join(
        f"{name}_shape = Constant <value_ints = {shape}> ()  {name} = Expand (scalar, {name}_shape) "
        for name, shape in shapes.items()
    )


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
        (views(a=[10**5, 1, 1], b=[10**5, 1]) + 'y = Einsum <equation = "...i,...i->..."> (a, b)', 18),
        (views(a=[1, 1, 1000, 1000], w=[10**5, 1, 1, 1]) + "y = Conv (a, w)", 18),
        (views(w=[1, 1, 3, 3]) + 'y = Conv <auto_pad = "SAME_UPPER", dilations = [30000, 30000]> (x, w)', 18),
        (views(w=[1, 1, 3, 3]) + "y = ConvTranspose <dilations = [30000, 30000]> (x, w)", 18),
        ('y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [60000, 60000]> (x)', 18),
        ("i = Cast <to = 7> (x)  y = MaxUnpool <kernel_shape = [60000, 60000]> (x, i)", 18),
        (views(a=[1, 1, 10**5, 4]) + "y, k, v, scores = Attention (a, a, a)", 23),
        (views(a=[10**4, 10**4, 1], w=[1, 40, 1], r=[1, 40, 10]) + "y = LSTM (a, w, r)", 18),
        (views(a=[1, 10**5, 1, 1], grid=[1, 1000, 1000, 2]) + "y = GridSample (a, grid)", 18),
        (views(a=[10**8]) + "y = SplitToSequence (a)", 18),
        (views(a=[10**8]) + "y = Cast <to = 8> (a)", 18),
        (views(a=[10**5]) + "s = Constant <value_ints = [100000000]> ()  y = Resize (a, , , s)", 18),
        (views(a=[10, 1]) + "y = ai.onnx.ml.FeatureVectorizer <inputdimensions = [1000000000]> (a)", 18),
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


@pytest.mark.parametrize("op_type", sorted(traits.BROADCASTING))
def test_every_operator_that_broadcasts_has_a_size_estimate(op_type):
    column = np.zeros((2000, 1), np.float32)
    assert dispatch.operator_at("", op_type, 18).kernel.size(column, column.T) == 2000 * 2000 * 4


def loop(control, body, state="float[] s"):
    return (
        f"y = Loop ({control}, x) <body = b (int64 i, bool go, {state}) => (bool on, float[] t) {{ {body} }}>"
    )


def test_a_counted_loop_past_the_limit_is_refused_at_once():
    with pytest.raises(RunError, match="past the limit of 100,000 iterations"):
        run(loop('many, ""', "on = Identity (go)  t = custom.Unreached (s)"))


@pytest.mark.parametrize(
    "nodes",
    [
        views(a=[16000, 16000]) + "y = MatMul (a, a)",
        views(a=[16000, 16000]) + "y = Gemm (a, a)",
        views(a=[16000, 16000]) + "y = Det (a)",
        views(a=[3000, 3000]) + 'y = Einsum <equation = "ab,ac,ad,bc,bd,cd->"> (a, a, a, a, a, a)',
        views(a=[1, 1, 4000, 4000], w=[1, 1, 2000, 2000]) + "y = Conv (a, w)",
        'y, i = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [9000, 9000]> (x)',
        views(a=[1, 10**6, 1]) + "y = LRN <size = 1000000> (a)",
        views(a=[1, 1, 10**6, 4]) + "y = Attention (a, a, a)",
        views(a=[10**7, 1, 1], w=[1, 4, 1]) + "y = LSTM (a, w, w)",
        views(boxes=[1, 4]) + "y = RoiAlign <sampling_ratio = 1000000> (x, boxes, zero)",
        views(a=[10**12, 0])
        + "y = Scan <num_scan_inputs = 1, body = b (s, v) => (t) { t = Neg (s) }> (x, a)",
        views(a=[4000, 4000])
        + "n = Constant <value_int = 90000> () "
        + loop('n, ""', "on = Identity (go)  t = Neg (a)"),
    ],
)
def test_hours_of_work_are_refused_at_once(nodes):
    with pytest.raises(RunError, match=r"operations, past the limit of 1\.0e\+12"):
        run(nodes, 23)


def test_what_only_looks_like_much_work_runs():
    chain = views(a=[300, 300]) + 'y = Einsum <equation = "ab,bc,cd,de,ef->"> (a, a, a, a, a)'
    assert run(chain) == pytest.approx(300.0**6, rel=1e-4)
    passed_on = loop('n, ""', "on = Identity (go)  u = Transpose (a)  t = Add (s, x)")
    assert run(views(a=[16000, 16000]) + f"n = Constant <value_int = 2000> ()  {passed_on}").item() == 2001


def test_a_string_cannot_double_for_ever(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 1 << 19)
    doubled = " ".join(f"s{step + 1} = StringConcat (s{step}, s{step})" for step in range(24))
    with pytest.raises(RunError, match="past the limit"):
        run(f's0 = Constant <value_string = "ab"> ()  {doubled}  y = Identity (s24)', 20)


@pytest.mark.parametrize(
    "nodes",
    [
        # One tensor many times over, which only its copies for the caller would make large.
        "a = ConstantOfShape (tall)  y = SequenceConstruct (a, a, a, a, a, a, a, a)",
        # Neither the graph nor its branch is past the limit alone.
        """a = ConstantOfShape (tall)  b = Neg (a)  c = Neg (b)  d = Neg (c)  yes = Cast <to = 9> (one)
        e = If (yes) <
            then_branch = t () => (r) { p = ConstantOfShape (tall)  q = Neg (p)  r = Add (p, q) },
            else_branch = f () => (s) { s = Neg (x) }>
        held = SequenceConstruct (a, b, c, d)  y = SequenceLength (held)""",
    ],
)
def test_values_count_together_wherever_they_are_held(monkeypatch, nodes):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 1 << 19)
    with pytest.raises(RunError, match="values in use"):
        run(nodes)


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
