"""Files are closed by their owner, and one that is cut short under a mapping is an error."""

import contextlib
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxdiff
from onnxdiff.model import load
from onnxdiff.runtime.engines.bundled.devices import Host
from onnxdiff.runtime.weight_cache import is_mapped
from onnxdiff.util import atomic
from tests import windows_files as windows
from tests.model.samples import linear, save_external
from tests.support import FIXTURES, ROOT, cli, commit_as_new_repository, parse, posix_only

needs_proc = pytest.mark.skipif(not windows.IS_AVAILABLE, reason="reads /proc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mapped_model():
    """Its table is large enough to be mapped."""
    text = "g (int64[9] i) => (float[9, 1, 512] y) { r = Gather(table, i) y = Unsqueeze<axes=[1]>(r) }"
    model = parse(text, 11, 7)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1024, 512), np.float32), "table"))
    return model


def open_files():
    links = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return sorted(Path(link).name for link in links if Path(link).parent == Path.cwd())


def convert_and_close(path):
    with onnxdiff.convert(path, 21):
        assert open_files() == ["weights.bin"]


def fail_to_convert(path):
    with pytest.raises(onnxdiff.InputError):
        onnxdiff.convert(path, 21, dims={"none": 1})


def fail_to_load(path):
    os.truncate("weights.bin", 10)
    with pytest.raises(onnxdiff.InputError) as kept:
        load(path)
    return kept


@needs_proc
@pytest.mark.parametrize(
    "use",
    [
        convert_and_close,
        fail_to_convert,
        fail_to_load,
        onnxdiff.inspect,
        onnxdiff.backend.is_compatible,
        lambda path: onnxdiff.backend.run_model(path, np.ones((1, 16), np.float32)),
        lambda path: onnxdiff.compare(path, path, run=True),
        lambda path: onnxdiff.convert_many(path, 21),
        lambda path: cli("run", path),
    ],
)
def test_no_file_waits_for_the_collector(use, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda *generation: 0)
    gc.disable()
    try:
        _result = use(save_external(linear(), Path("m.onnx")))
        assert open_files() == []
    finally:
        gc.enable()


def test_a_closed_conversion_opens_its_source_again_unless_that_changed():
    onnx.save(linear(), "m.onnx")
    with onnxdiff.convert("m.onnx", 21) as conversion:
        expected = conversion.to_proto()
    assert conversion.to_proto() == expected
    onnx.save(linear(seed=1), "other.onnx")
    shutil.copystat("m.onnx", "other.onnx")
    Path("other.onnx").replace("m.onnx")
    with pytest.raises(onnxdiff.InputError, match="changed while it was in use"):
        conversion.to_proto()


@needs_proc
@pytest.mark.parametrize("how", ["open", "mapped"])
def test_the_windows_mode_refuses_a_file_in_use(how):
    onnx.save(mapped_model(), "m.onnx")
    model = load("m.onnx")
    if how == "mapped":
        _table = model.weights.mapped(model.graph.initializers["table"])
        model.weights.close()
    with (
        windows.enforced() as refusals,
        contextlib.suppress(onnxdiff.InputError),
        atomic.replacing(Path("m.onnx")),
    ):
        pass
    assert (len(refusals), onnx.load("m.onnx")) == (1, mapped_model())


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
def test_in_place_works_where_open_files_are_locked(windows_files, name):
    shutil.copy(FIXTURES / "classifier.onnxtxt", "m.onnxtxt")
    onnx.save(mapped_model(), "m.onnx")
    assert cli("upgrade", name, "--to", "21", "--in-place").code == 0
    assert load(name).opsets == {"": 21}


@pytest.mark.parametrize("operands", ["HEAD:m.onnx m.onnx", "HEAD:. ."])
def test_no_copy_from_git_stays_where_open_files_are_locked(
    windows_files, tmp_path_factory, monkeypatch, operands
):
    save_external(mapped_model(), Path("m.onnx"))
    commit_as_new_repository(Path())
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    assert cli("compare", *operands.split(), "--run").code == 0
    assert list(scratch.iterdir()) == []


CUT_WHEN_MAPPED = """
import os, pathlib
from onnxdiff.cli import main
from onnxdiff.model.storage import SourceFile
from onnxdiff.runtime.engines.foreign.process import Worker

def cutting(after):
    def call(*arguments, **keywords):
        result = after(*arguments, **keywords)
        if pathlib.Path("weights.bin").stat().st_size:
            os.truncate("weights.bin", 0)
        return result
    return call

SourceFile.map = cutting(SourceFile.map)
Worker.ask = cutting(Worker.ask)
main()
"""


def python(script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True
    )


@posix_only
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("run m.onnx -o out.npz", 2),
        ("upgrade . --to 21", 2),
        ("compare m.onnx m.onnx --run", 2),
        ("run m.onnx --runtime onnxruntime --inputs i.npz", 2),
    ],
)
def test_a_file_that_is_cut_under_a_mapping_is_an_error(command, code):
    save_external(mapped_model(), Path("m.onnx"))
    np.savez("i.npz", i=np.arange(9))
    done = python(CUT_WHEN_MAPPED, *command.split())
    assert (done.returncode, "weights.bin: the file changed" in done.stdout + done.stderr) == (code, True), (
        done
    )
    assert sorted(path.name for path in Path().iterdir()) == ["i.npz", "m.onnx", "weights.bin"]


def test_no_product_reads_a_mapping(monkeypatch):
    """A fault in one of BLAS's threads would hang. Verification feeds a rewrite its node's weight."""
    model = parse("g (float[2, 1024] x) => (float[2, 512] y) { y = Gemm(x, table) }", 11, 7)
    model.graph.initializer.extend(mapped_model().graph.initializer)
    onnx.save(model, "m.onnx")
    launch, operands = Host.launch, []

    def spy(self, node, kernel, inputs, *rest):
        result = launch(self, node, kernel, inputs, *rest)
        operands.extend(is_mapped(value) for value in inputs if node.op_type == "Gemm")
        return result

    monkeypatch.setattr(Host, "launch", spy)
    assert cli("downgrade", "m.onnx", "--to", "10").code == 0
    assert set(operands) == {False}
    with load("m.onnx") as loaded:
        assert is_mapped(loaded.weights.mapped(loaded.graph.initializers["table"]).T)


OTHER_FAULT = """
import mmap, os, resource
from onnxdiff.model import load

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
model = load("m.onnx")
table = model.weights.mapped(model.graph.initializers["table"])
with open("other.bin", "rb") as other:
    pages = mmap.mmap(other.fileno(), 0, access=mmap.ACCESS_READ)
os.truncate("other.bin", 0)
pages[-1]
"""


@needs_proc
def test_no_handler_is_installed_until_a_file_is_mapped():
    onnx.save(linear(), "m.onnx")
    script = "from onnxdiff.model import load\nm = load('m.onnx')\nprint(open('/proc/self/status').read())"
    caught = int(python(script).stdout.partition("SigCgt:")[2].split()[0], 16)
    assert not caught >> (signal.SIGBUS - 1) & 1


@needs_proc
def test_the_fault_of_a_file_that_is_not_ours_is_not_hidden():
    onnx.save(mapped_model(), "m.onnx")
    Path("other.bin").write_bytes(bytes(1 << 16))
    assert python(OTHER_FAULT).returncode == -signal.SIGBUS
