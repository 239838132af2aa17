"""The files of a commit, of the index or of the working tree, by their paths from the repository's root."""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError, RunError
from onnxdiff.git.data_files import data_locations
from onnxdiff.git.lfs import LargeFiles
from onnxdiff.git.repository import Repository

FILE, LINK, SUBMODULE = "100644", "120000", "160000"
_MOST_LINKS = 40
SMALL_BYTES = 1 << 22
_C_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Entry(NamedTuple):
    mode: str
    blob: str
    """Empty for content that is only on disk."""


def beside(path: str, location: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), location))


def folders_around(paths: Iterable[str]) -> set[str]:
    """Each folder that holds one of the paths at any depth. The root is the empty string."""
    folders: set[str] = set()
    for path in paths:
        while path and (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder. Errors name its files with `prefix` in the place of its path."""
    with tempfile.TemporaryDirectory(prefix="onnxdiff-", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except OnnxdiffError as error:
            error.args = (str(error).replace(folder + os.sep, prefix).replace(folder, prefix),)
            raise


class Tree:
    def __init__(
        self, repository: Repository, entries: dict[str, Entry], revision: str, commit: str = ""
    ) -> None:
        self.repository = repository
        self.entries = entries
        self.revision = revision
        """As the user knows it. Empty for the index and the working tree."""
        self.commit = commit
        self.prefix = f"{revision}:" if revision else ""
        self._large_files = LargeFiles(repository)
        self._small_files_on_disk: list[str] = []

    @classmethod
    def of_commit(cls, repository: Repository, commit: str, revision: str) -> Tree:
        """Without a commit, the tree is empty."""
        entries = {}
        for record in repository.records("ls-tree", "-r", commit) if commit else ():
            mode, _, rest = record.split(" ", 2)
            blob, path = rest.split("\t", 1)
            entries[path] = Entry(mode, blob)
        return cls(repository, entries, revision, commit)

    @cached_property
    def files(self) -> list[str]:
        return sorted(path for path, entry in self.entries.items() if entry.mode != SUBMODULE)

    @cached_property
    def links(self) -> dict[str, str]:
        """What each symbolic link holds."""
        links = {path: entry.blob for path, entry in self.entries.items() if entry.mode == LINK}
        stored = {path: blob for path, blob in links.items() if blob}
        texts = [os.fsdecode(b"".join(each)) for each in self.repository.blobs(stored.values())]
        on_disk = {
            path: (self.repository.root / path).readlink().as_posix() for path in links.keys() - stored
        }
        return dict(zip(stored, texts, strict=True)) | on_disk

    def resolve(self, path: str) -> str:
        """Where symbolic links lead within this tree. A path in a submodule ends at the submodule."""
        for _ in range(_MOST_LINKS):
            parts = path.split("/")
            heads = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
            head = next((head for head in heads if head in self.entries), None)
            if head is None or self.entries[head].mode != LINK:
                return head if head and self.entries[head].mode == SUBMODULE else path
            path = beside(head, self.links[head] + path[len(head) :])
        return path

    def content_id(self, path: str) -> str:
        """Equal for equal content. Where git does not hold the content, it is only the place."""
        real = self.resolve(path)
        if (entry := self.entries.get(real)) is None:
            return f"untracked {real}"
        if not entry.blob:
            self._hash(real)
        return self.entries[real].blob

    def _hash(self, path: str) -> None:
        """Give a file on disk its id, and with it the small ones that have none."""
        unknown = (each for each in self._small_files_on_disk if not self.entries[each].blob)
        paths = list(dict.fromkeys([path, *unknown]))
        self._small_files_on_disk.clear()
        # git reads a line that starts with a quotation mark as a C string.
        lines = "".join(f'"{each.translate(_C_ESCAPES)}"\n' for each in paths)
        blobs = self.repository.text("hash-object", "--stdin-paths", feed=lines).split()
        for each, blob in zip(paths, blobs, strict=True):
            self.entries[each] = Entry(self.entries[each].mode, blob)

    def absence(self, path: str) -> str:
        """Why the tree cannot give the file, if it cannot."""
        real = self.resolve(path)
        entry, place = self.entries.get(real), self.revision or "the index"
        if entry and entry.mode == SUBMODULE:
            return f"{path} lies in the submodule {real}"
        if entry and entry.mode != LINK:
            return ""
        return (
            f"{path} is a link to {real}, which is not in {place}"
            if real != path
            else f"{path} is not in {place}"
        )

    def small_file(self, path: str) -> bytes | None:
        """What git stores for a plain file that is small, which may be a Git LFS pointer."""
        is_plain = path in self.entries and self.entries[path].mode not in (LINK, SUBMODULE)
        return self._read(path) if is_plain else None

    def _read(self, path: str) -> bytes | None:
        return self.repository.small_blob(self.entries[path].blob, SMALL_BYTES)

    @contextmanager
    def checked_out(self, path: str) -> Iterator[Path]:
        """The file, with any external data beside it. It is for reading only."""
        with self.copy_of([path]) as folder:
            yield folder / path

    @contextmanager
    def copy_of(self, models: list[str]) -> Iterator[Path]:
        """A folder that has the models at their paths. Data that the tree lacks is left out."""
        with scratch_folder(self.prefix) as folder:
            for model in models:
                if reason := self.absence(model):
                    raise RunError(reason)
            self.write({model: folder / model for model in models})
            data = {beside(model, each) for model in models for each in data_locations(folder / model)}
            self.write({path: folder / path for path in sorted(data - {*models}) if not self.absence(path)})
            yield folder

    def write(self, targets: Mapping[str, Path]) -> None:
        """Write files of the tree, with Git LFS content in the place of pointers."""
        blobs = self.repository.blobs(self.entries[self.resolve(path)].blob for path in targets)
        for (path, target), chunks in zip(targets.items(), blobs, strict=True):
            real = self.resolve(path)
            try:
                if ".." in Path(path).parts or Path(path).anchor:
                    raise RunError(f"{self.prefix}{path} is a path that git itself never checks out")
                target.parent.mkdir(parents=True, exist_ok=True)
                self._write(real, chunks, target)
                if not self._large_files.fill(target, real, download=bool(self.revision)):
                    raise self._not_fetched(path)
            except OSError as error:
                raise RunError(f"{self.prefix}{path} cannot be copied: {error.strerror}") from error

    def _write(self, path: str, chunks: Iterable[bytes], target: Path) -> None:
        with target.open("xb") as stream:
            stream.writelines(chunks)

    def _not_fetched(self, path: str) -> RunError:
        fetch = f"git lfs fetch origin {self.revision}"
        return RunError(f"{self.prefix}{path} is a Git LFS pointer whose content is not here: run `{fetch}`")
