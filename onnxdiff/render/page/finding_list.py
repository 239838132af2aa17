"""Every finding with its details, and the order in which a page that is too large loses those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnxdiff.findings import Finding
from onnxdiff.render import outline
from onnxdiff.render.page.models import Places
from onnxdiff.rules.models import NAMES_CHANGED, VALUE_INFO_CHANGED
from onnxdiff.util.wording import counted

LEVELS = ("breaking", "warning", "info", "cosmetic")
_MOST_HUNK_LINES = 120
_MOST_ROWS = 500
_EXAMPLE_COLUMNS = {NAMES_CHANGED.id: ["old", "new"], VALUE_INFO_CHANGED.id: ["value", "old", "new"]}

Record = dict[str, Any]


def level_of(finding: Finding) -> str:
    """Verdicts count cosmetic findings apart from the others of their severity."""
    return "cosmetic" if finding.is_cosmetic else finding.severity.value


def entry_records(
    entries: Sequence[outline.Entry], places: Mapping[str, Places], verbose: bool
) -> list[Record]:
    return [
        {
            "level": level_of(entry.first),
            "area": entry.first.area.value,
            "group": entry.first.group if entry.is_group else "",
            "findings": [_record(finding, places.get(finding.file), verbose) for finding in entry.findings],
        }
        for entry in entries
    ]


def _record(finding: Finding, places: Places | None, verbose: bool) -> Record:
    record = {
        "rule": finding.rule,
        "subject": finding.subject,
        "where": finding.where,
        "file": finding.file,
        "message": finding.message,
        "nodes": places and places.of_finding(finding),
        "opsets": finding.details.get("opsets"),
        "table": _table(finding, None if verbose else _MOST_ROWS),
        "hunks": outline.hunk_lines(finding, None if verbose else _MOST_HUNK_LINES),
    }
    return {key: value for key, value in record.items() if value}


def _table(finding: Finding, most: int | None) -> Record | None:
    """The old value beside the new one. A cell is a list of lines."""
    examples = finding.details.get("examples")
    rows: Sequence[Sequence[Any]]
    if examples and finding.rule in _EXAMPLE_COLUMNS:
        columns, rows, count = _EXAMPLE_COLUMNS[finding.rule], examples, finding.details["count"]
    elif not (sides := {k: v for k, v in (("old", finding.old), ("new", finding.new)) if v is not None}):
        return None
    elif all(isinstance(value, Mapping) for value in sides.values()):
        keys = dict.fromkeys(key for value in sides.values() for key in value)
        rows = [[key, *(value.get(key) for value in sides.values())] for key in keys]
        columns, count = ["", *sides], len(rows)
    else:
        columns, rows, count = list(sides), [list(sides.values())], 1
    shown = [[_lines(cell) for cell in row] for row in rows[:most]]
    return {"columns": columns, "rows": shown, "count": count}


def _lines(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}: {_text(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple) and not all(isinstance(item, int | float) for item in value):
        return [_text(item) for item in value]
    return [] if value is None else [_text(value)]


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(_lines(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    return str(value) or "(empty)"


def cuts(entries: Sequence[Record]) -> Iterator[str]:
    """Details go first, then the sentences of a group's members. A finding always keeps its name."""
    for keys, what, groups_only in (
        (("table", "hunks"), "details", False),
        (("message",), "sentences", True),
    ):
        for level in reversed(LEVELS):
            chosen = (e for e in entries if e["level"] == level and (e["group"] or not groups_only))
            holding = [found for entry in chosen for found in entry["findings"] if found.keys() & keys]
            for found in holding:
                found["cut"] = True
                for key in keys:
                    found.pop(key, None)
            if holding:
                yield f"the {what} of {counted(len(holding), f'{level} finding')}"
