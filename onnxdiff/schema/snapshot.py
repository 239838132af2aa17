"""A whole operator registry, and its one stored form."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from onnxdiff.errors import InputError
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.schema.records import Operator, element_type
from onnxdiff.util.atomic import replacing

SNAPSHOT_FORMAT = 1
KIND = "onnxdiff-snapshot"
# A hundred times a release's snapshot. It bounds what is read of a model in JSON.
_LARGEST_BYTES = 1 << 26
_OBJECT = re.compile(rb"[\s\0\xef\xbb\xbf\xff\xfe]*\{")  # After any byte order mark.


@dataclass(frozen=True)
class Snapshot:
    release: str
    opsets: Mapping[str, tuple[int, int]]
    """The lowest and highest opset of each domain."""
    operators: tuple[Operator, ...]
    """Ordered by domain, name and version."""
    ir_version: int | None = None
    element_types: tuple[str, ...] = ()
    opset_view: bool = False
    """It stands for one opset of one domain, not for a release."""

    @cached_property
    def histories(self) -> Mapping[tuple[str, str], list[Operator]]:
        """The versions of each (domain, operator), oldest first."""
        histories: dict[tuple[str, str], list[Operator]] = {}
        for operator in self.operators:
            histories.setdefault((operator.domain, operator.name), []).append(operator)
        return histories

    @cached_property
    def element_types_in_use(self) -> frozenset[str]:
        types = {each for op in self.operators for allowed in op.constraints.values() for each in allowed}
        return frozenset(map(element_type, types))

    def resolve(self, domain: str, name: str, opset: int) -> Operator | None:
        """The version that a node gets in a model of this opset."""
        history = self.histories.get((domain, name), [])
        return next((operator for operator in reversed(history) if operator.version <= opset), None)

    def at_opset(self, domain: str, opset: int) -> Snapshot:
        operators = tuple(op for op in self.operators if op.domain == domain and op.version <= opset)
        return Snapshot(self.release, {domain: (self.opsets[domain][0], opset)}, operators, opset_view=True)

    def within(self, domains: Iterable[str]) -> Snapshot:
        opsets = {domain: self.opsets[domain] for domain in domains if domain in self.opsets}
        return replace(
            self, opsets=opsets, operators=tuple(op for op in self.operators if op.domain in opsets)
        )

    def header(self) -> dict[str, Any]:
        """The stored form of everything but the operators."""
        return {
            "format": SNAPSHOT_FORMAT,
            "kind": KIND,
            "release": self.release,
            "opset_view": self.opset_view,
            "ir_version": self.ir_version,
            "opsets": {domain_label(domain): self.opsets[domain] for domain in sorted(self.opsets)},
            "element_types": self.element_types,
        }

    def to_json(self) -> str:
        """A line for each operator version, so that a committed snapshot is easy to review."""
        header = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in self.header().items())
        operators = ",\n".join(f"    {json.dumps(operator.to_dict())}" for operator in self.operators)
        return f'{{\n{header}  "operators": [\n{operators}\n  ]\n}}\n'

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Snapshot:
        return cls(
            release=str(stored["release"]),
            opsets={
                plain_domain(name): (int(low), int(high)) for name, (low, high) in stored["opsets"].items()
            },
            operators=in_order(map(Operator.from_dict, stored["operators"])),
            ir_version=None if stored["ir_version"] is None else int(stored["ir_version"]),
            element_types=tuple(map(str, stored["element_types"])),
            opset_view=bool(stored["opset_view"]),
        )


def in_order(operators: Iterable[Operator]) -> tuple[Operator, ...]:
    return tuple(sorted(operators, key=lambda operator: operator.key))


def is_snapshot_file(path: Path) -> bool:
    """Whether it is a JSON object with a snapshot's `kind`, in any order of keys. Models can be JSON too."""
    try:
        # What is read from a pipe would be lost to whoever reads it next.
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            start = stream.read(4096)
            content = start + stream.read(_LARGEST_BYTES) if _OBJECT.match(start) else b""
    except (OSError, ValueError):
        return False
    try:
        return bool(json.loads(content).get("kind") == KIND)
    except (ValueError, RecursionError):
        return KIND.encode() in content  # It is damaged, and reading it will say how.


def read_snapshot(path: str | PathLike[str]) -> Snapshot:
    try:
        stored = json.loads(Path(path).read_bytes())
        if not isinstance(stored, dict) or stored.get("kind") != KIND:
            raise InputError(f"{path}: not a snapshot; `onnxdiff schema snapshot` writes one")
        if stored["format"] > SNAPSHOT_FORMAT:
            raise InputError(f"{path}: snapshot format {stored['format']} needs a newer onnxdiff")
        return Snapshot.from_dict(stored)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except KeyError as error:
        raise InputError(f"{path}: the snapshot is damaged: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: not a readable snapshot: {error}") from error


def write_snapshot(snapshot: Snapshot, path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as stream:
        stream.write(snapshot.to_json().encode())
