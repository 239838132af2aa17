"""Text from a model or a wheel is untrusted. These make it safe to show, and short enough to."""

from __future__ import annotations

import re
from unicodedata import east_asian_width

ELLIPSIS = "..."

# CI runners obey "##[name]" (GitHub) and "##vso[name]" (Azure) anywhere in a line of the log.
LOG_COMMAND = re.compile(r"(##(?:vso)?)\[", re.IGNORECASE)


def printable(text: str) -> str:
    """One line that neither a terminal nor a CI runner acts on.

    Line breaks, escapes, bidirectional and other invisible characters and lone surrogates are spelled out.
    """
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    if "##" in text:
        text = LOG_COMMAND.sub(r"\1\\[", text)
    return text.replace("::", r"\::", 1) if text.lstrip().startswith("::") else text


def width(text: str) -> int:
    """The terminal columns that printable text takes, at most."""
    if text.isascii():
        return len(text)
    return len(text) + sum(east_asian_width(char) in "WF" for char in text)


def fitting(text: str, columns: int) -> int:
    """How many leading characters fit in so many columns."""
    count = min(len(text), columns)
    while (excess := width(text[:count]) - columns) > 0:
        count -= (excess + 1) // 2
    return count


def clip(text: str, columns: int) -> str:
    """Drop the middle of a long text, since paths and sentences differ most at their ends."""
    if len(text) <= columns and width(text) <= columns:
        return text
    room = max(columns - len(ELLIPSIS), 0)
    head = text[: fitting(text, (room + 1) // 2)]
    return head + ELLIPSIS + text[len(text) - fitting(text[: -room - 1 : -1], room // 2) :]
