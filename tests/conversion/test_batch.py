import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxdiff
from onnxdiff.conversion.batch import runner
from onnxdiff.util import atomic
from tests.model.samples import linear, save_external, weight
from tests.support import FIXTURES, ROOT, cli, parse, posix_only, refusal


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


def weights_of(path):
    return onnx.load(path).graph.initializer[0].raw_data


def test_a_batch_skips_an_output_only_if_it_is_what_it_would_write():
    Path("zoo").mkdir()
    save_external(linear(), Path("zoo/m.onnx"))
    batch, data = ("upgrade", "zoo", "--to", "21"), Path("zoo/weights.bin")
    assert cli(*batch).code == 0
    Path("zoo/m.onnx").touch()
    assert "1 skipped" in cli(*batch).out
    assert cli(*batch, "--ir-version", "11").code == 2

    before = data.stat()
    data.write_bytes(weight("w", seed=1).raw_data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    code, out, _ = cli(*batch)
    assert (code, "is not what m.onnx converts to now" in out) == (2, True)
    assert weights_of("zoo/m.opset21.onnx") == weight("w").raw_data
    assert cli(*batch, "--force").code == 0
    assert weights_of("zoo/m.opset21.onnx") == weight("w", seed=1).raw_data

    Path("zoo/m.opset21.onnx.1.data").unlink()
    assert cli(*batch).code == 2


def meanwhile(monkeypatch, action):
    """It happens after the model was converted, and before the result is written."""
    convert = runner.converted
    monkeypatch.setattr(runner, "converted", lambda *given: (convert(*given), action())[0])


@posix_only
@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "weights.bin"])
@pytest.mark.parametrize("change", ["replace", "rewrite", "delete"])
def test_in_place_leaves_a_model_alone_that_changed_meanwhile(monkeypatch, name, change):
    model = Path("m.onnx" if name == "weights.bin" else name)
    (save_external if name == "weights.bin" else onnx.save)(linear(), model)
    left = {}

    def action():
        Path("next").write_bytes(b"someone else's work")
        {"replace": os.replace, "rewrite": shutil.copy, "delete": lambda _, to: to.unlink()}[change](
            "next", Path(name)
        )
        left.update({file: Path(file).read_bytes() for file in files()})

    meanwhile(monkeypatch, action)
    assert f"{name}: the file changed" in refusal("upgrade", model, "--to", "21", "--in-place")
    assert {file: Path(file).read_bytes() for file in files()} == left


def test_an_output_that_appears_meanwhile_is_not_overwritten(monkeypatch):
    onnx.save(linear(), "m.onnx")
    meanwhile(monkeypatch, lambda: Path("m.opset21.onnx").write_text("mine"))
    assert "already exists" in refusal("upgrade", "m.onnx", "--to", "21")
    assert Path("m.opset21.onnx").read_text() == "mine"


def python(script, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


STUCK_WRITERS = """
import multiprocessing, os, signal, sys, time
from onnxdiff.cli import main
from onnxdiff.util import atomic

multiprocessing.set_start_method("fork")
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
atomic.flush_to_disk = lambda stream: (os.write(1, b"."), time.sleep(60))
main()
"""


@posix_only
@pytest.mark.parametrize(
    ("jobs", "name", "to_all"),
    [
        (1, "SIGHUP", False),
        (2, "SIGHUP", True),
        (2, "SIGTERM", True),
        (2, "SIGINT", False),
        (2, "SIGKILL", False),
    ],
)
def test_a_stopped_batch_leaves_neither_workers_nor_files(monkeypatch, tmp_path_factory, jobs, name, to_all):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    for number in range(4):
        onnx.save(linear(), f"{number}.onnx")
    before = files()
    with python(STUCK_WRITERS, "upgrade", "--to", "21", f"--jobs={jobs}", start_new_session=True) as parent:
        assert parent.stdout.read(jobs) == "." * jobs
        assert len(files()) > len(before)
        (os.killpg if to_all else os.kill)(parent.pid, getattr(signal, name))
        # The pipe ends only when the workers have.
        assert parent.communicate(timeout=30)[0] == ""
    assert (parent.returncode != 0, files(), list(scratch.iterdir())) == (True, before, [])


@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="workers inherit the fault")
def test_a_worker_that_is_killed_while_it_writes_costs_nothing(monkeypatch):
    for number in range(4):
        onnx.save(linear(seed=number), f"{number}.onnx")
    monkeypatch.setattr(atomic, "flush_to_disk", lambda stream: os.kill(os.getpid(), signal.SIGKILL))
    code, out, _ = cli("upgrade", "--to", "21", "--in-place", "--jobs", "2")
    assert (code, "4 converted." in out) == (0, True)
    assert [(opset_of(name), weights_of(name)) for name in files()] == [
        (21, weight("w", seed=number).raw_data) for number in range(4)
    ]


def test_a_model_whose_worker_is_lost_for_good_is_no_pass():
    class Dead(ThreadPoolExecutor):
        def submit(self, *arguments):
            raise BrokenExecutor("the pool is broken")

    onnx.save(linear(), "m.onnx")
    report = onnxdiff.convert_many("m.onnx", 21, executor=Dead())
    assert (report.outcome, report.findings[0].message) == (3, "m.onnx: the pool is broken")


MEASURED = """
import atexit, pathlib, resource
from onnxdiff.cli import main

resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux_only
@pytest.mark.parametrize("command", ["upgrade zoo --to 21 --in-place", "compare zoo zoo --run"])
def test_a_batch_holds_the_files_of_one_model(command):
    Path("zoo").mkdir()
    for number in range(40):
        save_external(linear(), Path(f"zoo/{number}.onnx"), f"{number}.bin")
    with python(MEASURED, *command.split()) as process:
        out = process.communicate()[0]
    assert (process.returncode, "40 converted" in out or "cosmetics in 40 models" in out) == (0, True), out


@linux_only
def test_a_batch_needs_the_memory_of_one_model():
    model = linear()
    model.doc_string = "x" * (20 << 20)  # Unlike weights, it is held in memory.
    for number in range(6):
        onnx.save(model, f"{number}.onnx")

    def peak_kilobytes(*paths):
        with python(MEASURED, "upgrade", *paths, "--to", "21", "--dry-run") as process:
            out = process.communicate()[0]
        assert process.returncode == 0
        return int(out.split()[-1])

    assert peak_kilobytes(".") < peak_kilobytes("0.onnx") + (60 << 10)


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


def test_the_latest_opset_is_in_the_name_of_the_result():
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }", 13), "m.onnx")
    assert cli("upgrade", "m.onnx", "--to", "latest").code == 0
    (written,) = Path().glob("m.opset*.onnx")
    assert written.name == f"m.opset{onnx.load(written).opset_import[0].version}.onnx"


def test_a_batch_says_where_the_outputs_were_not_compared():
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = mine.Secret(x) }", 13, mine=1), "m.onnx")
    assert "The outputs of 1 were NOT compared" in cli("upgrade", ".", "--to", "17").out


def test_the_verdict_counts_the_results_that_onnxruntime_does_not_load():
    for name in ("Relu", "RandomNormalLike"):
        onnx.save(parse(f"g (float[2] x) => (float[2] y) {{ y = {name} (x) }}", 13), f"{name}.onnx")
    report = onnxdiff.convert_many(".", 22)
    assert report.verdict == "2 converted. The newest onnxruntime does NOT load 1 of the results."
    assert "The nearest that loads is opset 21." in report.tables[0].rows[0][2]
