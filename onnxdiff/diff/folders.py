"""Comparing two folders of models, paired by relative path."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onnxdiff.diff.models import compare_models
from onnxdiff.diff.summary import by_area
from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Outcome, Report, Table
from onnxdiff.model import load
from onnxdiff.model.io.discovery import models_in
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules
from onnxdiff.rules.selection import Selection, outcome_of
from onnxdiff.util.jobs import Workers, map_jobs
from onnxdiff.util.wording import counted


class _Pair(NamedTuple):
    name: str
    old: Path | None
    new: Path | None


class _Compared(NamedTuple):
    findings: list[Finding]
    verdict: str
    mapped: dict[str, Any] | None = None
    """The data of the comparison, if it has a map and findings to show on it."""


def compare_folders(
    old: Path,
    new: Path,
    *,
    run: bool,
    options: RunOptions,
    selection: Selection,
    workers: Workers = None,
    with_map: bool = False,
) -> Report:
    ours, theirs = ({path.relative_to(f).as_posix(): path for path in models_in(f)} for f in (old, new))
    if not ours and not theirs:
        raise InputError(f"neither {old} nor {new} holds a model")
    pairs = [_Pair(name, ours.get(name), theirs.get(name)) for name in sorted(ours.keys() | theirs.keys())]
    compared = map_jobs(
        partial(_compare_pair, run, options, selection, with_map), pairs, workers, "Comparing models", _lost
    )
    findings: list[Finding] = []
    results: dict[str, tuple[Outcome, str]] = {}
    for pair, (found, text, _) in zip(pairs, compared, strict=True):
        findings += (replace(finding, file=pair.name) for finding in found)
        results[pair.name] = outcome_of(found), text
    files = {area: {finding.file for finding in found} for area, found in by_area(findings).items() if found}
    rows = tuple((name, text) for name, (outcome, text) in results.items() if outcome is not Outcome.PASSED)
    records = [{"file": name, "exit_code": int(o), "verdict": text} for name, (o, text) in results.items()]
    mapped = {pair.name: each.mapped for pair, each in zip(pairs, compared, strict=True) if each.mapped}
    return Report(
        "folders",
        f"{old} -> {new}",
        outcome_of(findings),
        _verdict([outcome for outcome, _ in results.values()], selection),
        tuple(findings),
        {area.value: f"findings in {counted(len(names), 'model')}" for area, names in files.items()},
        (Table("Models", ("model", "result"), rows),),
        {"models": records} | ({"comparisons": mapped} if mapped else {}),
    )


def _verdict(outcomes: list[Outcome], selection: Selection) -> str:
    different, unknown = outcomes.count(Outcome.FAILED), outcomes.count(Outcome.UNDECIDED)
    models, caveat = counted(len(outcomes), "model"), f"{counted(unknown, 'model')} could not be checked"
    if different:
        return f"{different:,} of {models} differ" + (f", and {caveat}." if unknown else ".")
    if unknown:
        return f"Could not tell: {caveat}."
    scope = "" if selection.is_everything else ", within what was selected"
    return f"No difference beyond cosmetics in {models}{scope}."


def _compare_pair(
    run: bool, options: RunOptions, selection: Selection, with_map: bool, pair: _Pair, folder: Path
) -> _Compared:
    name, old, new = pair
    if old is None or new is None:
        rule, verb = (rules.MODEL_ADDED, "added") if new else (rules.MODEL_REMOVED, "removed")
        finding = rule.finding(name, name, f"The model was {verb}.", group=f"model {verb}")
        return _Compared(selection.keep([finding]), f"It was {verb}.")
    try:
        with load(folder / old) as first, load(folder / new) as second:
            here = replace(options, folder=folder)
            report = compare_models(
                first, second, run=run, options=here, selection=selection, with_map=with_map
            )
    except InputError as error:
        return _Compared(_unknown(name, str(error)), "It could not be read.")
    mapped = {**report.data, "summary": report.summary} if with_map and report.findings else None
    return _Compared(list(report.findings), report.verdict, mapped)


def _lost(pair: _Pair, cause: str) -> _Compared:
    return _Compared(_unknown(pair.name, f"{pair.name}: {cause}"), "It could not be compared.")


def _unknown(name: str, cause: str) -> list[Finding]:
    """No selection leaves this out: nothing at all is known of the model."""
    return [rules.MODEL_UNREADABLE.finding(name, name, f"{cause.rstrip('.')}.")]
