"""The next thing that has to happen to a node on its way to the target opset."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import chain

from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, Adapter, adapter_at, registered
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import WRITING_OPSET
from onnxdiff.opsets.contrib.registry import HARDWARE_LAYOUT
from onnxdiff.opsets.domains import NCHWC_DOMAIN
from onnxdiff.opsets.schemas import has_body, schema_at, versions

NO_VERSION = 0
"""As the `below` of an adapter that only serves a target that lacks the operator."""


@dataclass(frozen=True, slots=True)
class VersionStep:
    adapter: Adapter
    start: int
    end: int
    """The opsets at which the node is read during the step, and after it."""
    lost_attributes: frozenset[str] = frozenset()
    """Those that the older version lacks."""


@cache
def next_step(domain: str, op_type: str, opset: int, target: int) -> VersionStep | None:
    """None when the node already has at the target the semantics that it has at `opset`."""
    history = versions(domain, op_type)
    current, final = schema_at(domain, op_type, opset), schema_at(domain, op_type, target)
    replacement = registered().get((domain, op_type, "removed", 0))
    if current is None or current.deprecated:
        if replacement and not (current and final and not final.deprecated):
            return VersionStep(replacement, opset, history[0] if current is None and history else opset)
        if current is None:
            return _refusal(f"onnx defines no {op_type} at opset {opset}")
    steps = chain(
        (_up(domain, op_type, version) for version in history if opset < version <= target),
        (_down(domain, op_type, version) for version in reversed(history) if target < version <= opset),
    )
    if (step := next(filter(None, steps), None)) or not (final and final.deprecated and opset != target):
        return step
    return (
        VersionStep(replacement, opset, opset)
        if replacement
        else _refusal(f"{op_type} is deprecated at opset {target}")
    )


def decomposing_step(domain: str, op_type: str, opset: int) -> VersionStep:
    """The next step on the way out of the operator."""
    if equivalent := registered().get((domain, op_type, "down", NO_VERSION)):
        form = VersionStep(equivalent, WRITING_OPSET, WRITING_OPSET)
        return next_step(domain, op_type, opset, WRITING_OPSET) or form
    history = versions(domain, op_type)
    first = min(history, default=1)
    is_built = (domain, op_type, "down", first) in registered() or has_body(schema_at(domain, op_type, first))
    if first > 1 and is_built and (step := next_step(domain, op_type, opset, first - 1)):
        return step
    if schema_at(domain, op_type, opset) is None and (domain, op_type, "removed", 0) in registered():
        return VersionStep(registered()[domain, op_type, "removed", 0], opset, opset)
    # There is nothing below version 1, but the operator may have gained a function body since.
    defined = [v for v in (opset, *history) if v >= opset and has_body(schema_at(domain, op_type, v))]
    if defined:
        expansion = VersionStep(Adapter(DECOMPOSED, _expand), defined[0], defined[0])
        return next_step(domain, op_type, opset, defined[0]) or expansion
    newest = schema_at(domain, op_type, max(history, default=1))
    if newest and newest.deprecated and (step := next_step(domain, op_type, opset, max(history))):
        return step
    if domain == NCHWC_DOMAIN:
        return _refusal(HARDWARE_LAYOUT)
    return _refusal(f"onnxdiff cannot build {op_type} from other operators")


def _up(domain: str, op_type: str, version: int) -> VersionStep | None:
    found = adapter_at(domain, op_type, "up", version)
    if found is None:
        return _refusal(f"onnxdiff has no adapter yet that takes {op_type} to version {version}")
    return VersionStep(found, version - 1, version) if found.apply else None


def _down(domain: str, op_type: str, version: int) -> VersionStep | None:
    found = adapter_at(domain, op_type, "down", version)
    older, newer = schema_at(domain, op_type, version - 1), schema_at(domain, op_type, version)
    assert newer is not None
    if older is None:
        if found is None and not has_body(newer):
            return _refusal(f"{op_type} does not exist before opset {version}")
        return VersionStep(found or Adapter(DECOMPOSED, _expand), version, version - 1)
    if found is None:
        return _refusal(f"onnxdiff has no adapter yet that takes {op_type} below version {version}")
    lost = frozenset(newer.attributes.keys() - older.attributes.keys())
    adapter = found if found.apply else Adapter("default attributes are dropped")
    return VersionStep(adapter, version, version - 1, lost) if found.apply or lost else None


def _expand(node: Node, edit: Edit) -> None:
    edit.expand(node)


def _refusal(reason: str) -> VersionStep:
    def refuse(node: Node, edit: Edit) -> None:
        raise Refusal(reason)

    return VersionStep(Adapter("refused", refuse), 1, 1)
