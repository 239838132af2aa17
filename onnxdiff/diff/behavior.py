"""Executing both models: whether the outputs agree, where the error starts, and where it grows most."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper

from onnxdiff.diff.alignment import Alignment
from onnxdiff.diff.branches import IdleBranch, idle_branches
from onnxdiff.diff.dataflow import Vertex
from onnxdiff.diff.interface import Interface
from onnxdiff.diff.lockstep import Lockstep, Probe
from onnxdiff.diff.places import node_key
from onnxdiff.diff.probes import in_step_with, probes_of
from onnxdiff.diff.weights import WeightComparison
from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Rule, Table
from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules
from onnxdiff.runtime import open_session
from onnxdiff.verify.closeness import Closeness
from onnxdiff.verify.given import given_inputs
from onnxdiff.verify.inputs import Feeds, first_that_runs
from onnxdiff.wording import counted

_Measured = list[tuple[Probe, Closeness]]


@dataclass(slots=True)
class Behavior:
    line: str
    findings: list[Finding] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)


def compare_behavior(
    old: Model,
    new: Model,
    alignment: Alignment,
    interface: Interface,
    weights: WeightComparison,
    options: RunOptions,
) -> Behavior:
    """It runs the models as they were given: aligning only says which values to compare."""
    structure = alignment.structure
    probes = probes_of(structure, old, new)
    calls = {node_key(b.node): node_key(a.node) for a, b in structure.pairs if a.links and a.node and b.node}

    def attempt(feeds: Feeds) -> Lockstep:
        lockstep = Lockstep(probes, calls, options)
        lockstep.run(sessions, _feeds_for_each(feeds, interface, options))
        return lockstep

    def is_telling(run: Lockstep) -> bool:
        return all(found.telling for probe, found in run.results if probe.is_output)

    try:
        sessions = [
            open_session(m, options, limited=options.inputs is None) for m in (old, in_step_with(new, probes))
        ]
        run = first_that_runs([old, new], options, attempt, is_telling)
    except RunError as error:
        return Behavior(
            "could not be run", [rules.RUN_INCONCLUSIVE.finding("run", "", f"{str(error).rstrip('.')}.")]
        )

    measured = run.results
    outputs = [(probe, found) for probe, found in measured if probe.is_output]
    inner = [(probe, found) for probe, found in measured if not probe.is_output]
    behavior = Behavior(_line(outputs, inner), list(_output_findings(outputs)))
    behavior.findings += _uncompared_outputs(old, new, outputs)
    if not all(found.agrees for _, found in outputs):
        behavior.findings += _error_findings(inner, structure.old.vertices)
    behavior.data = {
        "errors": [_record(*item) for item in inner],
        "outputs": [_record(*item) for item in outputs],
        "never_ran": [],
        "nodes_run_on_host": (on_host := sum(len(session.host_nodes) for session in sessions)),
    }
    if on_host:
        behavior.line += f"; {counted(on_host, 'node')} of the two models ran on the host"
    if run.skipped:
        behavior.line += f"; {run.skipped:,} in subgraphs and functions were too large to keep"
    edited = [
        vertex
        for change in (*structure.changes, *alignment.meanings)
        for vertex in (*change.old, *change.new)
    ]
    edited += [user for pair in weights.changed for user, _ in pair.old.uses]
    if idle := idle_branches((old, new), run.entered, structure, edited):
        _add_branches(behavior, idle, is_known=options.runtime == "bundled")
    return behavior


def _add_branches(behavior: Behavior, idle: list[IdleBranch], *, is_known: bool) -> None:
    """onnxruntime does not say what it ran, so any subgraph may have stayed idle."""
    never = "never ran" if is_known else "may not have run"
    behavior.line += f"; {counted(len(idle), 'subgraph')} {never}"
    behavior.data["never_ran"] = [branch._asdict() for branch in idle] if is_known else None
    rows = tuple((branch.model, "yes" if branch.differs else "no", branch.where) for branch in idle)
    behavior.tables.append(Table(f"Branches that {never}", ("model", "differs", "subgraph"), rows))
    message = f"This subgraph differs and {never}, so the outputs do not vouch for it."
    behavior.findings += [
        rules.CHANGE_NOT_RUN.finding(branch.where.rpartition(" > ")[2], branch.where, message)
        for branch in idle
        if branch.differs
    ]


def _feeds_for_each(feeds: Feeds, interface: Interface, options: RunOptions) -> tuple[Feeds, Feeds]:
    """The same numbers for both, under each model's own names and in its own types."""
    each = dict(feeds), dict(feeds)
    changed = [(before, after) for before, after in interface.inputs if before != after]
    given = given_inputs(options, interface.declared) if any(a.name != b.name for a, b in changed) else {}
    for before, after in changed:
        if (name := after.name if after.name in given else before.name) not in feeds:
            continue
        for side, declared in zip(each, (before, after), strict=True):
            value, elem_type = feeds[name], declared.type.tensor_type.elem_type
            if (
                isinstance(value, np.ndarray)
                and value.dtype != object
                and elem_type in helper.get_all_tensor_dtypes()
            ):
                value = value.astype(helper.tensor_dtype_to_np_dtype(elem_type), copy=False)
            side[declared.name] = value
    return each


