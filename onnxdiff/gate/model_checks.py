"""Everything that the gate asks of one model."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Area, Finding, Report, Severity
from onnxdiff.gate.baseline import fingerprints
from onnxdiff.gate.changed_models import Changes, Pair
from onnxdiff.gate.config import Run
from onnxdiff.gate.globs import MODEL_SUFFIX
from onnxdiff.gate.policy import is_ignored, violations
from onnxdiff.git.checkout import Checkout
from onnxdiff.git.file_trees import Tree
from onnxdiff.opsets.domains import opsets_text
from onnxdiff.options import RunOptions
from onnxdiff.rules import gate as rules
from onnxdiff.rules.models import (
    ATTRIBUTE_INVALID,
    DECLARATION_CONTRADICTED,
    DECOMPOSITION_CHANGED,
    OPSET_CHANGED,
)

if TYPE_CHECKING:
    from onnxdiff.model import Model
    from onnxdiff.schema.usage import Usage

# They judge edits. Stored fingerprints of what a run found do not include them.
_NOT_EDITS = (ATTRIBUTE_INVALID.id, DECLARATION_CONTRADICTED.id)


@dataclass(slots=True)
class CheckedModel:
    path: str
    status: str = "unchanged"
    """Or changed, moved, new, deleted, damaged or unchecked."""
    findings: list[Finding] = field(default_factory=list)
    figures: Mapping[str, Any] | None = None
    """The `data` of its comparison, if one was made."""
    was_run: bool = False
    usage: Usage | None = None


class _Damaged(InputError):
    """The model as it is now does not load."""


@dataclass(frozen=True, slots=True)
class ModelJob:
    """The check of one model. It can be pickled, for a worker that sees the repository at the same path."""

    pair: Pair
    changes: Changes
    run: bool
    """Execute it if it changed, whether or not the configuration names it."""
    options: Mapping[str, Any]
    """Fields of `RunOptions` that go before the configuration's."""
    digests: bool
    """Its findings must identify its weights, which takes another pass over those."""
    is_pinned: bool
    """The content of its files outside git has been accepted."""
    with_usage: bool
    accepted: Set[str] = frozenset()
    """The fingerprints that are stored for it."""
    with_map: bool = False
    folder: Path = Path()
    """Where the relative paths among the options start."""

    def lost(self, cause: str) -> CheckedModel:
        path, message = self.pair.path, f"It could not be checked: {cause.rstrip('.')}."
        return CheckedModel(path, "unchecked", [rules.MODEL_UNCHECKED.finding(path, "", message, file=path)])

    def check(self, folder: Path) -> CheckedModel:
        pair = self.pair
        result = CheckedModel(pair.path)
        try:
            replace(self, folder=folder)._check(pair, result)
        except (_Damaged, RunError, OSError) as error:
            is_damaged = isinstance(error, _Damaged)
            rule = rules.MODEL_DAMAGED if is_damaged else rules.MODEL_UNCHECKED
            result.status = "damaged" if is_damaged else "unchecked"
            message = f"{str(error).rstrip('.')}."
            result.findings.append(rule.finding(pair.path, "", message))
        result.findings = [replace(finding, file=pair.path) for finding in result.findings]
        return result

    def _check(self, pair: Pair, result: CheckedModel) -> None:
        if not pair.new:
            result.status = "deleted"
            result.findings.append(deleted(pair.old, self.changes.base.content_id(pair.old)))
            return
        if pair.old not in ("", pair.new):
            result.status = "moved"
            result.findings.append(moved(pair.old, pair.new))
        is_same = bool(pair.old) and self.changes.is_unchanged(pair)
        has_policy = self.changes.config.opsets or self.changes.config.banned_operators
        current = self.changes.current
        if is_same and not (has_policy or self.with_usage):
            self._content_outside_git(result, is_same=True)
            return
        with _model_in(current, pair.new, pair.new, _Damaged) as model:
            self._content_outside_git(result, is_same=is_same)
            try:
                result.findings += violations(model, self.changes.config)
                if self.with_usage:
                    from onnxdiff.releases.model_usage import usage_of

                    result.usage = usage_of(model)
            except InputError as error:
                raise RunError(str(error)) from error
            if not pair.old:
                result.status = "new"
                result.findings.append(added(pair.new, model))
                result.findings += self._checker_findings(pair, model, None)
                result.findings += self._runtime_findings(model, None)
            elif not is_same:
                result.status = "changed"
                self._compare(pair, model, result)

    def _compare(self, pair: Pair, model: Model, result: CheckedModel) -> None:
        base = self.changes.base
        runs = self.changes.config.runs_of(self.changes.relative(pair.new))
        result.was_run = self.run or bool(runs)
        with _model_in(base, pair.old, base.prefix + pair.old, RunError) as old:
            reports = [self._comparison(old, model, run, result.was_run) for run in runs or [Run((), {})]]
            result.findings += _merged(runs, reports) if runs[1:] else reports[0].findings
            differing = (each for each in reports if any(f.area is Area.BEHAVIOR for f in each.findings))
            result.figures = next(differing, reports[0]).data
            result.findings += self._checker_findings(pair, model, old)
            result.findings += self._runtime_findings(model, old)

    def _runtime_findings(self, model: Model, old: Model | None) -> Iterator[Finding]:
        config, path = self.changes.config, self.pair.path
        if config.runtimes:
            from onnxdiff.gate.runtimes import runtime_findings

            digest = hashlib.sha256(" ".join(_content_ids(self.changes.current, path)).encode()).hexdigest()
            options = [
                self._options(run) for run in config.runs_of(self.changes.relative(path)) or [Run((), {})]
            ]
            for each in runtime_findings(model, old, config.runtimes, options):
                yield replace(each, details={"digest": digest, "place": ""})

    def _options(self, run: Run) -> RunOptions:
        options = {**self.changes.config.tolerances, **run.options, **self.options}
        for key in ("dims", "thresholds"):
            options[key] = {**run.options.get(key, {}), **self.options.get(key, {})}
        return RunOptions(**options, folder=self.folder)

    def _comparison(self, old: Model, new: Model, run: Run, execute: bool) -> Report:
        from onnxdiff.diff import compare_models

        chosen = self._options(run)
        try:
            report = compare_models(
                old, new, run=execute, options=chosen, digests=self.digests, with_map=self.with_map
            )
            report = self._as_accepted(
                report, partial(compare_models, old, new, options=chosen, digests=True)
            )
        except InputError as error:
            raise InputError(f"{new.name}: {str(error).removeprefix(f'{new.name}: ')}") from error
        if not execute:
            return report
        return replace(report, findings=tuple(self._tied_to_edits(report.findings, new.name)))

    def _as_accepted(self, report: Report, compare: Callable[..., Report]) -> Report:
        """The first release told some edits apart in another way, and decomposed some nodes in another way.
        If all that it finds is accepted, it is the same edit, so its findings stand for today's."""
        edits = list(filter(_is_edit, report.findings))
        is_settled, matches = self._settled(edits)
        if not self.accepted or not edits or (is_settled and matches == len(self.accepted)):
            return report
        _, accepted_opsets = self._settled([each for each in edits if each.rule == OPSET_CHANGED.id])
        for any_decomposition in (False, True) if accepted_opsets else (False,):
            found = compare(format_1=True, any_decomposition=any_decomposition).findings
            was_settled, former_matches = self._settled(list(filter(_is_edit, found)))
            if was_settled and former_matches > matches * is_settled:
                former = (each for each in found if _is_edit(each) or each.rule == DECOMPOSITION_CHANGED.id)
                return replace(report, findings=(*former, *filterfalse(_is_edit, report.findings)))
        return report

    def _settled(self, edits: Sequence[Finding]) -> tuple[bool, int]:
        """Whether each is accepted or ignored, and how many are accepted."""
        config, path = self.changes.config, self.pair.path
        keys = fingerprints(replace(each, file=path) for each in edits) if self.accepted else ()
        others = [each for key, each in zip(keys, edits, strict=False) if key not in self.accepted]
        is_settled = all(is_ignored(each, self.changes.relative(path), config) for each in others)
        return is_settled, len(edits) - len(others)

    def _tied_to_edits(self, findings: Sequence[Finding], path: str) -> Iterator[Finding]:
        """Computed figures vary by machine, so what a run found is identified by the edits behind it."""
        causes = sorted(fingerprints(filter(_is_edit, findings))) or _content_ids(self.changes.current, path)
        identity = {"digest": hashlib.sha256(" ".join(causes).encode()).hexdigest(), "place": ""}
        for each in findings:
            yield replace(each, details={**each.details, **identity}) if each.area is Area.BEHAVIOR else each

    def _checker_findings(self, pair: Pair, model: Model, old: Model | None) -> Iterator[Finding]:
        from onnx import IR_VERSION

        from onnxdiff.conversion.checker import checker_error

        try:
            model.require_known_opsets()
        except InputError as error:
            raise RunError(str(error)) from error
        if model.proto.ir_version > IR_VERSION:
            raise RunError(
                f"Its IR version {model.proto.ir_version} is newer than the installed onnx: upgrade onnx"
            )
        if error_text := checker_error(model.proto):
            failed_before = bool(old and checker_error(old.proto))
            yield rules.MODEL_INVALID.finding(
                pair.new,
                "",
                f"It {'still ' * failed_before}fails the checker: {error_text}",
                severity=Severity.WARNING if failed_before else None,
                details={"digest": self.changes.current.content_id(pair.new)},
            )

    def _content_outside_git(self, result: CheckedModel, *, is_same: bool) -> None:
        """It has no earlier version, so only an accepted digest can tell that it is unchanged."""
        current, model = self.changes.current, result.path
        folder = posixpath.dirname(model)
        # What changed beside it may stand for its data, as a .dvc file does.
        may_have_any = self.is_pinned or folder in current.folders_with_untracked
        may_have_any = may_have_any or folder in self.changes.touched_folders
        if model in current.untracked or not may_have_any:
            return
        for path in (model, *current.data_of(model)):
            real = current.resolve(path)
            # git-annex names a file by its content, in a link that git does track.
            if real in current.entries or real.startswith(".git/"):
                continue
            if not (is_same or real != path or current.is_ignored(real)):
                result.findings.append(_not_added(real))
            elif (current.repository.root / path).is_file():
                result.findings.append(_unpinned(path, current.digest_on_disk(path)))
            else:
                message = f"{path} is neither in git nor on disk: download it."
                result.findings.append(rules.MODEL_UNCHECKED.finding(path, "", message))


