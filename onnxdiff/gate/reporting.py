"""The results of a check as a report: the outcome, a line for each part, and the models that changed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxdiff.findings import Area, Finding, Outcome, Report, Severity, Table
from onnxdiff.gate.changed_models import Changes
from onnxdiff.gate.config import Config
from onnxdiff.gate.model_checks import CheckedModel
from onnxdiff.gate.revisions import Revision
from onnxdiff.rules import is_undecided
from onnxdiff.rules.gate import ACCEPTANCE_STALE, is_waivable
from onnxdiff.util.wording import counted, listed

_STATUSES = ("damaged", "unchecked", "deleted", "changed", "moved", "new", "unchanged")


@dataclass(slots=True)
class Results:
    config: Config
    fail_on: Severity
    root: Path
    changes: Changes | None = None
    revision: Revision = Revision(None)  # noqa: RUF009 (a tuple)
    is_against_head: bool = False
    models: list[CheckedModel] = field(default_factory=list)
    schema_findings: list[Finding] = field(default_factory=list)
    releases: tuple[str, str] | None = None
    """Those of the snapshot and of what was checked against it."""
    findings: list[Finding] = field(default_factory=list)
    """Those that are neither ignored nor accepted."""
    ignored: int = 0
    accepted: int = 0
    stale: int = 0
    recorded: int | None = None
    """How many findings this run accepted. None if it was not asked to."""

    @property
    def baseline(self) -> str:
        return self.name_of(self.config.baseline_file)

    def name_of(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def fails(self, finding: Finding) -> bool:
        return finding.severity.rank <= self.fail_on.rank and not (
            finding.is_cosmetic or is_undecided(finding)
        )


def report_of(results: Results) -> Report:
    title = "onnxdiff check"
    if changes := results.changes:
        side = changes.current.revision or ("staged files" if changes.current.staged else "working tree")
        title = f"{changes.base.revision if changes.base.commit else 'no commit yet'} -> {side}"
    outcome, verdict = _verdict(results)
    summary = dict([*_checked_lines(results), *_policy_lines(results)])
    return Report(
        "check", title, outcome, verdict, tuple(results.findings), summary, _tables(results), _data(results)
    )


def _verdict(results: Results) -> tuple[Outcome, str]:
    unchecked = sorted({each.file or "the pull request" for each in results.findings if is_undecided(each)})
    caveat = f"{listed(unchecked, 3)} could not be checked in full"
    if failing := list(filter(results.fails, results.findings)):
        files = listed(dict.fromkeys(finding.file for finding in failing), 3)
        also = f" Also, {caveat}." if unchecked else ""
        return Outcome.FAILED, f"The gate fails: {_tally(failing)} in {files}.{also}"
    if unchecked:
        return Outcome.UNDECIDED, f"Could not tell: {caveat}."
    if results.recorded:
        return Outcome.PASSED, f"Accepted {counted(results.recorded, 'finding')}: commit {results.baseline}."
    return Outcome.PASSED, _passing(results)


def _passing(results: Results) -> str:
    if not (results.models or results.releases):
        return "The gate passes with nothing to check: no tracked model, and no schemas."
    rest = [finding for finding in results.findings if not finding.is_cosmetic]
    opening = "The gate passes" + " for the last commit only" * results.revision.is_guess
    passes = f"{opening}, with {_tally(rest)}" if rest else opening
    if results.is_against_head and {model.status for model in results.models} == {"unchanged"}:
        return f"{passes}, but no model was compared: none has changed since HEAD."
    if rest:
        return f"{passes}."
    waived = {"accepted": results.accepted, "ignored": results.ignored}
    beyond = ["cosmetics"] * any(each.rule != ACCEPTANCE_STALE.id for each in results.findings)
    beyond += [f"what is {word}" for word, count in waived.items() if count]
    if results.changes and results.changes.changed_submodules():
        beyond.append("submodules, which are not entered")
    return f"{opening}: nothing differs{' beyond ' * bool(beyond)}{listed(beyond)}."


def _tally(findings: list[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    nouns = {
        Severity.BREAKING: "breaking finding",
        Severity.WARNING: "warning",
        Severity.INFO: "info finding",
    }
    return listed(counted(counts[severity], noun) for severity, noun in nouns.items() if counts[severity])


def _checked_lines(results: Results) -> Iterator[tuple[str, str]]:
    config, statuses = results.config, Counter(model.status for model in results.models)
    if results.changes:
        yield "models", ", ".join(f"{statuses[s]:,} {s}" for s in _STATUSES if statuses[s]) or "none tracked"
        if results.is_against_head and results.models and not results.changes.current.commit:
            yield (
                "revision",
                "HEAD, so only uncommitted changes are checked; name an earlier one with --against",
            )
        elif results.revision.reason:
            yield "revision", results.revision.reason
        if submodules := results.changes.changed_submodules():
            yield "submodules", f"{listed(submodules, 3)} changed; models in a submodule are checked there"
    if results.releases:
        differences = [finding for finding in results.schema_findings if finding.area is not Area.COSMETIC]
        answer = counted(len(differences), "change") if differences else "same"
        scope = " for the operators in use" * config.used_operators_only
        yield "schemas", f"{answer}{scope} (onnx {' -> '.join(dict.fromkeys(results.releases))})"
    elif config.snapshot:
        yield "schemas", "not checked"


def _policy_lines(results: Results) -> Iterator[tuple[str, str]]:
    source = results.name_of(results.config.file) if results.config.file else "defaults"
    ignored = f"; {counted(results.ignored, 'finding')} ignored" * bool(results.ignored)
    yield "policy", f"{source}; fails on {results.fail_on}{ignored}"
    if results.accepted or results.stale:
        entries = f"{results.stale:,} stale {'entry' if results.stale == 1 else 'entries'}"
        stale = f"; {entries}{', which --accept drops' if results.recorded is None else ' dropped'}"
        count = counted(results.accepted, "finding")
        yield "accepted", f"{count} in {results.baseline}{stale * bool(results.stale)}"
    if any(results.fails(finding) and is_waivable(finding.rule) for finding in results.findings):
        yield "if intended", "run this again with --accept, and commit the file that it writes"


def _tables(results: Results) -> tuple[Table, ...]:
    """With one model, the findings say it all."""
    touched = [model for model in results.models if model.status != "unchanged"]
    failing = Counter(finding.file for finding in results.findings if results.fails(finding))
    touched.sort(key=lambda model: (-failing[model.path], _STATUSES.index(model.status)))
    rows = tuple((model.path, f"{failing[model.path]:,}", _what_changed(model)) for model in touched)
    return (Table("Models", ("model", "failing", "change"), rows),) if len(rows) > 1 else ()


def _what_changed(model: CheckedModel) -> str:
    if model.figures is None:
        return model.status
    areas = {finding.area for finding in model.findings}
    return ", ".join(area for area in Area if area in areas) or "saved differently"


def _data(results: Results) -> dict[str, Any]:
    data: dict[str, Any] = {
        "fail_on": str(results.fail_on),
        "against": results.changes and (results.changes.base.commit or None),
        "models": [{"path": model.path, "status": model.status} for model in results.models],
        "accepted": results.accepted,
        "ignored": results.ignored,
    }
    reported = {finding.file for finding in results.findings}
    compared = {m.path: m.figures for m in results.models if m.figures and m.path in reported}
    if mapped := {path: figures for path, figures in compared.items() if "map" in figures}:
        return data | {"comparisons": mapped}
    for key, label in (("regions", "title"), ("modules", "module")):
        items = [(path, item) for path, figures in compared.items() for item in figures.get(key, ())]
        if items:
            data[key] = [
                {**item, label: f"{path}: " * (len(compared) > 1) + item[label]} for path, item in items
            ]
    for key in ("culprits", "outputs"):
        if records := [
            {**item, "file": path} for path, figures in compared.items() for item in figures.get(key, ())
        ]:
            data[key] = records
    if len(errors := [figures["errors"] for figures in compared.values() if "errors" in figures]) == 1:
        data["errors"] = errors[0]
    return data
