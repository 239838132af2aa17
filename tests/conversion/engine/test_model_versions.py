import onnx
import pytest

from onnxdiff import ConversionError, convert
from tests.support import cli, parse, refusal

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.mark.parametrize("named", [True, False])
def test_a_downgrade_to_the_models_own_opset_lowers_the_ir_version(tmp_path, named):
    onnx.save(parse(RELU, 17, 10), tmp_path / "m.onnx")
    assert cli("downgrade", tmp_path / "m.onnx" if named else tmp_path, "--to", "17").code == 0
    assert onnx.load(tmp_path / "m.opset17.onnx").ir_version == 8
    assert "Skipped" in cli("downgrade", tmp_path / "m.opset17.onnx", "--to", "17").out


@pytest.mark.parametrize(("to", "ir_version"), [(13, 7), (17, 8)])
def test_an_unused_import_does_not_count(to, ir_version):
    assert convert(parse(RELU, 14, 8, **{"ai.onnx.ml": 5}), to).to_proto().ir_version == ir_version


@pytest.mark.parametrize("wanted", [7, 8, 10])
def test_the_ir_version_can_be_set(wanted):
    assert convert(parse(RELU, 14, 9), 14, ir_version=wanted).to_proto().ir_version == wanted


@pytest.mark.parametrize(
    ("text", "opset", "cause"),
    [
        (RELU, 21, "opset 21 needs IR 10"),
        (
            "g (float[2] x) => (float[2] y) <float8e5m2[1] unused = {0}> { y = Relu(x) }",
            17,
            "float8e5m2 needs IR 9",
        ),
    ],
)
def test_a_refusal_names_what_needs_more(text, opset, cause):
    with pytest.raises(ConversionError, match=cause):
        convert(parse(text, opset), opset, ir_version=8)


def test_an_unknown_ir_version_is_bad_usage():
    assert "IR versions 3 to" in refusal("upgrade", "m.onnx", "--to", "21", "--ir-version", "99")
