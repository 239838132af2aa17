"""Globs over paths with forward slashes."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

MODEL_SUFFIX = ".onnx"

_TOKEN = re.compile(r"(?<![^/])\*\*/|\*+|\[!?[^]/]+]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Pattern:
    """`*`, `?` and `[a-z]` stay within a name, and `**` crosses folders. A folder stands for all in it."""

    text: str

    @cached_property
    def regex(self) -> re.Pattern[str]:
        # A path is its own pattern, also when it has brackets in it.
        glob = "".join(map(_translate, _TOKEN.findall(self.text)))
        return re.compile(f"(?:{glob}|{re.escape(self.text)})(?P<inside>/.+)?", re.DOTALL)

    def matches(self, path: str) -> bool:
        return bool(self._match(path))

    def names_model(self, path: str) -> bool:
        """Where the pattern leaves the extension open, only .onnx files are models."""
        match = self._match(path)
        if match and (match["inside"] or self.text.endswith("*")):
            return path.lower().endswith(MODEL_SUFFIX)
        return bool(match)

    def _match(self, path: str) -> re.Match[str] | None:
        if match := self.regex.fullmatch(path):
            return match
        stem, suffix = posixpath.splitext(path)
        return None if suffix.islower() else self.regex.fullmatch(stem + suffix.lower())


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if token.startswith("*"):
        return ".*"
    if len(token) == 1:
        return re.escape(token)
    members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-")
    return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
