"""Git LFS pointers, and the content that they stand for."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from onnxdiff.errors import RunError
from onnxdiff.git.repository import Repository

_LONGEST_POINTER = 1024
_POINTER = re.compile(rb"version https://git-lfs\S+\s+(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})\s+size (\d+)")


def pointer_in(file: Path) -> re.Match[bytes] | None:
    is_small = file.is_file() and file.stat().st_size < _LONGEST_POINTER
    return _POINTER.match(file.read_bytes()) if is_small else None


def unpulled(name: str) -> RunError:
    return RunError(f"{name} is a Git LFS pointer whose content is not here: run `git lfs pull`")


class LargeFiles:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    @cached_property
    def _objects(self) -> Path:
        git_folder = self.repository.text("rev-parse", "--git-common-dir")
        storage = self.repository.answer("config", "lfs.storage") or "lfs"
        return self.repository.root / git_folder / storage / "objects"

    def fill(self, file: Path, path: str, *, download: bool) -> bool:
        """If the file is a pointer, put its content in its place. False if that is not to be had."""
        if not (pointer := pointer_in(file)):
            return True
        digest, size = pointer[1].decode(), int(pointer[2])
        stored = self._objects / digest[:2] / digest[2:4] / digest
        file.unlink()  # It may be a hard link to the user's own file.
        # An extension stores the content in a form that only git-lfs can undo.
        if stored.is_file() and stored.stat().st_size == size and b"\next-" not in pointer[0]:
            link_or_copy(stored, file)
            return True
        if not (download or stored.is_file()):
            return False
        with file.open("xb") as stream:
            smudge = subprocess.run(
                ["git", "lfs", "smudge", "--", path],
                cwd=self.repository.root,
                input=pointer.string,
                stdout=stream,
                stderr=subprocess.DEVNULL,
            )
        # Told to skip downloads, it succeeds and hands the pointer back.
        if smudge.returncode or pointer_in(file):
            file.unlink()
            return False
        return True


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
