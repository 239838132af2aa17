"""One conversion from end to end: rewrite, check, verify."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from onnx import ModelProto, TensorProto

from onnxdiff.conversion import reporting
from onnxdiff.conversion.checker import blaming_invalid, checked, require_runnable, require_well_formed
from onnxdiff.conversion.engine.converter import Remark, Rewritten
from onnxdiff.conversion.engine.lowering import at_full_accuracy, lowered_operators
from onnxdiff.conversion.engine.matches import Finder
from onnxdiff.conversion.engine.model_versions import ir_needs
from onnxdiff.conversion.loading.search import Search
from onnxdiff.conversion.loading.verdict import with_loading
from onnxdiff.conversion.opset_ranges import Survey
from onnxdiff.conversion.sizes import Size, changes, size_of
from onnxdiff.conversion.stale import corrected, without_unconfirmed_shapes
from onnxdiff.conversion.targets.parsing import DOMAINS
from onnxdiff.conversion.targets.restamping import restamped, restamping_blockers
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import excluded_slots, excluded_types
from onnxdiff.errors import ConversionError, InputError, VerificationError
from onnxdiff.findings import Finding, Outcome, Report, Severity
from onnxdiff.model import Model
from onnxdiff.model.edit.node_edit import WRITING_OPSET
from onnxdiff.model.inference.declarations import Contradiction, contradictions
from onnxdiff.model.io import writing
from onnxdiff.model.storage import NOT_LOADED
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import domain_label
from onnxdiff.opsets.types import HALF_TYPES, type_name
from onnxdiff.options import ConvertOptions, RunOptions
from onnxdiff.rules.conversions import (
    CONVERSION_BLOCKED,
    RESULT_INVALID,
    REWRITE_DISAGREES,
    REWRITE_UNVERIFIED,
)
from onnxdiff.runtime.fallback import INSTALL_ONNXRUNTIME, FallbackCount, has_onnxruntime, without_definitions
from onnxdiff.util.gc import gc_enabled
from onnxdiff.util.wording import counted, listed

if TYPE_CHECKING:
    from onnxdiff.conversion.verify.verification import Verification

_MOST_RESTARTS = 2


@dataclass(frozen=True, slots=True)
class Conversion:
    """A converted model. Its weights still lie in the source's files, which it holds until it is closed."""

    report: Report
    _model: Model = field(repr=False)

    def to_proto(self) -> ModelProto:
        """The model, with all its weights loaded."""
        return writing.to_proto(self._model)

    def save(self, path: str | os.PathLike[str], *, in_place: bool = False) -> list[Path]:
        """Write the model and any data file. Only `in_place` may replace the source."""
        return writing.save(self._model, path, in_place=in_place)

    def close(self) -> None:
        self._model.weights.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


@gc_enabled(False)
def convert_model(
    source: Model, target: Target, how: ConvertOptions, options: RunOptions, find: Finder | None = None
) -> Conversion:
    """`find` takes the place of the fusions."""
    source.require_known_opsets()
    require_well_formed(source)
    with blaming_invalid(source), FallbackCount() as fallbacks:
        attempt = _Attempt(source, resolved(source, target, how), how, options, find)
        try:
            while (conversion := attempt.convert()) is None:
                pass
        except ConversionError as error:
            error.report = fallbacks.added_to(error.report)
            raise
        return replace(conversion, report=fallbacks.added_to(conversion.report))


def resolved(source: Model, target: Target, how: ConvertOptions) -> Target:
    """The target for this model, with a number for each opset that is to be the latest."""
    if not target.latest:
        return target
    require_well_formed(source)
    with blaming_invalid(source):
        source, converted = _restamped(source, target)
        found = Search(source, how).latest(converted)
    return replace(
        found, opsets={**target.opsets, **{domain: found.opsets[domain] for domain in target.latest}}
    )


