"""Verifying a conversion: the whole model against its source, and each rewrite on its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxdiff.comparator.comparator import Comparator, Comparison, Side
from onnxdiff.conversion.verify.rewrites import Check, RewriteChecker
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.opsets.types import shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import runtime_named


@dataclass(frozen=True, slots=True)
class Verification:
    run: Comparison | None
    obstacle: str
    """Why there is no whole run."""
    checks: dict[Rewrite, Check]
    rejects_given_inputs: bool
    has_every_kernel: bool
    """The runtime has, so a result that does not run is at fault."""


def verify(source: Model, result: Model, rewrites: Sequence[Rewrite], options: RunOptions) -> Verification:
    runtime, samples = runtime_named(options.runtime), Samples([source], options)
    checker = RewriteChecker(source, result, rewrites, options)
    comparator = Comparator(Side(source, runtime), Side(result, runtime), options, samples.limited)
    run, obstacle = None, ""
    try:
        run = samples.first_that_runs(
            lambda feeds: comparator.compare(feeds, observe=checker.observe if rewrites else None),
            lambda tried: bool(tried.failure) or tried.closeness.conclusive,
        )
    except RunError as error:
        obstacle = str(error)
    checker.check_the_rest()
    if run and _has_open_size_of_one(source, run.feeds):
        checker.check_other_sizes()
    is_given = bool(samples.given or options.dims)
    return Verification(run, obstacle, checker.checks, bool(obstacle) and is_given, runtime.has_every_kernel)


def _has_open_size_of_one(model: Model, feeds: Feeds) -> bool:
    return any(
        size == 1 != declared
        for value in model.proto.graph.input
        for size, declared in zip(
            getattr(feeds.get(value.name), "shape", ()), shape_of(value.type) or (), strict=False
        )
    )
