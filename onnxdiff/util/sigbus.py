"""Surviving a mapped file that is cut short.

Touching a page past a file's new end raises SIGBUS, which ends the process. A Python signal handler cannot
help, since it runs only after the instruction has succeeded. So a native handler puts zeros in the place of
the file's mappings, the computation goes on, and the file's owner raises an error instead of using its
result. Windows does not let a mapped file be cut.

The handler needs the GIL. NumPy keeps that through a matrix product with a small result while it waits for
BLAS's threads, so a fault in one of those would hang. What is read whole is therefore read, not mapped.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import threading
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet

from onnxdiff.util.atomic import is_same_content

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs. The mmap module does not export it.
# Each thread may fault before the zeros are there. Past this many faults, the cause is another.
_MOST_SIGNALS = 1000


class Mappings:
    """Those of one file."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.own: WeakKeyDictionary[mmap.mmap, int] = WeakKeyDictionary()
        """With their addresses."""
        self.bus_errors = 0
        """If there was one, what was computed from the file is void."""
        self._path, self._status = path, status

    def add(self, pages: mmap.mmap, address: int) -> None:
        self.own[pages] = address
        if os.name == "posix":
            _watch(self)

    def may_be_cut(self) -> bool:
        """By now it may have grown back, as under `cp`, or be gone."""
        try:
            return self.bus_errors < _MOST_SIGNALS and not is_same_content(self._path.stat(), self._status)
        except OSError:
            return self.bus_errors < _MOST_SIGNALS


_watched: WeakSet[Mappings] = WeakSet()
_lock = threading.Lock()
_earlier_action = ctypes.create_string_buffer(512)  # Room for any system's struct sigaction.
_libc: ctypes.CDLL | None = None


def _watch(mappings: Mappings) -> None:
    global _libc
    with _lock:
        _watched.add(mappings)
        if _libc is None:
            _libc = ctypes.CDLL(None)
            _libc.sigaction(signal.SIGBUS, None, _earlier_action)
            _libc.signal(signal.SIGBUS, _HANDLER)


def _on_fault(number: int) -> None:
    assert _libc
    with _lock:
        changed = [each for each in _watched if each.may_be_cut()]
        for mappings in changed:
            mappings.bus_errors += 1
            for pages, address in list(mappings.own.items()):
                flags = _MAP_FIXED | mmap.MAP_PRIVATE | mmap.MAP_ANON
                place = ctypes.c_void_p(address), ctypes.c_size_t(len(pages))
                _libc.mmap(*place, mmap.PROT_READ, flags, -1, ctypes.c_int64(0))
    if not changed:
        _libc.sigaction(number, _earlier_action, None)
        signal.raise_signal(number)


_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_on_fault)
