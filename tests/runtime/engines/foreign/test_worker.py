import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from onnxdiff import backend
from onnxdiff.errors import InputError, RunError
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import RuntimeFailure, Stage, runtime_named
from onnxdiff.runtime.engines.foreign import process
from onnxdiff.runtime.engines.foreign import session as foreign_session
from tests.runtime import faulty_backend as faults
from tests.runtime.faulty_backend import FAULTY
from tests.runtime.single_node import floats
from tests.support import ROOT, cli, parse, posix_only

X = {"x": floats([0.5, -0.25])}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def one(op_type, opset=18):
    return parse(f"g (float[2] x) => (float[2] y) {{ y = {op_type} (x) }}", opset)


def session(model, runtime=FAULTY, limited=False):
    return runtime_named(runtime)(load(model), RunOptions(), limited=limited)


def worker():
    return runtime_named(FAULTY)._worker()


def saved(model, path):
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("op_type", "stage", "message"),
    [
        (faults.LACKS, Stage.LOAD, "cannot load it: no kernel for Erf"),
        (faults.FAILS, Stage.RUN, "cannot run it: Asin is out of order"),
        pytest.param(faults.SEGFAULTS, Stage.CRASH, "(SIGSEGV)", marks=posix_only),
        pytest.param(
            faults.ABORTS, Stage.CRASH, "(SIGABRT), after: panicked out of cheese", marks=posix_only
        ),
        (
            faults.HANGS,
            Stage.HANG,
            "hangs on it: no answer in 2 seconds; ONNXDIFF_TIMEOUT sets another limit",
        ),
    ],
)
def test_a_failure_says_its_kind_and_harms_no_other_session(op_type, stage, message, monkeypatch, capfd):
    bystander = session(one("Neg"))
    bystander.run(X)
    with monkeypatch.context() as patch, pytest.raises(RuntimeFailure) as raised:
        patch.setenv("ONNXDIFF_TIMEOUT", "2" if stage is Stage.HANG else "")
        session(one(op_type)).run(X)
    failure = pickle.loads(pickle.dumps(raised.value))
    assert failure.stage is stage and failure.cause in str(failure) and str(failure).endswith(message)
    assert bystander.run(X)["y"].tolist() == [-0.5, 0.25]
    assert capfd.readouterr() == ("", "")


def test_loading_can_be_tried_without_inputs():
    session(one(faults.FAILS)).load()
    with pytest.raises(RuntimeFailure, match="cannot load it"):
        session(one(faults.LACKS)).load()


def test_a_crash_is_not_blamed_on_the_next_model():
    session(one(faults.DAMAGES)).run(X)
    assert session(one("Neg")).run(X)["y"].tolist() == [-0.5, 0.25]


def test_a_trace_goes_on_after_another_model_has_crashed_the_worker():
    model = parse("g (float[N] x) => (float[N] y) { a = Neg (x)  b = Abs (a)  y = Add (b, b) }", 18)
    trace = session(model).trace({"x": np.ones(5 << 20, np.float32)})
    assert next(trace)[1][-1] == -1
    with pytest.raises(RuntimeFailure):
        session(one(faults.ABORTS)).load()
    assert [(name, value[-1]) for name, value in trace] == [("b", 1), ("y", 2)]


def test_one_worker_serves_many_models_and_keeps_none():
    first = worker()
    for op_type in ("Neg", "Abs", "Relu") * 10:
        session(one(op_type)).run(X)
    assert worker() is first and len(list(first.scratch.glob("[0-9]*"))) <= 2


def test_threads_share_a_worker():
    def negated(number):
        return session(one("Neg")).run({"x": floats([number, 0])})["y"][0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negated, range(20))) == [-number for number in range(20)]


@linux_only
@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_process_gets_a_worker_of_its_own():
    running, ours = session(one("Neg")), worker()
    running.run(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(running.run(X)["y"][0] != -0.5 or worker() is ours))
    )
    child.start()
    child.join()
    assert child.exitcode == 0 and worker() is ours and running.run(X)["y"][0] == -0.5


