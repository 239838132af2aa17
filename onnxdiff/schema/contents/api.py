"""Breaks in onnx's public Python API, which griffe finds without importing it."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxdiff.findings import Finding, Severity
from onnxdiff.rules import sources as rules
from onnxdiff.schema.contents.files import MAX_SOURCE_BYTES
from onnxdiff.schema.packages import Package

if TYPE_CHECKING:
    import griffe

# Kernels, test cases and scripts are no API, and the protobuf definitions speak for their bindings.
_PUBLIC_MODULE = re.compile(
    r"onnx/(?!reference/ops/.|backend/(test/(case|data|report)|sample)/|(test|examples|fuzz)/)"
    r"(?!.*(_pb2?|/gen_\w+|/cmd_tools|/stat_coverage)\.).*\.pyi?"
)
_BINDINGS = re.compile(r"_pb2?\b")
_BREAKS = {
    "OBJECT_REMOVED": "is removed",
    "OBJECT_CHANGED_KIND": "changes from {old.value} to {new.value}",
    "PARAMETER_REMOVED": "loses the parameter {old.name}",
    "PARAMETER_MOVED": "moves the parameter {old.name}",
    "PARAMETER_CHANGED_KIND": "makes the parameter {old.name} {new.kind.value}",
    "PARAMETER_CHANGED_REQUIRED": "makes the parameter {old.name} required",
    "PARAMETER_ADDED_REQUIRED": "gains the required parameter {new.name}",
}
_RISKS = {
    "PARAMETER_CHANGED_DEFAULT": "changes the default of {old.name} from {old.default} to {new.default}",
    "CLASS_REMOVED_BASE": "loses a base class",
}


def is_public_module(path: str) -> bool:
    return bool(_PUBLIC_MODULE.fullmatch(path))


def api_findings(old: Package, new: Package) -> Iterator[Finding]:
    """One finding for each object that breaks."""
    if not all("onnx/__init__.py" in package.names for package in (old, new)):
        return
    import griffe

    try:
        breakages = list(griffe.find_breaking_changes(_load(old), _load(new)))
    except (griffe.GriffeError, SyntaxError, RecursionError) as error:
        yield rules.API_UNREAD.finding(
            "onnx", "onnx/__init__.py", f"The Python API was not compared: {error}"
        )
        return
    phrases: dict[str, dict[str, bool]] = {}
    for breakage in breakages:
        template = (_BREAKS | _RISKS).get(breakage.kind.name)
        if template and not _is_binding(breakage.obj):
            phrase = template.format(old=breakage.old_value, new=breakage.new_value)
            phrases.setdefault(breakage.obj.path, {})[phrase] = breakage.kind.name in _BREAKS
    for path, breaks in sorted(phrases.items()):
        is_removed = _BREAKS["OBJECT_REMOVED"] in breaks
        yield rules.API_BROKEN.finding(
            path,
            path,
            f"{path} {'; '.join(breaks)}.",
            severity=None if any(breaks.values()) else Severity.WARNING,
            group=f"public Python name {'is removed' if is_removed else 'changes its signature'}",
        )


def _is_binding(member: Any) -> bool:
    """The bindings are not read, so what a star import takes from them would seem to be gone."""
    return bool(member.is_alias and _BINDINGS.search(member.target_path))


def _load(package: Package) -> griffe.Object | griffe.Alias:
    import griffe

    # With no handler, logging would print griffe's remarks on modules that it cannot parse.
    logging.getLogger("griffe").addHandler(_SILENCE)
    paths = [
        path
        for path in filter(is_public_module, package.names)
        if len(package.read(path)) <= MAX_SOURCE_BYTES
    ]
    with package.unpacked(paths) as folder, warnings.catch_warnings(action="ignore"):
        return griffe.load(Path(folder, "onnx"), allow_inspection=False, store_source=False)


_SILENCE = logging.NullHandler()
