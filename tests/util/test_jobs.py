import os
import signal
import tempfile
from pathlib import Path

import pytest

from onnxdiff.errors import InputError
from onnxdiff.util.jobs import map_jobs


def square(job, folder):
    """A path stands for a job that kills its worker as often as the file has bytes, after leaving a file."""
    if job == "bad":
        raise InputError("it is bad")
    if isinstance(job, Path):
        if lives := job.stat().st_size:
            os.truncate(job, lives - 1)
            tempfile.mkdtemp()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return "survived"
    return job * job


def mapped(work, workers):
    return map_jobs(square, work, workers, "Squaring", lambda job, cause: cause)


@pytest.mark.parametrize("workers", [None, 1, 3])
def test_results_keep_the_order_of_the_jobs_and_an_error_ends_them(workers):
    assert mapped(range(20), workers) == [number * number for number in range(20)]
    with pytest.raises(InputError, match="it is bad"):
        mapped([1, "bad", 3], workers)


def test_a_killed_worker_costs_only_a_job_that_kills_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (once := tmp_path / "once").write_bytes(b"1")
    (always := tmp_path / "always").write_bytes(b"123")
    results = mapped([2, once, 3, always, 4], 2)
    assert results.pop(3).startswith(("its worker ended: Killed", "its worker ended: it exited with status"))
    assert results == [4, "survived", 9, 16]
    assert {path.name: path.stat().st_size for path in tmp_path.iterdir()} == {"once": 0, "always": 1}
