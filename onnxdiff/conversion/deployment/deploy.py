"""`convert --for` and `inspect --for`: from the first trial to the report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from onnxdiff.conversion.deployment.search import Plan, Step
from onnxdiff.conversion.deployment.trials import Trials, Unverifiable
from onnxdiff.conversion.deployment.verified_plan import OF_ONE_STEP, verified_plan
from onnxdiff.conversion.static import made_static, open_inputs
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import ConversionError, VerificationError
from onnxdiff.findings import Finding, Outcome, Report, Severity
from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.rules import conversions as rules
from onnxdiff.runtime import runtime_named
from onnxdiff.util import progress
from onnxdiff.util.wording import counted, listed

_ANY_FORM = Target({})


@dataclass
class Deployment:
    """One model on one runtime."""

    trials: Trials
    plan: Plan
    """Without steps or an obstacle if the model works as it is."""
    of_rewrites: list[Finding]
    unverifiable: VerificationError | None = None
    needs_static: bool = False
    static_obstacle: Step | None = None
    """What stops it even with fixed shapes, if that is something else."""

    @property
    def title(self) -> str:
        return self.trials.title

    @property
    def works(self) -> bool:
        return not (self.plan.steps or self.plan.obstacle)

    @property
    def causes(self) -> list[Step]:
        """One for each kind of node and remedy."""
        steps = (*self.plan.steps, *filter(None, [self.plan.obstacle]))
        distinct: dict[object, Step] = {}
        for step in steps:
            distinct.setdefault((step.subject, step.remedy and step.remedy.does), step)
        return list(distinct.values())

    def findings(self, *, is_fixed: bool) -> Iterator[Finding]:
        for step in self.causes:
            cause = f"{step.subject}: {self.title} {step.failure}."
            if step.remedy and is_fixed:
                yield rules.RUNTIME_WORKED_AROUND.finding(
                    step.subject, step.where, f"{cause} Now {step.remedy.does}."
                )
            elif step.remedy:
                message = f"{cause} That is fixed if {step.remedy.does}."
                yield rules.RUNTIME_FAILS.finding(
                    step.subject,
                    step.where,
                    message,
                    severity=Severity.WARNING if self.plan.obstacle else None,
                )
            else:
                why = f" Its other form is out of reach: {step.refusal.rstrip('.')}." * bool(step.refusal)
                yield rules.RUNTIME_FAILS.finding(step.subject, step.where, cause + why)
        if last := self.static_obstacle:
            message = f"{last.subject}: with --static, {self.title} {last.failure}."
            yield rules.RUNTIME_FAILS.finding(last.subject, last.where, message)
        if is_fixed and (padded := self.trials.agreement.padded_outputs):
            message = f"{self.title} gives other values at the positions that the mask hides."
            yield rules.MEANING_CHOSEN.finding(self.title, listed(sorted(padded)), message)
        if is_fixed and (tied := self.trials.agreement.tied_outputs):
            message = f"{self.title} picks other indices where scores are equal or nearly so."
            yield rules.MEANING_CHOSEN.finding(self.title, listed(sorted(tied)), message)

    def data(self, *, works: bool) -> dict[str, Any]:
        causes = [
            {
                "where": step.where or step.subject,
                "cause": f"{step.subject}: {step.failure}",
                "remedy": step.remedy and step.remedy.does,
            }
            for step in self.causes
        ]
        return {"runtime": self.title, "works": works, "needs_static": self.needs_static, "causes": causes}

    def verification(self) -> dict[str, Any]:
        trials = self.trials
        shapes = {
            name: list(np.shape(value))
            for name, value in trials.reference.first.feeds.items()
            if isinstance(value, np.ndarray)
        }
        figures = {"largest_difference": trials.closeness.max_abs, "samples": len(trials.samples) - 1}
        return {"whole_model": True, **figures, "input_shapes": shapes}

    def agreement(self) -> str:
        trials = self.trials
        kinds = dict.fromkeys(words for words in trials.samples[2:] if not words.endswith((".npz", ".npy")))
        count = counted(len(trials.samples) - 1, "sample") + f" ({', '.join(kinds)})" * bool(kinds)
        return f"agree on {count}, largest difference {trials.closeness.max_abs:.3g}"


def tried(
    model: Model, runtime: str, options: RunOptions, *, path: Path | None = None, within: Target = _ANY_FORM
) -> Deployment:
    """`path` is the model's file, if it has one. No remedy leaves `within`. Raises `Unverifiable`."""
    trials = Trials(model, runtime_named(runtime).as_deployed, options)
    with progress.task(f"Trying it on {runtime}", 1):
        if not (failure := trials.whole(model, path)):
            return Deployment(trials, Plan([], model), [])
        deployment = Deployment(trials, *verified_plan(model, failure, trials, within))
        if deployment.plan.obstacle and open_inputs(model) and not trials.is_spent:
            fixed = replace(options, inputs=trials.reference.first.feeds, dims={})
            other = tried(made_static(model, fixed).model, runtime, fixed, within=within)
            deployment.needs_static = not other.plan.obstacle
            if other.plan.obstacle and other.plan.obstacle.subject != deployment.plan.obstacle.subject:
                deployment.static_obstacle = other.plan.obstacle
    return deployment


