import numpy as np
import pytest

from onnxdiff.model import load
from onnxdiff.runtime.engines.foreign.outputs import as_declared
from onnxdiff.runtime.values import describe
from tests.support import parse


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("float16[3]", np.ones((3, 1), "f4"), "float16[3]"),
        ("int64", np.full((1, 1), 7, "f4"), "int64[]"),
        ("bool[1, M, 1]", np.ones((1, 4), "u1"), "bool[1, 4, 1]"),
        ("float[N, M]", np.ones(4, "f4"), "float32[1, 4]"),
        ("float[2, 0]", np.ones(0, "f4"), "float32[2, 0]"),
        # These differ in more than their representation.
        ("int64[2]", np.full(2, 0.5, "f4"), "float32[2]"),
        ("uint8[2]", np.full(2, -1, "i4"), "int32[2]"),
        ("uint8[2]", np.full(2, -1, "i1"), "int8[2]"),
        ("float[2, 3]", np.ones((3, 2, 1), "f4"), "float32[3, 2, 1]"),
        ("float[2, 3]", np.ones(6, "f4"), "float32[6]"),
    ],
)
def test_only_the_representation_is_restored(declared, given, expected):
    model = load(parse(f"g (float[N] x) => ({declared} y) {{ y = custom.Op (x) }}", 18, custom=1))
    restored = as_declared(given, "y", model, {"x": np.ones(1, "f4")})
    assert describe(restored) == expected and restored.ravel().tolist() == given.ravel().tolist()
