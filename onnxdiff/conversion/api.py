"""The entry point for one model."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from onnxdiff.conversion.pipeline import Conversion, convert_model
from onnxdiff.conversion.targets.parsing import Names, To, parse_target
from onnxdiff.model import ModelSource, load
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
    **execution: Any,
) -> Conversion:
    """Convert a model, up or down. `execution` takes inputs, dims, seed, rtol, atol, device and runtime.

    Raises `ConversionError` when the target cannot express the model or the result differs from it,
    and its subclass `VerificationError` when a rewrite could not be verified.
    """
    with ExitStack() as on_failure:
        source = on_failure.enter_context(load(model))
        conversion = convert_model(
            source,
            parse_target(to, ir_version, without),
            ConvertOptions(verify, inline_functions, fuse),
            RunOptions(**execution),
        )
        source.weights.require_unchanged()
        on_failure.pop_all()
    return conversion
