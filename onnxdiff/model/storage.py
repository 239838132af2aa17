"""Where the bytes of a tensor lie: in a file that stays open, or in memory."""

from __future__ import annotations

import gc
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxdiff.errors import InputError
from onnxdiff.util import atomic, sigbus

Bytes = NDArray[np.uint8]

NOT_LOADED = "the ModelProto's external data is not loaded: pass the model's path instead"
_WINDOW_BYTES = 1 << 14


class SourceFile:
    """One descriptor for all the tensors in a file. It notices when the file changes underneath."""

    def __init__(self, path: Path, status: os.stat_result | None = None) -> None:
        """With `status`, it is the file that had it, and starts out released."""
        self.path = path
        self._absolute = path.absolute()
        self._lock = threading.Lock()
        self._held: FileIO | None = None
        if status is None:
            self._held = FileIO(path)
            weakref.finalize(self, self._held.close)  # For a caller of the API who does not close.
            status = os.fstat(self._held.fileno())
        self._status = status
        self._mappings = sigbus.Mappings(self._absolute, self._status)
        self._was_mapped = False
        self.size, self.mode = self._status.st_size, self._status.st_mode

    def release(self) -> None:
        """Give the descriptor back; each later use opens the file anew.

        Raises `InputError` if a mapping has read past the end of the file, since that gave zeros.
        """
        held, self._held, self._was_mapped = self._held, None, False
        if held:
            held.close()
        if self._mappings.own and atomic.OPEN_FILES_ARE_LOCKED:
            gc.collect()  # A mapping cannot be closed under an array, and a dead one may lie in a cycle.
        if self._mappings.bus_errors:
            raise self._changed()

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(path.stat(), self._status)

    def is_named(self, path: Path) -> bool:
        """Whether `path` is its name, whichever file has that name by now."""
        return path.name == self.path.name and path.parent.resolve() == self._absolute.parent.resolve()

    def is_current(self) -> bool:
        """Whether its path still leads to it, as it was."""
        return self._absolute.exists() and atomic.is_same_content(self._absolute.stat(), self._status)

    def require_unchanged(self) -> None:
        """A read checks for itself. This is for what was computed from a mapping, or by another runtime."""
        if self._held or self._was_mapped:
            with self.opened():
                pass

    @contextmanager
    def opened(self) -> Iterator[FileIO]:
        held = self._held
        try:
            stream = held or FileIO(self._absolute)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
        try:
            self._check(stream)
            yield stream
            self._check(stream)
        finally:
            if not held:
                stream.close()

    def _check(self, stream: FileIO) -> None:
        if self._mappings.bus_errors or not atomic.is_same_content(os.fstat(stream.fileno()), self._status):
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(f"{self.path}: the file changed while it was in use")

    def read_into(self, buffer: Bytes, offset: int) -> None:
        rest = buffer.data
        with self.opened() as stream:
            while rest:
                if hasattr(os, "preadv"):
                    count = os.preadv(stream.fileno(), [rest], offset)
                else:
                    with self._lock:
                        stream.seek(offset)
                        count = stream.readinto(rest) or 0
                if not count:
                    raise self._changed()
                rest, offset = rest[count:], offset + count

    def map(self, offset: int, length: int) -> Bytes:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        with self.opened() as stream:
            try:
                pages = mmap.mmap(
                    stream.fileno(), lead + length, access=mmap.ACCESS_READ, offset=offset - lead
                )
            except ValueError as error:
                raise self._changed() from error
        data = np.frombuffer(pages, np.uint8, length, lead)
        self._mappings.add(pages, data.ctypes.data - lead)
        self._was_mapped = True
        return data


class FileWindow:
    """A file that is indexed like bytes. Unlike a mapping it takes no address space, which may be capped."""

    __slots__ = ("_bytes", "_file", "_start", "_stop")

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._bytes, self._start, self._stop = b"", 0, 0

    def __len__(self) -> int:
        return self._file.size

    def __getitem__(self, place: Any) -> Any:
        if type(place) is int:
            if not self._start <= place < self._stop:
                self._move(place, place)
            return self._bytes[place - self._start]
        start, stop, _ = place.indices(self._file.size)
        if not self._start <= start <= stop <= self._stop:
            self._move(start, stop)
        return self._bytes[start - self._start : stop - self._start]

    def _move(self, start: int, stop: int) -> None:
        self._start, self._stop = start, min(max(stop, start + _WINDOW_BYTES), self._file.size)
        buffer = np.empty(self._stop - start, np.uint8)
        self._file.read_into(buffer, start)
        self._bytes = buffer.tobytes()


@dataclass(frozen=True, slots=True)
class Blob:
    """The little-endian bytes of one tensor."""

    source: SourceFile | bytes | None
    """None for external data of a model that came without a folder to look in."""
    offset: int
    length: int
    placement: TensorProto
    """The `data_location` and `external_data` that the tensor had."""
    field: str = "raw_data"

    @property
    def is_external(self) -> bool:
        return self.placement.data_location == TensorProto.EXTERNAL

    def read(self, start: int = 0, stop: int | None = None) -> Bytes:
        """Aligned memory with the bytes from `start` to `stop`."""
        count = min(self.length, self.length if stop is None else stop) - start
        if self.source is None:
            raise InputError(NOT_LOADED)
        if isinstance(self.source, bytes):
            return np.frombuffer(self.source, np.uint8, count, self.offset + start)
        buffer = np.empty(count, np.uint8)
        self.source.read_into(buffer, self.offset + start)
        return buffer

    def map(self) -> Bytes:
        return (
            self.source.map(self.offset, self.length) if isinstance(self.source, SourceFile) else self.read()
        )
