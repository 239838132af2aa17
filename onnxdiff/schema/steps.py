"""Everything that changes from one record of an operator to another, beyond and with its signature."""

from __future__ import annotations

from collections.abc import Iterator, Set

from onnxdiff.findings import Severity
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.meaning import MEANING_CHANGES, NEW_RESTRICTIONS
from onnxdiff.schema.records import Operator
from onnxdiff.schema.signature import Change, signature_changes
from onnxdiff.schema.wording import listed


def version_changes(old: Operator, new: Operator, novel: Set[str] = frozenset()) -> list[Change]:
    """What a version changes from the one before it. Never empty: the version itself is news."""
    if new.deprecated and not old.deprecated:
        return [Change(rules.OPERATOR_DEPRECATED, "is deprecated", False, True)]
    changes = signature_changes(old, new, novel)
    if restriction := NEW_RESTRICTIONS.get(new.key):
        changes.insert(0, Change(rules.RESTRICTION_ADDED, _with_reason("refuses more nodes", restriction)))
    if meaning := MEANING_CHANGES.get(new.key):
        text = _with_reason("changes meaning", meaning)
        changes.insert(0, Change(rules.MEANING_CHANGED, text, old.version, new.version))
    if changes:
        return changes
    description = "and description" if old.doc_digest == new.doc_digest else "with a new description"
    return [Change(rules.VERSION_ADDED, f"keeps its signature {description}", old.version, new.version)]


def changes_in_place(old: Operator, new: Operator) -> list[Change]:
    """What one version of an operator changes between two releases."""
    changes = [*_status_changes(old, new), *signature_changes(old, new), *_function_changes(old, new)]
    if not changes and old.doc_digest != new.doc_digest:
        return [Change(rules.DESCRIPTION_CHANGED, "has a new description", old.doc_digest, new.doc_digest)]
    return changes


def meaning_undone(operator: Operator) -> Change | None:
    """For a version that is gone, so that its nodes fall back to the one before."""
    if operator.key not in MEANING_CHANGES:
        return None
    text = _with_reason("is gone, and with it this change of meaning", MEANING_CHANGES[operator.key])
    return Change(rules.MEANING_CHANGED, text, old=operator.version)


def _with_reason(text: str, sentence: str) -> str:
    return f"{text}: {sentence[0].lower()}{sentence[1:].removesuffix('.')}"


def _status_changes(old: Operator, new: Operator) -> Iterator[Change]:
    if new.deprecated and not old.deprecated:
        yield Change(rules.OPERATOR_DEPRECATED, "is deprecated", False, True)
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
