"""A plan whose rewrites are each verified alone, as in any conversion: no sample takes every branch."""

from __future__ import annotations

import gc
from dataclasses import replace
from typing import NamedTuple

from onnxdiff.conversion.deployment.remedies import Remedy
from onnxdiff.conversion.deployment.search import Plan, Search, Step
from onnxdiff.conversion.deployment.trials import Failure, Trials
from onnxdiff.conversion.pipeline import convert_model
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import ConversionError, VerificationError
from onnxdiff.findings import Finding
from onnxdiff.model import Model
from onnxdiff.options import ConvertOptions
from onnxdiff.rules import conversions as rules

OF_ONE_STEP = {rules.OPSET_CONVERTED.id, rules.SOURCE_INVALID.id}
"""What these rules say of a model on the way may be untrue of the result."""
_MOST_PLANS = 4


class VerifiedPlan(NamedTuple):
    plan: Plan
    findings: list[Finding]
    unverifiable: VerificationError | None = None
    """It has an obstacle, and might have none if a remedy could have been verified."""


def verified_plan(source: Model, failure: Failure, trials: Trials, within: Target) -> VerifiedPlan:
    """A remedy that fails its verification is ruled out, and the search starts again."""
    search, unverifiable = Search(trials, within), None
    options = replace(trials.options, device="cpu")
    for _ in range(_MOST_PLANS):
        if (plan := search.plan(source, failure)).obstacle:
            return VerifiedPlan(plan, [], unverifiable)
        # The search's models are as large as the ones to come, and full of cycles.
        searched, plan = plan.model.proto.SerializeToString(), plan._replace(model=source)
        gc.collect()
        model, findings = source, list[Finding]()
        try:
            for remedy in _remedies(plan, within):
                if remedy.edit:
                    model = remedy.edit(model)
                    continue
                how = ConvertOptions(inline_functions=remedy.inlines, for_runtime=trials.runtime.label)
                conversion = convert_model(model, remedy.target, how, options, remedy.find)
                model = conversion._model
                findings += [each for each in conversion.report.findings if each.rule not in OF_ONE_STEP]
        except ConversionError as error:
            search.ruled_out[remedy.does] = reason = error.report.verdict
            unverifiable = unverifiable or (error if isinstance(error, VerificationError) else None)
            continue
        # Verification may have corrected declarations.
        last = trials.whole(model) if model.proto.SerializeToString() != searched else None
        return VerifiedPlan(Plan(plan.steps, model, last and Step("the model", "", last)), findings)
    return VerifiedPlan(Plan([], source, Step("the model", "", failure, refusal=reason)), [], unverifiable)


def _remedies(plan: Plan, within: Target) -> list[Remedy]:
    """Of two moves of one domain in a row, the first is left out."""
    remedies: list[Remedy] = []
    for remedy in filter(None, (step.remedy for step in plan.steps)):
        if (
            remedies
            and remedy.target.opsets
            and remedy.target.opsets.keys() == remedies[-1].target.opsets.keys()
        ):
            remedies.pop()
        remedies.append(remedy)
    return remedies + [Remedy("the IR version is set", target=Target({}, within.ir_version))] * bool(
        within.ir_version
    )
