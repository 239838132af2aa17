"""Pausing Python's search for reference cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_enabled(is_on: bool) -> Iterator[None]:
    """Searching a large graph or syntax tree while it is built finds nothing, and doubles the time."""
    was_on = gc.isenabled()
    (gc.enable if is_on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()
