"""The rule catalogue: every `Rule` that a module of this package defines."""

from __future__ import annotations

from functools import cache

from onnxdiff.findings import Finding, Rule
from onnxdiff.util.modules import import_all


@cache
def catalogue() -> dict[str, Rule]:
    """Every rule by id, in the order of its definition."""
    modules = import_all(__name__)
    return {rule.id: rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)}


def is_undecided(finding: Finding) -> bool:
    """Whether it says that something could not be checked."""
    rule = catalogue().get(finding.rule)
    return rule is not None and rule.undecided
