"""The entry points for one model."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from onnxdiff.conversion.checker import require_well_formed
from onnxdiff.conversion.pipeline import Conversion, convert_model
from onnxdiff.conversion.targets.parsing import Names, To, parse_target
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model, ModelSource, load
from onnxdiff.options import ConvertOptions, RunOptions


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
    **execution: Any,
) -> Conversion:
    """Convert a model, up or down. `execution` takes inputs, dims, seed, rtol, atol, device and runtime.

    Raises `ConversionError` when the target cannot express the model or the result differs from it,
    and its subclass `VerificationError` when a rewrite could not be verified.
    """
    how = ConvertOptions(verify, inline_functions, fuse, static)
    with ExitStack() as on_failure:
        source = on_failure.enter_context(load(model))
        conversion = converted(source, target_of(to, ir_version, without, how), how, RunOptions(**execution))
        source.weights.require_unchanged()
        on_failure.pop_all()
    return conversion


def target_of(to: To | None, ir_version: int | None, without: Names, how: ConvertOptions) -> Target:
    if to is None and not without and how.static:
        return Target({}, ir_version)
    return parse_target(to, ir_version, without)


def converted(source: Model, target: Target, how: ConvertOptions, options: RunOptions) -> Conversion:
    if not how.static:
        return convert_model(source, target, how, options)
    from onnxdiff.conversion.static import made_static, require_equal

    source.require_known_opsets()
    require_well_formed(source)
    static = made_static(source, options)
    options = replace(options, dims={})
    if how.verify:
        require_equal(source, static.model, options)
    conversion = convert_model(static.model, target, how, options)
    report = conversion.report
    summary = {**report.summary, "fixed": static.summary}
    return replace(
        conversion, report=replace(report, findings=(*static.findings, *report.findings), summary=summary)
    )
