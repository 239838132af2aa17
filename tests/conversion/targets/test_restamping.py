import numpy as np
import pytest

from onnxdiff import convert
from onnxdiff.errors import ConversionError, InputError
from tests.support import parse, run_onnxruntime

GRAPH = "g (float[2] x) => (float[2] y) {{ y = {} (x) }}"
TWICE = '<domain: "Local", opset_import: ["": 15, "com.microsoft": 15]> Twice (v) => (w) { w = Add (v, v) }'


def imports(holder):
    return {entry.domain: entry.version for entry in holder.opset_import}


@pytest.mark.parametrize("operator", ["com.microsoft.Gelu", "Relu"])
def test_a_misstamped_import_is_corrected(operator):
    source = parse(GRAPH.format(operator), 15, 8, **{"com.microsoft": 15})
    conversion = convert(source, ["17", "com.microsoft=1"])
    result = conversion.to_proto()
    assert (imports(result), result.graph.node) == ({"": 17, "com.microsoft": 1}, source.graph.node)
    assert conversion.report.data["opsets"]["com.microsoft"] == [15, 1]
    assert run_onnxruntime(result, {"x": np.zeros(2, np.float32)})[0].tolist() == [0, 0]


def test_functions_are_restamped_and_a_domain_keeps_its_case():
    source = parse(GRAPH.format("Local.Twice") + TWICE, 15, 8, Local=4, **{"com.microsoft": 15})
    result = convert(source, "Local=1,com.microsoft=latest").to_proto()
    assert imports(result) == {"": 15, "Local": 1, "com.microsoft": 1}
    assert imports(result.functions[0]) == {"": 15, "com.microsoft": 1}


def test_an_unknown_operator_is_not_restamped():
    source = parse(GRAPH.format("example.Magic"), 15, 8, example=2)
    with pytest.raises(ConversionError, match="its version may change"):
        convert(source, "example=1")
    with pytest.raises(InputError, match="did you mean example"):
        convert(source, "exampel=1")


def test_a_domain_is_not_added():
    assert imports(convert(parse(GRAPH.format("Relu"), 15, 8), "com.microsoft=1").to_proto()) == {"": 15}


def test_an_import_of_ml_counts_for_the_ir_version_as_far_as_it_is_used():
    scaler = GRAPH.format("ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]>")
    source = parse(scaler, 17, 8, **{"ai.onnx.ml": 5})
    assert convert(source, 13).to_proto().ir_version == 7
    assert convert(source, 13, ir_version=8).to_proto().ir_version == 8
    with pytest.raises(ConversionError, match=r"since ai\.onnx\.ml 5 needs IR 10"):
        convert(parse(scaler, 17, 8, **{"ai.onnx.ml": 1}), "ai.onnx.ml=5", ir_version=8)
