"""Converting model files, one or many."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from onnxdiff.conversion.api import converted, target_of
from onnxdiff.conversion.batch.jobs import Job, PathName, beside, output_tag, plan, without_earlier_outputs
from onnxdiff.conversion.engine.model_versions import ir_needs
from onnxdiff.conversion.pipeline import resolved
from onnxdiff.conversion.targets.parsing import Names, To
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import ConversionError, InputError, OnnxdiffError, RunError
from onnxdiff.findings import Finding, Outcome, Report, Severity, Table
from onnxdiff.model import Model, load
from onnxdiff.model.io import text
from onnxdiff.model.io.writing import check_destination, has_content
from onnxdiff.opsets.domains import domain_label
from onnxdiff.options import ConvertOptions, RunOptions
from onnxdiff.rules.conversions import NOT_CONVERTED
from onnxdiff.util import atomic
from onnxdiff.util.jobs import Workers, map_jobs, rebased
from onnxdiff.util.wording import counted

Direction = Literal["up", "down"]

# From the worst to the best.
_STATUS = {
    Outcome.BAD_INPUT: "failed",
    Outcome.FAILED: "refused",
    Outcome.UNDECIDED: "not verified",
    Outcome.PASSED: "converted",
}


@dataclass(frozen=True, slots=True)
class Order:
    """What is the same for every file. It travels to other processes."""

    target: Target
    direction: Direction | None
    has_output: bool
    in_place: bool
    force: bool
    dry_run: bool
    how: ConvertOptions
    options: RunOptions

    @property
    def tag(self) -> str:
        return output_tag(self.target.opsets, self.how.for_runtime)


def convert_many(
    paths: PathName | Iterable[PathName],
    to: To | None = None,
    *,
    output: PathName | None = None,
    in_place: bool = False,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = True,
    inline_functions: bool = False,
    ir_version: int | None = None,
    fuse: bool = False,
    without: Names = (),
    static: bool = False,
    target: str | None = None,
    executor: Workers = None,
    **execution: Any,
) -> Report:
    """Convert files and folders, and write the results. A failure does not stop the others.

    `execution` is as for `convert`. With an `executor`, its workers must see the same files.
    """
    how = ConvertOptions(verify, inline_functions, fuse, static, target)
    order = Order(
        target_of(to, ir_version, without, how),
        None,
        bool(output),
        in_place,
        force,
        dry_run,
        how,
        RunOptions(**execution),
    )
    jobs = plan([paths] if isinstance(paths, str | os.PathLike) else paths, order.tag, output, in_place)
    return run_all(jobs, order, executor)


def run_all(jobs: list[Job], order: Order, workers: Workers) -> Report:
    sources = [job.source for job in jobs]
    is_named_late = order.target.latest and not (order.has_output or order.in_place)
    if is_named_late and (outputs := set(sources).difference(without_earlier_outputs(sources))):
        raise InputError(f"{min(outputs)}: might be written over by the result of another model")
    with atomic.sweeping(job.destination.parent for job in jobs) as tag:
        reports = map_jobs(partial(_attempt, order, tag), jobs, workers, "Converting", _lost)
    return _summarise(jobs, reports, order)


def _attempt(order: Order, tag: str, job: Job, folder: Path) -> Report:
    moved = rebased(job, folder, "source", "destination")
    try:
        with atomic.tagged(tag):
            return run_one(moved, replace(order, options=replace(order.options, folder=folder)))
    except Exception as error:  # A bug of ours is reported as that, and the other models go on.
        return _failure(job, error)


def _lost(job: Job, cause: str) -> Report:
    return _failure(job, RunError(f"{job.source}: {cause}"))


def run_one(job: Job, order: Order) -> Report:
    """Raises `InputError`; a refusal is a report."""
    with load(job.source) as model:
        try:
            if order.target.latest:
                order = replace(order, target=resolved(model, order.target, order.how))
                if not (order.has_output or order.in_place):
                    job = replace(job, destination=beside(job.source, order.tag))
            if reason := _reason_to_skip(job, order, model):
                data = {"skipped": True}
                return Report("conversion", model.name, Outcome.PASSED, f"Skipped: {reason}.", data=data)
            return _convert(job, order, model)
        except ConversionError as error:
            return replace(error.report, summary={**error.report.summary, "written": "nothing"})


def _convert(job: Job, order: Order, model: Model) -> Report:
    if job.destination.parent.exists() or not job.makes_folders:
        check_destination(model, job.destination, in_place=order.in_place)
    if order.how.for_runtime and text.format_of(job.destination):
        raise InputError(f"{job.destination}: runtimes do not read ONNX as text; name an .onnx file with -o")
    _refuse_to_overwrite(job, order)
    conversion = converted(model, order.target, order.how, order.options)
    report, written = conversion.report, []
    if report.data.get("unchanged") and not order.has_output and not text.format_of(job.source):
        return replace(
            report, summary={**report.summary, "written": "nothing"}, data={**report.data, "written": []}
        )
    if not order.dry_run:
        _refuse_to_overwrite(job, order)  # It may have come in the meantime.
        try:
            job.destination.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{job.destination.parent}: cannot be made: {error.strerror}") from error
        written = [str(path) for path in conversion.save(job.destination, in_place=order.in_place)]
    summary = {**report.summary, "written": ", ".join(written) or "nothing (dry run)"}
    return replace(report, summary=summary, data={**report.data, "written": written})


def _refuse_to_overwrite(job: Job, order: Order) -> None:
    if _would_overwrite(job, order) and not order.dry_run:
        state = "already exists" + f", and is not what {job.source.name} converts to now" * (not job.is_named)
        raise InputError(f"{job.destination}: {state}; use --force to replace it, or -o for another name")


def _would_overwrite(job: Job, order: Order) -> bool:
    return not (order.has_output or order.in_place or order.force) and os.path.lexists(job.destination)


def _reason_to_skip(job: Job, order: Order, model: Model) -> str:
    model.require_known_opsets()
    moves = {
        domain: target - model.opsets.get(domain, target) for domain, target in order.target.opsets.items()
    }
    for domain, move in moves.items():
        if move and order.direction not in (None, "up" if move > 0 else "down"):
            state = f"it is at {domain_label(domain)} opset {model.opsets[domain]}"
            if job.is_named:
                raise InputError(f"{model.name}: {state}; use `onnxdiff {'up' if move > 0 else 'down'}grade`")
            return f"{state}, past the target"
    if not (order.has_output or any(moves.values()) or _has_other_work(model, order)):
        is_imported = not order.target.opsets or order.target.opsets.keys() & model.opsets.keys()
        return f"it is already at {order.target}" if is_imported else "it does not use that domain"
    if not job.is_named and _would_overwrite(job, order) and job.destination.is_file():
        # Times of change cannot tell: `cp -p` and `mv` keep them, and they know nothing of the options.
        result = converted(model, order.target, order.how, order.options)
        if has_content(job.destination, result._model):
            return f"{job.destination.name} is already there, and up to date"
    return ""


def _has_other_work(model: Model, order: Order) -> bool:
    how, target = order.how, order.target
    if how.static or how.for_runtime or (how.inline_functions and model.function_protos):
        return True
    if _changes_ir_version(model, target) or _has_excluded(model, target):
        return True
    if how.fuse:
        from onnxdiff.conversion.fusions.fuser import fuses_anything

        return fuses_anything(model, target)
    return False


def _has_excluded(model: Model, target: Target) -> bool:
    return not (all(map(target.has_domain, model.opsets)) and all(map(target.has_operator, model.walk())))


def _changes_ir_version(model: Model, target: Target) -> bool:
    if target.ir_version:
        return target.ir_version != model.proto.ir_version
    return target.lowers_ir_version and max(ir_needs(model.proto, model).values()) < model.proto.ir_version


def _failure(job: Job, error: Exception) -> Report:
    cause = (
        str(error) if isinstance(error, OnnxdiffError) else f"{job.source}: onnxdiff failed with {error!r}"
    )
    outcome = Outcome(error.exit_code) if isinstance(error, OnnxdiffError) else Outcome.UNDECIDED
    finding = NOT_CONVERTED.finding(str(job.source), "", cause)
    return Report("conversion", str(job.source), outcome, cause, (finding,))


def _status(report: Report) -> str:
    if report.data.get("skipped") or report.data.get("unchanged"):
        return "skipped" if report.data.get("skipped") else "unchanged"
    return _STATUS[report.outcome]


def _is_uncompared(report: Report) -> bool:
    verification = report.data.get("verification")
    return report.outcome is Outcome.PASSED and bool(verification and not verification["whole_model"])


def _is_unloadable(report: Report) -> bool:
    return "nearest_that_loads" in report.data


def _summarise(jobs: list[Job], reports: list[Report], order: Order) -> Report:
    statuses = list(map(_status, reports))
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).most_common())
    outcomes = list(_STATUS)
    entries = sorted(
        zip(jobs, statuses, reports, strict=True), key=lambda entry: outcomes.index(entry[2].outcome)
    )
    findings = [
        replace(finding, file=job.source.as_posix(), group=_batch_group(finding, job))
        for job, _, report in entries
        for finding in report.findings
    ]
    rows = [
        (
            str(job.source),
            status,
            report.summary["written"]
            if status == "converted" and not (_is_uncompared(report) or _is_unloadable(report))
            else report.verdict,
        )
        for job, status, report in entries
    ]
    caveats = " NOT verified." * (not order.how.verify) + " Nothing was written." * order.dry_run
    if unloadable := sum(map(_is_unloadable, reports)):
        caveats = f" The newest onnxruntime does NOT load {unloadable:,} of the results.{caveats}"
    if uncompared := sum(map(_is_uncompared, reports)):
        caveats = f" The outputs of {uncompared:,} were NOT compared.{caveats}"
    goals = [f"to {order.target}"] * bool(str(order.target)) + [f"for {order.how.for_runtime}"] * bool(
        order.how.for_runtime
    )
    return Report(
        "conversions",
        " ".join([counted(len(jobs), "model"), *goals]),
        entries[0][2].outcome,
        f"{counts}.{caveats}",
        tuple(findings),
        tables=(Table("Models", ("model", "result", "detail"), tuple(rows)),),
        data={
            "models": [{"source": str(job.source), "status": status, **r.data} for job, status, r in entries]
        },
    )


def _batch_group(finding: Finding, job: Job) -> str:
    """Routine findings group across models; trouble stays with its own model."""
    if finding.severity is Severity.INFO:
        return finding.group or finding.message.rstrip(".")
    return finding.group and f"{finding.group} (in {job.source})"
