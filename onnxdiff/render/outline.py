"""What the formats share: findings grouped and put in order, and the words around them."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from onnxdiff.findings import Area, Finding, Outcome, Report, Severity
from onnxdiff.rules.models import ERROR_GROWS, FIRST_DIVERGENCE
from onnxdiff.util.wording import counted

_SEVERITY_ORDER = {severity: severity.rank for severity in Severity}
_AREA_ORDER = {area: index for index, area in enumerate(Area)}
_BY_POSITION = (FIRST_DIVERGENCE.id, ERROR_GROWS.id)
_NUMBER = re.compile(r"([-+]?(\d[\d,.]*(e[-+]?\d+)?|inf|nan) ?%?)?|-")


@dataclass(frozen=True, slots=True)
class Entry:
    """One line of a report: a finding, or all the findings of a group."""

    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def is_group(self) -> bool:
        return len(self.findings) > 1

    @property
    def text(self) -> str:
        if not self.is_group:
            return self.first.message
        count, group = f"{len(self.findings):,}", self.first.group
        return count + group[1:] if group.startswith("# ") else f"{count} x {group}"

    @property
    def place(self) -> str:
        """Where it is, as far as the text does not say so itself."""
        if self.is_group:
            files = {finding.file for finding in self.findings}
            return self.first.file if len(files) == 1 else counted(len(files), "file")
        return place(self.first)

    @property
    def sentence(self) -> str:
        return _located(self.place, self.text)

    def members(self, most: int | None = None) -> list[str]:
        """A line for each finding of a group."""
        findings = self.findings if self.is_group else []
        lines = [_located(place(finding), finding.message) for finding in findings[:most]]
        return _noting_the_rest(lines, len(findings), "finding")


@dataclass(frozen=True, slots=True)
class Section:
    """The entries of one area, the most severe first."""

    area: Area
    entries: list[Entry]

    @property
    def count(self) -> int:
        return count_findings(self.entries)

    @property
    def severity(self) -> Severity:
        return self.entries[0].first.severity


def sections(findings: Iterable[Finding]) -> list[Section]:
    """One section per area that has findings, the most severe first."""
    by_area: dict[Area, list[Entry]] = defaultdict(list)
    groups: dict[tuple[Area, Severity, str], Entry] = {}
    for finding in sorted(findings, key=lambda finding: _SEVERITY_ORDER[finding.severity]):
        key = finding.area, finding.severity, finding.group
        if finding.group and key in groups:
            groups[key].findings.append(finding)
        else:
            groups[key] = Entry([finding])
            by_area[finding.area].append(groups[key])
    return sorted(
        (Section(area, entries) for area, entries in by_area.items()),
        key=lambda section: (section.severity.rank, _AREA_ORDER[section.area]),
    )


def in_brief(findings: Sequence[Finding]) -> list[Finding]:
    """Without those that name a place by its position in the graph, where a culprit has been found."""
    blamed = {finding.file for finding in findings if "culprit" in finding.details}
    return [f for f in findings if not (f.file in blamed and f.rule in _BY_POSITION)]


def by_importance(all_sections: Sequence[Section]) -> list[Entry]:
    """An order whose every prefix is fair: each area's first, then by severity with the areas in turn."""
    turns = zip_longest(*(section.entries[1:] for section in all_sections))
    rest = sorted(
        filter(None, chain.from_iterable(turns)),
        key=lambda entry: (_SEVERITY_ORDER[entry.first.severity], entry.first.area is Area.COSMETIC),
    )
    return [section.entries[0] for section in all_sections] + rest


def foremost(report: Report, most: int | None) -> tuple[list[Entry], str]:
    """The most important entries, and a note on the findings that they leave out."""
    shown = by_importance(sections(report.findings if most is None else in_brief(report.findings)))[:most]
    return shown, left_out_note([("finding", len(report.findings) - count_findings(shown))])


def tone(report: Report) -> str:
    """How the verdict should look. Differences that break nothing and fail no gate are not an alarm."""
    if report.outcome is Outcome.PASSED:
        return "passed"
    if report.outcome is Outcome.UNDECIDED:
        return "undecided"
    breaks = any(finding.severity is Severity.BREAKING for finding in report.findings)
    return "failed" if breaks or not report.findings or "fail_on" in report.data else "different"


def count_findings(entries: Iterable[Entry]) -> int:
    return sum(len(entry.findings) for entry in entries)


def left_out(counts: Iterable[tuple[str, int]]) -> str:
    """Counts by noun, added up: "3 findings and 1 row". Empty when they are all zero."""
    totals: Counter[str] = Counter()
    for noun, count in counts:
        totals[noun] += count
    return " and ".join(counted(count, noun) for noun, count in sorted(totals.items()) if count)


def left_out_note(counts: Iterable[tuple[str, int]]) -> str:
    """`left_out` as a sentence, for the formats that --verbose completes."""
    return f"{missing} left out; --verbose shows everything." if (missing := left_out(counts)) else ""


def full_place(finding: Finding) -> str:
    return _located(finding.file, finding.where or finding.subject)


def _located(where: str, text: str) -> str:
    return f"{where}: {text}" if where else text


def place(finding: Finding) -> str:
    """The file and the path in it, each left out when the message already names it."""
    parts = dict.fromkeys((finding.file, finding.where))
    return ": ".join(part for part in parts if part and not _names(finding.message, part))


def _names(message: str, name: str) -> bool:
    # A name of a letter or two turns up inside other words.
    before, found, after = message.partition(name)
    return bool(found) and before[-1:] in " '(" and after.removeprefix(".")[:1] in " '),:;"


def values(finding: Finding) -> Iterator[tuple[str, str]]:
    """The old and the new value as text, where there are any."""
    for label, value in (("old", finding.old), ("new", finding.new)):
        if value is not None:
            yield label, _as_text(value)


def numeric_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[bool]:
    """Which columns of a table hold numbers, and so line up on the right."""
    return [all(_NUMBER.fullmatch(row[index]) for row in rows) for index in range(len(names))]


def hunk_lines(finding: Finding, most: int | None = None) -> list[str]:
    """The lines of a source finding's unified diff."""
    hunks = finding.details.get("hunks")
    lines = hunks.expandtabs(4).removesuffix("\n").split("\n") if hunks else []
    return _noting_the_rest(lines[:most], len(lines), "line")


def _noting_the_rest(lines: list[str], total: int, noun: str) -> list[str]:
    return lines if len(lines) == total else [*lines, f"... {counted(total - len(lines), noun)} left out"]


def _as_text(value: Any) -> str:
    value = _plain(value) if isinstance(value, bytes) else value
    return (
        value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False, default=_plain)
    )


def _plain(value: Any) -> Any:
    """protobuf hands over as bytes a doc string that is not UTF-8."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else dict(value)
