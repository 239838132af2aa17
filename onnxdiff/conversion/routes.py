"""The next thing that has to happen to a node on its way to the target opset."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from onnxdiff.conversion.editing import Refusal
from onnxdiff.conversion.registry import Step, registered, step_at, versions
from onnxdiff.model.operators import has_body, schema_at

if TYPE_CHECKING:
    from onnxdiff.conversion.editing import Edit
    from onnxdiff.model import Node


@dataclass(frozen=True, slots=True)
class Hop:
    step: Step
    start: int
    end: int
    """The opsets at which the node is read during the step, and after it."""
    lost_attributes: frozenset[str] = frozenset()
    """Those that the older version lacks."""


@cache
def next_hop(domain: str, op_type: str, opset: int, target: int) -> Hop | None:
    """None when the node already means at the target what it means at `opset`."""
    history = versions(domain, op_type)
    current, landing = schema_at(domain, op_type, opset), schema_at(domain, op_type, target)
    replacement = registered().get((domain, op_type, "removed", 0))
    if current is None or current.deprecated:
        leaves_deprecation = current is not None and landing is not None and not landing.deprecated
        if replacement and not leaves_deprecation:
            return Hop(replacement, opset, history[0] if current is None and history else opset)
        if current is None:
            return _refusal(f"onnx defines no {op_type} at opset {opset}")

    for version in (version for version in history if opset < version <= target):
        found = step_at(domain, op_type, "up", version)
        if found is None:
            return _refusal(f"onnxdiff has no step yet that takes {op_type} to version {version}")
        if found.rewrite:
            return Hop(found, version - 1, version)

    for version in (version for version in reversed(history) if target < version <= opset):
        found = step_at(domain, op_type, "down", version)
        older, newer = schema_at(domain, op_type, version - 1), schema_at(domain, op_type, version)
        assert newer is not None
        if older is None:
            if found is None and not has_body(newer):
                return _refusal(f"{op_type} does not exist before opset {version}")
            return Hop(found or Step("its function body is expanded", _expand), version, version - 1)
        if found is None:
            return _refusal(f"onnxdiff has no step yet that takes {op_type} below version {version}")
        lost = frozenset(newer.attributes.keys() - older.attributes.keys())
        if found.rewrite:
            return Hop(found, version, version - 1, lost)
        if lost:
            return Hop(Step("default attributes are dropped"), version, version - 1, lost)

    if landing is not None and landing.deprecated and opset != target:
        return (
            Hop(replacement, opset, opset)
            if replacement
            else _refusal(f"{op_type} is deprecated at opset {target}")
        )
    return None


def _expand(node: Node, edit: Edit) -> None:
    edit.expand(node)


def _refusal(reason: str) -> Hop:
    def refuse(node: Node, edit: Edit) -> None:
        raise Refusal(reason)

    return Hop(Step("refused", refuse), 1, 1)