def _with_tolerance(source: Model, target: Target, options: RunOptions) -> RunOptions:
    """Where only one of the two models rounds to a half type, the comparator would not allow for it."""
    if options.rtol is not None or not excluded_types(target):
        return options
    from onnxdiff.comparator.tolerance import DEFAULT_RTOL

    gone = {slot.elem_type for node in source.graph.executed() for slot in excluded_slots(node, target)}
    halves = {TensorProto.FLOAT16 if each == TensorProto.FLOAT else each for each in gone} & {*HALF_TYPES}
    return replace(options, rtol=max((DEFAULT_RTOL[type_name(half)] for half in halves), default=None))


def _restamped(source: Model, target: Target) -> tuple[Model, Target]:
    """The source with its new imports of the domains that are not converted, and the target without those."""
    stamps = {domain: opset for domain, opset in target.opsets.items() if domain not in DOMAINS}
    opsets = {domain: opset for domain, opset in target.opsets.items() if domain in DOMAINS}
    if blockers := [Remark(*each) for each in restamping_blockers(source, stamps)]:
        report = Report("conversion", source.name, Outcome.FAILED, "")
        _refuse(report, target, Rewritten(source, target, blockers=blockers), {})
    own = {"": source.opsets.get("", WRITING_OPSET)}
    return restamped(source, stamps) if stamps else source, replace(target, opsets=opsets or own)


class _Attempt:
    """A conversion, which starts again whenever a run refutes a declaration, a fusion or an equal form."""

    def __init__(
        self, source: Model, target: Target, how: ConvertOptions, options: RunOptions, find: Finder | None
    ) -> None:
        self._original, self._asked, self._find = source, target, find
        source, target = _restamped(source, target)
        self._source, self._lossy = at_full_accuracy(source, target)
        self._target, self._how, self._options = target, how, _with_tolerance(source, target, options)
        self._size = size_of(source)
        self._corrections: list[Finding] = []
        # For a runtime that is named, it does not matter what the newest onnxruntime loads.
        self._may_assume, self._may_work_around = True, not how.for_runtime
        self._restarts = 0
        self._fuser = None
        if how.fuse:
            from onnxdiff.conversion.fusions.fuser import Fuser

            self._fuser = Fuser()
        self.correct(contradictions(self._source.graph), by_running=False)

    def correct(self, stale: Sequence[Contradiction], *, by_running: bool = True) -> bool:
        self._source, findings = corrected(self._source, stale, by_running=by_running)
        self._corrections += findings
        return bool(findings)

    def convert(self) -> Conversion | None:
        """None when it has to be tried again."""
        source, target, how = self._source, self._target, self._how
        find = self._fuser.find if self._fuser else self._find
        search = Search(source, how, self._may_assume)
        trial = (search.loadable if self._may_work_around else search.plain)(target, find)
        rewritten = trial.rewritten
        report = Report("conversion", source.name, Outcome.PASSED, "", tuple(self._corrections))
        if rewritten.blockers:
            _refuse(report, target, rewritten, _nearest(source, target, rewritten, self._may_assume))
        if target.ir_version and rewritten.model.proto.ir_version > target.ir_version:
            _refuse_ir_version(report, target.ir_version, ir_needs(rewritten.model.proto, source))

        result, opened = without_unconfirmed_shapes(source, rewritten.model, rewritten.rewrites)
        rewritten.model, faults = checked(source, result, rewritten.rewrites)
        sizes = self._size, size_of(rewritten.model)
        findings = [
            *self._corrections,
            *opened,
            *faults,
            *reporting.change_findings(self._original, rewritten),
        ]
        findings += reporting.lowering_findings(self._lossy, rewritten)
        findings += reporting.size_findings(source, *sizes)
        summary, data = _changes(self._original, self._asked, rewritten, *sizes)
        if self._fuser:
            fused, lines, figures = self._fuser.report(rewritten.rewrites)
            findings, summary, data = findings + fused, summary | lines, data | figures
        verification = None
        if not how.verify:
            findings += reporting.assumption_findings(rewritten)
        elif not _has_breaking(findings):
            if (lowered := lowered_operators(rewritten.rewrites)) and self._options.runtime == "bundled":
                _require_onnxruntime(replace(report, findings=tuple(findings), summary=summary, data=data))
            with without_definitions(lowered):
                if (verification := self._verify(rewritten)) is None:
                    return None
            findings += reporting.verification_findings(verification, rewritten)
            lines, data["verification"] = reporting.verification_summary(verification)
            summary |= lines
        report = replace(report, findings=tuple(findings), summary=summary, data=data)
        try:
            _raise_unless_verified(report, target, rewritten)
        except ConversionError:
            if not trial.avoided:
                raise
            self._may_work_around = False
            return None
        verdict = reporting.verdict(self._asked if self._asked.opsets else target, rewritten, verification)
        report = self._with_rounding(replace(report, verdict=verdict), rewritten, verification)
        return Conversion(
            report if how.for_runtime else with_loading(report, search, target, trial), rewritten.model
        )

    def _with_rounding(
        self, report: Report, rewritten: Rewritten, verification: Verification | None
    ) -> Report:
        """Verification leaves out how onnxruntime's own kernels round, so this says what that comes to."""
        lowered = {op_type for _, op_type in lowered_operators(rewritten.rewrites)}
        rounds = self._lossy or lowered & {*traits.REQUANTIZES, *traits.QUANTIZES_STATE}
        if not (verification and rounds and (apart := verification.distance_on_onnxruntime(self._original))):
            return report
        text = (
            f"onnxruntime's own kernels round otherwise, so there the source's outputs are {apart:.3g} away."
        )
        figures = report.data["verification"] | {"difference_from_onnxruntime_kernels": apart}
        return replace(
            report, verdict=f"{report.verdict} {text}", data={**report.data, "verification": figures}
        )

    @gc_enabled(True)
    def _verify(self, rewritten: Rewritten) -> Verification | None:
        from onnxdiff.conversion.verify.declarations import confirm
        from onnxdiff.conversion.verify.verification import verify

        source, may_restart = self._source, self._restarts < _MOST_RESTARTS
        self._restarts += 1
        if any(blob.source is None for blob in source.weights.blobs.values()):
            raise InputError(NOT_LOADED)
        confirmation = confirm(source, rewritten.rewrites, self._options)
        if confirmation.is_refuted:
            self._may_assume = may_restart and self.correct(confirmation.stale)
            return None
        undefined_on = self._fuser.undefined_on(rewritten) if self._fuser else rewritten.undefined_on
        verification = verify(
            source, rewritten.model, rewritten.rewrites, self._options, confirmation, undefined_on
        )
        if not (verification.judgement.first or verification.judgement.failure):
            require_runnable(source)
        if may_restart and self.correct(verification.stale):
            return None
        if self._fuser and self._fuser.withdraw(verification.checks):
            return None
        verification.finish()
        return verification


