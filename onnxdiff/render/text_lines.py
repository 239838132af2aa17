"""The lines that the text report is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxdiff.findings import Finding, Report, Severity, Table
from onnxdiff.render import outline
from onnxdiff.render.escaping import clip, width
from onnxdiff.render.screen import Line, Screen, Span

_SEVERITY_STYLES = {Severity.BREAKING: "bold red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}
_VERDICT_COLOURS = {"passed": "green", "different": "yellow", "undecided": "magenta", "failed": "red"}
_HUNK_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_LABEL_COLUMNS = 24
_WIDEST_PADDING = 60
_GAP = "  "
_UNDER_ENTRY = Span(" " * 13)

BLANK = Line()


def headline(report: Report, screen: Screen) -> list[Line]:
    verdict = Span(screen.safe(report.verdict), f"bold {_VERDICT_COLOURS[outline.tone(report)]}")
    return [Line(body=(Span(screen.safe(report.title), "bold"),)), Line(body=(verdict,))]


def summary(items: Sequence[tuple[str, str]], screen: Screen) -> list[Line]:
    labels = [screen.safe(label) for label, _ in items]
    columns = min(max(map(width, labels), default=0), _LABEL_COLUMNS)
    lines = []
    for label, (_, text) in zip(labels, items, strict=True):
        spans = Span(_GAP + _padded(label, columns) + _GAP, "bold"), Span(screen.safe(text))
        lines.append(Line(spans[:1], spans[1:]) if width(label) <= columns else Line(body=spans))
    return lines


def heading(title: str, note: str, screen: Screen) -> Line:
    return Line(body=(Span(screen.safe(title), "bold"), Span(f" ({note})" if note else "", "dim")))


def note(text: str) -> Line:
    return Line(body=(Span(text, "dim"),))


def entry(item: outline.Entry, screen: Screen) -> Line:
    severity = item.first.severity
    lead = Span(f"  {severity:<9}", _SEVERITY_STYLES[severity])
    return Line((lead,), (*_said(item.place, item.text, screen), Span(f" [{item.first.rule}]", "dim")))


def entry_in_full(item: outline.Entry, screen: Screen) -> Iterator[Line]:
    yield entry(item, screen)
    for finding in item.findings:
        if item.is_group:
            yield Line((_UNDER_ENTRY,), _said(outline.place(finding), finding.message, screen))
        yield from _particulars(finding, screen)


def _said(place: str, text: str, screen: Screen) -> tuple[Span, ...]:
    return Span(screen.safe(place) + ": " if place else "", "blue"), Span(screen.safe(text))


def _particulars(finding: Finding, screen: Screen) -> Iterator[Line]:
    values = dict(outline.values(finding))
    if not all(value in finding.message for value in values.values()):
        for label, value in values.items():
            yield Line((_UNDER_ENTRY, Span(f"  {label}: ", "dim")), (Span(screen.safe(value)),))
    for line in outline.hunk_lines(finding):
        yield Line((Span("    "),), (Span(screen.safe(line), _HUNK_STYLES.get(line[:1], "")),))


def table(source: Table, screen: Screen, most_rows: int | None) -> list[Line]:
    """The column names, then the rows. With `most_rows`, long cells are clipped to fit the screen."""
    grid = [[screen.safe(cell) for cell in row] for row in (source.columns, *source.rows[:most_rows])]
    columns = list(zip(*grid, strict=True))
    sizes = [min(max(map(width, column)), _WIDEST_PADDING) for column in columns]
    numeric = outline.numeric_columns(source.columns, grid[1:])
    if most_rows is not None:
        _narrow(sizes, screen.columns)
    lines = []
    for index, row in enumerate(grid):
        cells = [
            _padded(cell if most_rows is None else clip(cell, size), size, right=right)
            for cell, size, right in zip(row[:-1], sizes, numeric, strict=False)
        ]
        last = _padded(row[-1], sizes[-1], right=True) if numeric[-1] else row[-1]
        style = "" if index else "dim"
        spans = Span(_GAP.join(["", *cells, ""]), style), Span(last, style)
        lines.append(
            Line(spans[:1], spans[1:]) if width(spans[0].text) < screen.columns else Line(body=spans)
        )
    return lines


def _narrow(sizes: list[int], columns: int) -> None:
    """Take from the widest columns until all fit. The last one may wrap, so it asks for little."""
    room = columns - len(_GAP) * len(sizes) - min(sizes[-1], columns // 3)
    while sum(sizes[:-1]) > room and max(sizes[:-1], default=0) > 8:
        sizes[sizes.index(max(sizes[:-1]))] -= 1


def _padded(text: str, columns: int, *, right: bool = False) -> str:
    padding = " " * (columns - width(text))
    return padding + text if right else text + padding
