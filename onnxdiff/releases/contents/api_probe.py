"""Writes the breaks between two copies of the onnx package as JSON. Usage: api_probe.py OLD NEW OUTPUT

griffe reads the sources and imports nothing. This runs as a script, on another core than the file diff.
"""

from __future__ import annotations

import gc
import json
import re
import sys
from pathlib import Path
from typing import Any

import griffe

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


def _is_harmless(breakage: Any) -> bool:
    old, new = breakage.old_value, breakage.new_value
    if breakage.kind.name == "CLASS_REMOVED_BASE":
        return _paths(old) - _paths(breakage.obj.bases) <= {"object"}
    if breakage.kind.name == "PARAMETER_CHANGED_DEFAULT":
        return has_same_default(old, new)
    return is_from_protobuf(breakage.obj)


def has_same_default(old: Any, new: Any) -> bool:
    """A constant is the same however it is imported."""
    defaults = [each.default for each in (old, new)]
    if all(isinstance(each, griffe.ExprName | griffe.ExprAttribute) for each in defaults):
        names = [path.split(".") for path in _paths(defaults)]
        return len({(name[0], name[-1]) for name in names}) == 1 and (
            len(names) == 1 or names[0][-1].isupper()
        )
    return str(defaults[0]) == str(defaults[1])


def is_from_protobuf(member: Any) -> bool:
    """The bindings are not read, so what a star import takes from them would seem to be gone."""
    return bool(member.is_alias and re.search(r"_pb2?\b", member.target_path))


def read_api(root: str | Path) -> Any:
    return griffe.load(Path(root, "onnx"), allow_inspection=False, store_source=False)


def _paths(expressions: Any) -> set[str]:
    return {getattr(each, "canonical_path", each) for each in expressions}


def main() -> None:
    gc.disable()
    old, new = map(read_api, sys.argv[1:3])
    phrases: dict[str, dict[str, bool]] = {}
    for breakage in griffe.find_breaking_changes(old, new):
        template = (_BREAKS | _RISKS).get(breakage.kind.name)
        if template and not _is_harmless(breakage):
            phrase = template.format(old=breakage.old_value, new=breakage.new_value)
            phrases.setdefault(breakage.obj.path, {})[phrase] = breakage.kind.name in _BREAKS
    Path(sys.argv[3]).write_text(json.dumps(phrases), "utf-8")


if __name__ == "__main__":
    main()
