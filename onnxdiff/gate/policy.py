"""What the configuration requires of every model, and how it rates findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from onnxdiff.errors import InputError
from onnxdiff.findings import Finding
from onnxdiff.gate.config import Config
from onnxdiff.gate.toml_tables import unknown
from onnxdiff.opsets.domains import domain_label
from onnxdiff.rules import gate as rules
from onnxdiff.util.wording import counted

if TYPE_CHECKING:
    from onnxdiff.model import Model, Node


def violations(model: Model, config: Config) -> Iterator[Finding]:
    imports = [model.opsets, *(function.opsets for function in model.functions.values())]
    for domain, version in sorted({(domain_label(d), v) for opsets in imports for d, v in opsets.items()}):
        low, high = config.opsets.get(domain, (None, None))
        is_low = low is not None and version < low
        if is_low or (high is not None and version > high):
            limit = f"below the lowest allowed, {low}" if is_low else f"above the highest allowed, {high}"
            text = f"{domain} opset {version} is {limit}"
            yield rules.OPSET_NOT_ALLOWED.finding(domain, "", f"{text}.", new=version, group=text)
    users: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in model.walk() if config.banned_operators else ():
        users[domain_label(node.domain), node.op_type].append(node)
    for (domain, op_type), nodes in sorted(users.items()):
        if any(_bans(pattern, domain, op_type) for pattern in config.banned_operators):
            name = op_type if domain == "ai.onnx" else f"{domain}.{op_type}"
            place = f"{'first ' * (len(nodes) > 1)}at {nodes[0].where}"
            yield rules.OPERATOR_BANNED.finding(
                name,
                "",
                f"{name} is banned, and is used by {counted(len(nodes), 'node')}, {place}.",
                new=len(nodes),
                group=f"{name} is banned",
                details={"nodes": [node.where for node in nodes]},
            )


def _bans(pattern: str, domain: str, op_type: str) -> bool:
    if "." not in pattern:
        return domain.startswith("ai.onnx") and fnmatchcase(op_type, pattern)
    banned_domain, _, banned_name = pattern.rpartition(".")
    return pattern == domain or (fnmatchcase(domain, banned_domain) and fnmatchcase(op_type, banned_name))


def require_known_operators(config: Config) -> None:
    """A mistyped name would ban nothing."""
    if not (bare := [pattern for pattern in config.banned_operators if "." not in pattern]):
        return
    from onnx.defs import get_all_schemas

    known = sorted({schema.name for schema in get_all_schemas()})
    for pattern in bare:
        if not any(fnmatchcase(name, pattern) for name in known):
            problem = unknown("operator", pattern, known, "onnx has no such operator.")
            advice = "Write any other with its domain, as in com.microsoft.FusedMatMul"
            raise InputError(f"{config.file}: banned-operators: {problem} {advice}")


def rated(finding: Finding, config: Config) -> Finding:
    severity = config.severities.get(finding.rule) or config.severities.get(finding.area)
    return replace(finding, severity=severity) if severity and rules.is_waivable(finding.rule) else finding


def is_ignored(finding: Finding, path: str, config: Config) -> bool:
    return rules.is_waivable(finding.rule) and any(
        (not ignore.rules or not ignore.rules.isdisjoint((finding.rule, finding.area)))
        and (not ignore.paths or any(pattern.matches(path) for pattern in ignore.paths))
        for ignore in config.ignores
    )
