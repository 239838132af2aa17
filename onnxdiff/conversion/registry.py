"""The adapters between consecutive versions of each operator.

Every such pair is one of: only types differ, which the schemas show; an adapter; or a declaration that
no rewrite is needed. Any other pair is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node
from onnxdiff.opsets.schemas import differ_only_in_types, has_body, schema_at
from onnxdiff.opsets.semantics import SEMANTIC_CHANGES
from onnxdiff.util.modules import import_all

DECOMPOSED = "decomposed"
"""As what an adapter does. Reports add the operators that it was decomposed into."""

Apply = Callable[[Node, Edit], None]
Direction = Literal["up", "down", "removed"]


@dataclass(frozen=True, slots=True)
class Adapter:
    description: str
    apply: Apply | None = None


_ADAPTERS: dict[tuple[str, str, Direction, int], Adapter] = {}
_ONLY_TYPES = Adapter("only the allowed types differ")


def adapter(
    *op_types: str,
    does: str,
    to: int | None = None,
    below: int | None = None,
    removed: bool = False,
    domain: str = "",
) -> Callable[[Apply], Apply]:
    """Register a function. Reports show what it `does`.

    `to=13` upgrades a node into version 13. `below=13` downgrades a node out of version 13, or, if
    that is the operator's first version, builds it from other operators. `removed=True` replaces a
    node that has no schema at its own opset, or only a deprecated one at the target.
    """

    def register(apply: Apply) -> Apply:
        _register(Adapter(does, apply), op_types, domain, to, below, removed)
        return apply

    return register


def no_rewrite(
    *op_types: str, to: int | None = None, below: int | None = None, why: str, domain: str = ""
) -> None:
    """Declare that a node means the same across a version.

    Going down, the converter itself drops new attributes that hold their default, and refuses other
    new attributes, inputs and outputs. It cannot see new values of an old attribute.
    """
    _register(Adapter(why), op_types, domain, to, below, False)


def _register(
    new: Adapter, op_types: tuple[str, ...], domain: str, to: int | None, below: int | None, removed: bool
) -> None:
    places: list[tuple[Direction, int | None]] = [
        ("up", to),
        ("down", below),
        ("removed", 0 if removed else None),
    ]
    for op_type in op_types:
        for direction, version in places:
            if (
                version is not None
                and _ADAPTERS.setdefault((domain, op_type, direction, version), new) is not new
            ):
                raise ValueError(f"{op_type} has two adapters {direction} at {version}")


@cache
def registered() -> dict[tuple[str, str, Direction, int], Adapter]:
    import_all("onnxdiff.conversion.adapters")
    return _ADAPTERS


@cache
def adapter_at(domain: str, op_type: str, direction: Direction, version: int) -> Adapter | None:
    """What takes a node up into `version` or down out of it. None when nothing accounts for that."""
    if found := registered().get((domain, op_type, direction, version)):
        return found
    older, newer = schema_at(domain, op_type, version - 1), schema_at(domain, op_type, version)
    is_plain = (domain, op_type, version) not in SEMANTIC_CHANGES and differ_only_in_types(older, newer)
    return _ONLY_TYPES if is_plain else None


def explain(domain: str, op_type: str, version: int) -> tuple[str, str]:
    """What upgrading into a version does, and what downgrading out of it does."""
    up, down = (adapter_at(domain, op_type, direction, version) for direction in ("up", "down"))
    schema = schema_at(domain, op_type, version)
    if schema is None or schema.since_version != version:
        return ("not known to the installed onnx",) * 2
    if schema_at(domain, op_type, version - 1) is None:
        fallback = "decomposed into its function body" if has_body(schema) else "refused"
        return "", down.description if down else fallback if version > 1 else ""
    return up.description if up else "refused", down.description if down else "refused"