def _is_edit(finding: Finding) -> bool:
    return finding.area not in (Area.BEHAVIOR, Area.COSMETIC) and finding.rule not in _NOT_EDITS


def _not_added(path: str) -> Finding:
    message = f"Its external data {path} is not tracked."
    return rules.DATA_UNTRACKED.finding(path, "", message, group="external data file is not tracked")


def _unpinned(path: str, digest: str) -> Finding:
    message = f"{path} is outside git, so nothing shows that it is unchanged (SHA-256 {digest[:12]})."
    group = "file is outside git, so nothing shows that it is unchanged"
    return rules.CONTENT_UNPINNED.finding(path, "", message, group=group, details={"digest": digest})


def _merged(runs: Sequence[Run], reports: Sequence[Report]) -> list[Finding]:
    """Each finding once. What was found by executing names the first entry that showed it."""
    found: dict[str, Finding] = {}
    for run, report in zip(runs, reports, strict=True):
        for key, finding in zip(fingerprints(report.findings), report.findings, strict=True):
            message = f"{finding.message.removesuffix('.')} (run {run.number})."
            found.setdefault(
                key, replace(finding, message=message) if finding.area is Area.BEHAVIOR else finding
            )
    return list(found.values())


@contextmanager
def _model_in(tree: Tree, path: str, name: str, failure: type[Exception]) -> Iterator[Model]:
    if model := _small_model(tree, path):
        model.name = model.weights.origin = name
        yield model
    else:
        with tree.checked_out(path) as file, opened(file, name, failure) as model:
            yield model


