import numpy as np
import pytest

from onnxdiff import ConversionError, Outcome, compare, convert
from onnxdiff.comparator.comparator import Comparator, Side
from onnxdiff.comparator.precision import Precision
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import runtime_named
from tests.conversion.sabotage import replaced_adapter
from tests.support import cli, parse

HALF = "g (float16[64] x) => (float[64] y) { r = Relu(x)\n y = Cast<to=1>(r) }"
HALF_IN_A_FUNCTION = """g (float16[64] x) => (float[64] y) { h = local.F(x)\n y = Cast<to=1>(h) }
    <domain: "local", opset_import: ["": 13]> F(v) => (w) { r = Relu(v)\n w = Cast<to=1>(r) }"""


@pytest.mark.parametrize("text", [HALF, HALF_IN_A_FUNCTION])
@pytest.mark.parametrize(("factor", "agrees"), [(1 + 2**-10, True), (1.1, False)])
def test_convert_and_compare_give_the_same_judgement(text, factor, agrees):
    def scaled(node, edit):
        edit.replace(node, edit.op.Mul(*edit.variant(node), np.float16(factor)))

    source = parse(text, 13, local=1)
    with replaced_adapter(("", "Relu", "up", 14), scaled):
        result = convert(source, 14, verify=False).to_proto()
        try:
            verified = convert(source, 14).report
        except ConversionError as error:
            verified = error.report
    compared = compare(source, result, run=True, only="behavior")
    assert verified.outcome == compared.outcome == (Outcome.PASSED if agrees else Outcome.FAILED)
    assert verified.data["verification"]["largest_difference"] == compared.data["outputs"][0]["max_abs"] > 0


def test_half_precision_widens_the_tolerance_only_of_what_follows_it():
    text = """g (float16[64] x, float[64] z) => (float[64] y, float[64] w)
        <float16 a = {{{}}}, float b = {{{}}}> {{
        r = Mul(x, a)\n y = Cast<to=1>(r)\n w = Mul(z, b) }}"""
    one, next_after_one = 15360, 15361
    report = compare(
        parse(text.format(one, 1.0), 13), parse(text.format(next_after_one, 1.001), 13), run=True
    )
    assert [f.subject for f in report.findings if f.rule == "output-differs"] == ["w"]


def test_each_side_has_a_runtime_of_its_own():
    model = load(parse("g (float[3] x) => (float[3] y) { t = Tanh(x)\n y = Exp(t) }", 13))
    sides = [Side(model, runtime_named(name)) for name in ("bundled", "onnxruntime")]
    found = Comparator(*sides, RunOptions(), limited=False).compare(
        {"x": np.float32([-1, 0.3, 2])}, inner=True
    )
    assert found.closeness.agrees
    assert [pair.old[1] for pair, _ in found.inner] == ["t", "y"]


@pytest.mark.parametrize(
    "command", ["run m.onnxtxt", "compare m.onnxtxt m.onnxtxt --run", "upgrade m.onnxtxt --to 21"]
)
def test_limits_apply_unless_every_input_is_given(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxdiff.runtime.limits.MAX_TENSOR_BYTES", 1000)
    (tmp_path / "m.onnxtxt").write_text(
        """<ir_version: 8, opset_import: ["": 13]>
        g (int64[1] n, float x) => (float[k] y) { y = Expand(x, n) }"""
    )
    np.savez("some.npz", n=[5000])
    np.savez("all.npz", n=[5000], x=1.0)
    partly = cli(*command.split(), "--inputs", "some.npz")
    assert (partly.code, "past the limit" in " ".join((partly.out + partly.err).split())) == (3, True)
    assert cli(*command.split(), "--inputs", "all.npz").code == 0


@pytest.mark.parametrize(
    ("node", "has_halves"), [("Cast<to=10>", True), ("LRN<size=10>", False), ("LRN<size=16>", False)]
)
def test_only_an_attribute_that_names_a_type_tells_of_half_precision(node, has_halves):
    model = parse(
        f"g (float[1, 32, 2, 2] x) => (float[1, 32, 2, 2] y) {{ t = {node}(x)\n y = Cast<to=1>(t) }}", 17
    )
    assert Precision(load(model)).has_halves == has_halves
