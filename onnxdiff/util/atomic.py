"""Writing a file so that the old content or the new is there, whole, whatever happens."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from onnxdiff.errors import InputError

OPEN_FILES_ARE_LOCKED = os.name == "nt"
"""Windows neither replaces nor deletes a file that is open or mapped."""

_staged: set[Path] = set()
_tag = ContextVar("tag", default="")


def is_same_content(first: os.stat_result, second: os.stat_result) -> bool:
    """The same file, not written to in between."""
    is_unwritten = (first.st_size, first.st_mtime_ns) == (second.st_size, second.st_mtime_ns)
    return is_unwritten and os.path.samestat(first, second)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name beside `path` to write to. Whatever still has that name afterwards is removed."""
    temporary = path.with_name(f".onnxdiff-{_tag.get()}{secrets.token_hex(6)}.tmp")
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


@contextmanager
def sweeping(folders: Iterable[Path]) -> Iterator[str]:
    """A tag for other processes to stage under. What a killed one leaves in the folders is removed."""
    tag = secrets.token_hex(6)
    try:
        yield tag
    finally:
        for folder in set(folders):
            with suppress(OSError):
                for temporary in list(folder.glob(f".onnxdiff-{tag}*.tmp")):
                    temporary.unlink()


@contextmanager
def tagged(tag: str) -> Iterator[None]:
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


@contextmanager
def created(temporary: Path, like: Path | None, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A staged file. Before its first byte it has the owner and the access of the file `like`, if that
    exists, and else `mode` less the umask."""
    old = like if like and os.name == "posix" and like.is_file() else None

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600 if old else mode)

    with open(temporary, "xb", opener=opener) as stream:
        if old:
            _copy_access(old, stream.fileno())
        yield stream
        flush_to_disk(stream)


def _copy_access(path: Path, descriptor: int) -> None:
    """As far as this user and this file system can."""
    old = path.stat()
    for owner in (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    if hasattr(os, "listxattr"):
        # An access control list is among them: the folder's default one may let in more than the file's did.
        with suppress(OSError):
            os.removexattr(descriptor, "system.posix_acl_access")
        with suppress(OSError):
            for name in os.listxattr(path):
                with suppress(OSError):
                    os.setxattr(descriptor, name, os.getxattr(path, name))
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(descriptor).st_gid != old.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gets no more than everyone has.
    with suppress(PermissionError):
        os.fchmod(descriptor, mode)


def publish(temporary: Path, path: Path) -> None:
    """Give a staged file its name. A symbolic link there is replaced, never followed."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: cannot be written: it is not a regular file")
    temporary.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` when the block ends without an error."""
    with staged(path) as temporary:
        with created(temporary, path) as stream:
            yield stream
        publish(temporary, path)


def flush_to_disk(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())
