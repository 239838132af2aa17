"""When Python searches for reference cycles."""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_FULL_SEARCH_SECONDS = 1.0
_last_full_search = time.process_time()


@contextmanager
def gc_enabled(is_on: bool) -> Iterator[None]:
    """Searching a large graph or syntax tree while it is built finds nothing, and doubles the time."""
    was_on = gc.isenabled()
    (gc.enable if is_on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()


def collect_between_jobs() -> None:
    """A graph index is full of cycles, and a few of its objects can hold gigabytes that Python overlooks.

    Searching the young objects takes next to no time. A long job's may have aged, but it can afford more.
    """
    global _last_full_search
    if time.process_time() - _last_full_search < _FULL_SEARCH_SECONDS:
        gc.collect(1)
    else:
        gc.collect()
        _last_full_search = time.process_time()
