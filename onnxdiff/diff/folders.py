"""Comparing two folders of models, paired by relative path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnxdiff.diff.summary import by_area
from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Outcome, Report, Table
from onnxdiff.model import Model, load
from onnxdiff.model.io.discovery import models_in
from onnxdiff.rules import models as rules
from onnxdiff.rules.selection import Selection, outcome_of
from onnxdiff.util import progress
from onnxdiff.util.wording import counted

Comparer = Callable[[Model, Model], Report]


def compare_folders(old: Path, new: Path, compare: Comparer, selection: Selection) -> Report:
    ours, theirs = ({path.relative_to(f).as_posix(): path for path in models_in(f)} for f in (old, new))
    if not ours and not theirs:
        raise InputError(f"neither {old} nor {new} holds a model")
    names = sorted(ours.keys() | theirs.keys())
    findings: list[Finding] = []
    results: dict[str, tuple[Outcome, str]] = {}
    with progress.task("Comparing models", len(names)) as advance:
        for name in names:
            found, text = _compare_pair(name, ours.get(name), theirs.get(name), compare, selection)
            findings += (replace(finding, file=name) for finding in found)
            results[name] = outcome_of(found), text
            advance(1)
    files = {area: {finding.file for finding in found} for area, found in by_area(findings).items() if found}
    rows = tuple((name, text) for name, (outcome, text) in results.items() if outcome is not Outcome.PASSED)
    records = [{"file": name, "exit_code": int(o), "verdict": text} for name, (o, text) in results.items()]
    return Report(
        "folders",
        f"{old} -> {new}",
        outcome_of(findings),
        _verdict([outcome for outcome, _ in results.values()], selection),
        tuple(findings),
        {area.value: f"findings in {counted(len(names), 'model')}" for area, names in files.items()},
        (Table("Models", ("model", "result"), rows),),
        {"models": records},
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
    name: str, old: Path | None, new: Path | None, compare: Comparer, selection: Selection
) -> tuple[list[Finding], str]:
    if old is None or new is None:
        rule, verb = (rules.MODEL_ADDED, "added") if new else (rules.MODEL_REMOVED, "removed")
        finding = rule.finding(name, name, f"The model was {verb}.", group=f"model {verb}")
        return selection.keep([finding]), f"It was {verb}."
    models = []
    try:
        with progress.listening(None):
            for path in (old, new):
                models.append(load(path))
            report = compare(*models)
    except InputError as error:
        # No selection leaves this out: nothing at all is known of the model.
        finding = rules.MODEL_UNREADABLE.finding(name, name, f"{str(error).rstrip('.')}.")
        return [finding], "It could not be read."
    finally:
        for file in (file for model in models for file in model.weights.files):
            file.release()
    return list(report.findings), report.verdict
