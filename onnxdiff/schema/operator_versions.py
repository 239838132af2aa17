"""Everything that changes from one record of an operator to another, beyond and with its signature."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace

from onnxdiff.findings import Rule, Severity
from onnxdiff.opsets.semantics import NEW_RESTRICTIONS, SEMANTIC_CHANGES
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.reach import CONDITIONS, always
from onnxdiff.schema.records import Operator
from onnxdiff.schema.signature import Change, signature_changes
from onnxdiff.util.wording import listed

_GOES_BACK = "falls back to the version before"
_DEPRECATED = Change(rules.OPERATOR_DEPRECATED, "is deprecated", False, True)


def version_changes(old: Operator, new: Operator, novel: Set[str] = frozenset()) -> list[Change]:
    """What a version changes from the one before it. Never empty: the version itself is news."""
    if new.deprecated and not old.deprecated:
        return [_DEPRECATED]
    changes = signature_changes(old, new, novel)
    reaches = CONDITIONS.get(new.key, always)
    if restriction := NEW_RESTRICTIONS.get(new.key):
        text = _with_reason("refuses more nodes", restriction)
        changes.insert(0, Change(rules.RESTRICTION_ADDED, text, reaches=reaches))
    if semantics := SEMANTIC_CHANGES.get(new.key):
        text = _with_reason("changes semantics", semantics)
        changes.insert(0, Change(rules.SEMANTICS_CHANGED, text, old.version, new.version, reaches=reaches))
    return changes or [_same_signature(rules.VERSION_ADDED, old, new)]


def changes_in_place(old: Operator, new: Operator) -> list[Change]:
    """What one version of an operator changes between two releases."""
    changes = [*_status_changes(old, new), *signature_changes(old, new), *_function_changes(old, new)]
    if not changes and old.doc_digest != new.doc_digest:
        return [Change(rules.DESCRIPTION_CHANGED, "has a new description", old.doc_digest, new.doc_digest)]
    return changes


def changes_undone(earlier: Operator, operator: Operator) -> list[Change]:
    """What a node meets that moves down to the version before. Never empty: the move itself is news."""
    changes = [] if operator.deprecated else signature_changes(operator, earlier)
    if earlier.deprecated:
        changes = [_DEPRECATED]
    changes = [replace(change, text=f"{_GOES_BACK}, which {change.text}") for change in changes]
    reaches = CONDITIONS.get(operator.key, always)
    if operator.key in SEMANTIC_CHANGES:
        changes.insert(0, replace(removal_of(operator), reaches=reaches))
    if restriction := NEW_RESTRICTIONS.get(operator.key):
        text = _with_reason("is gone, and so is this rule", restriction)
        changes.append(
            Change(rules.VERSION_REMOVED, text, operator.version, severity=Severity.WARNING, reaches=reaches)
        )
    return changes or [_same_signature(rules.VERSION_REMOVED, operator, earlier, f"{_GOES_BACK}, which ")]


def _same_signature(rule: Rule, old: Operator, new: Operator, lead: str = "") -> Change:
    description = "and description" if old.doc_digest == new.doc_digest else "with a new description"
    return Change(rule, f"{lead}keeps its signature {description}", old.version, new.version, Severity.INFO)


def removal_of(operator: Operator) -> Change:
    """For a version that is gone, so that its nodes fall back to the one before."""
    if operator.key not in SEMANTIC_CHANGES:
        return Change(rules.VERSION_REMOVED, "is removed; other versions stay", operator.version)
    text = _with_reason("is gone, and so is this change of semantics", SEMANTIC_CHANGES[operator.key])
    return Change(rules.SEMANTICS_CHANGED, text, operator.version)


def _with_reason(text: str, sentence: str) -> str:
    return f"{text}: {sentence[0].lower()}{sentence[1:].removesuffix('.')}"


def _status_changes(old: Operator, new: Operator) -> Iterator[Change]:
    if new.deprecated and not old.deprecated:
        yield _DEPRECATED
    if old.deprecated and not new.deprecated:
        yield Change(rules.STATUS_CHANGED, "is no longer deprecated", "deprecated", None)
    if old.experimental != new.experimental:
        text = "is experimental" if new.experimental else "is no longer experimental"
        yield Change(rules.STATUS_CHANGED, text, old.experimental, new.experimental)


def _function_changes(old: Operator, new: Operator) -> Iterator[Change]:
    if old.functions == new.functions:
        return
    values = [operator.to_dict()["functions"] for operator in (old, new)]
    if not new.functions:
        yield Change(rules.FUNCTION_CHANGED, "loses its function body", *values)
    elif not old.functions:
        yield Change(rules.FUNCTION_CHANGED, "gains a function body", values[0], values[1], Severity.INFO)
    elif old.functions.items() <= new.functions.items():
        opsets = listed(map(str, sorted(new.functions.keys() - old.functions.keys())))
        text = f"gains a function body for opset {opsets}"
        yield Change(rules.FUNCTION_CHANGED, text, values[0], values[1], Severity.INFO)
    else:
        yield Change(rules.FUNCTION_CHANGED, "changes its function body", *values)
