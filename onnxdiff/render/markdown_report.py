"""A pull request comment: the verdict, then a collapsible part for each area and table."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from onnxdiff.findings import Finding, Placement, Report, Severity, Table
from onnxdiff.render import outline
from onnxdiff.render.escaping import clip, printable
from onnxdiff.util.wording import counted

# GitHub refuses a comment over 65,536 characters. Bytes are never fewer; the rest is for the footer.
LIMIT_BYTES = 65_000
_LONGEST_TEXT = 600
_MOST_HUNK_LINES = 60

_MARKS = {
    "passed": "\N{WHITE HEAVY CHECK MARK}",
    "different": "\N{LARGE ORANGE DIAMOND}",
    "undecided": "\N{BLACK QUESTION MARK ORNAMENT}",
    "failed": "\N{CROSS MARK}",
}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "[]*~!"}
    | {char: f"&#{ord(char)};" for char in "\\`|"}
    | {"&": "&amp;", "<": "&lt;"}
)
_WORD = re.compile(r"([\w@#$:/.+-]*[\w@#$/]:?)")
# After parsing, GitHub turns these into mentions, links, emoji and formulas, everywhere but in code.
_ACTIVE = re.compile(r"[_@#$]|:.|www\.|\bgh-\d", re.IGNORECASE)


def escaped(text: str) -> str:
    """Markdown that shows as this text, anywhere but at the start of a line."""
    pieces = _WORD.split(printable(text))
    return "".join(
        f"`{piece}`" if index % 2 and _ACTIVE.search(piece) else piece.translate(_ESCAPES)
        for index, piece in enumerate(pieces)
    )


def _short(text: str) -> str:
    return escaped(clip(text, _LONGEST_TEXT))


@dataclass(slots=True)
class _Part:
    """A stretch of the comment, whose items are taken while there is room."""

    opening: str
    items: Iterator[tuple[str, int]]
    """Each with the findings or rows that it stands for."""
    closing: str
    noun: str
    left_out: int
    taken: list[str] = field(default_factory=list)


def render(report: Report, verbose: bool) -> str:
    mark = _MARKS[outline.tone(report)]
    head = f"### {mark} {_short(report.verdict)}\n\n**onnxdiff** {_short(report.title)}\n"
    parts = list(_parts(report, verbose))
    _fill(parts, LIMIT_BYTES - len(head.encode()))
    body = "".join(part.opening + "".join(part.taken) + part.closing for part in parts if part.taken)
    missing = outline.left_out((part.noun, part.left_out) for part in parts)
    footer = f"\n{missing} left out to fit a comment; `--format json` has everything.\n" if missing else ""
    return head + body + footer


def _fill(parts: list[_Part], room: int) -> None:
    """The parts take an item each in turn, so that no area crowds another out."""
    while parts:
        unfinished = []
        for part in parts:
            text, stands_for = next(part.items, ("", 0))
            size = len((text if part.taken else part.opening + text + part.closing).encode())
            if text and size <= room:
                room -= size
                part.taken.append(text)
                part.left_out -= stands_for
                unfinished.append(part)
        parts = unfinished


def _parts(report: Report, verbose: bool) -> Iterator[_Part]:
    yield from (_table(table, is_open=True) for table in report.tables if table.placement is Placement.FIRST)
    lines = ((f"- <b>{_short(label)}</b> {_short(text)}\n", 1) for label, text in report.summary.items())
    yield _Part("\n", lines, "", "row", len(report.summary))
    for section in outline.sections(report.findings if verbose else outline.in_brief(report.findings)):
        title = f"{section.area.capitalize()}: {counted(section.count, 'finding')}"
        opening = _details(title, is_open=section.severity is Severity.BREAKING)
        yield _Part(opening, _entries(section, verbose), "\n</details>\n", "finding", section.count)
    for table in report.tables:
        if table.placement is Placement.LAST or (verbose and table.placement is Placement.VERBOSE):
            yield _table(table, is_open=not report.findings)


def _table(table: Table, *, is_open: bool) -> _Part:
    opening = _details(table.title, is_open=is_open) + _table_head(table)
    return _Part(opening, ((_row(row), 1) for row in table.rows), "\n</details>\n", "row", len(table.rows))


def _details(title: str, *, is_open: bool) -> str:
    text = html.escape(printable(clip(title, _LONGEST_TEXT)))
    tag = "code" if any(map(_ACTIVE.search, title.split())) else "b"
    return f"\n<details{' open' if is_open else ''}><summary><{tag}>{text}</{tag}></summary>\n\n"


def _entries(section: outline.Section, verbose: bool) -> Iterator[tuple[str, int]]:
    for entry in section.entries:
        first = entry.first
        line = f"- **{first.severity}** {_said(entry.place, entry.text)} <sub>{_short(first.rule)}</sub>\n"
        if not entry.is_group:
            yield line + (_particulars(first) if verbose else ""), 1
        elif verbose:
            yield line, 0
            for finding in entry.findings:
                yield f"  - at {_said(outline.place(finding), finding.message)}\n", 1
        else:
            yield line, len(entry.findings)


def _said(place: str, text: str) -> str:
    return f"{_short(place)}: {_short(text)}" if place else _short(text)


def _particulars(finding: Finding) -> str:
    text = "".join(f"  - {label}: {_short(value)}\n" for label, value in outline.values(finding))
    if hunk := outline.hunk_lines(finding, _MOST_HUNK_LINES):
        code = "".join(f"  {printable(clip(line, _LONGEST_TEXT))}\n" for line in hunk)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
        text += f"  {fence}diff\n{code}  {fence}\n"
    return text


def _table_head(table: Table) -> str:
    return _row(table.columns) + "|" + "---|" * len(table.columns) + "\n"


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_short, cells)) + " |\n"