def _small_model(tree: Tree, path: str) -> Model | None:
    """One that needs no other file. A copy on disk would cost more than its comparison."""
    from google.protobuf.message import DecodeError
    from onnx import ModelProto

    from onnxdiff.model import load

    content = tree.small_file(path) if path.endswith(MODEL_SUFFIX) else None
    if content and b"location" not in content:
        # What is wrong with it is best said of the file.
        with suppress(DecodeError, InputError):
            return load(ModelProto.FromString(content))
    return None


@contextmanager
def opened(file: Path, name: str, failure: type[Exception]) -> Iterator[Model]:
    """The model under the name that the user knows it by, with its files closed afterwards."""
    from onnxdiff.model import load

    try:
        model = load(file)
    except InputError as error:
        raise failure(str(error).replace(str(file), name)) from error
    model.name = model.weights.origin = name
    with model:
        yield model


def _content_ids(tree: Checkout, path: str) -> list[str]:
    return [tree.content_id(each) for each in (path, *tree.data_of(path))]


def added(path: str, model: Model) -> Finding:
    opsets = opsets_text(model.opsets)
    return rules.MODEL_NEW.finding(path, "", f"{path} is new ({opsets}).", new=path, group="new model")


def deleted(path: str, content_id: str) -> Finding:
    return rules.MODEL_DELETED.finding(
        path, "", f"{path} was deleted.", old=path, group="model deleted", details={"digest": content_id}
    )


def moved(old: str, new: str) -> Finding:
    return rules.MODEL_MOVED.finding(new, "", f"{old} moved to {new}.", old=old, new=new, group="model moved")
