"""Values as a block of data in the page, within a budget."""

from __future__ import annotations

import base64
import gzip
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from onnxdiff.render.escaping import clip, printable

_LONGEST_TEXT = 1000
# A small page can be read with grep.
_LONGEST_PLAIN = 400_000


class Block(NamedTuple):
    media_type: str
    text: Markup
    cut: list[str]
    """What was left out to fit."""


def shown(text: str, verbose: bool) -> str:
    return printable(text if verbose or len(text) < _LONGEST_TEXT else clip(text, _LONGEST_TEXT))


def as_shown(value: Any, verbose: bool) -> Any:
    """A copy that JSON can hold: text is printable, and a float has three digits or is "nan" or "inf"."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return shown(value, verbose)
    if isinstance(value, list | tuple):
        return [item if type(item) is int else as_shown(item, verbose) for item in value]
    if isinstance(value, Mapping):
        return {as_shown(key, verbose): as_shown(item, verbose) for key, item in value.items()}
    if isinstance(value, bytes):
        return shown(value.decode(errors="backslashreplace"), verbose)
    return float(f"{value:.3g}") if math.isfinite(value) else str(value)


def packed(value: Any, budget: int, cuts: Iterable[str]) -> Block:
    """Each step of `cuts` takes something out of `value`, and says what. They are taken until it fits."""
    cut: list[str] = []
    steps = iter(cuts)
    while len((block := _block(value, budget, cut)).text) > budget and (step := next(steps, None)):
        cut.append(step)
    return block


def _block(value: Any, budget: int, cut: list[str]) -> Block:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    if len(text) <= min(_LONGEST_PLAIN, budget):
        return Block("application/json", Markup(text.replace("<", "\\u003c")), cut)
    compressed = gzip.compress(text.encode(), compresslevel=6, mtime=0)
    return Block("application/gzip", Markup(base64.b64encode(compressed).decode()), cut)
