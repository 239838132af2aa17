"""A Dask cluster as an executor."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from onnxdiff.errors import InputError
from onnxdiff.util.wording import one_line

_LOST = "the connection to the Dask scheduler was lost"
_WATCH_SECONDS = 0.5
_PATIENCE_KEY, _PATIENCE = "distributed.scheduler.no-workers-timeout", "60s"


class Cluster(Executor):
    """Use it in `with`. The scheduler itself gives a dead worker's jobs to another."""

    def __init__(self, address: str) -> None:
        if not address.strip():
            raise InputError("--scheduler needs an address, such as tcp://HOST:8786")
        try:
            from dask import config, utils
            from distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs the dask extra: pip install distributed") from error
        try:
            self._patience = utils.parse_timedelta(config.get(_PATIENCE_KEY, None) or _PATIENCE)
        except (ValueError, KeyError) as error:
            raise InputError(f"Dask's {_PATIENCE_KEY} is no duration, such as 10m") from error
        try:
            self._client = Client(address, name="onnxdiff", set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"--scheduler {address}: no Dask scheduler answers: {one_line(error)}"
            ) from error
        self._lock, self._is_shut = threading.Lock(), threading.Event()
        self._futures: list[Future[Any]] = []
        self._ended: SimpleQueue[tuple[Future[Any], Any] | None] = SimpleQueue()
        self._failure = ""
        try:
            _require_our_version(self._client.get_versions(packages=["onnxdiff"]))
        except BaseException:
            self.shutdown()
            raise
        for target in (self._watch, self._collect):
            threading.Thread(target=target, daemon=True).start()

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        with self._lock:
            if self._failure or self._client.status != "running":
                raise BrokenExecutor(self._failure or _LOST)
            # Not one of Dask's own executor, which logs a traceback for each that another has settled.
            self._futures.append(future := Future[Any]())
            # A job reads files, so its arguments do not determine its result.
            task = self._client.submit(work, *arguments, pure=False, **keywords)
        task.add_done_callback(lambda _: self._ended.put((future, task)))
        return future

    def _collect(self) -> None:
        """Not in Dask's callback thread, which the exit waits for: a closing client may never answer."""
        for future, task in iter(self._ended.get, None):
            if not future.done():
                self._settle(future, task)

    def _settle(self, future: Future[Any], task: Any) -> None:
        with suppress(InvalidStateError):
            try:
                future.set_result(task.result())
            except (Exception, asyncio.CancelledError) as error:
                cause = one_line(error) if self._client.status == "running" else _LOST
                future.set_exception(BrokenExecutor(cause))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut.set()
        self._ended.put(None)
        # While it tries to reconnect, closing it would log a traceback.
        log = logging.getLogger("distributed.client")
        was_disabled, log.disabled = log.disabled, True
        try:
            self._client.close()
        finally:
            log.disabled = was_disabled

    def _watch(self) -> None:
        """Without its scheduler, or without workers, Dask leaves jobs waiting for ever.

        Workers are not required at the start, since an adaptive cluster starts them only for jobs.
        """
        last_seen = time.monotonic()
        while not self._is_shut.wait(_WATCH_SECONDS):
            if self._client.status != "running":
                self._fail(_LOST)
            elif self._has_workers():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self._patience:
                self._fail(f"the Dask cluster has had no worker for {self._patience:g} s")

    def _has_workers(self) -> bool:
        # The question can fail in many ways while the scheduler goes, which its status then tells.
        with suppress(Exception):
            return bool(self._client.nthreads(callback_timeout=_WATCH_SECONDS * 10))
        return True

    def _fail(self, cause: str) -> None:
        with self._lock:
            futures, self._futures, self._failure = self._futures, [], self._failure or cause
        for future in futures:
            with suppress(InvalidStateError):
                future.set_exception(BrokenExecutor(self._failure))


def _require_our_version(versions: Any) -> None:
    """The scheduler needs it too, to unpack the jobs."""
    ours = versions["client"]["packages"]["onnxdiff"]
    for name, machine in {"the scheduler": versions["scheduler"], **versions["workers"]}.items():
        if ours and (theirs := machine["packages"]["onnxdiff"]) != ours:
            raise InputError(f"--scheduler: {name} needs onnxdiff {ours}, but has {theirs or 'none'}")
