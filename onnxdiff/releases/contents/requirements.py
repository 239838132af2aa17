"""What two packages require of the environment."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from onnxdiff.findings import Finding, Severity
from onnxdiff.releases.packages import Package
from onnxdiff.rules import source_files as rules


def requirement_findings(old: Package, new: Package) -> Iterator[Finding]:
    before, after = _requirements(old), _requirements(new)
    for key in sorted(before.keys() | after.keys()):
        name, is_extra = key
        was, now = (" or ".join(sorted(side[key])) if key in side else None for side in (before, after))
        if was == now:
            continue
        if was and now:
            message = f"The requirement {was} becomes {now}."
        else:
            message = f"The requirement {was or now} is {'dropped' if was else 'new'}."
        yield rules.REQUIREMENT_CHANGED.finding(
            name,
            "METADATA",
            message,
            old=was,
            new=now,
            severity=Severity.INFO if is_extra or not now else None,
            group="# requirements of extras change" if is_extra else "",
        )


def _requirements(package: Package) -> dict[tuple[str, bool], set[str]]:
    """Requirements in one spelling, by their name and whether only an extra has them."""
    lines = package.metadata.get_all("Requires-Dist", [])
    lines += [f"python{specifier}" for specifier in package.metadata.get_all("Requires-Python", [])]
    requirements: dict[tuple[str, bool], set[str]] = {}
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            name, text = line, line
        else:
            name = requirement.name = canonicalize_name(requirement.name)
            text = str(requirement)
        requirements.setdefault((name, "extra ==" in text), set()).add(text)
    return requirements
