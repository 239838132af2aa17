"""The files of a commit, of the index or of the working tree, by their paths from the repository's root."""

from __future__ import annotations

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError, RunError
from onnxdiff.git.data_files import data_locations
from onnxdiff.git.lfs import LargeFiles, link_or_copy, pointer_in, unpulled
from onnxdiff.git.repository import Repository

FILE, LINK, SUBMODULE = "100644", "120000", "160000"
_MOST_LINKS = 40
_SMALL_BYTES = 1 << 22
# Up to this size, hashing a file costs less than starting git for it.
_HASHED_TOGETHER_BYTES = 1 << 18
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
        self._ahead: Iterator[tuple[str, bytes | None]] = iter(())
        self._coming: set[str] = set()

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
        return self._read(path) if self._is_plain(path) else None

    def _is_plain(self, path: str) -> bool:
        return path in self.entries and self.entries[path].mode not in (LINK, SUBMODULE)

    @contextmanager
    def reading_ahead(self, paths: Iterable[str]) -> Iterator[None]:
        """`small_file` is to be asked for these in turn, by one thread. git then works meanwhile."""
        plain = list(filter(self._is_plain, paths))
        blobs = self.repository.small_blobs([self.entries[path].blob for path in plain], _SMALL_BYTES)
        self._ahead, self._coming = zip(plain, blobs, strict=True), set(plain)
        with closing(blobs):
            try:
                yield
            finally:
                self._coming = set()

    def _read(self, path: str) -> bytes | None:
        while path in self._coming:
            # After an error the rest do not come, and are read one by one.
            coming, self._coming = self._coming, set()
            reached, content = next(self._ahead)
            coming.discard(reached)
            self._coming = coming
            if reached == path:
                return content
        [content] = self.repository.small_blobs([self.entries[path].blob], _SMALL_BYTES)
        return content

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
            return stream.read() if os.fstat(stream.fileno()).st_size <= _SMALL_BYTES else None
        return None

    def _write(self, path: str, chunks: Iterable[bytes], target: Path) -> None:
        if path in self._from_disk:
            link_or_copy(self.repository.root / path, target)
        else:
            super()._write(path, chunks, target)

    def _not_fetched(self, path: str) -> RunError:
        return super()._not_fetched(path) if self.commit else unpulled(path)
