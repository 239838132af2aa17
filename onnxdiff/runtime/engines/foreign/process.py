"""Worker processes: one for each runtime, kept for the next model and replaced when it dies."""

from __future__ import annotations

import atexit
import io
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from onnxdiff.runtime.engines.foreign.worker import protocol
from onnxdiff.util.wording import process_ending

START_SECONDS = 300
"""A backend may import a whole framework, from a slow disk."""
_EXIT_SECONDS = 10
_LOG_BYTES = 1 << 14

# It makes a package of the worker's folder, so that neither onnxdiff nor the current folder is on the path.
_BOOTSTRAP = """\
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 8): sys.exit("onnxdiff's worker needs Python 3.8 or newer")
sys.modules["onnxdiff_worker"] = package = type(sys)("onnxdiff_worker")
package.__path__ = [sys.argv.pop()]
from onnxdiff_worker.main import main
main()"""


class Launch(NamedTuple):
    """How a worker starts. Runtimes with the same one share a worker."""

    interpreter: tuple[str, ...]
    path: tuple[str, ...]
    """It goes before the interpreter's own `sys.path`."""
    adapter: str
    module: str


class WorkerError(Exception):
    def __init__(self, kind: str, text: str, log: str = "", missing: str | None = None) -> None:
        super().__init__(text)
        self.kind = kind
        """What was asked ("start", "load", "run"), or "usage", "crash" or "hang"."""
        self.text = text
        self.log = log
        """What the runtime printed meanwhile."""
        self.missing = missing
        """The module that could not be imported."""


class Handle:
    """Something that a worker keeps for as long as this lives."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.number = worker, next(worker.numbers)
        self.folder = worker.scratch / str(self.number)
        """It is made by whoever needs it, and the worker removes it."""
        weakref.finalize(self, worker.release, self.number)


class Worker:
    def __init__(self, launch: Launch) -> None:
        self.numbers = itertools.count()
        self._released: list[int] = []
        self.is_alive, self.is_fresh = True, True
        self._lock, self._stop_lock = threading.Lock(), threading.Lock()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.scratch = Path(tempfile.mkdtemp(prefix="onnxdiff-")).absolute()
        watched, parent_pipe = os.pipe()
        self._parent_pipe = io.FileIO(parent_pipe, "w")
        try:
            self._process = self._spawn(launch, watched)
        except OSError as error:
            self._parent_pipe.close()
            self._log.close()
            self.scratch.rmdir()
            raise WorkerError("start", f"{launch.interpreter[0]}: {error.strerror}") from error
        finally:
            os.close(watched)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = io.BufferedReader(cast(io.FileIO, self._process.stdout))
        with self._watched(START_SECONDS):
            while not (line := self._replies.readline()).endswith(protocol.GREETING):
                if not line:
                    raise EOFError
            hello, _ = protocol.receive(self._replies)
        if "error" in hello:
            self.stop()
            raise WorkerError("start", hello["error"], missing=hello["missing"])
        self.version: str = hello["version"]

    def ask(
        self, seconds: float, values: Sequence[Any] = (), **request: Any
    ) -> tuple[dict[str, Any], list[Any]]:
        """Raises `WorkerError`."""
        with self._lock:
            if not self.is_alive:
                raise WorkerError("crash", "its process ended")
            self.is_fresh = False
            self._log.seek(0)
            self._log.truncate()
            with self._watched(seconds):
                self._send(request, values)
                reply, answers = protocol.receive(self._replies)
            if "error" in reply:
                raise WorkerError(reply["kind"] or request["do"], reply["error"], self._printed())
            return reply, answers

    def release(self, number: int) -> None:
        """A finalizer calls it, perhaps in the middle of a request. Then it goes with the next one."""
        self._released.append(number)
        if self.is_alive and self._lock.acquire(blocking=False):
            try:
                with suppress(OSError, ValueError):  # The worker has ended, and so let go of everything.
                    self._send({})
            finally:
                self._lock.release()

    def stop(self) -> None:
        self._end()
        self.abandon()

    def abandon(self) -> None:
        """Close this end."""
        self.is_alive = False
        for stream in (self._parent_pipe, self._requests, self._replies.raw, self._log):
            stream.close()

    def _send(self, request: dict[str, Any], values: Sequence[Any] = ()) -> None:
        released = [self._released.pop() for _ in range(len(self._released))]
        protocol.send(self._requests, {**request, "released": released}, values)

    def _spawn(self, launch: Launch, parent_pipe: int) -> subprocess.Popen[bytes]:
        is_guarded = hasattr(os, "fork")
        setup = {**launch._asdict(), "scratch": str(self.scratch)} | (
            {"parent_pipe": parent_pipe} if is_guarded else {}
        )
        return subprocess.Popen(
            [*launch.interpreter, "-c", _BOOTSTRAP, json.dumps(setup), Path(protocol.__file__).parent],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch)),
            pass_fds=[parent_pipe] * is_guarded,
            # Ctrl-C is for onnxdiff, which then ends the worker.
            start_new_session=True,
        )

    @contextmanager
    def _watched(self, seconds: float) -> Iterator[None]:
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            self._end()

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            log = self._printed()
            self.stop()
            if is_late.is_set():
                raise WorkerError("hang", f"no answer in {seconds:.3g} seconds") from None
            raise WorkerError("crash", process_ending(self._process.returncode), log) from None
        except BaseException:
            self.stop()  # Half a message may be in the pipe.
            raise
        finally:
            timer.cancel()

    def _end(self) -> None:
        with self._stop_lock:
            self.is_alive = False
            self._parent_pipe.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS if hasattr(os, "fork") else 0)
            self._process.kill()
            self._process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _printed(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        return self._log.read().decode(errors="replace")


_workers: dict[Launch, Worker] = {}
_starting = threading.Lock()


def worker_for(launch: Launch) -> Worker:
    with _starting:
        if launch not in _workers or not _workers[launch].is_alive:
            _workers[launch] = Worker(launch)
        return _workers[launch]


@atexit.register
def stop_workers() -> None:
    """It frees their memory. A session that is used again starts a new one."""
    while _workers:
        _workers.popitem()[1].stop()


def _forget_workers() -> None:
    """A forked process must not speak to its parent's workers, nor keep them alive."""
    global _starting
    _starting = threading.Lock()
    while _workers:
        _workers.popitem()[1].abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