def test_what_it_prints_reads_and_writes_stays_with_it(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome!', end='', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (here := tmp_path / "here").mkdir()
    (here / "json.py").write_text("raise SystemExit('the current folder was imported from')")
    monkeypatch.chdir(here)
    process.stop_workers()
    outputs = (
        session(one(faults.LITTERS), f"onnx@{sys.executable}").run(X),
        session(one(faults.LITTERS)).run(X),
    )
    for each in outputs:
        np.testing.assert_allclose(each["y"], np.sinh(X["x"]))
    scratch = worker().scratch
    process.stop_workers()
    assert not scratch.exists() and len(list(here.iterdir())) == 1 and capfd.readouterr() == ("", "")


@linux_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_hanging_worker_ends_with_onnxdiff(tmp_path, name):
    def until(condition):
        for _ in range(1200):
            if found := condition():
                return found
            time.sleep(0.05)
        pytest.fail("it did not happen")

    model = saved(one(faults.HANGS), tmp_path / "model.onnx")
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "onnxdiff", "run", model, "--runtime", FAULTY],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            pid = until(lambda: "".join(path.read_text() for path in scratch.glob("*/hanging")))
        finally:
            command.send_signal(getattr(signal, name))
    until(lambda: not any(scratch.iterdir()))
    assert not os.path.exists(f"/proc/{pid}")  # noqa: PTH110


def test_the_time_limit_grows_with_the_model_and_its_inputs(monkeypatch):
    small, large = one("Neg"), one("Neg")
    large.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1 << 20, np.float32), "w"))
    large_input = {"x": np.zeros(1 << 20, np.float32)}
    limits = session(small)._seconds(X), session(large)._seconds(X), session(large)._seconds(large_input)
    assert foreign_session.BASE_SECONDS < limits[0] < limits[1] < limits[2]
    monkeypatch.setenv("ONNXDIFF_TIMEOUT", "0")
    assert session(small).run(X)["y"][0] == -0.5
    monkeypatch.setenv("ONNXDIFF_TIMEOUT", "1m")
    with pytest.raises(InputError, match="ONNXDIFF_TIMEOUT must be a number"):
        session(small).run(X)


@linux_only
@pytest.mark.parametrize("runtime", [FAULTY, "onnxruntime-optimized"])
def test_generated_inputs_cannot_exhaust_memory(runtime):
    huge = parse("g (int64[1] n) => (float[N] y) { y = ConstantOfShape (n) }", 18)
    with pytest.raises(RunError, match="memory past the limit") as raised:
        session(huge, runtime, limited=True).run({"n": [3 << 29]})
    assert not isinstance(raised.value, RuntimeFailure)


def test_commands_take_it(tmp_path):
    def path(op_type):
        return saved(one(op_type), tmp_path / f"{op_type}.onnx")

    np.savez(tmp_path / "in.npz", **X)
    for runtime, error in ((FAULTY, 1), (f"onnxruntime@{sys.executable}", 0)):
        files = "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
        assert cli("run", path(faults.IS_WRONG), "--runtime", runtime, *files).code == 0
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], np.sin(X["x"]) + error, atol=1e-6)
        assert (
            cli("upgrade", path("Neg"), "--to", "21", "--runtime", runtime, "-o", tmp_path / "o.onnx").code
            == 0
        )
        (tmp_path / "o.onnx").unlink()
        compared = cli(
            "compare", path("Neg"), path("Abs"), "--run", "--runtime", runtime, *files[:2], "--format=json"
        )
        assert "output-differs" in {finding["rule"] for finding in json.loads(compared.out)["findings"]}
    crashed = cli("run", path(faults.ABORTS), "--runtime", FAULTY)
    assert crashed.code == 3 and "crashes on it" in crashed.err
    assert backend.run_model(one("Neg"), X, runtime=FAULTY)[0][0] == -0.5


@pytest.mark.parametrize(
    ("runtime", "device", "cause"),
    [
        ("onnx@/no/such/python", "cpu", "there is no Python interpreter at /no/such/python"),
        ("backend:no_such_module", "cpu", "cannot be started: No module named 'no_such_module'"),
        ("backend:json", "cpu", "json is no ONNX backend"),
        ("tract", "cuda", "tract runs on the CPU only"),
        (FAULTY, "cuda", "does not support CUDA"),
    ],
)
def test_what_is_not_the_fault_of_the_model_is_bad_usage(runtime, device, cause):
    with pytest.raises(InputError, match=cause):
        runtime_named(runtime)(load(one("Neg")), RunOptions(device=device)).load()


def test_what_a_runtime_says_of_itself():
    faulty, plain = runtime_named(FAULTY), runtime_named(f" ONNXRuntime @ {sys.prefix}")
    assert (faulty.label, faulty.version, faulty.as_deployed) == (FAULTY, "4.5", faulty)
    assert not (faulty.observes_nodes or faulty.has_every_kernel)
    assert plain.as_deployed.label == f"onnxruntime-optimized@{sys.prefix}"
    assert runtime_named("onnx").title == f"onnx {onnx.__version__}"
    assert runtime_named("bundled").observes_nodes
