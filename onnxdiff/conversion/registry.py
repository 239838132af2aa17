"""The steps between consecutive versions of each operator.

Every such pair is one of: only types differ, which the schemas show; a step; or a declaration that
no rewrite is needed. Any other pair is refused.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from onnx.defs import OpSchema

from onnxdiff.model.operators import has_body, newest_opset, schema_at
from onnxdiff.schema.meaning import MEANING_CHANGES

if TYPE_CHECKING:
    from onnxdiff.conversion.editing import Edit
    from onnxdiff.model import Node

Rewrite = Callable[["Node", "Edit"], None]
Direction = Literal["up", "down", "removed"]


@dataclass(frozen=True, slots=True)
class Step:
    description: str
    rewrite: Rewrite | None = None


_STEPS: dict[tuple[str, str, Direction, int], Step] = {}
_ONLY_TYPES = Step("only the allowed types differ")


def step(
    *op_types: str, to: int | None = None, below: int | None = None, removed: bool = False, domain: str = ""
) -> Callable[[Rewrite], Rewrite]:
    """Register a function whose name says what it does; reports show that name.

    `to=13` upgrades a node into version 13. `below=13` downgrades a node out of version 13, or, if
    that is the operator's first version, builds it from other operators. `removed=True` replaces a
    node that has no schema at its own opset, or only a deprecated one at the target.
    """

    def register(rewrite: Rewrite) -> Rewrite:
        _register(Step(rewrite.__name__.replace("_", " "), rewrite), op_types, domain, to, below, removed)
        return rewrite

    return register


def no_rewrite(
    *op_types: str, to: int | None = None, below: int | None = None, why: str, domain: str = ""
) -> None:
    """Declare that a node means the same across a version.

    Going down, the engine itself drops new attributes that hold their default, and refuses other
    new attributes, inputs and outputs. It cannot see new values of an old attribute.
    """
    _register(Step(why), op_types, domain, to, below, False)


def _register(
    new: Step, op_types: tuple[str, ...], domain: str, to: int | None, below: int | None, removed: bool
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
                and _STEPS.setdefault((domain, op_type, direction, version), new) is not new
            ):
                raise ValueError(f"{op_type} has two steps {direction} at {version}")


@cache
def registered() -> dict[tuple[str, str, Direction, int], Step]:
    package = import_module("onnxdiff.conversion.steps")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return _STEPS


@cache
def versions(domain: str, op_type: str) -> tuple[int, ...]:
    schemas = (schema_at(domain, op_type, opset) for opset in range(1, (newest_opset(domain) or 0) + 1))
    return tuple(sorted({schema.since_version for schema in schemas if schema}))


@cache
def step_at(domain: str, op_type: str, direction: Direction, version: int) -> Step | None:
    """What takes a node up into `version` or down out of it. None when nothing accounts for that."""
    if found := registered().get((domain, op_type, direction, version)):
        return found
    older, newer = schema_at(domain, op_type, version - 1), schema_at(domain, op_type, version)
    is_plain = older and newer and (domain, op_type, version) not in MEANING_CHANGES
    return _ONLY_TYPES if is_plain and _contract(older) == _contract(newer) else None


def _contract(schema: OpSchema | None) -> tuple[object, ...]:
    """All that a schema says, apart from types."""
    assert schema is not None
    return (
        schema.deprecated,
        (schema.doc or "").split(),
        [[(p.option, p.description.split()) for p in side] for side in (schema.inputs, schema.outputs)],
        {
            name: (spec.type, spec.required, spec.default_value, spec.description.split())
            for name, spec in schema.attributes.items()
        },
    )


def explain(domain: str, op_type: str, version: int) -> tuple[str, str]:
    """What upgrading into a version does, and what downgrading out of it does."""
    up, down = (step_at(domain, op_type, direction, version) for direction in ("up", "down"))
    schema = schema_at(domain, op_type, version)
    if schema is None or schema.since_version != version:
        return ("not known to the installed onnx",) * 2
    if schema_at(domain, op_type, version - 1) is None:
        fallback = "its function body is expanded" if has_body(schema) else "refused"
        return "", down.description if down else fallback if version > 1 else ""
    return up.description if up else "refused", down.description if down else "refused"
