"""A pool of processes that outlives a killed worker, and whose workers do not outlive their parent.

`ProcessPoolExecutor` fails every job when one worker dies, and takes at most 61 workers on Windows.
"""

from __future__ import annotations

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Literal

from onnxdiff.errors import InputError
from onnxdiff.util import atomic
from onnxdiff.util.wording import process_ending


class WorkerLost(Exception):
    """The process ended during a job."""


class Processes(ThreadPoolExecutor):
    """Each thread hands its job to a process, and waits for that one alone. Use it in `with`.

    A job returns its errors: one that it raises ends its worker.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._scratch = tempfile.mkdtemp(prefix="onnxdiff-")
        self._lock, self._is_stopped = threading.Lock(), False
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        try:
            # All at once, while there is no thread yet that a fork would cut off.
            for _ in range(count):
                self._idle.put(self._start(None))
        except OSError as error:
            self.__exit__()
            raise InputError(f"{count} workers cannot be started: {error.strerror}") from error

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._hand_over, (work, arguments, keywords))

    def __exit__(self, *details: Any) -> Literal[False]:
        """Windows has no signal that a worker could act on, so on every system the parent clears up."""
        self.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_stopped = True
            for worker in self._workers:
                worker.process.kill()
        self.shutdown()
        for worker in self._workers:
            worker.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return False

    def _start(self, method: str | None) -> _Worker:
        with self._lock:
            if self._is_stopped:
                raise WorkerLost("the workers were stopped")
            self._workers.append(worker := _Worker(multiprocessing.get_context(method), self._scratch))
        return worker

    def _hand_over(self, call: object) -> Any:
        worker = self._idle.get()
        try:
            if worker.connection.closed:
                worker = self._start("spawn")
            return worker.perform(call)
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, context: Any, scratch: str) -> None:
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, scratch))
        with theirs:
            self.process.start()

    def perform(self, call: object) -> Any:
        try:
            self.connection.send(call)
            return self.connection.recv()
        except (EOFError, OSError):
            self.close()
            raise WorkerLost(f"its worker ended: {process_ending(self.process.exitcode or 0)}") from None

    def close(self) -> None:
        self.connection.close()
        self.process.join()


def _serve(connection: Connection, scratch: str) -> None:
    def stop_when_orphaned() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            atomic.discard_staged()
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    # What a terminal sends reaches the parent too, which then stops the workers.
    for name in ("SIGINT", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = scratch
    (watcher := threading.Thread(target=stop_when_orphaned, daemon=True)).start()
    try:
        while True:
            work, arguments, keywords = connection.recv()
            connection.send(work(*arguments, **keywords))
    except (EOFError, ConnectionError):
        watcher.join()
