"""Files added, removed and changed between two packages. Changes of style are only counted."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from onnxdiff.findings import Finding, Severity, Table
from onnxdiff.releases.contents.c_source import same_tokens
from onnxdiff.releases.contents.components import (
    COMPILED,
    COMPONENTS,
    KERNELS,
    PACKAGING,
    Component,
    KernelNames,
    component_of,
)
from onnxdiff.releases.contents.python_source import imported_modules, same_program
from onnxdiff.releases.packages import Package
from onnxdiff.rules import source_files as rules
from onnxdiff.util import progress
from onnxdiff.util.gc import gc_enabled
from onnxdiff.util.wording import counted, listed

MAX_SOURCE_BYTES = 2**20
"""Larger files are compared as bytes and have no hunks. onnx's largest source file is a third of this."""


class Status(StrEnum):
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    RESTYLED = "style only"


_RULES = {
    Status.CHANGED: rules.FILE_CHANGED,
    Status.ADDED: rules.FILE_ADDED,
    Status.REMOVED: rules.FILE_REMOVED,
}
_PLURAL_VERBS = {Status.CHANGED: "change", Status.ADDED: "are added", Status.REMOVED: "are removed"}


@dataclass(frozen=True)
class FileChange:
    path: str
    status: Status
    component: Component
    old: bytes
    new: bytes


class _Hunks(Mapping[str, str]):
    """A finding's details. Diffing the text takes longer than all the rest, so it waits to be asked for."""

    def __init__(self, change: FileChange) -> None:
        self._change = change

    @cached_property
    def _text(self) -> str:
        change = self._change
        if not _is_text(change.old) or not _is_text(change.new):
            return ""
        old, new = (side.decode(errors="replace").splitlines() for side in (change.old, change.new))
        return "\n".join(difflib.unified_diff(old, new, f"a/{change.path}", f"b/{change.path}", lineterm=""))

    def __getitem__(self, key: str) -> str:
        if key != "hunks":
            raise KeyError(key)
        return self._text

    def __iter__(self) -> Iterator[str]:
        yield "hunks"

    def __len__(self) -> int:
        return 1


def file_changes(old: Package, new: Package, paths: Collection[str]) -> list[FileChange]:
    changes = []
    with progress.task("Comparing files", len(paths)) as advance, gc_enabled(False):
        for path in sorted(paths):
            if not old.shares_stored_file(new, path):
                was, now = (package.read(path) if path in package.names else None for package in (old, new))
                if was != now and component_of(path) is not PACKAGING:
                    changes.append(_change(path, was, now))
            advance(1)
    return changes


def kernel_files(package: Package, op_types: Collection[str]) -> set[str]:
    """The reference kernels of these operators, with the files among the kernels that they import."""
    names = KernelNames(op_types)
    pending = [path for path in package.names if names.operator_of(path)]
    found = set(pending)
    while pending:
        path = pending.pop()
        for target in imported_modules(path, package.read(path)):
            modules = {f"{module.replace('.', '/')}.py" for module in (target, target.rpartition(".")[0])}
            helpers = {
                each for each in modules - found if each in package.names and component_of(each) is KERNELS
            }
            found |= helpers
            pending += helpers
    return found


def _change(path: str, old: bytes | None, new: bytes | None) -> FileChange:
    component = component_of(path)
    was, now = (_with_lf(side or b"") for side in (old, new))
    if old is None or new is None:
        status = Status.ADDED if old is None else Status.REMOVED
    elif not component.is_itemised and not path.endswith((".py", ".pyi", ".json", ".md")):
        status = Status.CHANGED  # In a serialised tensor, a carriage return is data.
    else:
        status = Status.RESTYLED if was == now or _is_restyled(path, was, now) else Status.CHANGED
    return FileChange(path, status, component, was, now)


def _is_text(content: bytes) -> bool:
    return len(content) <= MAX_SOURCE_BYTES and b"\0" not in content


def _with_lf(content: bytes) -> bytes:
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")


def _is_restyled(path: str, old: bytes, new: bytes) -> bool:
    if not _is_text(old) or not _is_text(new):
        return False
    if path.endswith((".py", ".pyi")):
        return same_program(path, old, new)
    return path.endswith((".cc", ".cpp", ".c", ".h", ".proto", ".proto3")) and same_tokens(old, new)


def file_findings(changes: list[FileChange], kernels: KernelNames) -> Iterator[Finding]:
    real = _by_component([change for change in changes if change.status is not Status.RESTYLED])
    for component, members in real.items():
        if component.is_itemised:
            yield from (_file_finding(change, kernels.operator_of(change.path)) for change in members)
        else:
            yield _bulk_finding(component, members)
    if restyled := sum(change.status is Status.RESTYLED for change in changes):
        message = (
            f"Only comments, layout, imports, annotations or line ends differ in {counted(restyled, 'file')}."
        )
        yield rules.FILES_RESTYLED.finding("files", "", message, details={"count": restyled})


def _file_finding(change: FileChange, op_type: str | None) -> Finding:
    status, name = change.status, change.component.name
    verb = "changes" if status is Status.CHANGED else f"is {status}"
    finding = _RULES[status].finding(
        change.path,
        change.path,
        f"{change.path} {verb}.",
        group=f"# files of the {name} {_PLURAL_VERBS[status]}",
        details=_Hunks(change),
    )
    if op_type is None:
        is_shared_by_kernels = change.component is KERNELS and status is Status.CHANGED
        return replace(finding, severity=Severity.WARNING) if is_shared_by_kernels else finding
    return (rules.KERNEL_CHANGED if status is Status.CHANGED else _RULES[status]).finding(
        op_type,
        change.path,
        f"The reference kernel of {op_type} {verb}.",
        group=f"# reference kernels {_PLURAL_VERBS[status]}",
        details=finding.details,
    )


def _bulk_finding(component: Component, changes: list[FileChange]) -> Finding:
    paths = {status: [each.path for each in changes if each.status is status] for status in _RULES}
    counts = listed(f"{len(each):,} {status}" for status, each in paths.items() if each)
    # A build for another Python or platform has other file names, so counts would mislead.
    message = (
        "The compiled code differs." if component is COMPILED else f"Files of the {component.name}: {counts}."
    )
    return rules.BUILT_FILES_CHANGED.finding(component.name, component.name, message, details=paths)


def component_table(changes: list[FileChange]) -> Table:
    rows = []
    for component, members in _by_component(changes).items():
        counts = Counter(change.status for change in members)
        rows.append((component.name, *(f"{counts[status]:,}" for status in Status)))
    return Table("Files by component", ("component", *Status), tuple(rows))


def _by_component(changes: list[FileChange]) -> dict[Component, list[FileChange]]:
    members = defaultdict(list)
    for change in changes:
        members[change.component].append(change)
    order = sorted(COMPONENTS, key=lambda component: not component.is_itemised)
    return {component: members[component] for component in order if component in members}
