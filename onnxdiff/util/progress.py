"""Progress of long work. The library announces it; whoever cares, such as the command line, listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Listener = Callable[[str, int], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def task(description: str, total: int) -> AbstractContextManager[Advance]:
    """Announce work of `total` units. Call what it yields with each amount done."""
    listener = _listener.get()
    return listener(description, total) if listener else nullcontext(lambda amount: None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