def deployed(
    model: Model, runtime: str, within: Target, options: RunOptions, before: Report, path: Path | None
) -> tuple[Model, Report]:
    """`before` tells what was done to the model so far."""
    try:
        deployment = tried(model, runtime, options, path=path, within=within)
    except Unverifiable as error:
        finding = unverified(runtime, error)
        report = replace(before, outcome=Outcome.UNDECIDED, verdict=finding.message, findings=(finding,))
        raise VerificationError(f"{before.title}: {finding.message}", report) from None
    if deployment.plan.obstacle:
        if deployment.unverifiable and not deployment.needs_static:
            raise deployment.unverifiable
        _refuse(deployment, before, options)
    earlier = (each for each in before.findings if deployment.works or each.rule not in OF_ONE_STEP)
    title, trials = deployment.title, deployment.trials
    is_untouched = deployment.works and not before.data
    verdict = (
        f"It works on {title} as it is." if is_untouched else f"Converted for {title}, and verified there."
    )
    summary = {"outputs": deployment.agreement()} | ({"runtime": trials.note} if trials.note else {})
    data = {
        "runtimes": [deployment.data(works=True)],
        "unchanged": is_untouched,
        "verification": deployment.verification(),
    }
    return deployment.plan.model, replace(
        before,
        verdict=verdict,
        findings=(*deployment.findings(is_fixed=True), *earlier, *deployment.of_rewrites),
        summary={label: line for label, line in before.summary.items() if label in ("fixed", "fused")}
        | summary,
        data={**before.data, **data},
    )


def unverified(runtime: str, error: Unverifiable) -> Finding:
    message = (
        f"Could not verify it on {runtime}, since the reference gives no result: {str(error).rstrip('.')}."
    )
    return rules.RUNTIME_UNVERIFIED.finding(runtime, "", message)


def _refuse(deployment: Deployment, before: Report, options: RunOptions) -> NoReturn:
    obstacle, title = deployment.plan.obstacle, deployment.title
    assert obstacle
    if deployment.needs_static:
        sizes = "" if options.inputs else ", with --dim or --inputs for the sizes"
        verdict = f"Refused: it works on {title} only with fixed shapes. Add --static{sizes}."
    elif obstacle.refusal and not obstacle.where and obstacle.subject != "the model":
        verdict = f"Refused: {title} does not take {obstacle.subject}, and the model cannot leave it."
    else:
        verdict = f"Refused: no form of {obstacle.subject} was found that works on {title}."
    findings = sorted(deployment.findings(is_fixed=False), key=lambda finding: finding.severity.rank)
    data = {"runtimes": [deployment.data(works=False)]}
    report = Report("conversion", before.title, Outcome.FAILED, verdict, tuple(findings), data=data)
    raise ConversionError(f"{before.title}: {verdict}\n  {findings[0].message}", report)


def with_runtimes(report: Report, model: Model, runtimes: Sequence[str], options: RunOptions) -> Report:
    """An inspection, with how the model fares on each."""
    findings, summary, data, states = list[Finding](), {}, [], defaultdict(list)
    for runtime in runtimes:
        try:
            deployment = tried(model, runtime, options, path=model.path)
        except Unverifiable as error:
            findings.append(unverified(runtime, error))
            states[Outcome.UNDECIDED].append(runtime)
            continue
        findings += deployment.findings(is_fixed=deployment.works)
        data.append(deployment.data(works=deployment.works))
        states[Outcome.PASSED if deployment.works else Outcome.FAILED].append(deployment.title)
        if deployment.works:
            summary[deployment.title] = f"works; the outputs {deployment.agreement()}"
        else:
            command = "`convert --for`" + " with --static" * deployment.needs_static
            is_hopeless = deployment.plan.obstacle and not deployment.needs_static
            summary[deployment.title] = f"fails; {command} {'finds no' if is_hopeless else 'has a'} remedy"
    words = {
        Outcome.FAILED: "It fails on",
        Outcome.UNDECIDED: "Could not verify it on",
        Outcome.PASSED: "It works on",
    }
    outcomes = [outcome for outcome in words if outcome in states]
    return replace(
        report,
        outcome=outcomes[0],
        verdict=" ".join(f"{words[outcome]} {listed(states[outcome])}." for outcome in outcomes),
        findings=(*findings, *report.findings),
        summary={**summary, "model": report.verdict.rstrip("."), **report.summary},
        data={**report.data, "runtimes": data},
    )
