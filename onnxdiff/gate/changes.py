"""Which models a change touches, told from git's ids without opening the models."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from onnxdiff.errors import InputError
from onnxdiff.gate.config import Config
from onnxdiff.gate.patterns import Pattern
from onnxdiff.operands.data_files import data_locations
from onnxdiff.operands.lfs import pointer_in
from onnxdiff.operands.trees import SUBMODULE, Checkout, Tree, beside


class Pair(NamedTuple):
    """A model's path at the revision and now. One is empty for a new or a deleted model."""

    old: str
    new: str

    @property
    def path(self) -> str:
        return self.new or self.old


class Changes:
    def __init__(self, base: Tree, current: Checkout, config: Config) -> None:
        self.base, self.current, self._config = base, current, config
        root = current.repository.root
        if not config.folder.is_relative_to(root):
            raise InputError(f"{config.file}: it lies outside the repository at {root}")
        self._prefix = "".join(f"{part}/" for part in config.folder.relative_to(root).parts)
        if config.models and not current.staged:
            untracked = current.repository.records("ls-files", "--others", "--exclude-standard")
            current.include([path for path in untracked if self._covers(path) and path[-1] != "/"])
        self._old, self._new = (
            [path for path in tree.files if self._covers(path)] for tree in (base, current)
        )
        self._require_matches()

    def _covers(self, path: str) -> bool:
        return path.startswith(self._prefix) and self._config.covers(self.relative(path))

    def relative(self, path: str) -> str:
        """From the configuration's folder, as its patterns are."""
        return path.removeprefix(self._prefix)

    def _require_matches(self) -> None:
        """A mistyped glob would let everything pass."""
        files = [
            self.relative(p) for p in (*self.current.files, *self.base.files) if p.startswith(self._prefix)
        ]
        for pattern in self._config.models or ():
            if not any(map(pattern.names_model, files)):
                raise self._unmatched("models", pattern, files)
        models = [self.relative(path) for path in (*self._old, *self._new)]
        for pattern in (each for run in self._config.runs for each in run.paths):
            if pattern.text != "**" and not any(map(pattern.matches, models)):
                raise self._unmatched("run.paths", pattern, models)

    def _unmatched(self, key: str, pattern: Pattern, files: list[str]) -> InputError:
        problem = f"{self._config.file}: {key}: {pattern.text!r} matches no model"
        if any(map((deeper := Pattern(f"**/{pattern.text}")).names_model, files)):
            return InputError(f"{problem}; did you mean {deeper.text!r}?")
        if on_disk := next(self._config.on_disk(pattern), None):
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
            options = [
                "--name-status",
                "--find-renames",
                "--diff-filter=R",
                *["--cached"] * self.current.staged,
            ]
            fields = self.current.repository.records(
                "diff-index", *options, self.base.commit, "--", *left, *unpaired
            )
            yield from zip(fields[2::3], fields[1::3], strict=True)

    def is_unchanged(self, pair: Pair) -> bool:
        """Whether the model and its external data are byte for byte the same."""
        if self.base.content_id(pair.old) != self.current.content_id(pair.new):
            return False
        is_pointer = not self.current.staged and pointer_in(self.current.repository.root / pair.new)
        if (
            pair.old == pair.new
            and posixpath.dirname(pair.new) not in self._touched_folders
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
    def _touched_folders(self) -> set[str]:
        """Those with a change, at any depth, that could be to a model's data."""
        paths = self._differing - {*self._old, *self._new}
        reached = paths | _folders_around(paths)
        linked = {link for link in self.current.links if self.current.resolve(link) in reached}
        return _folders_around(paths | linked)

    def changed_submodules(self) -> list[str]:
        changed = (path for path in self._differing if path.startswith(self._prefix))
        return sorted(path for path in changed if self.current.entries.get(path, ("",))[0] == SUBMODULE)


def _folders_around(paths: set[str]) -> set[str]:
    return {"/".join(parent.parts) for path in paths for parent in PurePosixPath(path).parents}
