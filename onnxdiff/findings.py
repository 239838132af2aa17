"""The frozen records that every command reports with."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

REPORT_FORMAT = 1


class Area(StrEnum):
    INTERFACE = "interface"
    OPSET = "opset"
    GRAPH = "graph"
    WEIGHTS = "weights"
    BEHAVIOR = "behavior"
    SCHEMA = "schema"
    SOURCE = "source"
    COSMETIC = "cosmetic"


class Severity(StrEnum):
    BREAKING = "breaking"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        """0 for the most severe."""
        return list(Severity).index(self)


class Outcome(IntEnum):
    """A command's result. The value is its exit code."""

    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    UNDECIDED = 3


@dataclass(frozen=True, slots=True)
class Finding:
    """One fact about one edit. `old`, `new` and `details` hold plain JSON values."""

    rule: str
    area: Area
    severity: Severity
    subject: str
    where: str
    message: str
    old: Any = None
    new: Any = None
    group: str = ""
    """Findings with the same group read as one line: the count, "x", then this text. A text that starts
    with "# " is a sentence, and has the count in the place of the "#"."""
    file: str = ""
    """The model or snapshot that it is about, in reports that cover several."""
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def is_cosmetic(self) -> bool:
        """Such a finding fails no gate, and is the first to be left off a screen."""
        return self.area is Area.COSMETIC and self.severity is Severity.INFO

    def to_dict(self) -> dict[str, Any]:
        return _strict_json({name: getattr(self, name) for name in self.__slots__})


@dataclass(frozen=True, slots=True)
class Rule:
    """A kind of finding."""

    id: str
    area: Area
    severity: Severity
    explanation: str
    remedy: str
    undecided: bool = False
    """It says that something could not be checked, so a report that holds it is never a pass."""

    def finding(
        self, subject: str, where: str, message: str, *, severity: Severity | None = None, **rest: Any
    ) -> Finding:
        """A finding of this rule; `rest` are the optional fields of `Finding`."""
        return Finding(self.id, self.area, severity or self.severity, subject, where, message, **rest)


class Placement(StrEnum):
    """Where the formats that are short of room put a table."""

    FIRST = "first"
    LAST = "last"
    VERBOSE = "verbose"
    """Only with --verbose: another table gives the better answer."""


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of text, the most important first, since short formats show only the top."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    placement: Placement = Placement.LAST


@dataclass(frozen=True, slots=True)
class Report:
    """What a command found. Every format is rendered from this alone."""

    kind: str
    """What produced it, such as `models`, `releases`, `conversion` or `check`."""
    title: str
    outcome: Outcome
    verdict: str
    """The answer in one sentence."""
    findings: tuple[Finding, ...] = ()
    """Within one area and severity, the most important first."""
    summary: Mapping[str, str] = field(default_factory=dict)
    """One short line per label, shown under the verdict. Comparisons label by area."""
    tables: tuple[Table, ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    """Figures for programs and charts, as plain JSON values."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": REPORT_FORMAT,
            "kind": self.kind,
            "title": self.title,
            "exit_code": int(self.outcome),
            "verdict": self.verdict,
            "summary": dict(self.summary),
            "findings": [finding.to_dict() for finding in self.findings],
            "tables": [
                {"title": table.title, "columns": list(table.columns), "rows": list(map(list, table.rows))}
                for table in self.tables
            ],
            "data": _strict_json(self.data),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)


def _strict_json(value: Any) -> Any:
    """JSON has no NaN, infinity or bytes, so those are spelled as strings."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _strict_json(item) for key, item in value.items()}
    return value
