"""The shipped tables of what each onnxruntime release has on the CPU.

The file is gzipped JSON, which `scripts/build_kernel_tables.py` writes:

- `releases`: the fields of each `Release`, oldest first.
- `type_sets`: lists of types, as schemas spell them. Everything else names one by its index.
- `operators`: by domain and operator, a list of `[version, releases, record]`. `releases` has a bit for each
  release in which that version has that record. A record has the fields of `KernelSet`.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from onnxdiff.util.wording import listed

FILE = Path(__file__).with_name("onnxruntime.json.gz")
_GZIP = 16 + zlib.MAX_WBITS

Signature = Mapping[str, frozenset[str]]
"""The types that each type parameter, such as "T", may have together. One that is left out may have any."""


@dataclass(frozen=True, slots=True)
class KernelSet:
    """One version of an operator, as one release has it at one opset."""

    version: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    """The type parameter of each. The last one repeats."""
    kernels: Sequence[Signature]
    body: Sequence[Signature] | None
    """The other types, for which it loads the operator's function body. None if there is no body."""
    attributes: Sequence[str] | None = None
    max_inputs: int | None = None
    """Both only for an operator of its own, which grows from release to release under one version."""

    @property
    def signatures(self) -> list[Signature]:
        return [*self.kernels, *(self.body or ())]


@dataclass(frozen=True, slots=True, eq=False)
class Release:
    version: str
    """The one that was read, such as "1.15.1". It stands for every 1.15.x."""
    ir_version: int = field(repr=False)
    opsets: Mapping[str, int] = field(repr=False)
    """The newest that a model may import, used or not. A domain that it does not know may have any."""
    element_types: frozenset[str] = field(repr=False)
    """Such as "tensor(int4)"."""
    bit: int = field(repr=False)

    @property
    def name(self) -> str:
        return self.version.rpartition(".")[0]

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    def operator(self, domain: str, op_type: str, opset: int) -> KernelSet | None:
        """None if it has no schema for it at that opset."""
        return _operator(self.bit, domain, op_type, opset)

    def operators(self) -> Iterator[tuple[str, str, int]]:
        """The domain, name and version of each that it has a schema for."""
        for domain, by_name in _content()["operators"].items():
            for op_type, rows in by_name.items():
                yield from ((domain, op_type, row[0]) for row in rows if row[1] & self.bit and row[2])


@cache
def releases() -> tuple[Release, ...]:
    """Each minor release from 1.15, oldest first."""
    return tuple(
        Release(
            each["version"], each["ir_version"], each["opsets"], _types(each["element_types"]), 1 << index
        )
        for index, each in enumerate(_content()["releases"])
    )


def release_of(version: str) -> Release | None:
    """For a version such as "1.18" or "1.18.0"."""
    name = ".".join(version.split(".")[:2])
    return next((release for release in releases() if release.name == name), None)


def installed_release() -> Release | None:
    """That of the onnxruntime in this environment, which is not imported."""
    spec = find_spec("onnxruntime")
    source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
    version = re.search(rb'__version__ = "([0-9.]+)', source)
    return release_of(version[1].decode()) if version else None


def releases_text(chosen: Iterable[Release]) -> str:
    """Such as "1.15 and 1.18 to 1.32"."""
    runs = [list(run) for is_chosen, run in groupby(releases(), set(chosen).__contains__) if is_chosen]
    return listed(" to ".join(dict.fromkeys((run[0].name, run[-1].name))) for run in runs)


@cache
def _content() -> dict[str, Any]:
    return json.loads(zlib.decompress(FILE.read_bytes(), _GZIP))


@cache
def _types(index: int) -> frozenset[str]:
    return frozenset(_content()["type_sets"][index])


def _operator(bit: int, domain: str, op_type: str, opset: int) -> KernelSet | None:
    rows = _content()["operators"].get(domain, {}).get(op_type, ())
    for index in reversed(range(len(rows))):
        if rows[index][0] <= opset and rows[index][1] & bit:
            return _decoded(domain, op_type, index, opset)
    return None


@cache
def _decoded(domain: str, op_type: str, row: int, opset: int) -> KernelSet | None:
    """Releases that agree on an operator get the same object. A version that removes it has no record."""
    version, _, record = _content()["operators"][domain][op_type][row]
    if not record:
        return None

    def signatures(stored: list[dict[str, int]]) -> list[Signature]:
        return [{parameter: _types(index) for parameter, index in each.items()} for each in stored]

    # Each entry is for the opsets from its own to the next entry's.
    bodies = [stored for since, stored in record.get("body", ()) if since <= opset]
    body = signatures(bodies[-1]) if bodies else None
    return KernelSet(**record | {"version": version, "kernels": signatures(record["kernels"]), "body": body})
