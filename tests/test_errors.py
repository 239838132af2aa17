"""A bug of ours is exit 3 everywhere: never a pass, a difference or bad input."""

from unittest import mock

import onnx
import pytest

from tests.conversion.sabotage import replaced_adapter
from tests.support import cli, parse

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def bug(*arguments, **keywords):
    raise NameError("oops")


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.delenv("ONNXDIFF_TRACEBACK")
    monkeypatch.chdir(tmp_path)
    for name, opset in (("a", 13), ("b", 13), ("new", 14)):
        onnx.save(parse(RELU, opset), f"{name}.onnx")


@pytest.mark.parametrize(
    "command", ["compare a.onnx new.onnx", "upgrade a.onnx --to 14", "upgrade . --to 14", "inspect a.onnx"]
)
def test_a_bug_in_an_adapter(command):
    with replaced_adapter(("", "Relu", "up", 14), bug):
        code, out, err = cli(*command.split())
    assert (code, "NameError" in out + err) == (3, True)


@pytest.mark.parametrize("command", ["compare a.onnx b.onnx --run", "upgrade a.onnx --to 14", "run a.onnx"])
def test_a_bug_in_a_kernel(command):
    with mock.patch("onnxdiff.runtime.engines.bundled.devices.Host.launch", bug):
        code, out, err = cli(*command.split())
    assert (code, "NameError" in out + err) == (3, True)
