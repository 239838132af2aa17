"""Comparing two onnxruntime releases by their kernel tables: what starts or stops loading on the CPU."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from onnxdiff.conversion.loading.reporting import release_figures
from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Finding, Outcome, Report, Rule, Severity
from onnxdiff.model import ModelSource, loaded
from onnxdiff.opsets.domains import domain_label, operator_label
from onnxdiff.releases.compare import by_severity
from onnxdiff.releases.model_usage import models_named
from onnxdiff.rules.schemas import FAULT_ADDED, FAULT_FIXED, STARTS_LOADING, STOPS_LOADING
from onnxdiff.rules.selection import Selection
from onnxdiff.runtime.kernel_tables import (
    FAULTS,
    Cause,
    Release,
    installed_release,
    model_obstacles,
    release_of,
    releases,
    releases_text,
)
from onnxdiff.runtime.kernel_tables.loading import loading_types, spelled_name
from onnxdiff.util.wording import counted, listed, natural_order, spans


def compare_onnxruntime(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    models: Mapping[str, ModelSource],
    selection: Selection,
) -> Report:
    """With `models`, only what that means for them."""
    old, new = _release(a), _release(b)
    if not selection.covers(Area.SCHEMA):
        raise InputError("--only and --ignore leave nothing to compare in two onnxruntime releases")
    data: dict[str, Any] = {
        side: {"release": each.name, "ir_version": each.ir_version, "opsets": _labelled(each.opsets)}
        for side, each in (("old", old), ("new", new))
    }
    summary = {
        "opset": f"ai.onnx {old.opsets['']} -> {new.opsets['']}, IR {old.ir_version} -> {new.ir_version}"
    }
    if models:
        findings, data["models"] = _for_models(old, new, models_named(models))
        summary["model"] = "; ".join(
            _loads(data["models"], side, each) for side, each in (("old", old), ("new", new))
        )
        if unchecked := sorted({domain for model in data["models"] for domain in model["unchecked"]}):
            summary["model"] += f" (operators of {listed(unchecked)} not checked)"
    else:
        findings = [
            *_only_in(old, new, STOPS_LOADING, "stops", FAULT_FIXED),
            *_only_in(new, old, STARTS_LOADING, "starts", FAULT_ADDED),
        ]
    findings = selection.keep(findings)
    scope = f" for {'this model' if len(data['models']) == 1 else 'these models'}" if models else ""
    scope = " in what was selected" * (not selection.is_everything) + scope
    if findings:
        outcome, verdict = Outcome.FAILED, f"They differ{scope}: {', '.join(by_severity(findings))}."
    else:
        outcome, verdict = Outcome.PASSED, f"Nothing differs{scope or ' in the kernel tables'}."
    title = f"onnxruntime {old.name} -> onnxruntime {new.name}"
    return Report("releases", title, outcome, verdict, tuple(findings), summary, data=data)


def _release(operand: str | os.PathLike[str]) -> Release:
    text = os.fspath(operand).strip()
    _, is_exact, version = text.partition("==")
    release = release_of(version.strip()) if is_exact else text.isalpha() and installed_release()
    if not release:
        known = releases_text(releases())
        raise InputError(f"{text}: expected a release such as onnxruntime==1.18; the tables cover {known}")
    return release


def _labelled(opsets: Mapping[str, int]) -> dict[str, int]:
    return {domain_label(domain): opset for domain, opset in sorted(opsets.items())}


def _only_in(one: Release, other: Release, rule: Rule, verb: str, fault_rule: Rule) -> Iterator[Finding]:
    """What one loads and the other does not. An opset or a type that the other lacks is named once."""

    def finding(subject: str, what: str) -> Finding:
        return rule.finding(subject, subject, f"It {verb} loading {what}.")

    if one.ir_version > other.ir_version:
        yield finding("ir_version", f"at IR version {spans(range(other.ir_version + 1, one.ir_version + 1))}")
    for domain, opset in sorted(one.opsets.items()):
        if opset > (lower := other.opsets.get(domain, 0)):
            yield finding(domain_label(domain), f"at opset {spans(range(lower + 1, opset + 1))}")
    if types := one.element_types - other.element_types:
        yield finding("element types", f"on {_names(types)}")
    yield from _faults_only_in(one, other, fault_rule)
    for domain, op_type in sorted({operator[:2] for operator in one.operators()}):
        opsets = defaultdict(list)
        for opset in range(1, min(one.opsets.get(domain, 0), other.opsets.get(domain, 0)) + 1):
            for what in _extra(one, other, domain, op_type, opset):
                opsets[what].append(opset)
        for what, at in opsets.items():
            yield finding(operator_label(domain, op_type), f"{what} at opset {spans(at)}".strip())


def _faults_only_in(one: Release, other: Release, rule: Rule) -> Iterator[Finding]:
    def opsets(release: Release) -> dict[tuple[str, str], set[int]]:
        found, common = (
            defaultdict[tuple[str, str], set[int]](set),
            range(1, min(one.opsets[""], other.opsets[""]) + 1),
        )
        for fault in (fault for fault in FAULTS if release.minor in fault.minors):
            found[fault.name, fault.message].update(opset for opset in common if opset in fault.opsets)
        return found

    others = opsets(other)
    for (name, message), at in opsets(one).items():
        if at := at - others[name, message]:
            sentence = f"Up to opset {max(at)}" if min(at) == 1 else f"At opset {spans(sorted(at))}"
            yield rule.finding(name, name, f"{sentence}, only {one.name} {message}.")


def _extra(one: Release, other: Release, domain: str, op_type: str, opset: int) -> Iterator[str]:
    """Empty text for the operator as a whole."""
    ours, theirs = (release.operator(domain, op_type, opset) for release in (one, other))
    if ours is theirs or not (ours and ours.signatures):
        return
    if not (theirs and theirs.signatures):
        yield ""
        return
    own, known = loading_types(ours), loading_types(theirs)
    unknown = tuple(one.element_types - other.element_types)
    for parameter in sorted(own.keys() & known.keys()):
        if types := {
            each for each in own[parameter] - known[parameter] if not any(u in each for u in unknown)
        }:
            yield f"on {_names(types)}" + f" as {parameter}" * (len(own) > 1)
    if attributes := sorted(set(ours.attributes or ()) - set(theirs.attributes or ())):
        yield from [f"with {listed(attributes)}"] * (theirs.attributes is not None)
    if (ours.max_inputs or 0) > (theirs.max_inputs or ours.max_inputs or 0):
        yield f"with more than {theirs.max_inputs} inputs"


def _names(types: set[str] | frozenset[str]) -> str:
    return listed(sorted(map(spelled_name, types), key=natural_order))


def _for_models(
    old: Release, new: Release, models: Mapping[str, ModelSource]
) -> tuple[list[Finding], list[dict[str, Any]]]:
    findings, figures = [], []
    for name, source in models.items():
        with loaded(source) as model:
            found = model_obstacles(model, (old, new))
        # A domain that neither knows needs its plug-in on both.
        foreign = [each for each in found[old] if each.cause is Cause.UNKNOWN_DOMAIN and each in found[new]]
        before, after = (release_figures(r, [o for o in found[r] if o not in foreign]) for r in (old, new))
        figures.append(
            {"model": name, "old": before, "new": after, "unchecked": [o.subject for o in foreign]}
        )
        findings += [replace(each, file=name * (len(models) > 1)) for each in _changes(name, before, after)]
    return findings, figures


def _changes(name: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Finding]:
    """Of the figures of two releases for one model."""

    def finding(rule: Rule, side: dict[str, Any], lead: str, reasons: list[str], **rest: Any) -> Finding:
        message = f"{lead}: onnxruntime {side['release']} {'; '.join(reasons[:3])}."
        return rule.finding(name, "", message, details={"reasons": reasons}, **rest)

    if old["loads"] and not new["loads"]:
        yield finding(STOPS_LOADING, new, "It stops loading", new["obstacles"])
    elif new["loads"] and not old["loads"]:
        yield finding(STARTS_LOADING, old, "It starts loading", old["obstacles"])
    elif not new["loads"]:
        yield finding(STOPS_LOADING, new, "It loads on neither", new["obstacles"], severity=Severity.WARNING)
    if new["loads"] and (
        added := [each for each in new["wrong_results"] if each not in old["wrong_results"]]
    ):
        yield finding(FAULT_ADDED, new, "Its results go wrong", added, severity=Severity.BREAKING)
    fixed = [each for each in old["wrong_results"] if each not in new["wrong_results"]]
    if fixed and old["loads"] and new["loads"]:
        yield finding(FAULT_FIXED, old, "A fault goes", fixed)


def _loads(models: list[dict[str, Any]], side: str, release: Release) -> str:
    refused = [model[side]["obstacles"] for model in models if not model[side]["loads"]]
    if len(models) > 1:
        return f"{release.name} loads {len(models) - len(refused):,} of {counted(len(models), 'model')}"
    return f"{release.name} {refused[0][0] if refused else 'loads it'}"
