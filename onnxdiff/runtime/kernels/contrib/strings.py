"""The tokenizer of scikit-learn's text pipelines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.runtime.kernels.strings import compiled_pattern
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

_START, _END = "\x02", "\x03"


@kernel("Tokenizer", domain=CONTRIB_DOMAIN, host_only=True)
def tokenize(
    xp: Namespace,
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
    call: Call,
) -> Array:
    if x.dtype != object or x.ndim not in (1, 2) or mincharnum < 1 or not (separators or tokenexp):
        raise ValueError("it takes strings of rank 1 or 2, a positive mincharnum, and separators or tokenexp")
    patterns = call.once(lambda: [compiled_pattern(text, longest=True) for text in separators or [tokenexp]])
    if list(separators or [tokenexp]) == ["" if separators else "."]:
        rows = [list(text) for text in x.flat]
    elif separators:
        rows = [_separated(patterns, text, mincharnum) for text in x.flat]
    else:
        rows = [list(_matches(patterns[0], text, mincharnum)) for text in x.flat]
    if not rows:
        return x
    if mark and any(rows):
        rows = [[_START, *row, _END] for row in rows]
    width = max(map(len, rows))
    return np.array([row + [pad_value] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)


def _search(pattern: Any, data: bytes, start: int) -> tuple[int, int] | None:
    found = pattern.search(data, start) if start <= len(data) else None
    return found and found.span()


def _next_character(data: bytes, position: int) -> int:
    return position + max(len(data[position : position + 4].decode(errors="ignore")[:1].encode()), 1)


def _separated(patterns: Sequence[Any], text: str, shortest: int) -> list[str]:
    tokens = [text]
    for pattern in patterns:
        tokens = [part for token in tokens for part in _between(pattern, token) if len(part) >= shortest]
    return tokens


def _between(pattern: Any, text: str) -> Iterator[str]:
    """A separator that matches nothing takes the next character."""
    data, start = text.encode(), 0
    while span := _search(pattern, data, start):
        yield data[start : span[0]].decode()
        start = span[1] if span[1] > span[0] else _next_character(data, span[0])
    yield data[start:].decode()


def _matches(pattern: Any, text: str, shortest: int) -> Iterator[str]:
    data, start = text.encode(), 0
    while span := _search(pattern, data, start):
        if is_token := len(token := data[span[0] : span[1]].decode()) >= shortest:
            yield token
        start = span[1] if is_token else _next_character(data, span[0])
