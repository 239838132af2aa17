"""Writing a file so that the old content or the new is there, whole, whatever happens."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onnxdiff.errors import InputError

_staged: set[Path] = set()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name beside `path` to write to. Whatever still has that name afterwards is removed."""
    temporary = path.with_name(f".onnxdiff-{secrets.token_hex(6)}.tmp")
    _staged.add(temporary)
    try:
        yield temporary
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
        _staged.discard(temporary)


def discard_staged() -> None:
    """For a process that is about to end without unwinding."""
    for temporary in list(_staged):
        with suppress(OSError):
            temporary.unlink()


def publish(temporary: Path, path: Path) -> None:
    """Give a staged file its name. A symbolic link there is replaced, never followed."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path}: cannot be written: it is not a regular file")
        shutil.copymode(path, temporary)
    temporary.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` when the block ends without an error."""
    with staged(path) as temporary:
        with temporary.open("xb") as stream:
            yield stream
            flush_to_disk(stream)
        publish(temporary, path)


def flush_to_disk(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())
