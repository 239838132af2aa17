"""What a judgement says of the outputs, as findings, lines and records."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxdiff.comparator.judgement import Judgement, Output
from onnxdiff.comparator.tolerance import Closeness
from onnxdiff.findings import Finding, Placement, Table
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules
from onnxdiff.util.wording import counted, listed

_MEASURES = {
    "max-error": "largest relative error",
    "max-p95-error": "95th percentile of the relative error",
    "max-median-error": "median relative error",
    "min-cosine": "lowest cosine",
    "min-top1": "top-1 agreement",
}


def by_name(judgement: Judgement) -> list[tuple[str, Output, Closeness]]:
    return [
        (p.old[1], output, output.closeness) for p, output in judgement.outputs.items() if output.closeness
    ]


def output_findings(judgement: Judgement, culprits: Mapping[str, str]) -> Iterator[Finding]:
    outputs, thresholds = by_name(judgement), judgement.comparator.options.thresholds
    is_blind = not any(found.conclusive for _, _, found in outputs)
    for name, output, found in sorted(outputs, key=lambda output: -output[2].relative):
        blamed = f" The main culprit is {culprits[name]}." if name in culprits else ""
        details = {"culprit": culprits[name]} if name in culprits else {}
        if output.differs:
            message = f"Output {name!r} differs{_on(judgement, output)}: {found.describe()}.{blamed}"
            group = "output differs" if len(outputs) > 4 else ""
            yield rules.OUTPUT_DIFFERS.finding(
                name, name, message, group=group, details=figures(found) | details
            )
        elif is_blind or (output.doubt and not judgement.differs):
            why = output.doubt or "is empty, NaN or infinite in both models"
            shows = "shows nothing" if is_blind else "hides what changed before it"
            yield rules.RUN_INCONCLUSIVE.finding(name, name, f"Output {name!r} {why}, which {shows}.")
        for key, figure in output.exceeded:
            message = (
                f"Output {name!r} has a {_MEASURES[key]} of {figure:.6g}, and {key} is {thresholds[key]:g}."
            )
            about = {"part": key, "figure": figure, "bound": thresholds[key]}
            yield rules.THRESHOLD_MISSED.finding(name, name, message + blamed, details=about | details)
    applied = {key for _, output, _ in outputs for key, *_ in output.statistics.bounded(thresholds)}
    for key in (key for key in thresholds if key not in applied and not is_blind):
        message = f"No output has a {_MEASURES[key]}, so {key} could not be checked."
        yield rules.RUN_INCONCLUSIVE.finding(key, "", message)


def _on(judgement: Judgement, output: Output) -> str:
    if judgement.later_samples:
        count = f"{output.statistics.differing:,} of {judgement.later_samples + 1:,} samples"
        return f" on {count}, most on {output.sample}"
    return f" on {output.sample}" * (output.sample != judgement.labels[0])


def outputs_line(judgement: Judgement) -> str:
    outputs = by_name(judgement)
    largest = max((output.statistics.max_abs for _, output, _ in outputs), default=0)
    by = f", by up to {largest:.3g}" * (largest < math.inf)
    if differing := sum(output.differs or bool(output.exceeded) for _, output, _ in outputs):
        return share(differing, len(outputs), "output") + by
    if node := next((output.amplifier for _, output, _ in outputs if output.amplifier), None):
        return f"each change agrees, but {node.where} amplifies rounding, so the outputs differ{by}"
    if any(output.doubt for _, output, _ in outputs) or not any(found.conclusive for *_, found in outputs):
        return "inconclusive"
    if largest and judgement.comparator.options.thresholds:
        return f"the outputs meet the thresholds, and differ{by}"
    return f"the outputs agree, to {largest:.3g}" if largest else "the outputs are identical"


def share(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {counted(total, noun)} differ" + "s" * (count == 1)


def figures(found: Closeness) -> dict[str, Any]:
    return {"max_abs": found.max_abs, "relative_error": found.relative}


def output_records(judgement: Judgement) -> list[dict[str, Any]]:
    return [
        {
            "where": name,
            "op_type": "output",
            "agrees": found.agrees and not output.exceeded,
            **figures(found),
            **output.statistics.figures(),
            "rounding_amplified_at": output.amplifier and output.amplifier.where,
        }
        for name, output, found in by_name(judgement)
    ]


def outputs_table(judgement: Judgement) -> list[Table]:
    """Where there is more to say than the findings do."""
    records = [record for record in output_records(judgement) if record["max_error"]]
    if not (records and (judgement.later_samples or judgement.differs)):
        return []
    columns = {"median_error": "median", "p95_error": "p95"} if judgement.later_samples else {}
    columns |= {"max_error": "worst" if columns else "error", "min_cosine": "cosine"}
    columns |= {"top1": "top-1"} if any(record["top1"] is not None for record in records) else {}
    rows = tuple(
        (*(_cell(key, record[key]) for key in columns), _output_and_sample(record, judgement))
        for record in sorted(records, key=lambda record: -record["max_error"])
    )
    placement = Placement.FIRST if judgement.later_samples else Placement.LAST
    return [Table("Relative error of the outputs", (*columns.values(), "output"), rows, placement)]


def _cell(key: str, figure: float | None) -> str:
    return "-" if figure is None else format(figure, {"min_cosine": ".5f", "top1": ".2%"}.get(key, ".3g"))


def _output_and_sample(record: Mapping[str, Any], judgement: Judgement) -> str:
    return f"{record['where']}" + f", worst on {record['worst_sample']}" * bool(judgement.later_samples)


def inputs_of(judgement: Judgement) -> tuple[str, dict[str, Any]]:
    assert judgement.first
    samples, (first, *kinds) = judgement.samples, judgement.labels
    feeds, seed = judgement.first.feeds, judgement.comparator.options.seed
    shapes = {name: list(value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray)}
    parts = []
    if judgement.later_samples:
        parts.append(f"{judgement.later_samples + 1:,} samples, from {first} on")
        if blank := judgement.blank_samples:
            parts.append(f"on {blank:,} the outputs of both models are empty, NaN or infinite")
        lacking = [(name, n) for name, n in judgement.generated_for.items() if n <= judgement.later_samples]
        parts += [listed((f"{name} generated for {n:,}" for name, n in lacking), 4)] * bool(lacking)
    elif samples.given:
        parts.append("given" if first == "inputs" else first)
    if samples.generated:
        names = listed((f"{name}{shapes.get(name, '')}" for name in samples.generated), 4)
        parts.append(f"{names} generated with seed {seed}" + f", then {listed(kinds)}" * bool(kinds))
    record = {"given_samples": judgement.later_samples + bool(samples.given), "generated": samples.generated}
    return "; ".join(parts) or "none", record | {"seed": seed, "other_kinds": kinds, "shapes": shapes}


def tolerance_of(judgement: Judgement, options: RunOptions) -> tuple[str, dict[str, Any]]:
    rtols = sorted({judgement.rtol(pair) for pair in judgement.outputs})
    parts = [f"{name} {bound:g}" for name, bound in options.thresholds.items()]
    is_given = options.rtol is not None or options.atol is not None
    unbounded = [
        p for p, each in judgement.outputs.items() if not any(each.statistics.bounded(options.thresholds))
    ]
    if not parts or is_given or unbounded:
        only = unbounded if parts and not is_given else []
        used = sorted({judgement.rtol(pair) for pair in only}) or rtols
        atol = "in proportion to each output" if options.atol is None else f"{options.atol:g}"
        is_exact = not any(used) and not options.atol
        text = "none" if is_exact else f"rtol {listed(f'{rtol:g}' for rtol in used)}, atol {atol}"
        parts.append(f"and for {listed((repr(pair.old[1]) for pair in only), 4)} " * bool(only) + text)
    return ", ".join(parts), {"rtol": rtols, "atol": options.atol, "thresholds": dict(options.thresholds)}
