"""`--scheduler`, on a cluster of this machine's own whose workers are in another folder."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxdiff.errors import InputError
from onnxdiff.gate import checking
from onnxdiff.gate.config import load_config
from onnxdiff.util.cluster import _require_our_version
from tests.model.samples import linear, save_external, weight
from tests.support import ROOT, cli, commit_as_new_repository, refusal, rules_of

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")


def local_cluster(folder, workers):
    with contextlib.chdir(folder):
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            env={"PYTHONPATH": str(ROOT)},
            local_directory=str(folder),
            silence_logs=60,
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("cluster"), 2) as started:
        yield started


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT", "CI", "PRE_COMMIT"))]:
        monkeypatch.delenv(name)
    for folder, shift in (("old", 0), ("new", 1)):
        Path(folder).mkdir()
        for number in range(6):
            model = linear(seed=number + shift * (number % 2))
            save_external(model, Path(folder, f"{number}.onnx"), f"{number}.bin")
    np.savez("x.npz", x=np.ones((2, 16), np.float32))


def kill_one_worker_in(cluster, module, function):
    """The first worker to call it is killed. Returns the file that tells of that."""

    def arm(marker):
        import importlib

        home = importlib.import_module(module)
        original = getattr(home, function)

        def dying(*arguments, **keywords):
            with contextlib.suppress(FileExistsError):
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            return original(*arguments, **keywords)

        setattr(home, function, dying)

    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        client.run(arm, marker := Path("killed").absolute())
    return marker


def test_a_folder_converts_although_a_worker_is_killed_while_it_writes(cluster):
    killed = kill_one_worker_in(cluster, "onnxdiff.util.atomic", "flush_to_disk")
    command = ("upgrade", "old", "--to", "21", "-o", "out", "--inputs", "x.npz")
    code, out, _ = cli(*command, "--scheduler", cluster.scheduler_address)
    assert (code, "6 converted." in out, killed.exists()) == (0, True, True)
    assert len(list(Path("out").iterdir())) == 12
    for number in range(6):
        model = onnx.load(f"out/{number}.onnx")
        assert model.opset_import[0].version == 21
        assert model.graph.initializer[0].raw_data == weight("w", seed=number).raw_data


def test_folders_compare_the_same_here_in_processes_and_past_a_killed_worker(cluster):
    killed = kill_one_worker_in(cluster, "onnxdiff.diff.folders", "compare_models")
    command = ("compare", "old", "new", "--run", "--inputs", "x.npz", "--format", "json")
    here = cli(*command)
    assert json.loads(here.out)["verdict"] == "3 of 6 models differ."
    assert cli(*command, "--jobs", "2")[:2] == here[:2]
    assert cli(*command, "--scheduler", cluster.scheduler_address)[:2] == here[:2]
    assert killed.exists()


def test_the_gate_says_the_same_here_in_processes_and_past_a_killed_worker(cluster, monkeypatch):
    commit_as_new_repository(Path())
    shutil.copytree("new", "old", dirs_exist_ok=True)
    killed = kill_one_worker_in(cluster, "onnxdiff.diff", "compare_models")
    command = ("check", "--against=HEAD", "--fail-on=warning", "--run", "--inputs=x.npz", "--format=json")
    here = cli(*command)
    differing = {
        each["file"] for each in json.loads(here.out)["findings"] if each["rule"] == "output-differs"
    }
    assert (here.code, differing) == (1, {"old/1.onnx", "old/3.onnx", "old/5.onnx"})
    assert cli(*command, "--jobs", "2")[:2] == here[:2]
    assert cli(*command, "--scheduler", cluster.scheduler_address)[:2] == here[:2]
    assert killed.exists()
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    assert "commit hook" in refusal(*command, "--scheduler", cluster.scheduler_address)


def test_a_model_that_the_gate_loses_is_no_pass():
    class Dead(Executor):
        def submit(self, *arguments):
            raise BrokenExecutor("the pool is broken")

    commit_as_new_repository(Path())
    report = checking.check(load_config(Path()), checking.Request(against="HEAD"), Dead())
    assert (report.outcome, rules_of(report)) == (3, {"model-unchecked"})


def test_a_scheduler_that_goes_away_leaves_the_answer_open(tmp_path_factory):
    def close_when_given_the_jobs():
        deadline = time.monotonic() + 30
        while len(idle.scheduler.tasks) < 6 and time.monotonic() < deadline:
            time.sleep(0.01)
        idle.close()

    with local_cluster(tmp_path_factory.mktemp("idle"), 0) as idle, ThreadPoolExecutor(1) as thread:
        thread.submit(close_when_given_the_jobs)
        code, out, _ = cli("compare", "old", "old", "--scheduler", idle.scheduler_address)
    assert (code, "6 models could not be checked" in out, "scheduler was lost" in out) == (3, True, True)


def test_a_cluster_without_workers_is_given_up_without_a_traceback(tmp_path_factory):
    settings = {"DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": "0.2s", "PYTHONPATH": str(ROOT)}
    with local_cluster(tmp_path_factory.mktemp("idle"), 0) as idle:
        command = [sys.executable, "-m", "onnxdiff", "compare", "old", "old", "--scheduler"]
        done = subprocess.run(
            [*command, idle.scheduler_address],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert (done.returncode, done.stderr) == (3, "")
    assert "6 models could not be checked" in done.stdout and "no worker for 0.2 s" in done.stdout


def test_a_machine_with_another_version_is_named():
    ours, none = ({"packages": {"onnxdiff": version}} for version in ("1.0", None))
    with pytest.raises(InputError, match=r"worker 2 needs onnxdiff 1\.0, but has none"):
        _require_our_version({"client": ours, "scheduler": ours, "workers": {"1": ours, "worker 2": none}})


def test_bad_usage_is_refused(monkeypatch):
    folders = ("compare", "old", "new")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert "no Dask scheduler answers" in refusal(*folders, "--scheduler", address)
        assert "do not go together" in refusal(*folders, "--scheduler", address, "--jobs", "2")
        assert "only to two folders" in refusal("compare", "old/0.onnx", "new/0.onnx", "--scheduler", address)
        assert "needs an address" in refusal(*folders, "--scheduler", "")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "the dask extra" in refusal(*folders, "--scheduler", address)
