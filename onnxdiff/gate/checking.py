"""The gate: models against a revision and schemas against a snapshot, less what is ignored or accepted."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Area, Finding, Report, Severity
from onnxdiff.gate import baseline, policy
from onnxdiff.gate.changed_models import Changes, is_covered
from onnxdiff.gate.config import Config
from onnxdiff.gate.init import registry_of
from onnxdiff.gate.model_checks import ModelChecker
from onnxdiff.gate.reporting import Results, report_of
from onnxdiff.gate.revisions import base_tree, default_revision
from onnxdiff.git.file_trees import Checkout
from onnxdiff.git.repository import Repository
from onnxdiff.rules import catalogue
from onnxdiff.rules import gate as rules
from onnxdiff.rules.schemas import SCHEMAS_UNREAD
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.snapshot import read_snapshot
from onnxdiff.schema.summary import with_named_groups
from onnxdiff.util import progress
from onnxdiff.util.wording import counted

Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Request:
    """What the command line may add to the configuration, or put in its place."""

    against: str | None = None
    fail_on: Severity | None = None
    staged: bool = False
    fetch: bool = False
    accept: bool = False
    schemas: str | None = "installed"
    """What is checked against the snapshot. None leaves schemas out."""
    run: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `RunOptions`."""


def check(config: Config, request: Request) -> Report:
    if request.schemas not in (None, "installed") and not config.snapshot:
        raise InputError(
            "--schemas needs a `snapshot` to compare them with; `onnxdiff check --init` writes one"
        )
    policy.require_known_operators(config)
    accepted = baseline.read_baseline(config.baseline_file)
    repository = _repository(config, request)
    root = repository.root if repository else config.folder
    results = Results(config, request.fail_on or config.fail_on, root)
    if repository and config.models != ():
        _check_models(repository, request, {each.file for each in accepted}, results)
    if config.snapshot and request.schemas:
        _check_schemas(config.snapshot, request.schemas, results)
    findings = [finding for model in results.models for finding in model.findings] + results.schema_findings
    marked = dict(zip(baseline.fingerprints(findings), findings, strict=True))
    _apply_baseline(marked, accepted, request, results)
    # Only now, so that a group names no operator that is accepted or ignored.
    results.findings = list(with_named_groups(results.findings))
    return report_of(results)


def _repository(config: Config, request: Request) -> Repository | None:
    """A project with only schemas to check needs no git."""
    try:
        return Repository.around(Path.cwd())
    except InputError:
        has_models = config.models if config.models is not None else any(map(config.covers, config.on_disk()))
        if has_models or request.against or not config.snapshot:
            raise
        return None


def _check_models(repository: Repository, request: Request, accepted: set[str], results: Results) -> None:
    config = results.config
    revision = config.against if request.against is None else request.against
    if revision is None:
        is_model = partial(is_covered, config, repository.root)
        revision, results.revision_reason = default_revision(repository, is_model, staged=request.staged)
    base = base_tree(repository, revision, fetch=request.fetch)
    results.is_against_head = bool(base.commit) and base.commit == repository.find_commit("HEAD")
    results.changes = changes = Changes(base, Checkout(repository, staged=request.staged), config)
    pairs = changes.pairs()
    fingerprinted = {pair.path for pair in pairs} if request.accept else accepted
    with_usage = config.used_operators_only and bool(request.schemas)
    checker = ModelChecker(changes, config, request.run, request.options, fingerprinted, with_usage)
    with progress.task("Checking models", len(pairs)) as advance:
        for pair in pairs:
            results.models.append(checker.check(pair))
            advance(1)


def _check_schemas(snapshot: Path, source: str, results: Results) -> None:
    config, file = results.config, results.name_of(snapshot)
    if not snapshot.exists():
        raise InputError(f"{snapshot}: the snapshot is missing; `onnxdiff check --init` writes it")
    if config.used_operators_only and not results.models:
        raise InputError(
            f"{config.file}: used-operators-only: there is no model, so no schema would be checked"
        )
    old = read_snapshot(snapshot)
    try:
        new = registry_of(source, config)
    except RunError as error:
        results.schema_findings = [
            SCHEMAS_UNREAD.finding(source, "", f"{str(error).rstrip('.')}.", file=file)
        ]
        return
    usages = [model.usage for model in results.models if model.usage] if config.used_operators_only else None
    results.schema_findings = [replace(finding, file=file) for finding in diff_snapshots(old, new, usages)]
    results.releases = old.release, new.release


def _apply_baseline(
    marked: dict[str, Finding], accepted: list[baseline.Acceptance], request: Request, results: Results
) -> None:
    """Set aside the findings that are ignored or accepted. `marked` has them by fingerprint."""
    standing = _reported(marked, results)
    results.ignored = len(marked) - len(standing)
    is_judged = _judged(marked.values(), request, results)
    live = [baseline.narrowed(each, marked) if is_judged(each) else each for each in accepted]
    waivable = {key: finding for key, finding in standing.items() if rules.is_waivable(finding.rule)}
    waived = waivable.keys() & {key for each in live for key in each.fingerprints}
    stale = [
        _stale(was, now, results.baseline) for was, now in zip(accepted, live, strict=True) if was != now
    ]
    results.stale = len(stale)
    if request.accept:
        fresh = {key: each for key, each in waivable.items() if not (key in waived or each.is_cosmetic)}
        updated = [*(each for each in live if each.fingerprints), *baseline.acceptances_of(fresh.items())]
        if updated != accepted:
            baseline.write_baseline(updated, results.config.baseline_file)
        results.recorded = len(fresh)
        waived, stale = waived | fresh.keys(), []
    results.accepted = len(waived)
    results.findings = [finding for key, finding in standing.items() if key not in waived]
    results.findings += _reported(dict(enumerate(stale)), results).values()


def _reported(findings: Mapping[Key, Finding], results: Results) -> dict[Key, Finding]:
    """With the policy's severities, and without those that it ignores."""
    config, files = results.config, {finding.file for finding in findings.values()}
    paths = {file: Path(os.path.relpath(results.root / file, config.folder)).as_posix() for file in files}
    kept = ((key, f) for key, f in findings.items() if not policy.is_ignored(f, paths[f.file], config))
    return {key: policy.rated(finding, config) for key, finding in kept}


def _judged(
    findings: Iterable[Finding], request: Request, results: Results
) -> Callable[[baseline.Acceptance], bool]:
    """Whether this check could have met an entry's findings. If not, nothing says that it is stale."""
    unchecked = {finding.file for finding in findings if not rules.is_waivable(finding.rule)}
    if results.config.snapshot and not request.schemas:
        unchecked.add(results.name_of(results.config.snapshot))
    not_run = {model.path for model in results.models if model.comparison and not model.was_run}
    of_runs = {rule.id for rule in catalogue().values() if rule.area is Area.BEHAVIOR}
    return lambda entry: not (entry.file in unchecked or (entry.file in not_run and entry.rule in of_runs))


def _stale(was: baseline.Acceptance, now: baseline.Acceptance, file: str) -> Finding:
    gone = counted(len(was.fingerprints) - len(now.fingerprints), "fingerprint")
    extent = f", in {gone} of {len(was.fingerprints):,}" if now.fingerprints else ""
    return rules.ACCEPTANCE_STALE.finding(
        was.file,
        "",
        f"The entry for {was.rule} in {was.file} no longer matches{extent}: {was.note}",
        old=was.rule,
        group="# accepted entries no longer match",
        file=file,
    )
