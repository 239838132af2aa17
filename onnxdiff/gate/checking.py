"""The gate: models against a revision and schemas against a snapshot, less what is ignored or accepted."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Area, Finding, Report, Severity
from onnxdiff.gate import baseline, policy
from onnxdiff.gate.changed_models import Changes, is_covered
from onnxdiff.gate.ci_services import is_pull_request_target
from onnxdiff.gate.config import Config, committed_config
from onnxdiff.gate.init import registry_of
from onnxdiff.gate.model_checks import ModelJob
from onnxdiff.gate.reporting import Results, report_of
from onnxdiff.gate.revisions import Revision, base_tree, checked_commit, default_revision
from onnxdiff.git.checkout import Checkout
from onnxdiff.git.file_trees import scratch_folder
from onnxdiff.git.repository import Repository
from onnxdiff.releases.sources import INSTALLED, interpreter_of
from onnxdiff.rules import catalogue
from onnxdiff.rules import gate as rules
from onnxdiff.rules.schemas import SCHEMAS_UNREAD
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.snapshot import read_snapshot
from onnxdiff.schema.summary import with_named_groups
from onnxdiff.util.jobs import Workers, map_jobs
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
    schemas: str | None = INSTALLED
    """What is checked against the snapshot. None leaves schemas out."""
    run: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `RunOptions`."""
    with_map: bool = False


def check(config: Config, request: Request, workers: Workers = None) -> Report:
    repository = _repository(config, request)
    with ExitStack() as stack:
        if repository:
            stack.callback(repository.close)
        commit = checked_commit(repository, fetch=request.fetch) if repository else ""
        if commit and request.accept:
            raise InputError(f"--accept writes to the working tree, and the commit {commit[:12]} is checked")
        checkout = Checkout(repository, staged=request.staged, commit=commit) if repository else None
        # A pull request that runs with the target's secrets must not choose the modules to import.
        if commit and not is_pull_request_target():
            config = committed_config(config, partial(_as_checked, checkout))
        results = Results(
            config, request.fail_on or config.fail_on, repository.root if repository else config.folder
        )
        _check(request, checkout, results, workers)
    return report_of(results)


def _check(request: Request, checkout: Checkout | None, results: Results, workers: Workers) -> None:
    config = results.config
    is_installed = request.schemas in (None, INSTALLED) or interpreter_of(request.schemas or "")
    if not (is_installed or config.snapshot):
        raise InputError(
            "--schemas needs a `snapshot` to compare them with; `onnxdiff check --init` writes one"
        )
    policy.require_known_operators(config)
    with _as_checked(checkout, config.baseline_file) as file:
        accepted = baseline.read_baseline(file)
    if checkout and config.models != ():
        _find_changes(checkout, request, results)
        _check_models(request, accepted, results, workers)
    if config.snapshot and request.schemas:
        with _as_checked(checkout, config.snapshot) as file:
            known = {key for each in accepted for key in each.fingerprints}
            _check_schemas(file, results.name_of(config.snapshot), request.schemas, known, results)
    findings = [finding for model in results.models for finding in model.findings] + results.schema_findings
    findings += _unchecked_pull_request(results)
    marked = dict(zip(baseline.fingerprints(findings), findings, strict=True))
    _apply_baseline(marked, accepted, request, results)
    # Only now, so that a group names no operator that is accepted or ignored.
    results.findings = list(with_named_groups(results.findings))


@contextmanager
def _as_checked(checkout: Checkout | None, file: Path) -> Iterator[Path]:
    """Where a commit is checked, its version of the file, which need not exist. Else the file itself."""
    path = Path(os.path.relpath(file, checkout.repository.root)).as_posix() if checkout else ""
    if not (checkout and checkout.commit) or path.startswith("../") or checkout.is_ignored(path):
        yield file
        return
    with scratch_folder(checkout.prefix) as folder:
        checkout.write({} if checkout.absence(path) else {path: folder / path})
        yield folder / path


def _repository(config: Config, request: Request) -> Repository | None:
    """A project with only schemas to check needs no git."""
    try:
        return Repository(Repository.around(Path.cwd()).root, keeps_readers=True)
    except InputError:
        has_models = config.models if config.models is not None else any(map(config.covers, config.on_disk()))
        if has_models or request.against or not config.snapshot:
            raise
        return None


def _find_changes(checkout: Checkout, request: Request, results: Results) -> None:
    config, repository = results.config, checkout.repository
    if (named := config.against if request.against is None else request.against) is None:
        is_model = partial(is_covered, config, repository.root)
        results.revision = default_revision(repository, is_model, staged=request.staged, fetch=request.fetch)
    else:
        results.revision = Revision(named)
    base = base_tree(repository, results.revision.name, checkout.commit, fetch=request.fetch)
    checked = checkout.commit or repository.find_commit("HEAD")
    results.is_against_head = bool(base.commit) and base.commit == checked
    results.changes = Changes(base, checkout, config)


def _check_models(
    request: Request, accepted: list[baseline.Acceptance], results: Results, workers: Workers
) -> None:
    changes = results.changes
    assert changes
    pairs = changes.pairs()
    fingerprinted = {pair.new for pair in pairs} if request.accept else {each.file for each in accepted}
    stored: dict[str, set[str]] = defaultdict(set)
    for each in accepted:
        stored[each.file].update(each.fingerprints)
    pinned = {each.file for each in accepted if each.rule == rules.CONTENT_UNPINNED.id}
    with_usage = results.config.used_operators_only and bool(request.schemas)
    jobs = [
        ModelJob(
            pair,
            changes,
            request.run,
            request.options,
            pair.new in fingerprinted,
            pair.new in pinned,
            with_usage,
            stored[pair.new],
            with_map=request.with_map,
        )
        for pair in pairs
    ]
    # In a commit hook, git may name an index that only this process and its children know of.
    if isinstance(workers, str) and "GIT_INDEX_FILE" in os.environ:
        raise InputError("--scheduler cannot be used in a commit hook, whose index its workers do not see")
    results.models = map_jobs(ModelJob.check, jobs, workers, "Checking models", ModelJob.lost)


def _unchecked_pull_request(results: Results) -> Iterator[Finding]:
    is_idle = {model.status for model in results.models} == {"unchanged"}
    if results.revision.is_target and results.is_against_head and is_idle:
        message = "The checkout has no commit that the pull request's target lacks, so nothing was compared."
        yield rules.PULL_REQUEST_UNCHECKED.finding("HEAD", "", message)


def _check_schemas(snapshot: Path, file: str, source: str, accepted: set[str], results: Results) -> None:
    config = results.config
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
    findings = [replace(finding, file=file) for finding in diff_snapshots(old, new)]
    if config.used_operators_only:
        usages = [model.usage for model in results.models if model.usage]
        reaching = [replace(finding, file=file) for finding in diff_snapshots(old, new, usages)]
        # An accepted change that reaches no model is still there, so its entry is not stale.
        marked = zip(baseline.fingerprints(findings), findings, strict=True)
        findings = reaching + [each for key, each in marked if key in accepted and each not in reaching]
    results.schema_findings = findings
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
    not_run = {model.path for model in results.models if model.figures is not None and not model.was_run}
    of_runs = {rule.id for rule in catalogue().values() if rule.area is Area.BEHAVIOR}

    def is_judged(entry: baseline.Acceptance) -> bool:
        return not (entry.file in unchecked or (entry.file in not_run and entry.rule in of_runs))

    return is_judged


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
