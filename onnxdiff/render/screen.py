"""Styled lines, and how they fall into the rows of a terminal, a pipe or a file."""

from __future__ import annotations

import os
import shutil
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from onnxdiff.render.escaping import clip, fitting, printable, width

PIPE_COLUMNS = 80
NARROWEST, WIDEST = 40, 160


class Span(NamedTuple):
    text: str
    style: str = ""


class Line(NamedTuple):
    """`lead` is never shortened, and the rows of a wrapped `body` line up after it."""

    lead: tuple[Span, ...] = ()
    body: tuple[Span, ...] = ()


Row = list[Span]


@dataclass(frozen=True, slots=True)
class Screen:
    columns: int = PIPE_COLUMNS
    is_terminal: bool = False
    encoding: str = "utf-8"

    @classmethod
    def of(cls, stream: TextIO) -> Screen:
        encoding = stream.encoding or "utf-8"
        if not stream.isatty():
            return cls(encoding=encoding)
        return cls(min(max(shutil.get_terminal_size().columns, NARROWEST), WIDEST), True, encoding)

    def safe(self, text: str) -> str:
        """Text as it will be shown. Escapes make it longer, so this comes before measuring."""
        text = printable(text)
        return (
            text if text.isascii() else text.encode(self.encoding, "backslashreplace").decode(self.encoding)
        )

    def rows(self, line: Line) -> list[Row]:
        """A terminal gets the line wrapped at spaces. A pipe gets it whole, for `grep`."""
        if not self.is_terminal:
            return [[*line.lead, *line.body]]
        indent = _width(line.lead)
        if indent > self.columns - NARROWEST // 2:
            line, indent = Line(body=line.lead + line.body), 0
        pieces = _breaks("".join(span.text for span in line.body), self.columns - indent)
        return [
            [*(line.lead if start == 0 else [Span(" " * indent)]), *_between(line.body, start, stop)]
            for start, stop in pieces
        ]

    def height(self, line: Line) -> int:
        """The rows that it takes, counting those that a viewer would wrap it into."""
        if self.is_terminal:
            return len(self.rows(line))
        text, height = "".join(span.text for span in line.lead + line.body), 1
        while text := text[fitting(text, self.columns) :]:
            height += 1
        return height

    def shortened(self, line: Line, height: int) -> Line:
        """The line with its longest spans clipped until it takes at most `height` rows."""

        def clipped(longest: int) -> Line:
            return Line(line.lead, tuple(Span(clip(text, longest), style) for text, style in line.body))

        most = height * self.columns
        if self.height(clipped(most)) > height:
            most = bisect_right(range(most), height, key=lambda longest: self.height(clipped(longest))) - 1
        return clipped(max(most, 0))

    def write(self, lines: Iterable[Line], stream: TextIO) -> None:
        rows = (row for line in lines for row in self.rows(line))
        if self.is_terminal and not os.environ.get("NO_COLOR"):
            _write_in_colour(rows, stream)
        else:
            # Spans that are harmless apart can still meet to spell a command.
            stream.writelines(printable("".join(span.text for span in row)).rstrip() + "\n" for row in rows)


def _write_in_colour(rows: Iterable[Row], stream: TextIO) -> None:
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    segments = []
    for row in rows:
        plain = "".join(span.text for span in row)
        spans = row if (guarded := printable(plain)) == plain else [Span(guarded)]
        segments += [Segment(text, Style.parse(style) if style else None) for text, style in spans]
        segments.append(Segment.line())
    Console(file=stream, force_terminal=True).print(Segments(segments), crop=False)


def _width(spans: Iterable[Span]) -> int:
    return sum(width(span.text) for span in spans)


def _breaks(text: str, columns: int) -> Iterator[tuple[int, int]]:
    """Where each row starts and stops: at a space, unless that leaves the row nearly empty."""
    start = 0
    while True:
        # A row that starts with "::" is escaped when written, which takes a column.
        window = text[start : start + columns + 1]
        stop = start + fitting(window, columns - window.lstrip().startswith("::"))
        if stop >= len(text):
            yield start, len(text)
            return
        space = text.rfind(" ", start + columns // 4, stop + 1)
        yield start, stop if space < 0 else space
        start = stop if space < 0 else space + 1


def _between(spans: Iterable[Span], start: int, stop: int) -> Iterator[Span]:
    offset = 0
    for text, style in spans:
        if piece := text[max(start - offset, 0) : max(stop - offset, 0)]:
            yield Span(piece, style)
        offset += len(text)
