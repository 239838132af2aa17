"""The gate's `runtimes`: a changed or new model has to load and be right on each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from onnxdiff.conversion.deployment.deploy import unverified
from onnxdiff.conversion.deployment.search import Search
from onnxdiff.conversion.deployment.trials import Trials, Unverifiable
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.rules.conversions import RUNTIME_FAILS
from onnxdiff.runtime import runtime_named


def runtime_findings(
    model: Model, old: Model | None, runtimes: Sequence[str], runs: Sequence[RunOptions]
) -> Iterator[Finding]:
    """At most one for each runtime."""
    for runtime in runtimes:
        for options in runs:
            trials = Trials(model, runtime_named(runtime).as_deployed, options)
            try:
                failure = trials.whole(model, model.path)
            except Unverifiable as error:
                yield unverified(runtime, error)
                break
            if failure:
                step = Search(trials, Target({})).cause(model, failure)
                is_old = bool(old and _fails(old, runtime, options))
                message = f"{step.subject}: {trials.title} {step.failure}."
                message += " The old model fails there too." * is_old
                yield RUNTIME_FAILS.finding(
                    runtime, step.where, message, severity=Severity.WARNING if is_old else None
                )
                break


def _fails(old: Model, runtime: str, options: RunOptions) -> bool:
    """Where that cannot be shown, it is taken to have worked."""
    with suppress(Unverifiable, InputError):
        return bool(Trials(old, runtime_named(runtime).as_deployed, options).whole(old, old.path))
    return False
