"""Comparing two folders of models, paired by relative path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnxdiff.diff.summary import AREAS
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
    outcomes = [outcome for outcome, _ in results.values()]
    different, unknown = outcomes.count(Outcome.FAILED), outcomes.count(Outcome.UNDECIDED)
    verdict = f"{different:,} of {counted(len(names), 'model')} differ" if different else ""
    if unknown:
        verdict += (
            f"{', and ' if verdict else 'Could not tell: '}{counted(unknown, 'model')} could not be checked"
        )
    if not verdict:
        verdict = f"No difference beyond cosmetics in {counted(len(names), 'model')}"
        verdict += "" if selection.is_everything else ", within what was selected"
    by_area = {area: {f.file for f in findings if f.area is area} for area in AREAS}
    rows = [(name, text) for name, (outcome, text) in results.items() if outcome is not Outcome.PASSED]
    return Report(
        "folders",
        f"{old} -> {new}",
        outcome_of(findings),
        f"{verdict}.",
        tuple(findings),
        {
            area.value: f"findings in {counted(len(files), 'model')}"
            for area, files in by_area.items()
            if files
        },
        (Table("Models", ("model", "result"), tuple(rows)),),
        {
            "models": [
                {"file": name, "exit_code": int(o), "verdict": text} for name, (o, text) in results.items()
            ]
        },
    )


def _compare_pair(
    name: str, old: Path | None, new: Path | None, compare: Comparer, selection: Selection
) -> tuple[list[Finding], str]:
    if old is None or new is None:
        rule, verb = (rules.MODEL_ADDED, "added") if new else (rules.MODEL_REMOVED, "removed")
        return selection.keep(
            [rule.finding(name, name, f"The model was {verb}.", group=f"model {verb}")]
        ), f"It was {verb}."
    models = []
    try:
        with progress.listening(None):
            for path in (old, new):
                models.append(load(path))
            report = compare(*models)
    except InputError as error:
        # No selection leaves this out: nothing at all is known of the model.
        return [
            rules.MODEL_UNREADABLE.finding(name, name, f"{str(error).rstrip('.')}.")
        ], "It could not be read."
    finally:
        for file in (file for model in models for file in model.weights.files):
            file.release()
    return list(report.findings), report.verdict
