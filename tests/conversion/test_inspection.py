import tracemalloc

import pytest

from onnxdiff import convert, inspect
from tests.support import parse

STFT = "g (float[1, 65536, 1] x, float[4096] w) => (y) <int64 step = {1024}> { y = STFT (x, step, w) }"
ONES = "g () => (float[200000000] y) <int64[1] size = {200000000}> { y = ConstantOfShape (size) }"


@pytest.mark.parametrize("text", [STFT, ONES])
def test_large_constants_are_not_computed(text):
    tracemalloc.start()
    try:
        assert 9 in inspect(parse(text, 17, 8)).data["domains"]["ai.onnx"]["converts_to"]
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [1, 64, 65, 128, 4161])
def test_a_long_tile_takes_few_nodes(count):
    text = f"g (float[2] x) => (float[{2 * count}] y) <int64[1] n = {{{count}}}> {{ y = Tile (x, n) }}"
    conversion = convert(parse(text, 13, 8), 5)
    assert conversion.report.data["verification"]["largest_difference"] == 0
    assert sum(len(node.input) for node in conversion.to_proto().graph.node) < 200
