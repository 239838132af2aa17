"""Executing both models: whether the outputs agree, where the error starts, and where it grows most."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from onnxdiff.comparator.comparator import Comparator, Comparison, Side
from onnxdiff.comparator.tolerance import Closeness
from onnxdiff.diff.alignment import Alignment
from onnxdiff.diff.behavior.branches import BranchNotRun, branches_not_run
from onnxdiff.diff.behavior.value_pairs import Origin, in_step_with, value_pairs
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.interface import Interface
from onnxdiff.diff.weights.compare import WeightComparison
from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Rule, Table
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model
from onnxdiff.model.places import node_key
from onnxdiff.opsets.types import bits_per_element
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules
from onnxdiff.runtime import runtime_named
from onnxdiff.util.wording import counted

_Measured = list[tuple[Origin, Closeness]]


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
    pairs = value_pairs(structure, old, new)
    calls = {node_key(b.node): node_key(a.node) for a, b in structure.pairs if a.links and a.node and b.node}
    runtime, samples = runtime_named(options.runtime), Samples([old, new], options)
    sides = (
        Side(model, runtime, partial(_own_feeds, side, interface, samples))
        for side, model in enumerate((old, in_step_with(new, pairs)))
    )
    comparator = Comparator(next(sides), next(sides), options, samples.limited, list(pairs), calls)

    def attempt(feeds: Feeds) -> Comparison:
        if (run := comparator.compare(feeds, inner=True)).failure:
            raise RunError(run.failure)
        return run

    try:
        run = samples.first_that_runs(attempt, lambda run: all(found.conclusive for _, found in run.outputs))
    except RunError as error:
        return Behavior(
            "could not be run", [rules.RUN_INCONCLUSIVE.finding("run", "", f"{str(error).rstrip('.')}.")]
        )
    outputs, inner = ([(pairs[pair], found) for pair, found in part] for part in (run.outputs, run.inner))
    behavior = Behavior(
        _line(outputs, inner), [*_output_findings(outputs), *_uncompared_outputs(old, new, run)]
    )
    if not run.closeness.agrees:
        behavior.findings += _error_findings(inner, structure.old.vertices, run.is_rounding_amplified)
    behavior.data = {
        "errors": [_record(*item) for item in inner],
        "outputs": [_record(*item) for item in outputs],
        "never_ran": [],
        "nodes_run_on_host": run.host_nodes,
    }
    if run.host_nodes:
        behavior.line += f"; {counted(run.host_nodes, 'node')} of the two models ran on the host"
    if run.skipped:
        behavior.line += f"; {run.skipped:,} in subgraphs and functions were too large to keep"
    changes = *structure.changes, *alignment.semantic_changes
    edited = [vertex for change in changes for vertex in (*change.old, *change.new)]
    edited += [user for pair in weights.changed for user, _ in pair.old.uses]
    if not_run := branches_not_run((old, new), run.entered, structure, edited):
        _add_branches(behavior, not_run, is_known=runtime.observes_nodes)
    return behavior


def _add_branches(behavior: Behavior, not_run: list[BranchNotRun], *, is_known: bool) -> None:
    """A runtime that does not say what it ran leaves it open: any subgraph may have been skipped."""
    never = "never ran" if is_known else "may not have run"
    behavior.line += f"; {counted(len(not_run), 'subgraph')} {never}"
    behavior.data["never_ran"] = [branch._asdict() for branch in not_run] if is_known else None
    rows = tuple((branch.model, "yes" if branch.differs else "no", branch.where) for branch in not_run)
    behavior.tables.append(Table(f"Branches that {never}", ("model", "differs", "subgraph"), rows))
    message = f"This subgraph differs and {never}, so the outputs do not vouch for it."
    behavior.findings += [
        rules.CHANGE_NOT_RUN.finding(branch.where.rpartition(" > ")[2], branch.where, message)
        for branch in not_run
        if branch.differs
    ]


def _own_feeds(side: int, interface: Interface, samples: Samples, feeds: Feeds) -> Feeds:
    """The same numbers for both, under each model's own names and in its own types."""
    own = dict(feeds)
    for pair in interface.inputs:
        name, elem_type = pair[pair[1].name in samples.given].name, pair[side].type.tensor_type.elem_type
        if pair[0] != pair[1] and name in feeds:
            value = own[pair[side].name] = feeds[name]
            if isinstance(value, np.ndarray) and value.dtype != object and bits_per_element(elem_type):
                own[pair[side].name] = value.astype(helper.tensor_dtype_to_np_dtype(elem_type), copy=False)
    return own