def _changes(
    source: Model, target: Target, rewritten: Rewritten, old: Size, new: Size
) -> tuple[dict[str, str], dict[str, Any]]:
    result, count = rewritten.model, sum(bool(rewrite.descriptions) for rewrite in rewritten.rewrites)
    lines, figures = changes(source, result, {*rewritten.target.opsets, *target.opsets}, (old, new))
    summary = {"opset": lines["opset"], **({"latest": target.reason} if target.reason else {})}
    summary |= {"rewritten": counted(count, "node"), **lines}
    if (before := len(source.proto.functions)) != (after := len(result.proto.functions)):
        summary["functions"] = (
            f"{before:,} became {after:,}, as their calls differ" if after else f"{before:,} inlined"
        )
    return summary, {**figures, "rewritten": count, "verification": None}


def _has_breaking(findings: list[Finding]) -> bool:
    return any(finding.severity is Severity.BREAKING for finding in findings)


@gc_enabled(True)
def _nearest(source: Model, target: Target, rewritten: Rewritten, may_assume: bool) -> dict[str, int]:
    nearest = {}
    for domain in target.opsets.keys() & source.opsets.keys():
        blockers = [blocker.node for blocker in rewritten.blockers]
        blockers = [node for node in blockers if domain == ("" if node.definition else node.domain)]
        if blockers and (
            opset := Survey(source, domain, may_assume, target).nearest(target.opsets[domain], blockers)
        ):
            nearest[domain] = opset
    return nearest


