"""Lists, counts and domains as words."""

from __future__ import annotations

import re
from collections.abc import Iterable


def listed(items: Iterable[str], most: int = 8) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    words = list(items)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def natural_order(text: str) -> list[str]:
    """A sort key that puts int8 before int16."""
    return [part.zfill(9) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def domain_label(domain: str) -> str:
    return domain or "ai.onnx"
