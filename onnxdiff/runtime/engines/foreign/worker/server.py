"""Answering requests: load a model, run it, hand over its outputs."""

from __future__ import annotations

import shutil
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Iterator

from .adapters import LoadError, UsageError
from .protocol import GREETING, receive, send

_REPLY_BYTES = 16 << 20
"""Outputs go in batches, so that onnxdiff need not hold every value of a traced run."""


def serve(setup: dict[str, Any], requests: IO[bytes], replies: IO[bytes]) -> None:
    replies.write(GREETING)
    try:
        library = import_module(f".adapters.{setup['adapter']}", __package__)
        send(replies, {"version": str(library.start(setup["module"]))})
    except Exception as error:
        send(replies, {"error": _text(error), "missing": getattr(error, "name", None)})
        return
    server = _Server(library, setup["scratch"])
    with suppress(EOFError, BrokenPipeError):
        while True:
            server.answer(*receive(requests), replies)


class _Server:
    def __init__(self, library: Any, scratch: str) -> None:
        self._library, self._scratch = library, scratch
        self._held: dict[int, Any] = {}
        """Loaded models and outputs that wait to be fetched, by the number that onnxdiff gave them."""

    def answer(self, request: dict[str, Any], values: list[Any], replies: IO[bytes]) -> None:
        for number in request["released"]:
            self._held.pop(number, None)
            shutil.rmtree(Path(self._scratch, str(number)), ignore_errors=True)
        if "do" not in request:
            return
        try:
            send(replies, *getattr(self, request["do"])(request, values))
        except Exception as error:  # The errors of runtimes have no base class in common.
            kinds = {LoadError: "load", UsageError: "usage"}
            send(replies, {"error": _text(error), "kind": kinds.get(type(error))})

    def load(self, request: dict[str, Any], values: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        self._held[request["model"]] = self._library.Session(**request["how"])
        return {}, []

    def run(self, request: dict[str, Any], values: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        session = self._held[request["model"]]
        with _memory_capped(request["memory"]):
            outputs = list(session.run(dict(zip(request["inputs"], values))))
        if len(outputs) != len(session.outputs):
            raise ValueError(f"it gives {len(outputs)} outputs, and the model has {len(session.outputs)}")
        by_name = dict(zip(session.outputs, outputs))
        self._held[request["result"]] = [by_name[name] for name in reversed(request["wanted"])]
        return {"note": session.note}, self.fetch(request, [])[1]

    def fetch(self, request: dict[str, Any], values: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        waiting, batch, size = self._held[request["result"]], [], 0
        while waiting and size < _REPLY_BYTES:
            batch.append(waiting.pop())
            size += getattr(batch[-1], "nbytes", 0)
        return {}, batch


@contextmanager
def _memory_capped(more_bytes: int) -> Iterator[None]:
    """Only Linux says how much is in use, and holds a process to a limit."""
    try:
        import resource

        cap = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize() + more_bytes
        before = resource.getrlimit(resource.RLIMIT_DATA)
    except (ImportError, OSError):
        more_bytes = 0
    if not more_bytes or 0 <= before[0] <= cap:
        yield
        return
    resource.setrlimit(resource.RLIMIT_DATA, (cap, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _text(error: BaseException) -> str:
    """With its causes. Python's own errors say little without their type: a KeyError is only the key."""
    text, kind = str(error), type(error).__name__
    if not text or isinstance(error, (LookupError, MemoryError)):
        text = f"{kind}: {text}" if text else kind
    return f"{text}\n{_text(error.__cause__)}" if error.__cause__ else text
