"""The files that the gate checks: those of the working tree, of the index or of a commit in their place."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from onnxdiff.errors import RunError
from onnxdiff.git.data_files import data_locations
from onnxdiff.git.file_trees import (
    FILE,
    LINK,
    SMALL_BYTES,
    SUBMODULE,
    Entry,
    Tree,
    beside,
    folders_around,
    scratch_folder,
)
from onnxdiff.git.lfs import link_or_copy, pointer_in, unpulled
from onnxdiff.git.repository import Repository

# Up to this size, hashing a file costs less than starting git for it.
_HASHED_TOGETHER_BYTES = 1 << 18


class Checkout(Tree):
    """The tracked files as they are on disk or, if `staged`, as they would be committed.

    With a `commit` they are that commit's, as if it were staged. What git ignores comes from the disk.
    """

    def __init__(self, repository: Repository, *, staged: bool, commit: str = "") -> None:
        super().__init__(repository, {}, commit[:12], commit)
        self.staged = staged or bool(commit)
        self._digests: dict[str, str] = {}
        self.untracked: set[str] = set()
        self._edited: set[str] = set()
        self._from_disk: set[str] = set()
        for record in repository.records("ls-files", "--stage", "-v"):
            tag, mode, blob, rest = record.split(" ", 3)
            stage, path = rest.split("\t", 1)
            # In a conflict, what is on disk is all there is to check.
            self.entries[path] = Entry(mode, blob if stage == "0" or mode == SUBMODULE else "")
            # git does not look at a file that is assumed unchanged, or that a sparse checkout skips.
            if tag != "H" and os.path.lexists(repository.root / path):
                self._edited.add(path)
        for record in repository.records(
            "status", "--porcelain", "-uno", "--no-renames", "--ignore-submodules"
        ):
            state, path = record[:2], record[3:]
            if state[1] != " " and path in self.entries:
                self._edited.add(path)
            if staged and state == " A":
                del self.entries[path]
        if commit:
            index, self.entries = self.entries, Tree.of_commit(repository, commit, "").entries
            self._edited.update(path for path, _ in index.items() ^ self.entries.items())
        self._read_disk(path for path in self._edited if path in self.entries and not self._is_staged(path))

    def _is_staged(self, path: str) -> bool:
        entry = self.entries[path]
        return entry.mode == SUBMODULE or (self.staged and bool(entry.blob))

    def include(self, untracked: list[str]) -> None:
        self.untracked.update(untracked)
        self._read_disk(untracked)

    @cached_property
    def _others(self) -> dict[str, bool]:
        """The files and folders on disk that git does not track, and whether it ignores each."""
        options = "--porcelain", "-unormal", "--ignored=matching", "--no-renames", "--ignore-submodules"
        records = self.repository.records("status", *options)
        return {each[3:].rstrip("/"): each[0] == "!" for each in records if each[0] in "?!"}

    def is_ignored(self, path: str) -> bool:
        """Such a file is kept out of git on purpose, and by some other means."""
        return any(map(self._others.get, (path, *folders_around([path]))))

    @cached_property
    def folders_with_untracked(self) -> set[str]:
        """Those in which, at any depth, a path may lead to content that git does not hold."""
        outward = (link for link in self.links if self.resolve(link) not in self.entries)
        return folders_around([*self._others, *outward])

    def digest_on_disk(self, path: str) -> str:
        if path not in self._digests:
            with (self.repository.root / path).open("rb") as stream:
                self._digests[path] = hashlib.file_digest(stream, "sha256").hexdigest()
        return self._digests[path]

    def _read_disk(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._from_disk.add(path)
            file = self.repository.root / path
            if file.is_symlink():
                self.entries[path] = Entry(LINK, "")
            elif file.is_file():
                self.entries[path] = Entry(FILE, "")
                if file.stat().st_size <= _HASHED_TOGETHER_BYTES and os.access(file, os.R_OK):
                    self._small_files_on_disk.append(path)
            else:
                del self.entries[path]

    @contextmanager
    def checked_out(self, path: str) -> Iterator[Path]:
        file = self.repository.root / path
        if self._disk_serves(path) and all(self._disk_serves(beside(path, e)) for e in data_locations(file)):
            yield file
        else:
            with super().checked_out(path) as copy:
                yield copy

    @contextmanager
    def copy_of(self, models: list[str]) -> Iterator[Path]:
        """Data that git ignores has only the one version on disk, so a copy of its model needs that."""
        with super().copy_of(models) as folder:
            data = {beside(model, each) for model in models for each in data_locations(folder / model)}
            for path in data - self.entries.keys():
                source, target = self.repository.root / path, folder / path
                if self.is_ignored(path) and source.is_file() and not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    link_or_copy(source.resolve(), target)
            yield folder

    def data_of(self, model: str) -> list[str]:
        """The paths of its external data, of which none is read. A model that is not at hand has none."""
        locations = []
        if self.absence(model) or self._disk_serves(model):
            locations = data_locations(self.repository.root / model)
        else:
            with scratch_folder(self.prefix) as folder, suppress(RunError):
                self.write({model: folder / model})
                locations = data_locations(folder / model)
        return [beside(model, each) for each in locations]

    def _disk_serves(self, path: str) -> bool:
        file, entry = self.repository.root / path, self.entries.get(path)
        if pointer_in(file) or (entry and not file.exists()):
            return False
        if self.staged:
            real, is_clean = self.resolve(path), path not in self._edited
            if real in self.entries:
                return real == path and is_clean
            return is_clean and (real != path or self.is_ignored(path))
        # Where a system has no symbolic links, git writes a text file with the target's name.
        return not (entry and entry.mode == LINK) or file.is_symlink()

    def _read(self, path: str) -> bytes | None:
        if self.staged and path not in self._from_disk:
            return super()._read(path)
        with suppress(FileNotFoundError), (self.repository.root / path).open("rb") as stream:
            return stream.read() if os.fstat(stream.fileno()).st_size <= SMALL_BYTES else None
        return None

    def _write(self, path: str, chunks: Iterable[bytes], target: Path) -> None:
        if path in self._from_disk:
            link_or_copy(self.repository.root / path, target)
        else:
            super()._write(path, chunks, target)

    def _not_fetched(self, path: str) -> RunError:
        return super()._not_fetched(path) if self.commit else unpulled(path)
