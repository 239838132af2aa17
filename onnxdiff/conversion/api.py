"""The entry points for one model."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from onnxdiff.conversion import inspection
from onnxdiff.conversion.checker import require_well_formed
from onnxdiff.conversion.loading.reporting import loading_report
from onnxdiff.conversion.pipeline import Conversion, convert_model
from onnxdiff.conversion.sizes import changes, size_of
from onnxdiff.conversion.targets.parsing import Names, To, parse_target
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import InputError
from onnxdiff.findings import Outcome, Report
from onnxdiff.model import Model, ModelSource, load
from onnxdiff.options import ConvertOptions, RunOptions, parse_runtime
from onnxdiff.runtime.kernel_tables import model_obstacles


def convert(
    model: ModelSource,
    to: To | None = None,
    verify: bool = True,
    *,
    inline_functions: bool = False,
    ir_version: int | None = None,
    fuse: bool = False,
    without: Names = (),
    static: bool = False,
    target: str | None = None,
    **execution: Any,
) -> Conversion:
    """Convert a model, up or down. `execution` takes inputs, dims, seed, rtol, atol, device and runtime.

    `target` is a runtime that the result is to work on, as `--for` takes it.

    Raises `ConversionError` when the target cannot express the model or the result differs from it,
    and its subclass `VerificationError` when a rewrite could not be verified.
    """
    how = ConvertOptions(verify, inline_functions, fuse, static, target)
    with ExitStack() as on_failure:
        source = on_failure.enter_context(load(model))
        conversion = converted(source, target_of(to, ir_version, without, how), how, RunOptions(**execution))
        source.weights.require_unchanged()
        on_failure.pop_all()
    return conversion


def inspect(model: ModelSource, target: str | Iterable[str] = (), **execution: Any) -> Report:
    """A model's opsets and operators, the opsets that it converts to, and what blocks the others.

    It is tried on each runtime of `target`. `execution` is as for `convert`.
    """
    runtimes = list(
        dict.fromkeys(str(parse_runtime(each)) for each in ([target] if isinstance(target, str) else target))
    )
    options = RunOptions(**execution)
    if not runtimes and options != RunOptions():
        raise InputError("inputs, sizes and tolerances need --for: without it nothing is run")
    with load(model) as loaded:
        report = inspection.inspect(loaded)
        if not runtimes:
            return report
        from onnxdiff.conversion.deployment.deploy import with_runtimes

        return with_runtimes(report, loaded, runtimes, options)


def target_of(to: To | None, ir_version: int | None, without: Names, how: ConvertOptions) -> Target:
    if to is None and not (without or how.static or how.for_runtime):
        raise InputError("give --to or --for; --without and --static alone stay at the model's opset")
    return parse_target(to, ir_version, without)


def converted(source: Model, target: Target, how: ConvertOptions, options: RunOptions) -> Conversion:
    """Shapes are fixed first, and what a runtime needs comes last."""
    if not (how.static or how.for_runtime):
        return convert_model(source, target, how, options)
    source.require_known_opsets()
    require_well_formed(source)
    model, report = source, Report("conversion", source.name, Outcome.PASSED, "")
    # With --for, the device is that runtime's.
    on_reference = replace(options, device="cpu") if how.for_runtime else options
    if how.static:
        from onnxdiff.conversion.static import made_static, require_equal

        static = made_static(source, options)
        options, on_reference = replace(options, dims={}), replace(on_reference, dims={})
        if how.verify:
            require_equal(source, static.model, on_reference)
        model = static.model
    if (
        how.static
        or how.fuse
        or how.inline_functions
        or replace(target, lowers_ir_version=False) != Target({})
    ):
        conversion = convert_model(model, target, how, on_reference)
        model, report = conversion._model, conversion.report
    if how.static:
        summary = {**report.summary, "fixed": static.summary}
        report = replace(report, findings=(*static.findings, *report.findings), summary=summary)
    if how.for_runtime:
        from onnxdiff.conversion.deployment.deploy import deployed

        path = source.path if model is source else None
        model, report = deployed(model, how.for_runtime, target, options, report, path)
        _, lines, figures = loading_report(model, model_obstacles(model))
        report = replace(report, summary={**report.summary, **lines}, data={**report.data, **figures})
    if model is not source:
        lines, figures = changes(source, model, {"", *target.opsets}, (size_of(source), size_of(model)))
        report = replace(
            report,
            summary=lines | {k: v for k, v in report.summary.items() if k not in lines},
            data={**report.data, **figures},
        )
    return Conversion(report, model)
