"""Typed reading of a TOML table, with errors that name the file, the key and what was meant."""

from __future__ import annotations

import json
import math
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from onnxdiff.errors import InputError
from onnxdiff.gate.globs import Pattern
from onnxdiff.util.wording import nearest_names

Value = TypeVar("Value")

_KINDS = {str: "a string", bool: "true or false", int: "a whole number", dict: "a table"}


def unknown(noun: str, name: str, known: Collection[str], otherwise: str = "") -> str:
    meant = nearest_names(name, known)
    hint = f"did you mean {meant[0]!r}?" if meant else otherwise or f"expected one of {', '.join(known)}"
    return f"unknown {noun} {name!r}; {hint}"


@dataclass(frozen=True, slots=True)
class Section:
    values: Mapping[str, Any]
    file: Path
    name: str = ""

    def error(self, key: str, problem: str) -> InputError:
        return InputError(": ".join(filter(None, [str(self.file), self._name_of(key), problem])))

    def _name_of(self, key: str) -> str:
        return ".".join(filter(None, [self.name, key]))

    def expected(self, key: str, what: str) -> InputError:
        written = json.dumps(self.values[key], default=str, ensure_ascii=False)
        return self.error(key, f"expected {what}, not {written[:80]}")

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                raise self.error("", unknown("key", key, keys))

    def get(self, key: str, kind: type[Value]) -> Value | None:
        value = self.values.get(key)
        if value is not None and (type(value) is not kind or value == ""):
            raise self.expected(key, _KINDS[kind])
        return value

    def count(self, key: str) -> int | None:
        if (value := self.get(key, int)) is not None and value < 0:
            raise self.expected(key, "a whole number of 0 or more")
        return value

    def tolerance(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is not None and not (type(value) in (int, float) and 0 <= value < math.inf):
            raise self.expected(key, "a number of 0 or more")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if (value := self.get(key, str)) is not None and value.lower() not in choices:
            raise self.error(key, unknown("value", value, choices))
        return value and value.lower()

    def strings(self, key: str) -> tuple[str, ...]:
        """One string counts as a list of one."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.expected(key, "a list of strings")
        return tuple(item.strip() for item in items)

    def path(self, key: str) -> Path | None:
        value = self.get(key, str)
        return None if value is None else self._located(value)

    def paths(self, key: str) -> list[Path]:
        if self.values.get(key) == []:
            raise self.expected(key, "a path or a list of paths")
        return list(map(self._located, self.strings(key)))

    def _located(self, path: str) -> Path:
        return self.file.parent / path.replace("\\", "/")

    def patterns(self, key: str) -> tuple[Pattern, ...]:
        return tuple(self._pattern(key, text) for text in self.strings(key))

    def _pattern(self, key: str, written: str) -> Pattern:
        text = posixpath.normpath(written.replace("\\", "/"))
        if PureWindowsPath(text).anchor or text.split("/")[0] == "..":
            raise self.error(key, f"{written!r} must be relative to this file's folder, and stay within it")
        if text.startswith("!"):
            raise self.error(key, f"{written!r} cannot be negated; `exclude` leaves models out")
        pattern = Pattern("**" if text == "." else text)
        try:
            pattern.regex  # noqa: B018
        except re.error as error:
            raise self.error(key, f"{written!r} is not a glob: {error.msg}") from error
        return pattern

    def table(self, key: str) -> Section:
        return Section(self.get(key, dict) or {}, self.file, self._name_of(key))

    def tables(self, key: str) -> list[Section]:
        """One table counts as a list of one."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in items):
            raise self.expected(key, f"tables, each under [[{self._name_of(key)}]]")
        return [Section(item, self.file, self._name_of(key)) for item in items]