def _refuse(report: Report, target: Target, rewritten: Rewritten, nearest: Mapping[str, int]) -> NoReturn:
    advice = f"The nearest that works is {Target(nearest)}." if nearest else "No opset that way works."
    count = len(rewritten.blockers)
    verdict = f"Refused: {counted(count, 'node')} cannot go to {target}. {advice}"
    findings = tuple(reporting.blocker_findings(rewritten))
    places = defaultdict(list)
    for finding in findings:
        places[finding.group].append(finding.where)
    lines = [f"{report.title}: {verdict}", *(f"  {why} (at {', '.join(at)})" for why, at in places.items())]
    data = {
        key: {domain_label(domain): opset for domain, opset in opsets.items()}
        for key, opsets in (("target", target.opsets), ("nearest", nearest))
    }
    report = replace(
        report, outcome=Outcome.FAILED, verdict=verdict, findings=findings + report.findings, data=data
    )
    raise ConversionError("\n".join(lines), report)


def _refuse_ir_version(report: Report, wanted: int, needs: Mapping[str, int]) -> NoReturn:
    causes = [f"{what} needs IR {version}" for what, version in needs.items() if version > wanted]
    verdict = f"Refused: it cannot have IR version {wanted}, since {listed(causes)}."
    findings = tuple(
        CONVERSION_BLOCKED.finding("ir_version", "", f"It is too low, since {c}.") for c in causes
    )
    report = replace(report, outcome=Outcome.FAILED, verdict=verdict, findings=findings)
    raise ConversionError(f"{report.title}: {verdict}", report)


def _require_onnxruntime(report: Report) -> None:
    if not has_onnxruntime():
        verdict = (
            "Could not verify: only onnxruntime can show that standard operators compute what its own do. "
            f"Run `{INSTALL_ONNXRUNTIME}`, or accept the risk with --no-verify."
        )
        report = replace(report, outcome=Outcome.UNDECIDED, verdict=verdict)
        raise VerificationError(f"{report.title}: {verdict}", report)


def _advice_to_verify(rewritten: Rewritten, doubts: Iterable[Finding]) -> str:
    from onnxdiff.runtime.engines.foreign.single_nodes import may_have_kernel

    lowered = (node for rewrite in rewritten.rewrites for node in rewrite.old if node.definition)
    lacking = {node.op_type for node in lowered if not may_have_kernel(node)}
    if names := sorted(lacking.intersection(doubt.subject for doubt in doubts)):
        return (
            f"onnxruntime's CPU build cannot run {listed(names)}, so there is nothing to compare with. "
            "Accept the risk with --no-verify."
        )
    return (
        "Give --inputs that reach the nodes below, try another --runtime, "
        "or accept the risk with --no-verify."
    )


def _raise_unless_verified(report: Report, target: Target, rewritten: Rewritten) -> None:
    faults = [finding for finding in report.findings if finding.severity is Severity.BREAKING]
    doubts = [finding for finding in report.findings if finding.rule == REWRITE_UNVERIFIED.id]
    if faults:
        start = f" The first node that differs is {faults[0].where}." * (
            faults[0].rule == REWRITE_DISAGREES.id
        )
        fault = "would not be valid" if faults[0].rule == RESULT_INVALID.id else "is not equal to its source"
        verdict, error = f"Refused: at {target} the result {fault}.{start}", ConversionError
    elif doubts:
        verdict = f"Could not verify the conversion to {target}. {_advice_to_verify(rewritten, doubts)}"
        error = VerificationError
    else:
        return
    lines = [f"{report.title}: {verdict}", *(f"  {f.where}: {f.message}" for f in faults or doubts)]
    raise error("\n".join(lines), replace(report, outcome=Outcome(error.exit_code), verdict=verdict))
