"""What a conversion's report says of onnxruntime."""

from __future__ import annotations

from dataclasses import replace

from onnxdiff.conversion.loading.reporting import loading_report
from onnxdiff.conversion.loading.search import Search, Trial
from onnxdiff.conversion.targets.target import Target
from onnxdiff.findings import Report
from onnxdiff.opsets.domains import domain_label
from onnxdiff.rules.conversions import EQUAL_FORM_WRITTEN
from onnxdiff.runtime.kernel_tables import Cause, releases


def with_loading(report: Report, search: Search, target: Target, trial: Trial) -> Report:
    """The verdict says so if the conversion is why the newest release does not load the result."""
    findings, lines, figures = loading_report(trial.rewritten.model, trial.obstacles)
    name, verdict = f"onnxruntime {releases()[-1].name}", report.verdict
    for each in trial.avoided:
        message = f"{name} {each.message}, so an equal form was written."
        findings.append(EQUAL_FORM_WRITTEN.finding(each.nodes[0].op_type, each.nodes[0].where, message))
    if (obstacle := trial.obstacle) and (obstacle.cause is Cause.OPSET or search.source_loads):
        verdict += f" It does NOT load on {name}, which {obstacle.message}."
        nearest = search.nearest(target, trial)
        verdict += f" The nearest that loads is {Target(nearest)}." if nearest else ""
        figures["nearest_that_loads"] = {domain_label(domain): opset for domain, opset in nearest.items()}
    return replace(
        report,
        verdict=verdict,
        findings=(*report.findings, *findings),
        summary={**report.summary, **lines},
        data={**report.data, **figures},
    )
