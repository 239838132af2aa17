"""The text report: one screen that every area has a share of, or everything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TextIO

from onnxdiff.findings import Finding, Placement, Report, Severity, Table
from onnxdiff.render import outline, text_lines
from onnxdiff.render.screen import Line, Screen
from onnxdiff.render.text_lines import BLANK
from onnxdiff.util.wording import counted

SCREEN_ROWS = 60
_FOOTER_ROWS = 2

# A block's next line waits until the other blocks have had their rows in this proportion.
_PATIENCE = {Severity.BREAKING: 1, Severity.WARNING: 6, Severity.INFO: 9}
_TABLE_PATIENCE, _COSMETIC_PATIENCE = 12, 120
# So many lines of the summary wait for nothing. The rest wait as a table's rows do.
_ESSENTIAL_SUMMARY = 14
# A table that opens the report is its answer, but leaves room for the rest.
_OPENING_ROWS, _OPENING_PATIENCE = 8, 4
# Areas open at once, the first tables next, and further tables only if the screen has room to spare.
_FAVOURED_TABLES = 2
_EARLY_TURN, _LATE_TURN = 10, 60


def write_text(report: Report, stream: TextIO, *, verbose: bool) -> None:
    screen = Screen.of(stream)
    screen.write(_everything(report, screen) if verbose else _one_screen(report, screen), stream)


def _everything(report: Report, screen: Screen) -> Iterator[Line]:
    yield from text_lines.headline(report, screen)
    yield from _whole_tables((t for t in report.tables if t.placement is Placement.FIRST), screen)
    if report.summary:
        yield BLANK
        yield from text_lines.summary(list(report.summary.items()), screen)
    for section in outline.sections(report.findings):
        yield BLANK
        yield text_lines.heading(section.area.capitalize(), counted(section.count, "finding"), screen)
        for entry in section.entries:
            yield from text_lines.entry_in_full(entry, screen)
    yield from _whole_tables((t for t in report.tables if t.placement is not Placement.FIRST), screen)


def _whole_tables(tables: Iterable[Table], screen: Screen) -> Iterator[Line]:
    for table in tables:
        if table.rows:
            yield BLANK
            yield text_lines.heading(table.title, "", screen)
            yield from text_lines.table(table, screen, None)


class _Candidate(NamedTuple):
    line: Line
    patience: int
    stands_for: int = 1


@dataclass(slots=True)
class _Block:
    """The summary, an area or a table, and how much of it is on the screen so far."""

    title: str | None
    noun: str
    total: int
    candidates: list[_Candidate]
    column_names: Line | None = None
    first_turn: int = 0
    taken: int = 0
    height: int = 0

    @property
    def left_out(self) -> int:
        return self.total - sum(candidate.stands_for for candidate in self.candidates[: self.taken])

    def opening(self, screen: Screen) -> list[Line]:
        if self.title is None:
            return [BLANK]
        note = counted(self.total, self.noun)
        if self.left_out:
            note = f"{self.total - self.left_out:,} of {note}"
        lines = [
            text_lines.heading(self.title, note if self.left_out or not self.column_names else "", screen)
        ]
        lines += [self.column_names] if self.column_names else []
        return [BLANK, *(screen.shortened(line, 1) for line in lines)]


def _one_screen(report: Report, screen: Screen) -> list[Line]:
    title, verdict = text_lines.headline(report, screen)
    lines = [screen.shortened(title, 2), screen.shortened(verdict, 4)]
    is_clipped = lines != [title, verdict]
    room = SCREEN_ROWS - _FOOTER_ROWS - sum(map(screen.height, lines))
    blocks = list(_blocks(report, screen))
    essential = [block for block in blocks if block.candidates and not block.column_names]

    # Long lines stay whole if that costs nothing, and give way as far as each area needs to appear.
    tallest = 12
    _share(blocks, room, tallest, screen)
    if any(block.left_out for block in blocks if block.candidates):
        for tallest in (3, 2, 1):
            _share(blocks, room, tallest, screen)
            if all(block.taken for block in essential):
                break

    for block in blocks:
        if block.taken:
            whole = [candidate.line for candidate in block.candidates[: block.taken]]
            shown = [screen.shortened(line, tallest) for line in whole]
            is_clipped |= shown != whole
            lines += block.opening(screen) + shown
    if footer := _footer(blocks, is_clipped, report.findings):
        lines += [BLANK, screen.shortened(text_lines.note(footer), 1)]
    return lines


def _blocks(report: Report, screen: Screen) -> Iterator[_Block]:
    tables = [table for table in report.tables if table.rows]
    for table in (table for table in tables if table.placement is Placement.FIRST):
        names, *lines = text_lines.table(table, screen, _OPENING_ROWS)
        candidates = [
            _Candidate(line, 0 if index < 3 else _OPENING_PATIENCE) for index, line in enumerate(lines)
        ]
        yield _Block(table.title, "row", len(table.rows), candidates, names)
    if report.summary:
        lines = text_lines.summary(list(islice(report.summary.items(), SCREEN_ROWS)), screen)
        candidates = [
            _Candidate(line, 0 if index < _ESSENTIAL_SUMMARY else _TABLE_PATIENCE)
            for index, line in enumerate(lines)
        ]
        yield _Block(None, "row", len(report.summary), candidates)
    findings = outline.in_brief(report.findings)
    for section in outline.sections(findings):
        candidates = [
            _Candidate(text_lines.entry(entry, screen), _patience(entry.first), len(entry.findings))
            for entry in section.entries[:SCREEN_ROWS]
        ]
        yield _Block(section.area.capitalize(), "finding", section.count, candidates)
    for index, table in enumerate(table for table in tables if table.placement is Placement.LAST):
        names, *lines = text_lines.table(table, screen, SCREEN_ROWS if index < SCREEN_ROWS // 4 else 0)
        candidates = [_Candidate(line, _TABLE_PATIENCE) for line in lines]
        first_turn = _EARLY_TURN if index < _FAVOURED_TABLES else _LATE_TURN
        yield _Block(table.title, "row", len(table.rows), candidates, names, first_turn)
    # These are only counted.
    rows = sum(len(table.rows) for table in tables if table.placement is Placement.VERBOSE)
    yield from (
        _Block(None, "finding", len(report.findings) - len(findings), []),
        _Block(None, "row", rows, []),
    )


def _patience(finding: Finding) -> int:
    return _COSMETIC_PATIENCE if finding.is_cosmetic else _PATIENCE[finding.severity]


def _share(blocks: list[_Block], room: int, tallest: int, screen: Screen) -> None:
    """Deal out the rows a line at a time, always to the block that has had the least for its importance."""
    for block in blocks:
        block.taken = block.height = 0
    waiting = [block for block in blocks if block.candidates]
    while waiting:
        block = min(waiting, key=_place_in_queue)
        height = screen.height(screen.shortened(block.candidates[block.taken].line, tallest))
        if not block.taken:
            height += sum(map(screen.height, block.opening(screen)))
        fits = height <= room
        if fits:
            room -= height
            block.height += height
            block.taken += 1
        if not fits or block.taken == len(block.candidates):
            waiting.remove(block)


def _place_in_queue(block: _Block) -> int:
    return block.height * block.candidates[block.taken].patience if block.taken else block.first_turn


def _footer(blocks: list[_Block], is_clipped: bool, findings: tuple[Finding, ...]) -> str:
    if note := outline.left_out_note((block.noun, block.left_out) for block in blocks):
        return note
    if is_clipped:
        return "Long lines were shortened; --verbose shows everything."
    if any(finding.details.get("hunks") for finding in findings):
        return "--verbose shows the changed lines."
    return ""