def _line(outputs: _Measured, inner: _Measured) -> str:
    differing = sum(not found.agrees for _, found in outputs)
    largest = max((found.max_abs for _, found in outputs), default=0)
    if differing:
        text = _share(differing, len(outputs), "output") + f", by up to {largest:.3g}" * (largest < math.inf)
    elif outputs and all(found.conclusive for _, found in outputs):
        text = f"the outputs agree, to {largest:.3g}" if largest else "the outputs are identical"
    else:
        text = "inconclusive"
    return f"{text}; {_share(sum(not found.agrees for _, found in inner), len(inner), 'inner value')}"


def _share(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {counted(total, noun)} differ" + "s" * (count == 1)


def _uncompared_outputs(old: Model, new: Model, run: Comparison) -> Iterator[Finding]:
    """An output that only came or went is the interface's concern. One that was replaced is not."""
    ours = sorted(set(old.graph.outputs) - {pair.old[1] for pair, _ in run.outputs})
    theirs = sorted(set(new.graph.outputs) - {pair.new[1] for pair, _ in run.outputs})
    if not run.outputs:
        yield rules.RUN_INCONCLUSIVE.finding("outputs", "", "The models have no output in common.")
    elif ours and theirs:
        message = f"Output {ours[0]!r} was not compared: neither name nor wiring ties it to {theirs[0]!r}."
        yield rules.RUN_INCONCLUSIVE.finding(ours[0], ours[0], message)


def _output_findings(outputs: _Measured) -> Iterator[Finding]:
    for origin, found in sorted(outputs, key=lambda output: -output[1].relative):
        name = origin.vertex.name
        if not found.agrees:
            message = f"Output {name!r} differs: {found.describe()}."
            group = "output differs" if len(outputs) > 4 else ""
            yield rules.OUTPUT_DIFFERS.finding(name, name, message, group=group, details=_figures(found))
        elif not found.conclusive:
            message = f"Output {name!r} is empty, NaN or infinite in both models, which shows nothing."
            yield rules.RUN_INCONCLUSIVE.finding(name, name, message)


def _error_findings(inner: _Measured, vertices: list[Vertex], is_rounding: bool) -> Iterator[Finding]:
    def finding(rule: Rule, origin: Origin, found: Closeness, text: str) -> Finding:
        culprit = origin.culprit
        return rule.finding(culprit.operator, culprit.where, text, details=_figures(found))

    if not (first := next((item for item in inner if not item[1].agrees), None)):
        return
    origin, found = first
    text = f"The values first differ at this {origin.culprit.operator}: {found.describe()}."
    text += " It turns last-bit differences into whole steps." * is_rounding
    yield finding(rules.FIRST_DIVERGENCE, origin, found, text)

    by_vertex = defaultdict(list)
    for origin, found in inner:
        by_vertex[origin.vertex].append((origin, found))
    levels: dict[Vertex, float] = {}
    steepest = 0.0, 0.0, first
    for vertex in vertices:
        before = max((levels[source] for source in vertex.sources if isinstance(source, Vertex)), default=0.0)
        # A level never falls: a huge mask can hide an error for a node or two, which is no growth after it.
        levels[vertex] = max([before, *(found.relative for _, found in by_vertex[vertex])])
        for item in by_vertex[vertex]:
            if not (item[1].agrees or item[1].mismatch) and item[1].relative - before > steepest[0]:
                steepest = item[1].relative - before, before, item
    _, before, (origin, found) = steepest
    if origin is not first[0]:
        figures = f"from {before:.3g} to {found.relative:.3g}"
        text = f"The relative error grows most at this {origin.culprit.operator}, {figures}."
        yield finding(rules.ERROR_GROWS, origin, found, text)


def _figures(found: Closeness) -> dict[str, float]:
    return {"max_abs": found.max_abs, "relative_error": found.relative}


def _record(origin: Origin, found: Closeness) -> dict[str, Any]:
    return {
        "where": origin.culprit.where,
        "op_type": origin.culprit.operator,
        "agrees": found.agrees,
        **_figures(found),
    }
