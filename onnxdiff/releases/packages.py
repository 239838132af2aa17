"""The files of an onnx release, in a wheel or installed. Nothing here runs them."""

from __future__ import annotations

import hashlib
import re
import struct
import sys
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import cast

from onnxdiff.errors import InputError, RunError
from onnxdiff.releases.probe_process import started_probe

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_MEMBERS = 100_000
TEST_DATA = "onnx/backend/test/data/"

_SCHEMA_SOURCE = re.compile(r"onnx/(defs/.*\.(cc|h)|onnx\.proto)")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LEAVES_ITS_FOLDER = re.compile(r"^[/\\]|:|(^|[/\\])\.\.[. ]*($|[/\\])")
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError, struct.error)
_LOCATE = """
import sys
sys.path = [entry for entry in sys.path if entry]
import importlib.util, json, pathlib
origin = getattr(importlib.util.find_spec("onnx"), "origin", None)
pathlib.Path(sys.argv[1]).write_text(json.dumps([origin, sys.path]))
"""


class Package(ABC):
    label: str
    names: Collection[str]
    """Paths with forward slashes, such as `onnx/helper.py`."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def on_disk(self) -> AbstractContextManager[Path]:
        """A folder from which it can be imported."""

    @cached_property
    def metadata(self) -> Message:
        name = next(filter(_METADATA.fullmatch, self.names), None)
        if name is None:
            raise InputError(f"{self.label}: not a wheel: it has no METADATA")
        return HeaderParser().parsestr(self.read(name).decode(errors="replace"))

    @property
    def version(self) -> str:
        return self.metadata.get("Version", "unknown").strip()

    def schema_digest(self) -> str:
        """The same for every platform's build of a release: they differ only in line ends."""
        digest = hashlib.sha256()
        for name in sorted(filter(_SCHEMA_SOURCE.fullmatch, self.names)):
            digest.update(b"%s\0%s\0" % (name.encode(), self.read(name).replace(b"\r\n", b"\n")))
        return digest.hexdigest()

    def shares_stored_file(self, other: Package, name: str) -> bool:
        """A quick test for a file that both have alike, as thousands are. False is inconclusive."""
        return False

    @contextmanager
    def unpacked(self, names: Iterable[str]) -> Iterator[Path]:
        """A temporary folder that holds these files."""
        with tempfile.TemporaryDirectory(prefix="onnxdiff-") as folder:
            for name in names:
                path = Path(folder, name)
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(self.read(name))
                except OSError as error:
                    raise InputError(f"{self.label}: {name} cannot be unpacked: {error.strerror}") from error
            yield Path(folder)


class Wheel(Package):
    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self._content = self._read_archive(path)
        try:
            members = zipfile.ZipFile(BytesIO(self._content)).infolist()
        except _ZIP_ERRORS as error:
            raise InputError(f"{path}: not a wheel, or a corrupt one: {error}") from error
        self._members = {each.filename: each for each in members if not each.is_dir()}
        self.names = self._members.keys()
        self._check_members()
        project = self.metadata.get("Name", "an unnamed project").strip()
        if project.lower() != "onnx" and "onnx/defs/__init__.py" not in self.names:
            raise InputError(f"{path}: not an onnx wheel: it holds {project}")

    @staticmethod
    def _read_archive(path: Path) -> bytes:
        try:
            if path.stat().st_size > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path}: larger than the limit of {MAX_UNPACKED_BYTES >> 20} MB for a wheel"
                )
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error

    def _check_members(self) -> None:
        members = self._members.values()
        size = sum(member.file_size for member in members)
        if size > MAX_UNPACKED_BYTES or len(members) > MAX_MEMBERS:
            raise InputError(
                f"{self.label}: unpacks to {size >> 20:,} MB in {len(members):,} files, past the limit of "
                f"{MAX_UNPACKED_BYTES >> 20} MB and {MAX_MEMBERS:,} files"
            )
        for member in members:
            if _LEAVES_ITS_FOLDER.search(member.filename):
                raise InputError(
                    f"{self.label}: the member {member.filename} leads out of the wheel's folder"
                )
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{self.label}: {member.filename} has a compression that wheels do not use")

    def read(self, name: str) -> bytes:
        member = self._members[name]
        checksum, content = self._as_stored(name)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            try:
                # The bound stops a member that is larger than it claims.
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, member.file_size + 1)
            except zlib.error as error:
                raise InputError(f"{self.label}: corrupt wheel: {name}: {error}") from error
        if len(content) != member.file_size or zlib.crc32(content) != checksum:
            raise InputError(f"{self.label}: corrupt wheel: {name}: its size or checksum is wrong")
        return content

    def check_integrity(self) -> None:
        for name in self.names:
            self.read(name)

    def shares_stored_file(self, other: Package, name: str) -> bool:
        if not (isinstance(other, Wheel) and name in self._members and name in other._members):
            return False
        return self._as_stored(name) == other._as_stored(name)

    def _as_stored(self, name: str) -> tuple[int, bytes]:
        member = self._members[name]
        # A local header has 30 bytes. The last four give the lengths of the two fields after it.
        fields = member.header_offset + 30
        extra_length, name_length = divmod(
            int.from_bytes(self._content[fields - 4 : fields], "little"), 2**16
        )
        start = fields + name_length + extra_length
        return member.CRC, self._content[start : start + member.compress_size]

    def on_disk(self) -> AbstractContextManager[Path]:
        return self.unpacked(name for name in self.names if not name.startswith(TEST_DATA))


class Installed(Package):
    """The onnx of this environment, or of another interpreter's."""

    def __init__(self, python: str = "") -> None:
        from importlib.metadata import distributions
        from importlib.util import find_spec

        self.label = f"onnx@{python}" if python else "installed"
        origin, path = _locate(python) if python else (getattr(find_spec("onnx"), "origin", None), sys.path)
        installs = [each for name in ("onnx", "onnx-weekly") for each in distributions(name=name, path=path)]
        if not (origin and installs):
            raise InputError(f"{self.label}: onnx is not installed")
        self._root = Path(origin).parent.parent
        self.metadata = cast(Message, installs[0].metadata)
        paths = (path for top in ("onnx", "onnx.libs") for path in (self._root / top).rglob("*"))
        self.names = {
            path.relative_to(self._root).as_posix()
            for path in paths
            if path.suffix != ".pyc" and path.is_file()
        }

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def on_disk(self) -> AbstractContextManager[Path]:
        return nullcontext(self._root)


def _locate(python: str) -> tuple[str | None, list[str]]:
    """Where that interpreter would import onnx from, and its search path."""
    try:
        with started_probe([python, "-B", "-c", _LOCATE]) as result:
            origin, path = result()
    except (OSError, RunError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"onnx@{python}: that Python cannot be run: {cause}") from error
    return origin, path