def _line(outputs: _Measured, inner: _Measured) -> str:
    differing = sum(not found.agrees for _, found in outputs)
    largest = max((found.max_abs for _, found in outputs), default=0)
    if differing:
        text = _share(differing, len(outputs), "output") + f", by up to {largest:.3g}" * (largest < math.inf)
    elif outputs and all(found.telling for _, found in outputs):
        text = f"the outputs agree, to {largest:.3g}" if largest else "the outputs are identical"
    else:
        text = "inconclusive"
    return f"{text}; {_share(sum(not found.agrees for _, found in inner), len(inner), 'inner value')}"


def _share(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {counted(total, noun)} differ" + "s" * (count == 1)


def _uncompared_outputs(old: Model, new: Model, outputs: _Measured) -> Iterator[Finding]:
    """An output that only came or went is the interface's concern. One that gave way to another is not."""
    ours = sorted(set(old.graph.outputs) - {probe.keys[0][1] for probe, _ in outputs})
    theirs = sorted(set(new.graph.outputs) - {probe.keys[1][1] for probe, _ in outputs})
    if not outputs:
        yield rules.RUN_INCONCLUSIVE.finding("outputs", "", "The models have no output in common.")
    elif ours and theirs:
        message = f"Output {ours[0]!r} was not compared: neither name nor wiring ties it to {theirs[0]!r}."
        yield rules.RUN_INCONCLUSIVE.finding(ours[0], ours[0], message)


def _output_findings(outputs: _Measured) -> Iterator[Finding]:
    for probe, found in sorted(outputs, key=lambda output: -output[1].relative):
        name = probe.vertex.name
        if not found.agrees:
            message = f"Output {name!r} differs: {found.describe()}."
            group = "output differs" if len(outputs) > 4 else ""
            yield rules.OUTPUT_DIFFERS.finding(name, name, message, group=group, details=_figures(found))
        elif not found.telling:
            message = f"Output {name!r} is empty, NaN or infinite in both models, which shows nothing."
            yield rules.RUN_INCONCLUSIVE.finding(name, name, message)


def _error_findings(inner: _Measured, vertices: list[Vertex]) -> Iterator[Finding]:
    def finding(rule: Rule, probe: Probe, found: Closeness, text: str) -> Finding:
        culprit = probe.culprit
        return rule.finding(culprit.operator, culprit.where, text, details=_figures(found))

    if not (first := next((item for item in inner if not item[1].agrees), None)):
        return
    probe, found = first
    text = f"The values first differ at this {probe.culprit.operator}: {found.describe()}."
    yield finding(rules.FIRST_DIVERGENCE, probe, found, text)

    by_vertex = defaultdict(list)
    for probe, found in inner:
        by_vertex[probe.vertex].append((probe, found))
    levels: dict[Vertex, float] = {}
    steepest = 0.0, 0.0, first
    for vertex in vertices:
        before = max((levels[source] for source in vertex.sources if isinstance(source, Vertex)), default=0.0)
        # A level never falls: a huge mask can hide an error for a node or two, which is no growth after it.
        levels[vertex] = max([before, *(found.relative for _, found in by_vertex[vertex])])
        for item in by_vertex[vertex]:
            if not (item[1].agrees or item[1].mismatch) and item[1].relative - before > steepest[0]:
                steepest = item[1].relative - before, before, item
    _, before, (probe, found) = steepest
    if probe is not first[0]:
        figures = f"from {before:.3g} to {found.relative:.3g}"
        text = f"The relative error grows most at this {probe.culprit.operator}, {figures}."
        yield finding(rules.ERROR_GROWS, probe, found, text)


def _figures(found: Closeness) -> dict[str, float]:
    return {"max_abs": found.max_abs, "relative_error": found.relative}


def _record(probe: Probe, found: Closeness) -> dict[str, Any]:
    return {
        "where": probe.culprit.where,
        "op_type": probe.culprit.operator,
        "agrees": found.agrees,
        **_figures(found),
    }
