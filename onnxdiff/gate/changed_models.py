"""Which models a change touches, told from git's ids without opening the models."""

from __future__ import annotations

import posixpath
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from onnxdiff.errors import InputError, RunError
from onnxdiff.gate.config import Config
from onnxdiff.gate.globs import Pattern
from onnxdiff.git.checkout import Checkout
from onnxdiff.git.data_files import data_locations
from onnxdiff.git.file_trees import SUBMODULE, Tree, beside, folders_around, scratch_folder
from onnxdiff.git.lfs import pointer_in
from onnxdiff.git.repository import Repository


class Pair(NamedTuple):
    """A model's path at the revision and now. One is empty for a new or a deleted model."""

    old: str
    new: str

    @property
    def path(self) -> str:
        return self.new or self.old


def is_covered(config: Config, root: Path, path: str) -> bool:
    """Whether a file, by its path from the repository's root, is a model to check."""
    prefix = _prefix_of(config.folder, root)
    return path.startswith(prefix) and config.covers(path.removeprefix(prefix))


@cache
def _prefix_of(folder: Path, root: Path) -> str:
    if not folder.is_relative_to(root):
        raise InputError(f"{folder}: the configuration there lies outside the repository at {root}")
    return "".join(f"{part}/" for part in folder.relative_to(root).parts)


class Changes:
    def __init__(self, base: Tree, current: Checkout, config: Config) -> None:
        self.base, self.current, self.config = base, current, config
        self._key = uuid.uuid4()
        self._prefix = _prefix_of(config.folder, current.repository.root)
        covers = partial(is_covered, config, current.repository.root)
        if config.models and not current.staged:
            untracked = current.repository.records("ls-files", "--others", "--exclude-standard")
            current.include([path for path in untracked if covers(path) and path[-1] != "/"])
        self._old, self._new = (list(filter(covers, tree.files)) for tree in (base, current))
        self._require_matches()

    def __reduce__(self) -> tuple[Any, ...]:
        """It lists every file of two trees, so a worker asks git itself, once for all of its jobs."""
        base, current = self.base, self.current
        sides = base.commit, base.revision, current.staged, current.commit
        return _reopened, (self._key, current.repository.root, self.config, *sides)

    def relative(self, path: str) -> str:
        """From the configuration's folder, as its patterns are."""
        return path.removeprefix(self._prefix)

    def _require_matches(self) -> None:
        """A mistyped glob would let everything pass."""
        files = [
            self.relative(p) for p in (*self.current.files, *self.base.files) if p.startswith(self._prefix)
        ]
        for pattern in self.config.models or ():
            if not any(map(pattern.names_model, files)):
                raise self._unmatched("models", pattern, files)
        models = [self.relative(path) for path in (*self._old, *self._new)]
        for pattern in (each for run in self.config.runs for each in run.paths):
            if pattern.text != "**" and not any(map(pattern.matches, models)):
                raise self._unmatched("run.paths", pattern, models)

    def _unmatched(self, key: str, pattern: Pattern, files: list[str]) -> InputError:
        problem = f"{self.config.file}: {key}: {pattern.text!r} matches no model"
        if any(map((deeper := Pattern(f"**/{pattern.text}")).names_model, files)):
            return InputError(f"{problem}; did you mean {deeper.text!r}?")
        if on_disk := next(self.config.on_disk(pattern), None):
            return InputError(
                f"{problem} that is checked: {on_disk} is left out, or is not in this repository"
            )
        return InputError(problem)

    def pairs(self) -> list[Pair]:
        old, new = set(self._old), set(self._new)
        moves = dict(self._moves(sorted(old - new), sorted(new - old)))
        pairs = [Pair(path if path in old else moves.get(path, ""), path) for path in new]
        pairs += [Pair(path, "") for path in old - new - {*moves.values()}]
        return sorted(pairs, key=lambda pair: pair.path)

    def _moves(self, gone: list[str], come: list[str]) -> Iterator[tuple[str, str]]:
        """New and old paths: of equal files, and then of those that git finds similar."""
        by_content = defaultdict(list)
        for path in gone:
            by_content[self.base.content_id(path)].append(path)
        unpaired = []
        for path in come if gone else ():
            if twins := by_content[self.current.content_id(path)]:
                twin = min(twins, key=lambda each: posixpath.basename(each) != posixpath.basename(path))
                twins.remove(twin)
                yield path, twin
            else:
                unpaired.append(path)
        if unpaired and (left := [path for paths in by_content.values() for path in paths]):
            yield from self._similar(left, unpaired)

    def _similar(self, gone: list[str], come: list[str]) -> Iterator[tuple[str, str]]:
        """git is shown copies, as in the repository it would see LFS pointers, and no untracked file."""
        with scratch_folder("") as folder:
            for name, tree, paths in (("old", self.base, gone), ("new", self.current, come)):
                (folder / name).mkdir()
                for path in filterfalse(tree.absence, paths):
                    # What is not to be had stays unpaired, and so counts as deleted or unchecked.
                    with suppress(RunError):
                        tree.write({path: folder / name / path})
            options = "--no-index", "--name-status", "--find-renames", "--diff-filter=R"
            fields = Repository(folder).records("diff", *options, "old", "new", highest_exit=1)
        for old, new in zip(fields[1::3], fields[2::3], strict=True):
            yield new.removeprefix("new/"), old.removeprefix("old/")

    def is_unchanged(self, pair: Pair) -> bool:
        """Whether the model and its external data are byte for byte the same."""
        if self.base.content_id(pair.old) != self.current.content_id(pair.new):
            return False
        is_pointer = not self.current.staged and pointer_in(self.current.repository.root / pair.new)
        if (
            pair.old == pair.new
            and posixpath.dirname(pair.new) not in self.touched_folders
            and not is_pointer
        ):
            return True
        with self.current.checked_out(pair.new) as file:
            locations = data_locations(file)
        return all(
            self.base.content_id(beside(pair.old, each)) == self.current.content_id(beside(pair.new, each))
            for each in locations
        )

    @cached_property
    def _differing(self) -> set[str]:
        return {path for path, _ in self.base.entries.items() ^ self.current.entries.items()}

    @cached_property
    def touched_folders(self) -> set[str]:
        """Those with a change, at any depth, that could be to a model's data."""
        paths = self._differing - {*self._old, *self._new}
        reached = paths | folders_around(paths)
        linked = {link for link in self.current.links if self.current.resolve(link) in reached}
        return folders_around(paths | linked)

    def changed_submodules(self) -> list[str]:
        changed = (path for path in self._differing if path.startswith(self._prefix))
        return sorted(path for path in changed if self.current.entries.get(path, ("",))[0] == SUBMODULE)


_REOPENED: dict[uuid.UUID, Changes] = {}


def _reopened(
    key: uuid.UUID, root: Path, config: Config, base: str, revision: str, staged: bool, commit: str
) -> Changes:
    if not (changes := _REOPENED.get(key)):
        repository = Repository(root, keeps_readers=True)
        current = Checkout(repository, staged=staged, commit=commit)
        changes = Changes(Tree.of_commit(repository, base, revision), current, config)
        for earlier in list(_REOPENED):
            if ended := _REOPENED.pop(earlier, None):
                ended.current.repository.close()
        _REOPENED[key] = changes
    return changes
