import onnxdiff
from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.model import load
from tests.support import parse

RANDOM_SWISH = """g (float[4] x) => (float[4] y, int64[1] sizes) {
    r = RandomNormal<shape = [4]>()  s = Sigmoid(r)  a = Mul(r, s)  y = Add(x, a)  sizes = Shape(a)
}"""


def test_what_follows_from_random_numbers_is_not_fixed_but_its_shape_is():
    with load(parse(RANDOM_SWISH, 17)) as model:
        folder = ConstantFolder()
        assert [name for name in ("r", "a", "sizes") if folder.is_fixed(model.graph, name)] == ["sizes"]
        assert folder.value(model.graph, "sizes").tolist() == [4]


def test_a_pattern_on_random_numbers_is_fused():
    result = onnxdiff.convert(parse(RANDOM_SWISH, 17), to=24, fuse=True).to_proto()
    assert [node.op_type for node in result.graph.node] == ["RandomNormal", "Swish", "Add", "Shape"]
