import pytest

from onnxdiff.errors import InputError
from onnxdiff.options import RunOptions, RuntimeName, parse_runtime


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" OpenVINO ", RuntimeName("openvino")),
        ("onnxruntime-optimized == v1.15.*", RuntimeName("onnxruntime-optimized", version="1.15")),
        ("onnx==1.17.0rc1", RuntimeName("onnx", version="1.17.0rc1")),
        ("tract@/opt/Python@3.9/a==b/python", RuntimeName("tract", python="/opt/Python@3.9/a==b/python")),
        (
            r"backend:TRT.api@C:\env\python.exe",
            RuntimeName("backend", "TRT.api", python=r"C:\env\python.exe"),
        ),
    ],
)
def test_names_of_runtimes(text, expected):
    assert parse_runtime(text) == parse_runtime(str(expected)) == expected


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("onxruntime", "did you mean onnxruntime"),
        ("", "choose bundled"),
        ("onnxruntime=1.15", "named as onnxruntime==1.15"),
        ("opencv-4", "named as opencv==4"),
        ("onnxruntime==../1", "expected a version"),
        ("tract@", "expected an interpreter"),
        ("tract==0.23@python3", "not both"),
        ("bundled==1", "takes no version"),
        ("backend", "expected backend:MODULE"),
        ("backend:trt==10", "backend:MODULE@PYTHON"),
    ],
)
def test_a_bad_name_gets_advice(text, advice):
    with pytest.raises(InputError, match=advice):
        RunOptions(runtime=text)
