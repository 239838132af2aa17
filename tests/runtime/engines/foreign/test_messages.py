import pytest

from onnxdiff.runtime.engines.foreign.messages import cleaned


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (
            "[ONNXRuntimeError] : 1 : FAIL : Load model from /a b/m.onnx failed:/src/core/graph/model.cc:149 "
            "onnxruntime::Model::Model(onnx::ModelProto&&) Unsupported model IR version: 10\n",
            "Unsupported model IR version: 10",
        ),
        (
            "/src/rnn.h:48 onnxruntime::RNN<T>::RNN(const Info&) [with T = float] layout_ == 0 was false.",
            "layout_ == 0 was false.",
        ),
        (
            "Exception from src/cpp/core.cpp:132:\nCheck 'rank.is_static()' failed at src/node.cpp:108:\n"
            "CPU plug-in doesn't support Unsqueeze\n\n",
            "CPU plug-in doesn't support Unsqueeze",
        ),
        (
            "OpenCV(4.14.0) /io/mat.cpp:246: error: (-215:Assertion failed) s >= 0 in function 'setSize'\n",
            "Assertion failed s >= 0",
        ),
        (
            'Translating node #3 "y" Pad\n\nCaused by:\n    0: Infering facts\n    1: Not a constant',
            'Translating node #3 "y" Pad: Infering facts: Not a constant',
        ),
        (
            "No Relu for '/layer.0/act' (float[2, 3])",
            "No Relu for '/layer.0/act' (float[2, 3])",
        ),
    ],
)
def test_the_cause_stays_and_the_noise_goes(said, expected):
    assert cleaned(said) == expected
