"""Opsets and runtimes in rows, each with whether the model works there and what blocks it if not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from onnxdiff.findings import Finding, Outcome, Report
from onnxdiff.render import outline
from onnxdiff.rules.conversions import CONVERSION_BLOCKED

_PASSING = ("converted", "unchanged", "skipped")

Record = dict[str, Any]
Data = Mapping[str, Any]
Strip = tuple[str, list[Record]]


def strips_of(report: Report) -> dict[str, list[Record]]:
    """By file for a batch of conversions, and else under ""."""
    blockers = defaultdict(list)
    for finding in report.findings:
        if finding.rule == CONVERSION_BLOCKED.id:
            blockers[finding.file].append(finding)
    if report.kind in ("inspection", "conversion"):
        return {"": _strips(report.data, blockers[""], report.outcome is Outcome.PASSED)}
    batch = report.data.get("models", ()) if report.kind == "conversions" else ()
    files = {PurePath(data["source"]).as_posix(): data for data in batch}
    return {file: _strips(data, blockers[file], data["status"] in _PASSING) for file, data in files.items()}


def _strips(data: Data, blockers: Sequence[Finding], has_passed: bool) -> list[Record]:
    strips = [("Runtimes", list(map(_runtime, data.get("runtimes", ()))))]
    if "domains" in data:
        strips += _reach(data["domains"], blockers)
    elif "nearest" in data:
        strips += _refusal(data["nearest"], blockers)
    else:
        strips += _moves(data, has_passed)
    strips.append(("onnxruntime", list(map(_release, data.get("onnxruntime", ())))))
    return [{"title": title, "cells": cells} for title, cells in strips if cells]


def _cell(label: object, state: str, says: str, causes: Iterable[Data] = (), **rest: Any) -> Record:
    """With `is_own` it is the model's opset, and with `is_asked` its causes show before it is chosen."""
    return {"label": str(label), "state": state, "says": says, "causes": list(causes), **rest}


def _causes(findings: Iterable[Finding]) -> Iterator[Record]:
    for section in outline.sections(findings):
        yield from ({"cause": entry.text, "where": entry.place} for entry in section.entries)


def _reach(domains: Data, blockers: Sequence[Finding]) -> Iterator[Strip]:
    for label, domain in domains.items():
        # A blocker's sentence names its domain, unless that is the default one.
        words = f" blocks {'opset' if label == 'ai.onnx' else label} "
        blocking = defaultdict(list)
        for finding in blockers:
            for opset in finding.details.get("opsets", ()) if words in finding.message else ():
                blocking[opset].append(finding)
        opsets = sorted({*domain["converts_to"], *blocking})
        yield f"{label} opset", [_opset(opset, domain, blocking[opset]) for opset in opsets]


def _opset(opset: int, domain: Data, blockers: Sequence[Finding]) -> Record:
    low, high = domain["unchanged"]
    if opset == domain["opset"]:
        return _cell(opset, "works", "the model's own", is_own=True)
    if blockers:
        return _cell(opset, "blocked", "blocked", _causes(blockers), opset=opset)
    return (
        _cell(opset, "works", "the same nodes")
        if low <= opset <= high
        else _cell(opset, "converts", "converts")
    )


def _refusal(nearest: Mapping[str, int], blockers: Sequence[Finding]) -> Iterator[Strip]:
    cells = [
        _cell(f"{label} {opset}", "converts", "the nearest that works") for label, opset in nearest.items()
    ]
    yield "Conversion", [_cell("as asked", "blocked", "refused", _causes(blockers), is_asked=True), *cells]


def _moves(data: Data, has_passed: bool) -> Iterator[Strip]:
    if not has_passed:
        result = "blocked", "the result, which did not pass verification"
    elif not (verification := data.get("verification")):
        result = "converts", "the result, not verified"
    elif verification["whole_model"]:
        result = "works", "the result, verified"
    else:
        result = "converts", "the result, of which only the rewrites were verified"
    for label, (start, end) in data.get("opsets", {}).items():
        source = [_cell(start, "untried", "the source")] if start and start != end else []
        yield f"{label} opset", [*source, _cell(end, *result, is_own=True)]


def _release(record: Data) -> Record:
    causes = ({"cause": f"It {text}."} for text in (*record["obstacles"], *record["wrong_results"]))
    if not record["loads"]:
        return _cell(record["release"], "blocked", "does not load", causes)
    if record["wrong_results"]:
        return _cell(record["release"], "warning", "loads, with wrong results", causes)
    return _cell(record["release"], "works", "loads")


def _runtime(record: Data) -> Record:
    state, says = ("works", "works") if record["works"] else ("blocked", "fails")
    says += " once converted" * bool(record["works"] and record["causes"])
    return _cell(record["runtime"], state, says, record["causes"], is_asked=True)
