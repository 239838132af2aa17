"""Input past a stated limit, given to a real process whose memory, time and disk are capped."""

import os
import subprocess
import sys
import zipfile

import onnx
import pytest

from tests.model.samples import linear, nested, nested_functions, save_external
from tests.schema.builders import wheel
from tests.support import ROOT, parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces all these caps")

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))
from onnxdiff.cli import main
main()
"""
HUGE = "g (float[1] x) => (float[] y) <int64[2] s = {100000, 100000}> { y = ConstantOfShape (s) }"
ENDLESS = """g (float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop ("", yes, x) <body = b (int64 i, bool go, float[1] s) => (bool go, float[1] s) {}>
}"""
WIDE_INPUT = "g (float[100000, 100000] x) => (float[100000, 100000] y) { y = Relu (x) }"
READERS = ["upgrade m.onnx --to 21", "compare m.onnx other.onnx", "inspect m.onnx", "run m.onnx"]


def capped(folder, command):
    """The exit code and the output of a command that must leave the folder as it was."""
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = subprocess.run(
        [sys.executable, "-B", "-c", CAPPED, *command.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("model", [nested(40), nested_functions(30, 4)], ids=["subgraphs", "functions"])
def test_nesting_and_expansion(tmp_path, model, command):
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    onnx.save(linear(), tmp_path / "other.onnx")
    code, message = capped(tmp_path, command)
    assert (code, "past the limit" in message) == (2, True), message


@pytest.mark.parametrize("text", [HUGE, ENDLESS, WIDE_INPUT], ids=["tensor", "loop", "input"])
def test_a_run_on_generated_inputs(tmp_path, text):
    onnx.save(parse(text, 13), tmp_path / "m.onnx")
    code, message = capped(tmp_path, "run m.onnx")
    assert (code, "the limit of" in message) == (3, True), message


def test_a_wheel_that_unpacks_to_gigabytes(tmp_path):
    path = wheel(tmp_path, "9.0")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("onnx/large.bin", "")
        archive.getinfo("onnx/large.bin").file_size = 8 << 30
    code, message = capped(tmp_path, f"compare {path.name} {path.name} --trust")
    assert (code, "past the limit" in message) == (2, True), message


@pytest.mark.parametrize(("is_external", "place"), [(False, "--in-place"), (True, "-o out.onnx")])
def test_a_disk_that_fills_during_the_write(tmp_path, is_external, place):
    (save_external if is_external else onnx.save)(linear(), tmp_path / "m.onnx")
    code, message = capped(tmp_path, f"upgrade m.onnx --to 21 {place}")
    assert (code, "cannot be written" in message) == (2, True), message
