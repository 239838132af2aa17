import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxdiff
from tests.model.samples import linear, save_external
from tests.support import FIXTURES, cli, parse


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def opset_of(path):
    return onnx.load(path, format="protobuf").opset_import[0].version


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("m.onnx", "m.opset21.onnx"),
        ("mon modèle 模型.ONNX", "mon modèle 模型.opset21.onnx"),
        ("model", "model.opset21.onnx"),
        ("model.v1.2", "model.v1.2.opset21.onnx"),
    ],
)
def test_the_result_lands_beside_the_model(name, output):
    Path(name).write_bytes(linear().SerializeToString())
    code, out, _ = cli("upgrade", name, "--to", "21")
    assert (code, opset_of(output), opset_of(name)) == (0, 21, 11)
    assert "largest difference 0" in out
    assert "Unsqueeze: axes become an input" in out


def test_an_existing_output_needs_force_unless_it_is_named():
    onnx.save(linear(), "m.onnx")
    Path("m.opset21.onnx").write_text("mine")
    code, _, err = cli("upgrade", "m.onnx", "--to", "21")
    assert (code, Path("m.opset21.onnx").read_text()) == (2, "mine")
    assert "--force" in err
    for flags in (["--force"], ["-o", "m.opset21.onnx"]):
        Path("m.opset21.onnx").write_text("mine")
        assert cli("upgrade", "m.onnx", "--to", "21", *flags).code == 0
        assert opset_of("m.opset21.onnx") == 21


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["upgrade", "--to", "21", "--dry-run"], 0, "dry run"),
        (["upgrade", "--to", "11"], 0, "already at opset 11"),
        (["upgrade", "--to", "9"], 2, "use `onnxdiff downgrade`"),
        (["downgrade", "--to", "13"], 2, "use `onnxdiff upgrade`"),
        (["upgrade", "--to", "21", "-o", "x.onnx", "--in-place"], 2, "cannot be used together"),
        (["upgrade", "--to", "21", "-o", "none/x.onnx"], 2, "folder does not exist"),
        (["upgrade", "--to", "21", "--dim", "n"], 2, "NAME=N"),
    ],
)
def test_nothing_is_written(arguments, code, text):
    onnx.save(linear(), "m.onnx")
    finished = cli(*arguments, "m.onnx")
    assert (finished.code, files()) == (code, ["m.onnx"])
    assert text in finished.out + finished.err


def test_an_output_that_ends_in_a_slash_is_a_folder():
    onnx.save(linear(), "m.onnx")
    assert cli("upgrade", "m.onnx", "--to", "21", "-o", "new/").code == 0
    assert files() == ["m.onnx", "new/m.onnx"]


def zoo():
    Path("zoo/inner").mkdir(parents=True)
    onnx.save(linear(), "zoo/a.onnx")
    save_external(linear(), Path("zoo/inner/a.onnx"))
    Path("zoo/broken.onnx").write_bytes(b"")
    onnx.save(parse("g (float[1] x) => (float[1] y) { y = ATen(x) }", 9), "zoo/refused.onnx")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failure_does_not_stop_the_others(jobs):
    zoo()
    code, out, _ = cli("upgrade", "zoo", "--to", "21", "-o", "out", "--jobs", jobs, "--format", "json")
    report = json.loads(out)
    assert code == 2
    assert [model["status"] for model in report["data"]["models"]] == [
        "failed",
        "refused",
        "converted",
        "converted",
    ]
    assert [(f["rule"], f["file"]) for f in report["findings"] if f["severity"] == "breaking"] == [
        ("model-not-converted", "zoo/broken.onnx"),
        ("conversion-blocked", "zoo/refused.onnx"),
    ]
    assert (opset_of("out/a.onnx"), opset_of("out/inner/a.onnx")) == (21, 21)


def test_any_executor_serves():
    zoo()
    with ThreadPoolExecutor(2) as executor:
        report = onnxdiff.convert_many(["zoo/a.onnx", "zoo/inner"], 21, in_place=True, executor=executor)
    assert (report.outcome, report.verdict) == (0, "2 converted.")
    assert (opset_of("zoo/a.onnx"), opset_of("zoo/inner/a.onnx")) == (21, 21)


def test_results_never_land_on_each_other():
    zoo()
    before = files()
    assert cli("upgrade", "zoo/a.onnx", "zoo/inner/a.onnx", "--to", "21", "-o", "out").code == 2
    assert files() == before


def test_a_bare_command_skips_its_own_outputs_and_models_at_the_target():
    onnx.save(linear(), "a.onnx")
    onnx.save(onnxdiff.convert(linear(), 21).to_proto(), "done.onnx")
    for _ in range(2):
        assert cli("upgrade", "--to", "21").code == 0
        assert files() == ["a.onnx", "a.opset21.onnx", "done.onnx"]
    assert cli("upgrade", "--to", "22").code == 0
    assert files() == ["a.onnx", "a.opset21.onnx", "a.opset22.onnx", "done.onnx", "done.opset22.onnx"]


def test_a_bare_command_takes_the_configured_models():
    zoo()
    Path("onnxdiff.toml").write_text('models = ["zoo/inner/*.onnx"]')
    assert cli("upgrade", "--to", "21").code == 0
    assert [name for name in files() if name.endswith("21.onnx")] == ["zoo/inner/a.opset21.onnx"]


def test_inspect_gives_ranges_blockers_and_the_oldest_release():
    data = onnxdiff.inspect(FIXTURES / "classifier.onnxtxt").data
    # Softmax and Unsqueeze change at 13; onnx 1.6 brought opset 11 and IR 6.
    assert (data["domains"]["ai.onnx"]["unchanged"][1], data["oldest_onnx"]) == (12, "1.6.0")
    assert {"domain": "ai.onnx", "op_type": "Softmax", "version": 11, "count": 1} in data["operators"]
    onnx.save(parse('g (string[1] x) => (bool[1] y) { y = RegexFullMatch<pattern="a">(x) }', 21), "m.onnx")
    code, out, _ = cli("inspect", "m.onnx")
    assert code == 0
    assert f"converts to 20-{onnx.defs.onnx_opset_version()}" in out
    assert "RegexFullMatch blocks opset 1-19" in out


STUCK_WRITERS = """
import signal, time
from pathlib import Path
from onnxdiff.util import atomic
from onnxdiff.conversion.batch.workers import Workers

def write(number):
    with atomic.replacing(Path(f"{number}.onnx")):
        print(flush=True)
        time.sleep(60)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Workers(2) as pool:
        list(pool.map(write, range(6)))
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_workers_stop_with_their_parent_and_leave_nothing(signal_name):
    Path("stuck.py").write_text(STUCK_WRITERS)
    with subprocess.Popen([sys.executable, "stuck.py"], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        parent.send_signal(getattr(signal, signal_name))
        parent.communicate(timeout=30)
    assert files() == ["stuck.py"]


def test_workers_in_another_folder_find_the_models_and_inputs():
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, work, *arguments):
            def moved():
                with contextlib.chdir("elsewhere"):
                    return work(*arguments)

            return super().submit(moved)

    Path("elsewhere").mkdir()
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 13), "m.onnx")
    np.savez("x.npz", x=np.float32([1, -1]))
    with Elsewhere(1) as executor:
        assert (
            onnxdiff.convert_many("m.onnx", 21, inputs="x.npz", executor=executor).verdict == "1 converted."
        )
    assert "m.opset21.onnx" in files()
